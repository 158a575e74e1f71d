"""When a Workload or a job that will not run again is deleted."""

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Action, Delete, WakeAt
from fleetqueue.api.config.queueing import WorkloadRetention
from fleetqueue.api.objects import Json, is_deleting, labels_of
from fleetqueue.integrations.job import Job
from fleetqueue.workload import model


def expire(workload: Json, job: Job | None, rules: WorkloadRetention, now: float) -> list[Action]:
    if names.ORIGIN_LABEL in labels_of(workload):
        return []  # its manager may not have seen the result yet, and deletes the copy itself
    if model.is_finished(workload):
        since = conditions.since(workload, conditions.FINISHED)
        return _delete(workload, since, rules.after_finished, now)
    if model.is_active(workload) or model.is_reserved(workload):
        return []
    eviction = conditions.find_true(workload, conditions.EVICTED)
    if not (eviction and eviction["reason"].startswith("DeactivatedDueTo")):
        return []  # a user who stopped it means to come back
    # Deleting only the Workload would have the job queued again.
    since = conditions.since(workload, conditions.EVICTED)
    return _delete(job.obj if job else workload, since, rules.after_deactivated_by_kueue, now)


def expire_job(job: Job | None, now: float) -> list[Action]:
    """A kind's own controller ignores a job that ran on a worker, and so its time to live."""
    if job is None or not job.delegated or (due := job.expires_at) is None:
        return []
    return _delete(job.obj, due, 0, now)


def _delete(obj: Json, since: float, kept_for: float | None, now: float) -> list[Action]:
    if kept_for is None or is_deleting(obj):
        return []
    return [WakeAt(since + kept_for) if now < since + kept_for else Delete(obj)]
