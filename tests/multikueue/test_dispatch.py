"""Nominating workers, recording a winner, and noticing when it fails."""

from dataclasses import replace

import pytest

from fleetqueue.api import names
from fleetqueue.multikueue import dispatch
from fleetqueue.multikueue.worker_view import WorkerBackoff, next_backoff
from fleetqueue.queues.objects import MultiKueueCluster
from fleetqueue.scheduler import eligibility
from fleetqueue.scheduler.workers import WorkerStatus
from fleetqueue.workload.status import StatusUpdate
from tests.builders import (
    COMPLETE,
    FAILED,
    FLEET_CHECK,
    LOST_TIMEOUT,
    NOW,
    RUNNING,
    a_copy,
    a_fleet,
    a_job,
    a_view,
    a_workload,
    having,
    lost,
    reconnecting,
    states,
    steps,
    written,
)
from tests.table import table

JOB = a_job(delegated=True)
LOCAL = a_workload(JOB)
OFFERED = LOCAL.nominated("east", "west")
SENT = LOCAL.admitted(on="east")
TAKEN = a_copy().admitted()


def advance(workload, fleet, job=JOB):
    """The Workload afterwards, its MultiKueue check, and what else was asked for."""
    update = StatusUpdate(workload.build(), NOW)
    actions = dispatch.advance(update, job, FLEET_CHECK, fleet)
    return update.workload, update.check(FLEET_CHECK), steps(actions)


@table(
    "workload, fleet, want",
    {
        "all at once names every worker": (LOCAL.nominated(), a_fleet(), ["east", "west"]),
        "an unreachable one is left out": (LOCAL.nominated(), a_fleet(east=lost(1)), ["west"]),
        "but stays if it was named": (OFFERED, a_fleet(east=lost(1)), ["east", "west"]),
        "one that left the fleet is dropped": (OFFERED, a_fleet(candidates=["west"]), ["west"]),
        "incremental starts with a step": (LOCAL.nominated(), a_fleet(names.INCREMENTAL), ["east"]),
        "and adds one after five minutes": (
            LOCAL.nominated("east", ago=300),
            a_fleet(names.INCREMENTAL),
            ["east", "west"],
        ),
        "an outside dispatcher's choice stands": (
            LOCAL.nominated("west"),
            a_fleet("example.com/mine"),
            ["west"],
        ),
        "a check that is no longer ready withdraws them": (
            OFFERED.check("budget", "Pending"),
            a_fleet(),
            [],
        ),
        "another pending check comes first": (
            LOCAL.nominated().check("budget", "Pending"),
            a_fleet(),
            [],
        ),
    },
)
def test_nominees(workload, fleet, want):
    assert advance(workload, fleet)[0].nominees == want


@table(
    "east, west, want",
    {
        "the earliest to admit wins": (TAKEN, a_copy().admitted(ago=61), "west"),
        "a tie goes to the first named": (TAKEN, TAKEN, "east"),
        "a reservation is not enough": (a_copy().reserved(), None, None),
        "an evicted copy cannot win": (TAKEN.evicted(), None, None),
        "nor one from another reservation": (a_copy(evictions=1).admitted(), None, None),
    },
)
def test_winner(east, west, want):
    workload, check, _ = advance(OFFERED, a_fleet(east=a_view(east), west=a_view(west)))
    assert workload.winner == want
    assert check["state"] == ("Ready" if want else "Pending")
    assert bool(workload.nominees) != bool(want)


def test_after_a_restore_the_worker_that_has_the_job_wins():
    fleet = a_fleet(east=a_view(TAKEN, a_job(suspend=False)), west=a_view(TAKEN))
    assert advance(LOCAL.nominated("west"), fleet)[0].winner == "east"


def test_a_job_that_no_worker_takes_says_what_each_answered():
    fleet = a_fleet(east=a_view(a_copy().pending("no room")), west=lost(1))
    assert "east: no room; west: unreachable" in advance(OFFERED, fleet)[1]["message"]


@pytest.mark.parametrize("job, cause", [(a_job(), "spec.managedBy"), (None, "adapter")])
def test_a_job_that_cannot_be_sent_is_rejected(job, cause):
    _, check, _ = advance(OFFERED, a_fleet(), job)
    assert check["state"] == "Rejected"
    assert cause in check["message"]


@table(
    "east, wake",
    {
        "it runs": (a_view(TAKEN, a_job(status=RUNNING)), []),
        "it is about to be created": (a_view(TAKEN), []),
        "the credentials are being changed": (reconnecting(), []),
        "a short outage is waited out": (lost(LOST_TIMEOUT - 1), ["WakeAt 1"]),
        "it succeeded and is being deleted": (
            a_view(TAKEN, a_job(deleting=True, status=COMPLETE)),
            [],
        ),
        "its result is on the way": (a_view(TAKEN.finished("Failed")), []),
        "it had failed before its namespace was deleted": (
            replace(
                a_view(TAKEN.finished("Failed"), a_job(status=FAILED)), namespace_deleted_at=NOW
            ),
            [],
        ),
        "it succeeded while its namespace was being deleted": (
            replace(a_view(TAKEN, a_job(status=COMPLETE)), namespace_deleted_at=NOW - 90),
            [],
        ),
        "it was evicted while failing": (
            a_view(TAKEN.evicted(), a_job(status=having("FailureTarget"))),
            [],
        ),
    },
)
def test_a_job_stays_on_its_worker_when(east, wake):
    workload, _, actions = advance(SENT, a_fleet(east=east))
    assert (workload, actions) == (SENT.build(), wake)


@table(
    "east, cause",
    {
        "the outage lasts": (lost(LOST_TIMEOUT), 'Admitting remote lost, Previously: "Ready"'),
        "the copy is gone": (a_view(), "Admitting remote no longer exists"),
        "the job fails because it is being deleted": (
            a_view(TAKEN, a_job(deleting=True, status=FAILED)),
            "Admitting remote no longer exists",
        ),
        "the job fails because its namespace is being deleted": (
            replace(
                a_view(TAKEN.finished("Failed"), a_job(status=FAILED)),
                namespace_deleted_at=NOW - 90,
            ),
            'namespace "ml" is being deleted',
        ),
        "the worker evicts it": (a_view(TAKEN.evicted(), a_job()), 'worker cluster: "east"'),
        "the worker finds it out of sync": (a_view(TAKEN.finished("OutOfSync")), "OutOfSync"),
        "the worker refuses it": (
            a_view(TAKEN, backoff=WorkerBackoff("denied", NOW + 1)),
            "denied",
        ),
    },
)
def test_a_job_is_placed_again_when(east, cause):
    _, check, _ = advance(SENT, a_fleet(east=east))
    assert check["state"] == "Retry"
    assert cause in check["message"]


@table(
    "copy",
    {
        "is about to stop it": TAKEN.condition(
            "DeactivationTarget", True, "MaximumExecutionTimeExceeded"
        ),
        "has stopped it": TAKEN.evicted("DeactivatedDueToMaximumExecutionTimeExceeded"),
    },
)
def test_a_job_is_not_started_again_when_for_its_time_limit_the_worker(copy):
    workload, check, _ = advance(SENT, a_fleet(east=a_view(copy, a_job(status=RUNNING))))
    assert check["state"] == "Ready"
    assert states(workload)["DeactivationTarget"] == (True, "MaximumExecutionTimeExceeded")


def status_brought_home(job, **views):
    actions = dispatch.copy_remote_status(SENT.build(), job, a_fleet(**views), NOW)
    return written(actions)["status"] if actions else None


@table(
    "suspend, views, want",
    {
        "from the winner": (False, {"east": a_view(TAKEN, a_job(status=RUNNING))}, RUNNING),
        "never from another worker": (False, {"west": a_view(TAKEN, a_job(status=COMPLETE))}, None),
        "not before the job is unsuspended": (
            True,
            {"east": a_view(TAKEN, a_job(status=RUNNING))},
            None,
        ),
        "a success, even from a job being deleted": (
            False,
            {"east": a_view(TAKEN, a_job(deleting=True, status=COMPLETE))},
            COMPLETE,
        ),
        "not a failure that deletion caused": (
            False,
            {"east": a_view(TAKEN, a_job(deleting=True, status=FAILED))},
            None,
        ),
    },
)
def test_status_comes_home(suspend, views, want):
    assert status_brought_home(a_job(delegated=True, suspend=suspend), **views) == want


def test_the_copy_tells_the_result_when_the_job_has_already_been_removed():
    job = a_job(delegated=True, suspend=False, status=RUNNING)
    status = status_brought_home(job, east=a_view(TAKEN.finished()))
    assert job.kind.outcome({"status": status}) == (True, "the end")


def test_refusals_back_off_up_to_a_limit():
    backoff, now, waits = None, NOW, []
    for _ in range(8):
        backoff = next_backoff(backoff, "denied", now)
        assert next_backoff(backoff, "again", now + 1) == backoff
        waits.append(backoff.until - now)
        now = backoff.until
    assert waits == [2, 4, 8, 16, 32, 64, 120, 120]


def test_a_job_whose_creation_is_unanswered_does_not_count_as_stopped():
    evicted = a_workload().admitted(on="east").evicted().build()
    assert dispatch.await_stop(evicted, a_fleet(east=a_view()), NOW) is None
    in_doubt = replace(a_view(), job_in_doubt=True)
    assert dispatch.await_stop(evicted, a_fleet(east=in_doubt), NOW) == []


@pytest.mark.parametrize("dispatcher", [names.ALL_AT_ONCE, names.INCREMENTAL])
@table(
    "status, cause",
    {
        "draining": (WorkerStatus(MultiKueueCluster(draining=True)), "is draining"),
        "without the kind": (
            WorkerStatus(missing_kinds={"Job": "no CRD"}),
            "cannot run it: no CRD",
        ),
        "unable to fence": (WorkerStatus(), "cannot fence"),
    },
)
def test_every_dispatcher_skips_a_worker_that_a_plugin_filters_out(dispatcher, status, cause):
    fenced = LOCAL.nominated().with_metadata(annotations={names.ON_WORKER_LOST_ANNOTATION: "Fence"})

    def advanced(**statuses):
        refusals = eligibility.refusals(fenced.build(), statuses)
        return advance(fenced, replace(a_fleet(dispatcher), refusals=refusals))

    assert advanced(east=status, west=WorkerStatus(can_fence=True))[0].nominees == ["west"]
    workload, check, _ = advanced(east=status, west=status)
    assert workload.nominees == []
    assert check["message"].startswith(f"0/2 workers fit: east {cause}")
