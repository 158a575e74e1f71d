"""The Run of a job that asks for a queue, and cannot have its Workload yet."""

from fleetqueue.api.objects import Json, put
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.integrations import own_service
from fleetqueue.integrations.job import Job
from fleetqueue.visibility import runs
from fleetqueue.workload import from_job
from fleetqueue.workload.model import Workload


def describe(job: Job, priorities: from_job.Priorities, feeds: str | None) -> Json | None:
    """None if nothing is in the way, so that the Workload is about to exist."""
    if job.outcome or not (reason := _why_unqueued(job, priorities)):
        return None
    first = job.obj["metadata"]
    metadata = {field: first[field] for field in ("uid", "creationTimestamp")}
    spec = {"queueName": job.queue_name, "podSets": job.workload_pod_sets() if job.is_whole else []}
    stand_in = Workload(WORKLOAD.new(job.workload_key, metadata=metadata, spec=spec))
    run = runs.describe(from_job.owned_by(stand_in, job), job, feeds=feeds)
    put(run["status"], "reason", reason)
    return run


def _why_unqueued(job: Job, priorities: from_job.Priorities) -> str:
    if name := job.prebuilt_workload:
        return f'Its prebuilt Workload "{name}" does not exist; the job waits until it is created'
    if not job.is_whole:
        return "Its pod group is not complete; it is queued once all its pods exist"
    try:
        priorities.spec_for(job)
    except from_job.UnknownPriorityClass as error:
        return str(error)
    if own_service.of(job.obj):
        return "It waits for its Service; `kubectl describe job` shows what keeps that"
    return ""
