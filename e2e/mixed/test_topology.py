"""A queue with a Topology gives a job the same nodes, and an elastic job is resized beside it,
whichever side runs stock Kueue.
"""

import pytest

from e2e.mixed import stories
from e2e.support.elastic import ElasticJob
from e2e.support.manifests import GPU, checks, job_spec
from e2e.support.waiting import consistently, eventually
from fleetqueue.api import conditions, names
from fleetqueue.api.objects import is_deleting, key_of, labels_of
from fleetqueue.api.resources import LOCAL_QUEUE, NODE, POD, TOPOLOGY, WORKLOAD

HOST, INDEX = names.HOSTNAME_LABEL, "batch.kubernetes.io/job-completion-index"
NODES = ("a1", "a2", "a3", "b1", "b2")


@pytest.fixture(scope="module", params=["workers", "manager"])
def provider(request, mixed_fleet):
    return mixed_fleet(workers=1, stock_on=request.param)


@pytest.fixture
def worker(team):
    return add_racks(team)


def add_racks(team):
    """Returns the worker. It has NODES, of 2 GPUs each, in the racks "a" and "b"."""
    [worker], size = team.workers, {GPU: "2", "cpu": "8", "memory": "8Gi", "pods": "10"}
    for name in NODES:
        node = f"{team.name}-{name}"
        metadata = {"labels": {"team": team.name, "rack": name[0], HOST: node}}
        status = {"capacity": size, "allocatable": size}
        team.make(worker, NODE, NODE.new(node, metadata=metadata, status=status))
    for cluster in (team.manager, worker):
        levels = [{"nodeLabel": "rack"}, {"nodeLabel": HOST}]
        team.make(cluster, TOPOLOGY, TOPOLOGY.new(team.name, spec={"levels": levels}))
        team.flavor(cluster, nodeLabels={"team": team.name}, topologyName=team.name)
    team.fleet(10, on_workers={"preemption": {"withinClusterQueue": "LowerPriority"}})
    eventually(lambda: conditions.is_true(team.manager.get(LOCAL_QUEUE, team.key("q")), "Active"))
    eventually(lambda: any(node["spec"].get("taints") for node in worker.list(NODE)), False)
    return worker


def add_plain_queue(team, name, gpus):
    """On the manager and the worker, for the sandbox's own nodes, which are in no Topology.

    With a Topology, Kueue's ungater can wait for ever for a pod that a job has added: it expects
    to hear of it under the new slice's name, and the pod has that of the first.
    """
    for cluster in (*team.workers, team.manager):
        flavor = team.flavor(cluster, "-plain", nodeLabels={"example.com/accelerator": "gpu"})
        spec = {"admissionChecksStrategy": checks(team.name)} if cluster is team.manager else {}
        team.queue(cluster, name=name, quotas={flavor: {GPU: gpus}}, **spec)
    eventually(lambda: conditions.is_true(team.manager.get(LOCAL_QUEUE, team.key(name)), "Active"))
    return name


def submit(team, name, pods, labels=None, **asked):
    spec = job_spec(pods=pods, completionMode="Indexed")
    annotations = {names.TOPOLOGY_PREFIX + k.replace("_", "-"): v for k, v in asked.items()}
    spec["template"]["metadata"] = {"annotations": annotations}
    return team.submit(name, spec=spec, labels=labels)


def nodes_by_rank(job, worker):
    pods = (pod for pod in job.running_pods(worker) if not is_deleting(pod))
    return [pod["spec"]["nodeName"][-2:] for pod in sorted(pods, key=lambda p: labels_of(p)[INDEX])]


@pytest.mark.parametrize(
    "pods, asked, want",
    [
        (3, {"required_topology": "rack"}, ["b1", "b1", "b2"]),
        (7, {"preferred_topology": "rack"}, ["a1", "a1", "a2", "a2", "a3", "a3", "b1"]),
        (
            8,
            {"slice_required_topology": "rack", "slice_size": "4"},
            ["a1", "a1", "a2", "a2", "b1", "b1", "b2", "b2"],
        ),
        (2, {}, ["a1", "a1"]),
    ],
    ids=["required", "preferred", "slices", "nothing asked"],
)
def test_ranks_get_their_nodes(team, worker, pods, asked, want):
    job = submit(team, "train", pods, **asked).runs(on=worker)

    eventually(lambda: nodes_by_rank(job, worker), want)
    [charged] = job.workload()["status"]["admission"]["podSetAssignments"]
    assert (charged["delayedTopologyRequest"], job.evictions()) == ("Ready", 0)
    job.succeed(worker)
    job.completes()


def test_a_node_is_replaced_without_the_manager_moving_the_job(team, worker):
    job = submit(team, "train", 5, required_topology="rack").runs(on=worker)
    eventually(lambda: nodes_by_rank(job, worker), ["a1", "a1", "a2", "a2", "a3"])
    before = job.uid(worker)
    spare = worker.get(NODE, f"{team.name}-b1")
    worker.patch(NODE, key_of(spare), {"metadata": {"labels": {"rack": "a"}}})

    worker.delete(NODE, f"{team.name}-a3")
    for pod in job.pods(worker):
        if pod["spec"]["nodeName"].endswith("a3"):  # as the pod collector would, a minute later
            worker.request("DELETE", POD.path(key_of(pod)), {"gracePeriodSeconds": 0})

    eventually(lambda: nodes_by_rank(job, worker), ["a1", "a1", "a2", "a2", "b1"])
    assert (job.uid(worker), job.evictions()) == (before, 0)


def test_an_urgent_job_gets_the_only_rack_that_holds_it(team, worker):
    small = submit(team, "small", 4, required_topology="rack").runs(on=worker)
    large = submit(team, "large", 5, required_topology="rack").runs(on=worker)
    team.priority(worker, 10)

    urgent = submit(team, "urgent", 6, team.priority(team.manager, 10), required_topology="rack")

    eventually(lambda: nodes_by_rank(urgent, worker), ["a1", "a1", "a2", "a2", "a3", "a3"])
    assert nodes_by_rank(small, worker) == ["b1", "b1", "b2", "b2"]
    assert (small.evictions(), large.running_pods(worker)) == (0, [])


def test_an_elastic_job_is_resized_beside_a_job_that_keeps_its_rack(team, worker, request):
    is_pinned = request.node.callspec.params["provider"] == "manager"  # so the worker is ours
    pinned = submit(team, "pinned", 4, required_topology="rack").runs(on=worker)
    eventually(lambda: nodes_by_rank(pinned, worker), ["b1", "b1", "b2", "b2"])
    train = ElasticJob(team, worker, 2, queue="q" if is_pinned else add_plain_queue(team, "p", 4))

    for pods in (1, 3, 2):
        train.resize(pods)
        eventually(train.reserved, str(pods + 4 * is_pinned))

    for pod in train.job.running_pods(worker) if is_pinned else ():
        assert pod["spec"]["nodeSelector"][HOST] == pod["spec"]["nodeName"]
    assert (nodes_by_rank(pinned, worker), pinned.evictions()) == (["b1", "b1", "b2", "b2"], 0)


def test_an_elastic_job_runs_on_while_its_worker_has_no_quota_for_more(team):
    worker = stories.one_worker(team)
    train, rival = ElasticJob(team, worker, 2), team.submit("rival", gpus=5).runs(on=worker)
    first = train.pods()

    train.ask_for(5)
    eventually(lambda: len(train.slices()) > 1 or train.slices() == [(5, False)])
    consistently(train.pods, first, seconds=3)

    rival.succeed(worker)
    train.settles_at(5)
    assert first < train.pods()

    team.manager.delete(train.job.kind, train.job.key)
    eventually(lambda: worker.list(WORKLOAD, team.name) + train.job.pods(worker), [])
