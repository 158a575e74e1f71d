"""Why an attempt ends, as the fields of its record."""

from fleetqueue.api.conditions import EVICTED, FINISHED
from fleetqueue.api.objects import Json
from fleetqueue.lifecycle.attempts import reading
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.workload import attempts
from fleetqueue.workload.model import AnyWorkload, Workload

JOB_DELETED, WORKER_LOST = "JobDeleted", "WorkerLost"
_NO_NEWS = ("EvictedOnManagerCluster", JOB_DELETED, attempts.SUCCEEDED, attempts.FAILED)
_DELETED = "The job was deleted or taken out of its queue"


def of(
    workload: Workload, attempt: Json, view: WorkerView | None, *, is_over: bool, owner_gone: bool
) -> Json:
    """The attempt with its cause. The first cause stands, unless the job got to its own end."""
    end = workload.true_state(FINISHED)
    if end and end.reason in (attempts.SUCCEEDED, attempts.FAILED):
        kept = {k: v for k, v in attempt.items() if k not in ("preemptedBy", "drain")}
        return kept | attempts.cause(end.reason, end.message)
    if owner_gone and (attempt | (_eviction(workload) or {})).get("reason") == "WorkloadDeleted":
        # It was collected before the job's deletion had been seen.
        return attempt | attempts.cause(JOB_DELETED, _DELETED)
    if "reason" in attempt:
        return attempt
    if eviction := _eviction(workload):
        return attempt | eviction | (_on_worker(view, eviction["reason"]) if view else {})
    if end and end.reason != "OwnerNotFound":
        return attempt | attempts.cause(end.reason, end.message)
    if end or (is_over and workload.is_deleting):
        return attempt | attempts.cause(JOB_DELETED, _DELETED)
    if is_over:
        return attempt | attempts.cause("ReservationRemoved", "Its admission was removed")
    return attempt


def _eviction(workload: AnyWorkload) -> Json | None:
    state = workload.true_state(EVICTED)
    return state and attempts.cause(state.reason.removeprefix("DeactivatedDueTo"), state.message)


def _on_worker(view: WorkerView, reason: str) -> Json:
    """The manager evicts for its admission check whatever has happened there."""
    if reason == "AdmissionCheck" and (view.lost_since is not None or view.out_of_service):
        return attempts.cause(WORKER_LOST, "Its worker was lost, or taken out of service")
    copy = view.copy
    if copy is None or reason not in ("AdmissionCheck", attempts.PREEMPTED):
        return {}
    told = (r.model_dump(by_alias=True, exclude_none=True) for r in reversed(reading.reports(view)))
    found = next((each for each in told if "reason" in each), None) or _eviction(copy)
    if not found or found["reason"] in _NO_NEWS:
        return {}
    return {
        key: found[key] for key in ("reason", "message", "preemptedBy", "drain") if key in found
    }
