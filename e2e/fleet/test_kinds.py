"""Every kind's example, here and across clusters.

Only Jobs and Pods have their real controllers. For the other kinds the tests write the status that
the controller would, under a CRD that accepts anything. Set E2E_JOB_CRDS to a directory of the
kinds' real CRDs to use those.
"""

import os
from pathlib import Path

import pytest
import yaml

from e2e.fleet.viewing import await_view
from e2e.support import commands, manifests
from e2e.support.cluster import Refused
from e2e.support.manifests import GPU, JOB, QUEUE_LABEL
from e2e.support.team import Submitted
from e2e.support.waiting import consistently, eventually
from fleetqueue.api import conditions, names
from fleetqueue.api.objects import dig, key_of
from fleetqueue.api.resources import CRD, LIMIT_RANGE, LOCAL_QUEUE, POD, WORKLOAD
from fleetqueue.integrations import serving
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.ray import RayService
from tests.integrations.samples import SAMPLES, example

CUSTOM = {
    name: s
    for name, s in SAMPLES.items()
    if "." in s.kind.resource.group and not s.kind.is_optional
}
pytestmark = pytest.mark.together

RUNTIME = SAMPLES["trainjob"].kind.runtimes[0]
NODES = {"example.com/accelerator": "gpu"}
AMPLE = {"cpu": 100, "memory": "200Gi"}


def real_crds(directory):
    return [yaml.load(path.read_text(), yaml.CSafeLoader) for path in directory.glob("*.yaml")]


@pytest.fixture(scope="module", autouse=True)
def _installed(manager, workers):
    """After the operators have started. The second worker gets none of them here."""
    crds = [manifests.job_crd(s.kind.resource) for name, s in CUSTOM.items() if name != "own"]
    crds += [manifests.job_crd(RUNTIME, "Cluster"), *example("kinds/own/crd")]
    crds += real_crds(Path(os.environ["E2E_JOB_CRDS"])) if os.environ.get("E2E_JOB_CRDS") else []
    for cluster in (manager, workers[0]):
        for key, crd in {key_of(crd): crd for crd in crds}.items():
            if cluster.get(CRD, key):
                cluster.patch(CRD, key, {"spec": crd["spec"]})
            else:
                cluster.create(CRD, crd)
    for cluster in (manager, workers[0]):
        for key in map(key_of, crds):
            eventually(lambda c=cluster, k=key: conditions.is_true(c.get(CRD, k), "Established"))
        if not cluster.get(RUNTIME, "example"):
            cluster.create(RUNTIME, *example("kinds/training-runtime"))


def queue_on(team, cluster, gpus):
    quotas = {team.flavor(cluster, nodeLabels=NODES): {GPU: gpus, **AMPLE}}
    team.queue(cluster, quotas=quotas)


def fleet_of_one(team, gpus):
    team.fleet(gpus, quota=8, others=AMPLE)


def set_gpus(team, cluster, gpus):
    team.set_gpus(cluster, gpus, AMPLE)


def submit(team, cluster, obj, kind, name=None):
    obj["metadata"] |= {"namespace": team.name, "name": name or obj["metadata"].get("name", "set")}
    obj["metadata"]["labels"][QUEUE_LABEL] = "q"
    cluster.create(kind, obj, fieldValidation="Strict", dryRun="All")
    return Submitted(team, cluster, kind, team.make(cluster, kind, obj))


def custom(team, cluster, sample, name=None):
    """The submitted example, a way to see it, and a stand-in for its controller."""
    submitted = submit(team, cluster, sample.objects[0], sample.kind.resource, name)

    def seen(on=cluster):
        return (obj := submitted.job(on)) and Job(sample.kind, obj)

    def show(status, on=cluster):
        on.edit_status(sample.kind.resource, submitted.key, lambda s: (s.clear(), s.update(status)))

    return submitted, seen, show


def test_a_job_waits_for_its_kind_to_be_installed_on_the_worker(team, manager, west):
    """It comes first because a manager looks for a worker's new kinds only twice a minute."""
    sample = SAMPLES["pytorchjob"]
    team.fleet(0, 4, quota=8, others=AMPLE)
    job, seen, _ = custom(team, manager, sample)
    eventually(lambda: "PyTorchJob is not installed" in job.why())
    team.make(west, CRD, manifests.job_crd(sample.kind.resource))
    eventually(job.winner, west.name)
    eventually(lambda: (there := seen(west)) and not there.suspended)


@pytest.mark.parametrize("sample", CUSTOM.values(), ids=CUSTOM)
def test_it_runs_on_one_cluster_and_across_two(team, manager, east, sample):
    team.flavor(east, nodeLabels=NODES)
    fleet_of_one(team, 4)
    is_started_and_stopped(team, east, sample)
    runs_on_a_worker(team, manager, east, sample)


def is_started_and_stopped(team, east, sample):
    job, seen, show = custom(team, east, sample, "local")
    assert Job(sample.kind, job.created).suspended
    eventually(lambda: not seen().suspended)
    assert [each["count"] for each in job.workload()["spec"]["podSets"]] == sample.sizes
    assert str(job.job()["spec"]).count(str(NODES)) == len(sample.sizes)
    show(sample.running)

    job.set_active(False)
    eventually(lambda: seen().suspended)
    if isinstance(sample.kind, RayService):
        # KubeRay would leave it Ready, so the operator ends that and goes by the pods themselves.
        eventually(lambda: seen().has_pods, False)
    else:
        assert job.holds("QuotaReserved")  # until its pods are gone
    show({})
    eventually(lambda: not job.holds("QuotaReserved"))
    assert str(NODES) not in str(job.job()["spec"])


def runs_on_a_worker(team, manager, east, sample):
    job, seen, show = custom(team, manager, sample)
    assert seen().delegated
    eventually(lambda: (there := seen(east)) and not there.suspended and not there.delegated)
    show(sample.running, east)
    eventually(lambda: seen().pods_ready)
    if sample.succeeded:
        show(sample.succeeded, east)
        eventually(lambda: dig(job.workload(), "status") and job.holds("Finished"))
        assert seen().outcome.succeeded and job.state("Finished").reason == "Succeeded"
    else:
        job.set_active(False)
        eventually(lambda: seen(east) is None or seen(east).suspended)
        if not isinstance(sample.kind, RayService):  # it stops unaided, and may be gone by now
            show({}, east)
        eventually(lambda: not job.holds("QuotaReserved") and not seen().has_pods)
    eventually(lambda: (job.job(east), job.workload(east)), (None, None))


def fleetqueue(team, *arguments):
    where = *team.manager._kubectl[1:], "-n", team.name
    return commands.fleetqueue(*arguments, *where)


def pods(team, cluster, name="kinds/pod-group", command=manifests.UNTIL_ENDED, retriable=False):
    made = []
    for pod in example(name):
        pod["spec"]["containers"][0]["command"] = command
        if retriable:
            del pod["metadata"]["annotations"][names.RETRIABLE_ANNOTATION]
        made.append(submit(team, cluster, pod, POD))
    return made


def phases(team, cluster):
    return sorted(pod["status"]["phase"] for pod in cluster.list(POD, team.name))


def finalizers(team, cluster):
    return [pod for pod in cluster.list(POD, team.name) if pod["metadata"].get("finalizers")]


def finish_of(team, cluster):
    state = conditions.state_of(cluster.get(WORKLOAD, team.key("gang")) or {}, "Finished")
    return state and state.reason


def test_a_pod_waits_for_quota_runs_and_lets_go(team, east):
    queue_on(team, east, 0)
    [pod] = pods(team, east, "kinds/pod", ["sleep", "0"])
    eventually(lambda: "insufficient" in pod.why())
    assert pod.job()["spec"]["schedulingGates"] == [
        {"name": names.POD_GATE},
        {"name": names.TOPOLOGY_GATE},
    ]
    set_gpus(team, east, 1)
    eventually(lambda: pod.holds("Finished"))
    assert (pod.status("phase"), pod.job()["spec"]["nodeSelector"]) == ("Succeeded", NODES)
    eventually(lambda: finalizers(team, east), [])


def test_an_evicted_group_is_deleted_with_its_workload(team, east):
    queue_on(team, east, 2)
    pods(team, east)
    eventually(lambda: phases(team, east), ["Running"] * 3)
    east.patch(WORKLOAD, team.key("gang"), {"spec": {"active": False}})
    eventually(lambda: east.list(POD, team.name) + east.list(WORKLOAD, team.name), [])


@pytest.mark.parametrize("across", [False, True], ids=["here", "on a worker"])
def test_a_failed_pod_is_replaced(team, manager, east, across):
    cluster, worker = manager if across else east, east
    fleet_of_one(team, 2)
    group = pods(team, cluster, retriable=True)
    eventually(lambda: phases(team, cluster), ["Running"] * 3)
    worker.end_pod(group[1].key, "Failed")
    eventually(lambda: group[1].status("phase"), "Failed")
    spare = example("kinds/pod-group")[1]
    del spare["metadata"]["annotations"][names.RETRIABLE_ANNOTATION]
    spare["spec"]["containers"][0]["command"] = ["sleep", "0"]
    replacement = submit(team, cluster, spare, POD, "spare")
    eventually(lambda: replacement.status("phase"), "Succeeded")
    for pod in (group[0], group[2]):
        worker.end_pod(pod.key, "Succeeded")
    eventually(lambda: finish_of(team, cluster), "Succeeded")
    eventually(lambda: finalizers(team, cluster), [])
    if worker is not cluster:
        assert not any(pod["spec"].get("nodeName") for pod in cluster.list(POD, team.name))
        eventually(lambda: worker.list(POD, team.name) + worker.list(WORKLOAD, team.name), [])


@pytest.mark.parametrize("name", ["kinds/pod", "kinds/pod-group"])
def test_pods_that_are_evicted_on_a_manager_wait_and_run_again(team, manager, east, name):
    fleet_of_one(team, 2)
    count = len(pods(team, manager, name, ["sh", "-c", "echo started; sleep infinity"]))
    eventually(lambda: phases(team, manager), ["Running"] * count)
    [key] = map(key_of, manager.list(WORKLOAD, team.name))
    manager.patch(WORKLOAD, key, {"spec": {"active": False}})
    eventually(lambda: (phases(team, manager), phases(team, east)), (["Pending"] * count, []))
    eventually(lambda: not conditions.is_true(manager.get(WORKLOAD, key), "QuotaReserved"))
    manager.patch(WORKLOAD, key, {"spec": {"active": True}})
    eventually(lambda: phases(team, manager), ["Running"] * count)
    job = "single" if count == 1 else "gang"
    await_view(manager)
    eventually(lambda: "started" in fleetqueue(team, "logs", job).stdout)
    assert "cancelled" in fleetqueue(team, "cancel", job).stdout
    eventually(lambda: manager.list(POD, team.name), [])
    eventually(lambda: east.list(POD, team.name) + east.list(WORKLOAD, team.name), [])


def test_a_pod_runs_whatever_admission_adds_to_it_on_either_cluster(team, manager, east):
    fleet_of_one(team, 1)
    defaults = [{"type": "Container", "defaultRequest": {"memory": "64Mi"}}]
    team.make(east, LIMIT_RANGE, LIMIT_RANGE.new(team.key("defaults"), spec={"limits": defaults}))
    keyed = {"topologyKey": "zone", "labelSelector": {}, "matchLabelKeys": [QUEUE_LABEL]}
    apart = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": keyed}]
    }
    [obj] = example("kinds/pod")
    obj["spec"] |= {
        "containers": [manifests.container(resources={"requests": {"cpu": "10m"}})],
        "affinity": {"podAntiAffinity": apart},
        "topologySpreadConstraints": [
            keyed | {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
        ],
    }
    pod = submit(team, manager, obj, POD)
    eventually(lambda: pod.status("phase"), "Running")
    there = pod.job(east)["spec"]
    assert there["containers"][0]["resources"]["requests"]["memory"] == "64Mi"
    assert (there["affinity"], pod.evictions()) == (pod.created["spec"]["affinity"], 0)


def test_the_default_queue_takes_jobs_that_name_none(team, east):
    queue_on(team, east, 1)
    assert QUEUE_LABEL not in team.submit("before", east, None).created["metadata"]["labels"]
    spec = {"clusterQueue": team.cluster_queue()}
    team.make(east, LOCAL_QUEUE, LOCAL_QUEUE.new(team.key("default"), spec=spec))
    eventually(lambda: dig(east.get(LOCAL_QUEUE, team.key("default")), "status"))
    job = team.submit("after", east, None, seconds=0)
    assert job.created["metadata"]["labels"][QUEUE_LABEL] == "default"
    job.completes()


def test_children_that_inherit_its_marks_are_left_alone(team, manager, east):
    """KubeRay gives a RayJob's cluster the labels and annotations of the RayJob."""
    fleet_of_one(team, 2)
    job, seen, show = custom(team, manager, SAMPLES["rayjob"])
    parent = eventually(lambda: job.job(east))

    def child_of(owner, kind, spec):
        reference = {field: owner[field] for field in ("apiVersion", "kind")}
        reference |= {field: owner["metadata"][field] for field in ("name", "uid")}
        marks = {field: parent["metadata"][field] for field in ("labels", "annotations")}
        metadata = marks | {"ownerReferences": [reference | {"controller": True}]}
        return east.create(kind, kind.new(team.key("child"), metadata=metadata, spec=spec))

    kind = SAMPLES["raycluster"].kind.resource
    cluster = child_of(parent, kind, parent["spec"]["rayClusterSpec"])
    pod = child_of(cluster, POD, manifests.job_spec()["template"]["spec"])
    assert "schedulingGates" not in pod["spec"]
    show(SAMPLES["rayjob"].running, east)
    eventually(lambda: seen().pods_ready)
    consistently(lambda: east.get(kind, key_of(cluster))["spec"].get("suspend"), None, 0.5)
    assert len(east.list(WORKLOAD, team.name)) == 1


def test_a_job_is_admitted_in_part_by_its_worker(team, east):
    fleet_of_one(team, 2)
    job = team.submit("train", pods=4, annotations={names.MIN_PARALLELISM_ANNOTATION: "1"})
    eventually(lambda: job.status("ready"), 2)
    assert job.job(east)["spec"]["parallelism"] == 2


def test_the_pods_of_a_deployment_and_a_statefulset_run_on_a_worker(team, manager, east):
    fleet_of_one(team, 4)
    served = [
        submit(team, manager, example(f"kinds/{kind.framework}")[0], kind.resource)
        for kind in (serving.Deployment(), serving.StatefulSet())
    ]
    eventually(lambda: [each.status("readyReplicas") for each in served], [2, 2])
    assert (len(manager.list(WORKLOAD, team.name)), len(east.list(POD, team.name))) == (3, 4)
    scaled = manager.kubectl("scale", "-n", team.name, "statefulset/shards", "--replicas=3")
    assert "it has quota for 2 pods" in scaled.stderr


def test_what_is_not_supported_says_so(team, east):
    queue_on(team, east, 1)

    def warnings(obj):
        obj["metadata"] |= {"namespace": team.name, "labels": {QUEUE_LABEL: "q"}}
        done = east.kubectl("create", "--dry-run=server", "-f-", stdin=yaml.dump(obj))
        assert done.returncode == 0, done.stderr
        return done.stderr

    claims = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}
    assert "resourceClaimName cannot be charged" in warnings(
        JOB.new("dra", spec=manifests.job_spec(pod=claims))
    )
    [elastic] = example("kinds/raycluster")
    elastic["spec"]["enableInTreeAutoscaling"] = True
    with pytest.raises(Refused, match="added workers would take no quota"):
        submit(team, east, elastic, SAMPLES["raycluster"].kind.resource)
