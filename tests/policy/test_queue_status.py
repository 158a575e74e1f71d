"""Queue status from running totals."""

from hypothesis import given
from hypothesis import strategies as st

from fleetqueue.api.resources import CLUSTER_QUEUE, LOCAL_QUEUE
from fleetqueue.policy import queue_status, workloads
from tests.policy.builders import GPU, NOW, a_catalog, a_queue, a_workload

NEW = a_workload()
ALL = [
    workloads.summarize(workload.build())
    for workload in (
        NEW,
        NEW.with_spec(active=False),
        NEW.reserved(gpus=2),
        NEW.admitted(gpus=4),
        NEW.admitted(gpus=5).evicted(),
        NEW.admitted(gpus=100).finished(),
    )
]


def tally_of(added, removed=()):
    tally = queue_status.Tally()
    for infos, sign in ((added, +1), (removed, -1)):
        for info in infos:
            tally.count(info, sign)
    return tally


def cluster_status(tally, **spec):
    catalog = a_catalog(a_queue(gpus=8, **spec))
    return queue_status.cluster_queue(CLUSTER_QUEUE.new("gpus"), catalog, tally, NOW)["status"]


def counts(status):
    return [status[f"{stage}Workloads"] for stage in ("pending", "reserving", "admitted")]


def test_a_stopping_workload_counts_and_an_inactive_or_finished_one_does_not():
    status = cluster_status(tally_of(ALL), cohortName="all")
    assert counts(status) == [1, 3, 2]
    assert status["flavorsReservation"] == [
        {"name": "a100", "resources": [{"name": GPU, "total": "11", "borrowed": "3"}]}
    ]
    assert status["flavorsUsage"][0]["resources"] == [{"name": GPU, "total": "9", "borrowed": "1"}]


def test_a_local_queue_shows_its_own_share():
    other = workloads.summarize(NEW.with_spec(queueName="other").admitted().build())
    queue = LOCAL_QUEUE.new("ml/training")
    status = queue_status.local_queue(queue, a_catalog(), tally_of([*ALL, other]), NOW)["status"]
    assert counts(status) == [1, 3, 2]
    assert status["flavorsUsage"][0]["resources"] == [{"name": GPU, "total": "9"}]


@given(st.lists(st.sampled_from(ALL)), st.lists(st.sampled_from(ALL)))
def test_workloads_that_came_and_went_leave_no_trace(staying, passing):
    assert cluster_status(tally_of(passing + staying, passing)) == cluster_status(tally_of(staying))
