"""A job that was stopped for an edit gets a new Workload of the same name, as in Kueue.

The new one takes over the old one's place in the queue, its attempts and its time so far. The old
one is saved before it is deleted, so that a crash in between loses none of these.
"""

from fleetqueue.api import names
from fleetqueue.api.actions import Action, Create, Delete, UpdateStatus, Warn
from fleetqueue.api.conditions import EVICTED
from fleetqueue.api.objects import is_deleting
from fleetqueue.integrations.job import Job
from fleetqueue.lifecycle import suspension
from fleetqueue.workload import attempts, from_job
from fleetqueue.workload.model import Workload

_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "ownerReferences")
_KEPT_STATUS = (
    attempts.FIELD,
    "accumulatedPastExecutionTimeSeconds",
    "requeueState",
    "schedulingStats",
)


def is_due(workload: Workload, job: Job) -> bool:
    cause = None if workload.is_reserved else workload.true_state(EVICTED)
    if cause is None or cause.reason != "OutOfSync" or not workload.is_wanted:
        return False
    # Workers tell copies apart by their Workload, and the others are not the job's alone.
    if job.delegated or job.prebuilt_workload or job.is_plain_pods or workload.is_slice:
        return False
    has_stopped = suspension.is_at_rest(job) and not attempts.current(workload)
    return has_stopped and _goes_on(job) and from_job.was_edited(job, workload)


def to_save(workload: Workload) -> Workload:
    return workload.with_spec(podSets=None).with_metadata(managedFields=None)


def is_edited_since(saved: Workload, workload: Workload) -> bool:
    """True if it has been held, say, while its finalizer delays its deletion."""
    is_going = workload.uid == saved.uid and workload.is_deleting
    return is_going and to_save(workload).spec != saved.spec


def decide(saved: Workload, workload: Workload | None, job: Job | None) -> list[Action] | None:
    """None once the `saved` Workload is no longer needed."""
    if workload is None:
        goes_on = job and job.uid == saved.owner_uid and _goes_on(job)
        return [Create(_successor(saved, job).stored)] if job and goes_on else None
    if workload.uid != saved.uid:
        # The eviction that led here is counted, so one that has none has yet to take over.
        if workload.origin_uid != saved.origin_uid or workload.evictions:
            return None
        kept = {field: saved.status[field] for field in _KEPT_STATUS if field in saved.status}
        status = workload.status | kept
        return (
            None
            if status == workload.status
            else [UpdateStatus(workload.with_status(status).stored)]
        )
    if workload.is_deleting:
        return []
    if job and is_due(workload, job) and to_save(workload) == saved:
        return deletion(workload, job)
    return None


def deletion(workload: Workload, job: Job) -> list[Action]:
    message = f"Deleted not matching Workload: {workload.key}"
    told = Warn(workload.users_job or job.obj, "DeletedWorkload", message, normal=True)
    return [Delete(workload.stored, unchanged=True), told]


def _goes_on(job: Job) -> bool:
    return not (job.outcome or is_deleting(job.obj))


def _successor(saved: Workload, job: Job) -> Workload:
    metadata = {field: saved.metadata[field] for field in _KEPT_METADATA if field in saved.metadata}
    metadata["finalizers"] = [names.IN_USE_FINALIZER]
    typed = {field: saved.reference[field] for field in ("apiVersion", "kind")}
    bare = Workload(typed | {"metadata": metadata, "spec": saved.spec})
    # Its logs and its history are kept under the UID of the job's first Workload.
    first = {names.FIRST_SLICE_UID_ANNOTATION: saved.origin_uid}
    return from_job.with_spec_of(bare.with_annotations(first), job)
