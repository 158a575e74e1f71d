"""What a Workload waits for between the end or deletion of its job, and being finished."""

from collections.abc import Sequence

from fleetqueue.api import conditions
from fleetqueue.api.actions import Action, Update, WakeAt
from fleetqueue.api.conditions import State
from fleetqueue.api.times import parse_time
from fleetqueue.integrations.job import Job
from fleetqueue.lifecycle import eviction, remaining_pods
from fleetqueue.lifecycle.remaining_pods import MARGIN
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.nodes.model import PodInfo
from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload.model import WAITING_FOR_PODS
from fleetqueue.workload.status import StatusUpdate


def await_local_pods(
    update: StatusUpdate, job: Job | None, pods: Sequence[PodInfo], queue_config: QueueConfig
) -> list[Action] | None:
    """None once they have gone. They are stopped only if their quota is wanted back."""
    if not pods:
        return None
    workload = update.workload
    if workload.is_deleting:
        # It is usually collected together with the pods.
        due = parse_time(workload.metadata["deletionTimestamp"]) + MARGIN
        if update.now < due:
            return [WakeAt(due)]
    _evict_if_wanted(update, queue_config)
    wake = remaining_pods.report(update, pods)
    if (writes := update.write()) or not workload.is_stopping:
        return [*writes, *wake]
    if job and (released := job.without_kept_pods()):
        return [Update(released), *wake]
    return [*remaining_pods.delete(pods), *wake]


def await_worker(
    update: StatusUpdate, job: Job | None, view: WorkerView, queue_config: QueueConfig
) -> list[Action] | None:
    """None once the job has no pods on its worker. `job` is None if it has been deleted."""
    workload, copy = update.workload, view.copy
    given_up = view.lost_since is not None or view.out_of_service
    if given_up or (job and job.kind.shows_terminating_pods):
        return None
    if not view.synced:
        return []
    if view.job is None or (view.job.outcome and view.job.kind.shows_terminating_pods):
        return None
    runs = job is None and not view.is_ending
    if not (runs or (copy and copy.is_reserved and not copy.is_finished)):
        return None
    if job is None and not workload.is_stopping:
        update.evict("JobDeleted", "The job was deleted or taken out of its queue")
    _evict_if_wanted(update, queue_config)
    worker = workload.winner or ""
    if remaining_pods.relay(update, worker, copy) or runs:
        return [*update.write()]
    message = f'Worker "{worker}" has yet to report that the pods have gone'
    update.await_pods(State(True, "WaitingForWorker", message))
    due = workload.since(WAITING_FOR_PODS) + MARGIN  # its operator may be away
    return [*update.write(), WakeAt(due)] if update.now < due else None


def _evict_if_wanted(update: StatusUpdate, queue_config: QueueConfig) -> None:
    workload = update.workload
    if workload.is_stopping:
        return
    targeted = workload.is_true(conditions.DEACTIVATION_TARGET)
    if targeted or not workload.is_active:
        update.evict("Deactivated", "The workload is deactivated")
    elif cause := eviction.eviction_cause(workload, None, queue_config):
        update.evict(*cause)
