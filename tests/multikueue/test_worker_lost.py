"""How long a lost worker is waited for."""

import math
from dataclasses import replace

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Write
from fleetqueue.api.conditions import State
from fleetqueue.api.config import MultiKueue
from fleetqueue.lifecycle import reconcile
from fleetqueue.multikueue import dispatch, worker_lost
from fleetqueue.workload import model
from fleetqueue.workload.model import Workload
from tests.builders import (
    NOW,
    RUNNING,
    a_copy,
    a_fleet,
    a_job,
    a_snapshot,
    a_view,
    a_workload,
    lost,
    reconnecting,
    states,
    steps,
)
from tests.table import table

SETTINGS = MultiKueue.model_validate({"workerLostTimeout": "20s"})


def workload(policy=None, grace=None, promised=None):
    annotations = {names.ON_WORKER_LOST_ANNOTATION: policy} if policy else {}
    pod_sets = [{"template": {"spec": {"terminationGracePeriodSeconds": grace}}}]
    obj = {"metadata": {"annotations": annotations}, "spec": {"podSets": pod_sets}}
    if promised:
        [note] = worker_lost.note_fence(Workload(obj), fenced_copy(promised))
        obj = note.obj
        conditions.set_state(obj, model.FENCED, State(True, "Lease", "Reworded in 2 ways"), 0)
    return Workload(obj)


def fenced_copy(seconds):
    annotations = {names.FENCE_ANNOTATION: str(seconds)}
    return (
        a_copy().with_metadata(labels={names.ORIGIN_LABEL: "hub"}, annotations=annotations).build()
    )


TIMEOUTS = {
    "the timeout if one is set": (workload(), 20),
    "for ever under Wait": (workload("Wait"), math.inf),
    "for ever under a policy that is not understood": (workload("Soon"), math.inf),
    "the timeout if the fence is quicker": (workload("Fence", 1, promised=10), 20),
    "lease, grace and margin if those are longer": (workload("Fence", 60, promised=10), 75),
    "Kubernetes' default grace if the job has none": (workload("Fence", promised=10), 45),
    "the lease that was agreed, not today's": (workload("Fence", 1, promised=450), 456),
    "for ever if the worker never promised a fence": (workload("Fence", 1), math.inf),
}


@pytest.mark.parametrize(("obj", "want"), TIMEOUTS.values(), ids=TIMEOUTS)
def test_a_lost_worker_is_waited_for(obj, want):
    assert worker_lost.give_up_after(obj, SETTINGS) == want


@table(
    "obj, started, want",
    {
        "a job that may have started stays": (workload(), True, math.inf),
        "one that cannot have moves at once": (workload(), False, 0),
        "Requeue has Kueue's timeout": (workload("Requeue"), True, 900),
        "so has Fence": (workload("Fence", 1, promised=450), True, 900),
    },
)
def test_with_no_timeout_set(obj, started, want):
    assert worker_lost.give_up_after(obj, MultiKueue(), may_have_started=started) == want


def step(workload, east):
    """The Workload after one decision of a manager that has no timeout."""
    job = a_job(delegated=True, suspend=workload.build().is_stopping, status=RUNNING)
    snapshot = a_snapshot(workload, job, fleet=a_fleet(timeout=None, east=east))
    return next((a.obj for a in reconcile.decide(snapshot, NOW) if isinstance(a, Write)), None)


SENT = a_workload(a_job(delegated=True)).admitted(on="east")
STRANDED = SENT.condition("WorkerUnreachable", True, "JobMayBeRunning")
RUNS = a_view(a_copy().admitted(), a_job(suspend=False, status=RUNNING))


@table(
    "workload, east, cause",
    {
        "running": (SENT, lost(10**6), "cannot be reached"),
        "evicted": (SENT.evicted(), lost(10**6), "cannot be reached"),
        "sent before an eviction": (SENT, lost(1, unsent="workload-uid/7"), "cannot be reached"),
        "on a worker that was deleted": (
            SENT,
            lost(1, has_multikueue_cluster=False),
            "no MultiKueueCluster",
        ),
    },
)
def test_a_job_stays_on_a_lost_worker_and_says_what_would_move_it(workload, east, cause):
    after = step(workload, east)
    assert (Workload(after).winner, after["status"]["admissionChecks"]) == (
        "east",
        workload.json()["status"]["admissionChecks"],
    )
    message = conditions.find_true(after, "WorkerUnreachable")["message"]
    assert cause in message
    assert "`fleetqueue evacuate east`" in message


@table(
    "east",
    {
        "it was never sent": lost(0, unsent="workload-uid/0"),
        "the lost worker is out of service": lost(0, out_of_service=True),
        "a worker that answers is out of service": replace(RUNS, out_of_service=True),
    },
)
def test_a_job_moves_at_once_if(east):
    after = step(STRANDED, east)
    assert [check["state"] for check in Workload(after).checks] == ["Retry"]
    assert "WorkerUnreachable" not in states(after)


def test_a_job_stops_saying_that_it_is_stranded_when_its_worker_returns_and_not_before():
    assert step(STRANDED, reconnecting()) is None
    assert "WorkerUnreachable" not in states(step(STRANDED, RUNS))


def test_pods_that_never_end_on_a_worker_that_is_out_of_service_are_waited_for_only_so_long():
    fleet = a_fleet(timeout=None, east=replace(RUNS, out_of_service=True))
    assert steps(dispatch.await_stop(SENT.evicted(ago=44).build(), fleet, NOW)) == ["WakeAt 1"]
    assert dispatch.await_stop(SENT.evicted(ago=45).build(), fleet, NOW) is None


def test_a_copy_that_asks_for_a_fence_may_win_only_once_its_worker_has_promised_it():
    copy = fenced_copy(10)
    assert not worker_lost.is_fence_promised(copy)
    promise = worker_lost.fence_promise(Workload(copy.stored))
    conditions.set_state(copy.stored, model.FENCED, promise, 0)
    assert worker_lost.is_fence_promised(copy)


def cluster(active, since="2026-01-01T00:00:00Z", **annotations):
    condition = {"type": "Active", "status": str(active), "lastTransitionTime": since}
    return {"metadata": {"annotations": annotations}, "status": {"conditions": [condition]}}


def test_an_outage_goes_on_from_its_note_and_a_later_one_starts_from_nothing():
    noted = worker_lost.noted(cluster(False), 42.7).obj
    marks = noted["metadata"]["annotations"]
    assert worker_lost.counted(noted) == 42
    assert worker_lost.noted(noted, 42.9) is None
    assert worker_lost.counted(cluster(True, **marks)) is None
    assert worker_lost.counted(cluster(False, "2026-02-02T00:00:00Z", **marks)) == 0
