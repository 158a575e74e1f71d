"""Queue status from running totals."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetqueue.api.resources import CLUSTER_QUEUE, COHORT, LOCAL_QUEUE
from fleetqueue.queues import status as queue_status
from fleetqueue.scheduler import summary
from tests.builders import GPU, NOW, a_queue, a_queue_config, a_workload
from tests.scheduler.world import FAIR, cohort, queue, queue_config

NEW = a_workload()
ALL = [
    summary.summarize(workload.json())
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
    queue_config = a_queue_config(a_queue(gpus=8, **spec))
    return queue_status.cluster_queue(CLUSTER_QUEUE.new("gpus"), queue_config, tally, NOW)["status"]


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
    other = summary.summarize(NEW.with_spec(queueName="other").admitted().json())
    queue = LOCAL_QUEUE.new("ml/training")
    status = queue_status.local_queue(queue, a_queue_config(), tally_of([*ALL, other]), NOW)[
        "status"
    ]
    assert counts(status) == [1, 3, 2]
    assert status["flavorsUsage"][0]["resources"] == [{"name": GPU, "total": "9"}]


@given(st.lists(st.sampled_from(ALL)), st.lists(st.sampled_from(ALL)))
def test_workloads_that_came_and_went_leave_no_trace(staying, passing):
    assert cluster_status(tally_of(passing + staying, passing)) == cluster_status(tally_of(staying))


SHARES = {
    "within its own quota": (2, 1, 0),
    "borrowing 2 of the 8 that can be lent": (4, 1, 250),
    "over its weight, rounded up": (4, 3, 84),
    "the most there is with a weight of 0": (4, 0, 2**63 - 1),
}


@pytest.mark.parametrize(("gpus", "weight", "want"), SHARES.values(), ids=SHARES)
def test_the_share_of_a_queue_and_of_its_cohort(gpus, weight, want):
    weighted = {"fairSharing": {"weight": weight}}
    queues = {"gpus": queue(2, cohortName="team", **weighted)}
    cohorts = {"team": cohort(parentName="all", **weighted), "all": cohort(6)}
    fair = queue_config(queues, cohorts=cohorts, settings=FAIR)
    tally = tally_of([summary.summarize(NEW.admitted(gpus=gpus).json())])
    for shown in (
        queue_status.cluster_queue(CLUSTER_QUEUE.new("gpus"), fair, tally, NOW),
        queue_status.cohort(COHORT.new("team"), fair, tally, NOW),
    ):
        assert shown["status"]["fairSharing"] == {"weightedShare": want}


def test_a_weight_says_that_it_needs_fair_sharing():
    plain = a_queue_config(a_queue(fairSharing={"weight": 2}))
    status = queue_status.cluster_queue(CLUSTER_QUEUE.new("gpus"), plain, tally_of([]), NOW)[
        "status"
    ]
    assert "fairSharing" not in status
    assert (
        "no effect until the configuration sets fairSharing" in status["conditions"][0]["message"]
    )
