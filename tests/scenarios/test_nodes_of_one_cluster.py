"""Admission by nodes on a single cluster. The nodes and kube-scheduler are simulated."""

import pytest

from fleetqueue.api import names
from fleetqueue.api.resources import CLUSTER_QUEUE, NODE, POD, RESOURCE_FLAVOR, RUNTIME_CLASS
from tests.scenarios.gpu_lab import group, pod
from tests.scenarios.lab import PREEMPTS, OneCluster, active, template
from tests.simulation.manifests import GPU, resource_groups

RECLAIMS = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}


@pytest.fixture
def one():
    with OneCluster() as fleet:
        fleet.east.delete(CLUSTER_QUEUE, "gpus")
        fleet.east.add_nodes("node-1", "node-2")
        fleet.queue(16, **PREEMPTS)
        fleet.settle()
        yield fleet


def nodes_of(one, job):
    return sorted((pod["spec"].get("nodeName") for pod in one.east.pods(job.name)), key=str)


def test_a_job_waits_for_a_whole_node_though_quota_is_free(one):
    half, _, whole = (one.add(name, gpus=int(name[1])) for name in ("a4", "b4", "c8"))
    assert whole.why == f"The cluster has no nodes free in flavor a100 for 1 pod(s) of 8 {GPU}"
    node = nodes_of(one, half)
    half.complete()
    assert nodes_of(one, whole) == node


def test_jobs_that_arrive_together_leave_no_pod_without_a_node(one):
    for round_, sizes in enumerate([(4, 4, 8), (8, 4, 4), (2, 2, 6, 6), (1, 1, 7, 7), (3, 3, 8)]):
        jobs = [
            one.send(f"j{round_}{n}", on="east", queue="q", gpus=g) for n, g in enumerate(sizes)
        ]
        one.settle()
        started = [nodes_of(one, job) for job in jobs if job.holds("Admitted")]
        assert len(started) >= 2 and [None] not in started
        for job in jobs:
            job.delete()
        one.settle()


def test_a_job_that_is_ready_before_its_pod_is_seen_keeps_its_node(one):
    one.east.edit(
        CLUSTER_QUEUE, "q", lambda q: q["spec"].update(resourceGroups=resource_groups(99))
    )
    one.east.annotate(RESOURCE_FLAVOR, "a100", names.NODES_ANNOTATION, "Fixed")
    one.add("first", gpus=8)
    link = one.east.link_to("east")
    for stream in (each for each in link.streams if each.resource == POD):
        link.stall(stream, 5)
    second = one.send("second", on="east", queue="q", gpus=5)
    one.wait_until(lambda: second.holds("PodsReady"), within=2)
    third = one.send("third", on="east", queue="q", gpus=5)
    one.advance(20)
    assert (third.holds("Admitted"), nodes_of(one, third)) == (False, [])


def test_pods_outside_the_queues_are_counted(one):
    for node in ("node-1", "node-2"):
        one.east.create(POD.new(f"default/on-{node}", **pod(1, nodeName=node), metadata={}))
    one.settle()
    job = one.add("whole", gpus=8)
    assert "(pods outside the queues take it; " in job.why
    one.east.server.delete(POD, "default/on-node-2", grace=0)
    one.settle()
    assert nodes_of(one, job) == ["node-2"]


def test_a_flavor_can_be_declared_autoscaled(one):
    job = one.add("huge", gpus=16)
    assert job.holds("Unschedulable")
    one.east.annotate(RESOURCE_FLAVOR, "a100", names.NODES_ANNOTATION, "Autoscaled")
    one.settle()
    assert job.holds("Admitted")


def test_later_jobs_leave_alone_the_node_that_is_being_freed(one):
    low = [one.add(f"low-{n}", gpus=6, priority="low", stops_in=8) for n in range(2)]
    urgent = one.send("urgent", on="east", queue="q", gpus=8, priority="top")
    one.advance(2)
    small = one.send("small", on="east", queue="q", gpus=2, priority="low")
    one.settle()
    assert sorted(job.evictions for job in low) == [0, 1]
    assert sorted(nodes_of(one, urgent) + nodes_of(one, small)) == ["node-1", "node-2"]


def test_a_placeholder_of_negative_priority_keeps_no_job_waiting(one):
    for node in ("node-1", "node-2"):
        one.east.create(POD.new(f"default/on-{node}", **pod(8, nodeName=node, priority=-1)))
    one.settle()
    assert one.add("whole", gpus=8).holds("Admitted")


def test_a_runtime_class_brings_its_selector_and_tolerations(one):
    taint = {"key": "kata", "effect": "NoSchedule"}
    one.east.add_nodes("sandboxed", gpus=16, labels={"kata": "yes"}, taints=[taint])
    scheduling = {"nodeSelector": {"kata": "yes"}, "tolerations": [taint]}
    one.east.create(RUNTIME_CLASS.new("kata", handler="kata", scheduling=scheduling))
    one.settle()
    assert one.add("plain", gpus=16).holds("Unschedulable")
    assert one.add("kata", template=pod(16, runtimeClassName="kata")).holds("Admitted")


def test_a_mistyped_kind_of_pool_is_named(one):
    one.east.annotate(RESOURCE_FLAVOR, "a100", names.NODES_ANNOTATION, "fixed")
    one.settle()
    assert "other than Fixed or Autoscaled" in active(one.east, CLUSTER_QUEUE, "q").message


@pytest.fixture
def bare(request):
    with OneCluster(seed=getattr(request, "param", 0)) as fleet:
        fleet.east.delete(CLUSTER_QUEUE, "gpus")
        yield fleet


@pytest.mark.parametrize("bare", range(4), indirect=True)
def test_a_job_without_gpus_leaves_alone_the_cores_that_are_being_freed(bare):
    bare.east.add_nodes("node-1")
    bare.queue(resourceGroups=[group("a100", {GPU: 8, "cpu": 1000})], **PREEMPTS)
    bare.queue(name="etl", resourceGroups=[group("a100", {"cpu": 1000})])
    bare.add("low", priority="low", stops_in=8, template=template({GPU: "8", "cpu": "8"}))
    large = template({GPU: "8", "cpu": "48"})
    urgent = bare.send("urgent", on="east", queue="q", priority="mid", template=large)
    bare.advance(2)
    bare.send("etl", on="east", queue="etl", priority="top", template=template({"cpu": "32"}))
    bare.advance(15)
    assert nodes_of(bare, urgent) == ["node-1"]


def test_a_more_important_job_of_another_queue_does_not_take_a_reclaimed_node(bare):
    bare.east.add_nodes("node-1", "node-2")
    for name, gpus in {"owner": 8, "borrower": 0, "third": 8}.items():
        bare.queue(gpus, name, **RECLAIMS)
    bare.add("stays", queue="third", gpus=4)
    bare.add("borrows", queue="borrower", gpus=8, stops_in=8)
    mine = bare.send("mine", on="east", queue="owner", gpus=8, priority="mid")
    bare.advance(2)
    small = bare.send("small", on="east", queue="third", gpus=2, priority="top")
    bare.advance(20)
    assert sorted(nodes_of(bare, mine) + nodes_of(bare, small)) == ["node-1", "node-2"]


def test_an_owner_reclaims_the_cores_of_its_gpu_node(bare):
    bare.east.add_nodes("gpu-node")
    bare.east.add_nodes("cpu-node", gpus=0)
    bare.queue(name="owner", resourceGroups=[group("a100", {GPU: 8, "cpu": 128})], **RECLAIMS)
    bare.queue(name="etl", resourceGroups=[group("a100", {"cpu": 0})], **RECLAIMS)
    bare.add("etl", queue="etl", pods=2, template=template({"cpu": "32"}))
    mine = bare.add("mine", queue="owner", template=template({GPU: "8", "cpu": "48"}))
    assert nodes_of(bare, mine) == ["gpu-node"]


def test_cpu_nodes_may_scale_from_zero_beside_fixed_gpus(bare):
    bare.east.add_nodes("gpu-node")
    bare.queue(resourceGroups=[group("a100", {GPU: 8, "cpu": 1000})])
    assert bare.add("etl", pods=10, template=template({"cpu": "16"})).holds("Admitted")


def test_a_running_job_keeps_its_place_between_two_of_its_pods(bare):
    bare.east.add_nodes("node-1", "node-2", "node-3")
    bare.queue(24)
    sweep = bare.add("sweep", gpus=8, completions=10)
    whole = [bare.add(name, gpus=int(name[1])) for name in ("a4", "b4", "c8")][-1]
    for _ in range(5):
        bare.end_pods("sweep")
        bare.settle()
        assert (len(list(filter(None, nodes_of(bare, sweep)))), whole.holds("Admitted")) == (
            1,
            False,
        )


def test_pods_that_must_be_apart_by_their_jobs_name_need_a_node_each(one):
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"job-name": "ring"}},
    }
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    assert "for only 2 of 3 pod(s)" in one.add("ring", pods=3, template=pod(1, affinity=apart)).why


def test_a_job_waits_for_unhealthy_devices_and_is_not_told_that_it_never_fits(bare):
    bare.east.add_nodes("node-1")
    bare.queue(8)
    node = bare.east.get(NODE, "node-1")
    status = node["status"] | {"allocatable": node["status"]["allocatable"] | {GPU: "0"}}
    bare.east.server.update(NODE, node | {"status": status}, "/status")
    bare.settle()
    job = bare.add("small")
    assert (job.holds("Unschedulable"), "1 node(s) with unhealthy devices" in job.why) == (
        False,
        True,
    )
