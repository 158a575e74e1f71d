"""The writes that start a job and bring it back to rest, in the order that its kind needs."""

from fleetqueue.api.actions import Action, Update, UpdateStatus
from fleetqueue.integrations import elastic, templates
from fleetqueue.integrations.job import Job
from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload.model import Workload
from fleetqueue.workload.status import StatusUpdate


def start(job: Job, workload: Workload, queue_config: QueueConfig, now: float) -> list[Action]:
    if conflict := templates.conflict(job, workload, queue_config.flavors):
        update = StatusUpdate(workload, now)
        update.finish("FailedToStart", conflict)
        return [*update.write()]
    return _edit(job, templates.started(job, workload, queue_config.flavors))


def is_at_rest(job: Job) -> bool:
    return job.suspended and not (job.has_pods or job.prepared or job.decided)


def bring_to_rest(
    job: Job, workload: Workload | None, now: float, *, pods_remain: bool = False
) -> list[Action]:
    if not job.suspended:
        return stop(job, workload)
    if pods_remain and job.kind.is_restored_last:
        return []
    if job.delegated and (job.has_pods or job.decided):
        # No worker will report on this job again.
        return [UpdateStatus(job.with_status(job.idle_status(None, now)))]
    if stopping := job.stopping_status(now):
        return [UpdateStatus(job.with_status(stopping))]
    if job.prepared and not job.has_pods and not job.decided:
        return _edit(job, templates.restored(job, workload))
    return []


def gate_if_elastic(job: Job) -> list[Action]:
    """For one that has no Workload yet, and that the webhook has not seen."""
    if job.is_elastic or not elastic.is_asked_for(job) or elastic.fault(job):
        return []
    return _edit(job, elastic.with_gates(job))


def stop(job: Job, workload: Workload | None) -> list[Action]:
    at_once = job.kind.is_restored_at_once and job.prepared and not job.decided
    return suspend(templates.restored(job, workload) if at_once else job)


def suspend(job: Job) -> list[Action]:
    return [Update(job.with_run_policy(suspend=True).obj)]


def _edit(job: Job, wanted: Job) -> list[Action]:
    editable = job.editable_status()
    if wanted.pod_sets != job.pod_sets and editable != job.status:
        return [UpdateStatus(job.with_status(editable))]
    if job.kind.is_prepared_first and wanted.prepared and not job.prepared:
        return suspend(wanted)
    return [Update(wanted.obj)]
