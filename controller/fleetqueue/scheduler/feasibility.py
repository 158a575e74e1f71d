"""Whether workers could take a Workload if nothing else ran on them."""

from collections.abc import Sequence
from dataclasses import replace

from fleetqueue.scheduler import flavor_binding, node_capacity
from fleetqueue.scheduler.diagnosis import diagnose
from fleetqueue.scheduler.framework import Framework
from fleetqueue.scheduler.plan import QueuedWorkload, Waiting
from fleetqueue.scheduler.status import Status
from fleetqueue.scheduler.workers import WorkerInfo, WorkerInfos
from fleetqueue.workload.info import WorkloadInfo


def never_fits(workload: QueuedWorkload, workers: Sequence[WorkerInfo]) -> dict[str, Status]:
    """The workers that would never take it in these flavors, and why.

    If their queues alone are the cause, none is named: the copies wait there, as in Kueue.
    """
    found = {worker.name: _refusal(workload, worker) for worker in workers}
    refusals = {name: status for name, status in found.items() if status and status.never}
    by_nodes_or_flavors = any(
        refusals[worker.name].plugin == node_capacity.NAME
        or flavor_binding.mismatch(workload, worker.status)
        for worker in workers
        if worker.name in refusals
    )
    return refusals if by_nodes_or_flavors else {}


def could_move_to(
    info: WorkloadInfo, worker: WorkerInfo, workers: WorkerInfos, framework: Framework
) -> bool:
    """Whether this worker might admit, in any flavor, a Workload that is placed elsewhere now."""
    local = framework.handle.local
    requests = framework.requests(info.local_queue, info.equivalence_key)
    if info.reservation is None or isinstance(requests, Status):
        return False
    queue = local.queue_config.local_queues[info.local_queue].cluster_queue
    again = QueuedWorkload(replace(info, reservation=None), requests, queue)
    listed = [workers[name].status for name in local.queue_config.workers_of(queue)]
    return any(not _refusal(each, worker) for each in flavor_binding.variants(again, local, listed))


def why_no_worker_could_take(
    info: WorkloadInfo, workers: WorkerInfos, framework: Framework
) -> Waiting | None:
    """For other dispatchers, under which quota may have been reserved on news that has changed."""
    reservation = info.reservation
    if not reservation or info.winner or reservation.admitted or reservation.stopping:
        return None
    queue = reservation.cluster_queue
    if not (
        listed := [workers[name] for name in framework.handle.local.queue_config.workers_of(queue)]
    ):
        return None
    requests = framework.requests(info.local_queue, info.equivalence_key)
    if isinstance(requests, Status):
        return None
    binding = flavor_binding.binding_of(reservation.admission, [each.status for each in listed])
    refusals = never_fits(QueuedWorkload(info, requests, queue, binding=binding), listed)
    if len(refusals) < len(listed):
        return None
    return Waiting("Pending", diagnose(refusals).message, requests.totals)


def _refusal(workload: QueuedWorkload, worker: WorkerInfo) -> Status | None:
    found = flavor_binding.mismatch(workload, worker.status) or worker.target(
        workload.info, workload.queue, workload.binding
    )
    return found if isinstance(found, Status) else None
