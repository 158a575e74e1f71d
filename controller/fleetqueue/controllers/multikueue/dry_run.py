"""Asks a worker whether it would create a job, before anything is preempted for that job."""

from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers.multikueue.remote_job import RemoteWriter
from fleetqueue.multikueue import sync
from fleetqueue.workload.model import Workload


async def passes(local: LocalCluster, worker: Worker, key: str) -> bool:
    """False if the worker refuses the job, which the scheduler then hears of."""
    if (workload := local.workload(key)) is None:
        return True
    jobs = local.jobs.of(key, workload, local.queue_config.current)
    job = next((job for job in jobs if job.uid == workload.owner_uid), None)
    snapshot = sync.Snapshot(worker.name, worker.identity, worker.view(key), workload, job)
    obj = sync.job_for_dry_run(snapshot)
    return obj is None or await RemoteWriter(local, worker).would_create(key, obj)


def might_preempt(worker: Worker, workload: Workload) -> bool:
    """True if the worker has a job that it might evict for this Workload's copy."""
    reclaims = False
    if config := worker.queues:
        local_queue = config.local_queues.get(workload.local_queue)
        queue = config.cluster_queues.get(local_queue.cluster_queue) if local_queue else None
        if not (queue and queue.may_preempt):
            return False
        reclaims = queue.spec.preemption.reclaim_within_cohort != "Never"
    return any(
        other.priority < workload.priority
        or (reclaims and other.local_queue != workload.local_queue)
        for _, other, *_ in worker.workloads.summaries.values()
        if other.reservation
    )
