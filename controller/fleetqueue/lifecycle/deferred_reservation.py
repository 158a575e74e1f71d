"""Stores a reservation together with its worker's answer, which saves a write.

The scheduler has assumed the quota, so the write can wait a moment. Meanwhile every decision is
made as if it had landed. If it never does, the worker is left with a copy that runs nothing.
"""

from dataclasses import replace
from typing import NamedTuple

from fleetqueue.api.actions import Action, UpdateStatus, WakeAt, Write
from fleetqueue.api.conditions import QUOTA_RESERVED
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.lifecycle.reconcile import Snapshot, decide
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.plan import Grant, Nomination
from fleetqueue.workload.model import Phase, Workload

# Less than the scheduler gives a worker to answer, so a silent one is left no later.
LONGEST_DELAY = 3.0


class DeferredReservation(NamedTuple):
    grant: Grant
    workload: Workload
    """As it is to be stored."""
    due: float

    @property
    def worker(self) -> str:
        return self.grant.workers[0]

    def follows(self, stored: Workload | None) -> bool:
        """False once it has been stored, or can no longer be."""
        version = self.workload.metadata["resourceVersion"]
        return stored is not None and stored.metadata["resourceVersion"] == version


def of(snapshot: Snapshot, actions: list[Action], now: float) -> DeferredReservation | None:
    """None unless the actions only reserve quota, and leave the rest to one worker."""
    grant, stored, views = snapshot.verdict, snapshot.workload, snapshot.fleet.views
    if not (isinstance(grant, Grant) and len(grant.workers) == 1):
        return None
    if stored is None or stored.is_reserved or stored.is_slice:
        return None
    # Only a stored reservation can be a victim, so a job that runs would be evicted in its place.
    if _is_preemptible(grant.assignment.queue, snapshot.queue_config):
        return None
    workload = _with_new_status(actions)
    if workload is None or workload.phase is not Phase.RESERVED or len(workload.checks) > 1:
        return None
    if tuple(workload.nominees) != grant.workers or views[grant.workers[0]] != WorkerView():
        return None
    return DeferredReservation(grant, workload, now + LONGEST_DELAY)


def resume(snapshot: Snapshot, deferred: DeferredReservation, now: float) -> list[Action]:
    """Stores it with the next step, or by itself if that is not about to come."""
    workload, view = deferred.workload, snapshot.fleet.views.get(deferred.worker)
    if view is None:  # the queue no longer lists that worker
        return [UpdateStatus(workload.stored)]
    offer = Nomination(deferred.grant.workers)
    actions = decide(replace(snapshot, workload=workload, verdict=offer), now)
    if _with_new_status(actions):
        return actions
    has_answered = view.copy and view.copy.state_of(QUOTA_RESERVED)
    is_awaited = view.synced and not has_answered and now < deferred.due
    if is_awaited and not any(isinstance(action, Write) for action in actions):
        return [WakeAt(deferred.due)]
    return [UpdateStatus(workload.stored)]


def _is_preemptible(name: str, config: QueueConfig) -> bool:
    queue = config.cluster_queues.get(name)
    if queue is None or queue.spec.preemption.within_cluster_queue != "Never":
        return True
    others = config.cluster_queues.values() if queue.spec.cohort_name else ()
    return any(other.spec.preemption.reclaim_within_cohort != "Never" for other in others)


def _with_new_status(actions: list[Action]) -> Workload | None:
    match [action for action in actions if isinstance(action, Write)]:
        case [UpdateStatus(obj)] if WORKLOAD.describes(obj):
            return Workload(obj)
    return None
