"""Pinned jobs whose nodes fail or fill up. The nodes and kube-scheduler are simulated."""

import pytest

from fleetqueue.api import names
from fleetqueue.api.objects import clone, key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, NODE, POD
from tests.scenarios.lab import merge, template
from tests.scenarios.racks import HOST, Racks, domains, east
from tests.simulation import kubernetes
from tests.simulation.manifests import GPU, resource_groups

pytestmark = pytest.mark.usefixtures("patient_watches")


def test_a_lost_node_is_replaced_within_the_rack_and_the_other_pods_run_on():
    with Racks(east(a=3, b=4)) as lab:
        job = lab.train("job", 2)
        [survivor] = (p for p in lab["east"].pods("job") if p["spec"]["nodeName"] == "a2")
        lab.lose("a1")
        assert (domains(job), lab.nodes_of(job)) == ([("a3", 1), ("a2", 1)], ["a2", "a3"])
        assert (lab["east"].get(POD, key_of(survivor)), job.evictions) == (survivor, 0)


def test_without_a_spare_node_in_the_rack_the_job_starts_again_in_another():
    with Racks(east(a=2, b=3)) as lab:
        job = lab.train("job", 2)
        lab.lose("a1")
        [eviction] = job.workload()["status"]["schedulingStats"]["evictions"]
        assert (eviction["reason"], lab.nodes_of(job)) == ("NodeFailures", ["b1", "b2"])
        assert "unhealthyNodes" not in job.workload()["status"]


@pytest.mark.parametrize(
    "racks, want, evictions",
    [({"a": 3}, ["a2", "a3"], 0), ({"a": 2, "b": 3}, ["b1", "b2"], 1)],
    ids=["its ranks are dealt again", "it does not wait for pods to find that out"],
)
def test_a_node_is_lost_before_the_job_has_pods(racks, want, evictions, monkeypatch):
    monkeypatch.setattr(kubernetes.JobController, "_scale", lambda *_: None)
    with Racks(east(**racks)) as lab:
        job = lab.train("job", 2)
        lab.lose("a1")
        assert ([host for host, _ in domains(job)], job.evictions) == (want, evictions)


def test_a_cordon_moves_nothing_until_a_pod_has_left_the_node():
    with Racks(east(a=3)) as lab:
        job = lab.train("job", 2)
        merge(lab["east"], NODE, "a1", unschedulable=True)
        lab.settle()
        assert domains(job) == [("a1", 1), ("a2", 1)]
        [pod] = (p for p in lab["east"].pods("job") if p["spec"]["nodeName"] == "a1")
        lab["east"].delete(POD, key_of(pod))
        lab.settle()
        assert (lab.nodes_of(job), job.evictions) == (["a2", "a3"], 0)


def test_a_pod_that_waits_for_a_lost_node_is_failed_and_its_successor_goes_elsewhere():
    with Racks(east(a=2)) as lab:
        lab["east"].scheduler.objects_to = lambda pod: "it is slow today"
        job = lab.train("job", 1)
        [pod] = lab["east"].pods("job")
        lab["east"].scheduler.objects_to = lambda pod: None
        lab.lose("a1")
        [condition] = lab["east"].get(POD, key_of(pod))["status"]["conditions"]
        assert (condition["type"], lab.nodes_of(job)) == ("TerminatedByKueue", ["a2"])


def test_a_node_whose_pod_has_succeeded_may_go():
    with Racks(east(a=2)) as lab:
        job = lab.train("job", 2)
        lab.end_pods("job", count=1)
        lab.settle()
        [left] = lab.nodes_of(job)
        lab.lose({"a1": "a2", "a2": "a1"}[left])
        assert (lab.nodes_of(job), job.evictions) == ([left], 0)


def pod_on(lab, node, job="job"):
    return next(pod for pod in lab["east"].pods(job) if pod["spec"].get("nodeName") == node)


def lose_a_gpu(lab, node):
    stored = clone(lab["east"].get(NODE, node))
    stored["status"]["allocatable"] = stored["status"]["allocatable"] | {GPU: "7"}
    lab["east"].server.update(NODE, stored, "/status")


def take_from_outside(lab, node):
    lab["east"].create(POD.new("default/outsider", spec=template(nodeName=node)["spec"]))


def eviction_reasons(job):
    return [each["reason"] for each in job.workload()["status"]["schedulingStats"]["evictions"]]


@pytest.mark.parametrize("mishap", [lose_a_gpu, take_from_outside])
def test_a_place_moves_if_its_node_has_no_room_for_it_any_more(mishap):
    with Racks(east(a=3)) as lab:
        job = lab.train("job", 2)
        lab["east"].kubelets.end(pod_on(lab, "a1"), "Failed")
        mishap(lab, "a1")
        lab.settle()
        assert (lab.nodes_of(job), job.evictions, job.status("failed")) == (["a2", "a3"], 0, 1)


def test_without_a_spare_node_a_job_waits_a_minute_for_room_and_then_starts_again_elsewhere():
    with Racks(east(a=2, b=3)) as lab:
        job = lab.train("job", 2)
        lab["east"].kubelets.end(pod_on(lab, "a1"), "Failed")
        lose_a_gpu(lab, "a1")
        lab.advance(50)
        assert (lab.nodes_of(job), job.evictions) == (["", "a2"], 0)
        lab.advance(40)
        assert (lab.nodes_of(job), eviction_reasons(job)) == (["b1", "b2"], ["NodeFailures"])


def test_a_pod_that_borrows_a_place_for_a_moment_costs_the_job_nothing():
    with Racks(east(a=2)) as lab:
        job = lab.train("job", 2)
        lab["east"].kubelets.end(pod_on(lab, "a1"), "Failed")
        take_from_outside(lab, "a1")
        lab.advance(20)
        lab["east"].kubelets.end(lab["east"].get(POD, "default/outsider"), "Succeeded")
        lab.advance(100)
        assert (lab.nodes_of(job), job.evictions, job.status("failed")) == (["a1", "a2"], 0, 1)
        assert "unhealthyNodes" not in job.workload()["status"]


def test_a_pod_whose_node_fills_up_before_it_is_bound_gets_a_successor_after_a_minute():
    with Racks(east(a=3)) as lab:
        job = lab.train("job", 2)
        lab.advance(200)
        lab["east"].scheduler.objects_to = lambda pod: "it is slow today"
        lab["east"].kubelets.end(pod_on(lab, "a1"), "Failed")
        lab.settle()
        take_from_outside(lab, "a1")
        lab["east"].scheduler.objects_to = lambda pod: None
        lab.advance(45)
        assert job.status("failed") == 1
        lab.advance(45)
        assert (lab.nodes_of(job), job.evictions) == (["a2", "a3"], 0)


@pytest.mark.parametrize("done, fails", [("a1", "a2"), ("a2", "a1")])
def test_a_pod_is_not_sent_to_a_place_that_another_job_has_taken_over(done, fails):
    with Racks(east(a=2)) as lab:
        job, later = lab.train("job", 2), lab.train("later", 1)
        lab["east"].kubelets.end(pod_on(lab, done), "Succeeded")
        lab.settle()
        lab["east"].kubelets.end(pod_on(lab, fails), "Failed")
        lab.settle()
        assert (lab.nodes_of(later), lab.nodes_of(job)) == ([done], [fails])


def test_only_the_places_that_are_still_needed_are_replaced():
    with Racks(east(a=2)) as lab:
        lab.train("other", 1, 4, node="a2")
        job = lab.train("job", 2, 4, asks={"preferred_topology": "rack"})
        lab["east"].kubelets.end(pod_on(lab, "a1"), "Succeeded")
        lab.settle()
        lab.lose("a1")
        assert (lab.nodes_of(job), job.evictions) == (["a2"], 0)


def test_a_new_place_is_kept_while_the_lost_nodes_pod_has_yet_to_be_collected():
    with Racks(east(a=3)) as lab:
        merge(lab["east"], CLUSTER_QUEUE, "gpus", resourceGroups=resource_groups(99))
        job = lab.train("job", 2)
        lab["east"].delete(NODE, "a1")
        lab.advance(5)
        later = lab.train("later", 1)
        lab["east"].server.delete(POD, key_of(pod_on(lab, "a1")), grace=0)
        lab.settle()
        assert (lab.nodes_of(job), later.holds("QuotaReserved")) == (["a2", "a3"], False)


def test_a_node_that_loses_a_label_keeps_its_pod_and_gets_no_other():
    with Racks(east(a=3)) as lab:
        job = lab.train("job", 2)
        lab["east"].edit(NODE, "a1", lambda node: node["metadata"]["labels"].pop("rack"))
        lab.advance(5)
        assert domains(job) == [("a1", 1), ("a2", 1)]
        lab["east"].kubelets.end(pod_on(lab, "a1"), "Failed")
        lab.settle()
        assert (lab.nodes_of(job), job.evictions) == (["a2", "a3"], 0)


def test_without_a_hostname_level_a_pod_that_is_stuck_on_a_dead_node_gets_a_successor():
    with Racks(east(a=2), levels=["rack"]) as lab:
        job = lab.train("job", 1)
        [dead] = lab.nodes_of(job)
        lab["east"].kubelets._stop = lambda pod: None
        merge(lab["east"], NODE, dead, unschedulable=True)
        lab["east"].delete(POD, key_of(pod_on(lab, dead)))
        lab.advance(90)
        assert lab.nodes_of(job) == ["a1", "a2"]


def test_a_failed_node_is_listed_before_it_is_replaced():
    with Racks(east(a=3)) as lab:
        job = lab.train("job", 2)
        lab["east"].delete(NODE, "a1")
        lab.advance(0.7)
        assert job.workload()["status"]["unhealthyNodes"] == [{"name": "a1"}]
        lab.advance(1)
        assert "unhealthyNodes" not in job.workload()["status"]
        assert domains(job) == [("a3", 1), ("a2", 1)]


@pytest.mark.parametrize("pods, evictions", [(3, 0), (2, 1)], ids=["one runs on", "none is left"])
def test_two_nodes_are_replaced_only_if_that_saves_a_pod(pods, evictions):
    with Racks(east(a=5)) as lab:
        job = lab.train("job", pods)
        for node in ("a1", "a2"):
            lab["east"].delete(NODE, node)
            lab["east"].server.delete(POD, key_of(pod_on(lab, node)), grace=0)
        lab.advance(10)
        assert (lab.nodes_of(job), job.evictions) == (["a3", "a4", "a5"][:pods], evictions)


@pytest.mark.parametrize("name", ["running", "waiting"])
def test_a_late_pod_is_failed_if_its_workload_does_not_have_its_node(name):
    with Racks(east(a=1)) as lab:
        job = {each: lab.train(each, 1) for each in ("running", "waiting")}[name]
        workload = job.workload()
        annotations = {names.WORKLOAD_ANNOTATION: workload["metadata"]["name"]}
        annotations[names.TOPOLOGY_PREFIX + "required-topology"] = "rack"
        metadata = {"annotations": annotations, "labels": {names.POD_SET_LABEL: "main"}}
        spec = template(nodeSelector={HOST: "gone"})["spec"]
        lab["east"].create(POD.new("ml/late", metadata=metadata, spec=spec))
        lab.advance(2)
        assert lab["east"].get(POD, "ml/late")["status"]["phase"] == "Failed"


def test_ranks_are_dealt_again_if_the_only_pod_that_had_a_place_is_leaving(monkeypatch):
    with Racks(east(a=3)) as lab:
        lab["east"].kubelets.seconds_to_start = lambda pod: 500
        job = lab.train("job", 2, stops_in=25)
        monkeypatch.setattr(kubernetes.JobController, "_scale", lambda *_: None)
        merge(lab["east"], NODE, "a1", unschedulable=True)
        lab["east"].kubelets._stop = lambda pod: None
        lab["east"].server.delete(POD, key_of(pod_on(lab, "a2")), grace=0)
        lab["east"].delete(POD, key_of(pod_on(lab, "a1")))
        lab.advance(5)
        assert (lab.nodes_of(job), domains(job)) == (["a1"], [("a2", 1), ("a3", 1)])
