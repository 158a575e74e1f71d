"""Finer points of a job's and a queue's life on which users of Kueue rely."""

import pytest

from fleetqueue.api.resources import CLUSTER_QUEUE, COHORT, LOCAL_QUEUE, RESOURCE_FLAVOR
from tests.scenarios.gpu_lab import groups
from tests.scenarios.lab import OUTSIDE, OneCluster, checks, template
from tests.table import table


@pytest.fixture
def one():
    with OneCluster() as fleet:
        yield fleet


@table(
    "selector, starts",
    {
        "another key": ({"disk": "ssd"}, True),
        "the same value": ({"zone": "a"}, True),
        "another value than the user's": ({"zone": "b"}, False),
        "another value than the flavor's": ({"gpu": "t4"}, False),
    },
)
def test_a_check_adds_to_the_node_selector(one, selector, starts):
    one.queue(**checks(OUTSIDE), **one.flavors(h100=(8, {"nodeLabels": {"gpu": "h100"}})))
    job = one.add("train", template=template(nodeSelector={"zone": "a"}))
    job.answer(state="Ready", podSetUpdates=[{"name": "main", "nodeSelector": selector}])
    one.settle()
    assert job.job()["spec"]["suspend"] is not starts
    if not starts:
        assert job.state("Finished").reason == "FailedToStart"
        assert one.east.get(CLUSTER_QUEUE, "q")["status"]["reservingWorkloads"] == 0


def test_a_deleted_cluster_queue_waits_for_admitted_jobs_and_no_others(one):
    one.queue(**checks(OUTSIDE))
    running, reserving = one.add("running"), one.add("reserving")
    running.answer(state="Ready")
    one.settle()
    one.east.delete(CLUSTER_QUEUE, "q")
    one.settle()
    assert running.runs_on and not reserving.holds("QuotaReserved")
    running.complete()
    assert one.east.get(CLUSTER_QUEUE, "q") is None


def test_a_flavor_that_only_a_cohort_lists_can_be_deleted(one):
    one.east.create(RESOURCE_FLAVOR.new("t4", spec={}))
    one.east.create(COHORT.new("all", spec={"resourceGroups": groups({"t4": 4})}))
    one.settle()
    one.east.delete(RESOURCE_FLAVOR, "t4")
    one.settle()
    assert one.east.get(RESOURCE_FLAVOR, "t4") is None


def test_the_jobs_of_a_stopped_local_queue_are_not_counted_as_pending(one):
    def pending():
        queues = one.east.get(LOCAL_QUEUE, "ml/q"), one.east.get(CLUSTER_QUEUE, "q")
        gauge = one.east.metric("kueue_pending_workloads", status="inadmissible")
        return {gauge, *(queue["status"]["pendingWorkloads"] for queue in queues)}

    one.queue(0)
    one.add("train")
    for policy, want in (("Hold", 0), ("None", 1)):
        one.change(LOCAL_QUEUE, "ml/q", stopPolicy=policy)
        assert pending() == {want}


def test_a_waiting_workload_lists_the_checks_that_its_queue_has_now(one):
    one.queue(0, **checks(OUTSIDE))
    job = one.add("train")
    assert job.check(OUTSIDE)
    one.change(CLUSTER_QUEUE, "q", admissionChecksStrategy=None)
    assert "admissionChecks" not in job.workload()["status"]


def test_a_local_queue_holds_no_quota_of_a_cluster_queue_that_is_gone(one):
    one.queue()
    one.add("train")
    one.east.delete(CLUSTER_QUEUE, "q")
    one.east.edit(CLUSTER_QUEUE, "q", lambda queue: queue["metadata"].pop("finalizers"))
    one.settle()
    status = one.east.get(LOCAL_QUEUE, "ml/q")["status"]
    assert (status["reservingWorkloads"], status["admittedWorkloads"]) == (0, 0)


def test_a_back_off_runs_out_while_the_job_stops_only_if_its_controller_has_said_so(one):
    one.queue(**checks(OUTSIDE))
    job = one.add("train", stops_in=25)
    job.answer(state="Ready")
    one.settle()
    created = job.workload()["metadata"]["creationTimestamp"]
    job.answer(state="Retry", requeueAfterSeconds=8, lastTransitionTime=created)
    one.advance(8)
    assert "requeueAt" in job.workload()["status"]["requeueState"]
    said = {"type": "Requeued", "status": "False", "reason": "AdmissionCheck", "message": ""}
    job.edit_status(lambda s: s["conditions"].append(said | {"lastTransitionTime": created}))
    one.advance(1)
    assert job.holds("Evicted") and job.holds("QuotaReserved")
    assert job.workload()["status"]["requeueState"] == {"count": 1}
