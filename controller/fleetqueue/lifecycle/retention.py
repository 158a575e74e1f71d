"""When a Workload or a job that will not run again is deleted."""

from fleetqueue.api import conditions
from fleetqueue.api.actions import Action, Delete, WakeAt
from fleetqueue.api.config.queueing import WorkloadRetention
from fleetqueue.api.objects import Json, is_deleting
from fleetqueue.integrations.job import Job
from fleetqueue.workload.model import Workload


def expire(
    workload: Workload, job: Job | None, rules: WorkloadRetention, now: float
) -> list[Action]:
    if workload.is_copy:
        return []  # its manager may not have seen the result yet, and deletes the copy itself
    if workload.is_finished:
        since = workload.since(conditions.FINISHED)
        return _delete(workload.stored, since, rules.after_finished, now)
    if workload.is_active or workload.is_reserved:
        return []
    eviction = workload.true_state(conditions.EVICTED)
    if not (eviction and eviction.reason.startswith("DeactivatedDueTo")):
        return []  # a user who stopped it means to come back
    # Deleting only the Workload would have the job queued again.
    since = workload.since(conditions.EVICTED)
    return _delete(
        job.obj if job else workload.stored, since, rules.after_deactivated_by_kueue, now
    )


def expire_job(job: Job | None, now: float) -> list[Action]:
    """A kind's own controller ignores a job that ran on a worker, and so its time to live."""
    if job is None or not job.delegated or (due := job.expires_at) is None:
        return []
    return _delete(job.obj, due, 0, now)


def _delete(obj: Json, since: float, kept_for: float | None, now: float) -> list[Action]:
    if kept_for is None or is_deleting(obj):
        return []
    return [WakeAt(since + kept_for) if now < since + kept_for else Delete(obj)]
