"""The causes for which a Workload is deactivated or loses its quota."""

from fleetqueue.api import conditions
from fleetqueue.api.actions import UpdateStatus
from fleetqueue.api.objects import Json, is_deleting
from fleetqueue.integrations.job import Job
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.preemption.candidates import Victim
from fleetqueue.workload import from_job, model
from fleetqueue.workload.status import Record

# Enough for a controller to replace a pod. One that comes later only has to queue.
REPLACEMENT_SECONDS = 60

Cause = tuple[str, str]
"""A reason and a message."""


def deactivation_cause(record: Record) -> Cause | None:
    if rejected := _checks_in(record.workload, "Rejected"):
        return "AdmissionCheck", f"Admission check(s) rejected: {rejected}"
    left = time_left(record)
    if left is not None and left <= 0:
        return model.OUT_OF_TIME
    return None


def time_left(record: Record) -> float | None:
    limit = record.workload["spec"].get("maximumExecutionTimeSeconds")
    return limit - record.execution_time if limit and model.may_run(record.workload) else None


def replacements_due(workload: Json) -> float | None:
    """When a pod group that has nothing to run gives its quota back."""
    if not conditions.is_true(workload, model.WAITING_FOR_REPLACEMENTS):
        return None
    return conditions.since(workload, model.WAITING_FOR_REPLACEMENTS) + REPLACEMENT_SECONDS


def eviction_cause(workload: Json, job: Job | None, queue_config: QueueConfig) -> Cause | None:
    """For a Workload that holds quota."""
    if is_deleting(workload):
        return "WorkloadDeleted", "The Workload is being deleted"
    if retrying := _checks_in(workload, "Retry"):
        return "AdmissionCheck", f"Evicted due to AdmissionCheck in Retry state: {retrying}"
    if job and (missing := _unassigned(workload)):
        return (
            "OutOfSync",
            f'Its admission has no quota for pod set "{missing}"; it is queued again',
        )
    admitted = conditions.is_true(workload, conditions.ADMITTED)
    if job and not job.prebuilt_workload:
        started = admitted or job.prepared
        if not job.is_as_large_as(workload) if started else from_job.was_edited(job, workload):
            return "OutOfSync", "The job was changed, and is queued again"
    # Hold lets running jobs finish, but takes back quota from those that have not started.
    evicting = ("HoldAndDrain",) if admitted else ("HoldAndDrain", "Hold")
    local_queue = queue_config.local_queues.get(model.local_queue_of(workload))
    if local_queue and local_queue.stop_policy in evicting:
        return "LocalQueueStopped", "The LocalQueue is stopped"
    cluster_queue = queue_config.cluster_queues.get(model.cluster_queue_of(workload) or "")
    if cluster_queue and cluster_queue.spec.stop_policy in evicting:
        return "ClusterQueueStopped", "The ClusterQueue is stopped"
    return None


def preempt(
    workload: Json | None, victim: Victim, preemptor: str, now: float
) -> list[UpdateStatus]:
    """Nothing if the victim has gone or is going."""
    if workload is None or workload["metadata"]["uid"] != victim.info.uid:
        return []
    if model.is_finished(workload) or model.is_stopping(workload):
        return []
    if not model.is_reserved(workload):
        return []
    record = Record(workload, now)
    record.preempt(victim.reason, f"Preempted to make room for Workload {preemptor}")
    return [UpdateStatus(record.workload)]


def fence_off(copy: Json, now: float) -> list[UpdateStatus]:
    if not model.is_active(copy) or model.is_finished(copy):
        return []
    record = Record(copy, now)
    record.target_deactivation("FenceExpired", "the loss of its manager")
    return [UpdateStatus(record.workload)] if record.write() else []


def _unassigned(workload: Json) -> str | None:
    """Anyone who may write the status can name other pod sets than the spec has."""
    assigned = {each["name"] for each in workload["status"]["admission"]["podSetAssignments"]}
    return next((p["name"] for p in workload["spec"]["podSets"] if p["name"] not in assigned), None)


def _checks_in(workload: Json, state: str) -> str:
    return "; ".join(
        f'"{check["name"]}" ({check["message"]})' if check["message"] else f'"{check["name"]}"'
        for check in model.checks_of(workload)
        if check["state"] == state
    )
