"""What syncing an elastic job with its worker reads and writes, beyond what any job needs."""

from dataclasses import replace

from fleetqueue.api.actions import Update
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.pod_reader import PodReader
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers.multikueue.remote_job import RemoteWriter
from fleetqueue.kube.client import ApiError
from fleetqueue.multikueue import resizing, sync
from fleetqueue.workload.info import Role

RETRY_SECONDS = 30.0


async def completed(local: LocalCluster, worker: Worker, snapshot: sync.Snapshot) -> sync.Snapshot:
    workload, job, view = snapshot.workload, snapshot.job, snapshot.view
    assert workload
    if local.slices.role(workload.key) is Role.GROWTH:
        return replace(snapshot, is_growth=True, predecessor=worker.copy(workload.replaces or ""))
    growth = next(map(local.workload, local.slices.growths(workload.key)), None)
    if not (job and view.job and view.copy and resizing.needs_pods(view, workload, job, growth)):
        return replace(snapshot, growth=growth)
    pods = await PodReader(worker.client, worker.jobs, view.job, view.copy).past_their_gate()
    # The copy's version guards the write, but not against a growth that was reserved meanwhile.
    is_stale = growth != next(map(local.workload, local.slices.growths(workload.key)), None)
    return replace(snapshot, growth=growth, pods=None if is_stale else pods)


async def write(
    workers: Workers, worker: Worker, writer: RemoteWriter, key: str, action: Update
) -> bool:
    """False if the worker has refused. The job runs on as it is, and its Run says why."""
    before, cause = worker.refused_sizes.get(key), None
    try:
        await writer.write(action)
    except ApiError as error:
        if error.code not in (400, 403, 422):
            raise
        remedy = "; `fleetqueue join` gives the manager that right" if error.code == 403 else ""
        cause = f'Worker "{worker.name}" refuses to resize it: {error}{remedy}'
    worker.refused_sizes.pop(key, None)
    if cause:
        worker.refused_sizes[key] = cause
    if cause != before:
        workers.remote_changes.emit(key)
    return cause is None
