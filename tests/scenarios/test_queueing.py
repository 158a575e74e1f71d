"""Queueing inside one cluster."""

import pytest

from fleetqueue.api import names
from fleetqueue.api.objects import dig
from fleetqueue.api.resources import (
    CLUSTER_QUEUE,
    EVENT,
    LOCAL_QUEUE,
    RESOURCE_FLAVOR,
    WORKLOAD_PRIORITY_CLASS,
)
from tests.scenarios.lab import OneCluster, active
from tests.simulation.manifests import GPU

pytestmark = pytest.mark.usefixtures("patient_watches")

COUNTS = ("pendingWorkloads", "reservingWorkloads", "admittedWorkloads")


@pytest.fixture
def one():
    with OneCluster() as fleet:
        yield fleet


def test_jobs_wait_for_quota_by_priority_and_queues_count_them(one):
    one.queue(2)
    first, low = one.add("first", gpus=2), one.add("low", gpus=2)
    high = one.add("high", gpus=2, priority="high")
    assert "managedBy" not in low.created["spec"]
    assert f"insufficient unused quota for {GPU}" in low.why
    for queue in (one.east.get(CLUSTER_QUEUE, "q"), one.east.get(LOCAL_QUEUE, "ml/q")):
        assert [dig(queue, "status", field) for field in COUNTS] == [2, 1, 1]
    [usage] = one.east.get(CLUSTER_QUEUE, "q")["status"]["flavorsUsage"]
    assert usage["resources"] == [{"name": GPU, "total": "2", "borrowed": "0"}]

    first.delete()
    one.settle()
    assert (high.runs_on, low.runs_on, low.job()["spec"]["suspend"]) == (["east"], [], True)


def test_strict_fifo_holds_back_a_job_that_fits_and_best_effort_does_not(one):
    one.queue(2, queueingStrategy="StrictFIFO")
    large, small = one.add("large", gpus=3), one.add("small")
    assert "request > maximum capacity (3 > 2)" in large.why
    assert "Others are ahead of it" in small.why
    one.change(CLUSTER_QUEUE, "q", queueingStrategy="BestEffortFIFO")
    assert small.runs_on == ["east"]


def test_a_job_runs_once_its_queue_and_priority_class_exist(one):
    job = one.add("train", priority="later")
    assert "PriorityClassNotFound" in [event["reason"] for event in one.east.list(EVENT)]
    one.east.create(WORKLOAD_PRIORITY_CLASS.new("later", value=1))
    one.settle()
    assert job.why == "LocalQueue q doesn't exist"
    one.queue()
    one.settle()
    assert job.runs_on == ["east"]


def test_a_job_is_stopped_at_its_maximum_execution_time(one):
    one.queue()
    job = one.add("train", labels={names.MAX_EXECUTION_LABEL: "3600"})
    one.advance(3590)
    assert job.runs_on == ["east"]
    one.advance(20)
    assert "exceeding the maximum execution time" in job.why
    assert (job.runs_on, job.job()["spec"]["suspend"]) == ([], True)


def test_a_queue_and_its_flavor_outlive_the_jobs_that_use_them(one):
    one.queue(**one.flavors(own=(8, {})))
    job, both = one.add("train"), ((CLUSTER_QUEUE, "q"), (RESOURCE_FLAVOR, "own"))
    for each in both:
        one.east.delete(*each)
    one.settle()
    assert active(one.east, *both[0])[:2] == (False, "Terminating")
    assert one.east.get(*both[1])
    job.delete()
    one.settle()
    assert [one.east.get(*each) for each in both] == [None, None]
