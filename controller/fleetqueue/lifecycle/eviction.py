"""The causes for which a Workload is deactivated or loses its quota."""

from fleetqueue.api import conditions
from fleetqueue.api.actions import UpdateStatus, Write
from fleetqueue.api.objects import Json
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.pods.replaced import REPLACEMENT_SECONDS
from fleetqueue.lifecycle import claim_growth
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.preemption.candidates import Victim
from fleetqueue.workload import attempts, from_job, model, status
from fleetqueue.workload.model import Workload
from fleetqueue.workload.status import StatusUpdate

Cause = tuple[str, str]
"""A reason and a message."""


def deactivation_cause(update: StatusUpdate) -> Cause | None:
    if rejected := _checks_in(update.workload, "Rejected"):
        return "AdmissionCheck", f"Admission check(s) rejected: {rejected}"
    left = time_left(update)
    if left is not None and left <= 0:
        return model.OUT_OF_TIME
    return None


def time_left(update: StatusUpdate) -> float | None:
    limit = update.workload.spec.get("maximumExecutionTimeSeconds")
    return limit - update.execution_time if limit and update.workload.may_run else None


def replacements_due(workload: Workload) -> float | None:
    """When a pod group that has nothing to run gives its quota back."""
    if not workload.is_true(model.WAITING_FOR_REPLACEMENTS):
        return None
    return workload.since(model.WAITING_FOR_REPLACEMENTS) + REPLACEMENT_SECONDS


def eviction_cause(workload: Workload, job: Job | None, queue_config: QueueConfig) -> Cause | None:
    """Why a Workload that holds quota must give it back, if it must."""
    if workload.is_deleting:
        return "WorkloadDeleted", "The Workload is being deleted"
    if retrying := _checks_in(workload, "Retry"):
        return "AdmissionCheck", f"Evicted due to AdmissionCheck in Retry state: {retrying}"
    if job and (missing := _unassigned(workload)):
        return (
            "OutOfSync",
            f'Its admission has no quota for pod set "{missing}"; it is queued again',
        )
    admitted = workload.is_true(conditions.ADMITTED)
    if job and not job.prebuilt_workload:
        started = admitted or job.prepared
        if not job.is_as_large_as(workload) if started else from_job.was_edited(job, workload):
            return "OutOfSync", "The job was changed, and is queued again"
    if grown := claim_growth.undercharged_pod_set(workload, queue_config):
        cause = f'A ResourceClaimTemplate of pod set "{grown}" was changed; it is queued again'
        return "OutOfSync", cause
    # Hold lets running jobs finish, but takes back quota from those that have not started.
    evicting = ("HoldAndDrain",) if admitted else ("HoldAndDrain", "Hold")
    local_queue = queue_config.local_queues.get(workload.local_queue)
    if local_queue and local_queue.stop_policy in evicting:
        return "LocalQueueStopped", "The LocalQueue is stopped"
    cluster_queue = queue_config.cluster_queues.get(workload.cluster_queue or "")
    if cluster_queue and cluster_queue.spec.stop_policy in evicting:
        return "ClusterQueueStopped", "The ClusterQueue is stopped"
    if cluster_queue and cluster_queue.terminating and not admitted:
        return "ClusterQueueStopped", "The ClusterQueue is being deleted"
    return None


def preempt(workload: Workload | None, victim: Victim, preemptor: Json, now: float) -> list[Write]:
    """Nothing if the victim has gone or is going. `preemptor` is from `attempts.job_of`."""
    if workload is None or workload.uid != victim.info.uid or not workload.can_be_evicted:
        return []
    update = StatusUpdate(workload, now)
    message = "Preempted to make room for {kind} {namespace}/{name}".format_map(preemptor)
    update.preempt(victim.reason, message)
    noted = attempts.with_cause(update.workload, attempts.PREEMPTED, message, preemptedBy=preemptor)
    return [UpdateStatus(noted.stored)]


def fence_off(copy: Workload, now: float) -> list[Write]:
    if not copy.is_active or copy.is_finished:
        return []
    return status.target_deactivation(copy, "FenceExpired", "the loss of its manager", now)


def _unassigned(workload: Workload) -> str | None:
    """Anyone who may write the status can name other pod sets than the spec has."""
    assigned = {each["name"] for each in workload.status["admission"]["podSetAssignments"]}
    return next((p["name"] for p in workload.pod_sets if p["name"] not in assigned), None)


def _checks_in(workload: Workload, state: str) -> str:
    return "; ".join(
        f'"{check["name"]}" ({check["message"]})' if check["message"] else f'"{check["name"]}"'
        for check in workload.checks
        if check["state"] == state
    )
