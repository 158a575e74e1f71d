"""Tells what happens to Workloads: in counters, in the log, and in a few Events on their jobs.

It only follows the caches, so no decision can wait for it or fail because of it.
"""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from typing import Any

from fleetqueue.api.actions import Create, Update, Warn, Write
from fleetqueue.api.conditions import (
    EVICTED,
    FINISHED,
    PREEMPTED,
    QUOTA_RESERVED,
    WORKER_UNREACHABLE,
)
from fleetqueue.api.names import POD_GATE
from fleetqueue.api.objects import Json, key_of
from fleetqueue.api.resources import POD, WORKLOAD
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import writer
from fleetqueue.controllers.event_sender import EventSender
from fleetqueue.controllers.metrics.counters import ROLE, Counters, is_reported
from fleetqueue.controllers.scheduler import SchedulerController
from fleetqueue.integrations.job import Job
from fleetqueue.kube.controller import Controller, Signal, Watch
from fleetqueue.kube.log_fields import about
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.scheduler.preemption import lost_work
from fleetqueue.workload.info import QuotaReservation, WorkloadInfo
from fleetqueue.workload.model import PODS_READY, Workload

log = logging.getLogger(__name__)

# A queue that is applied along with its jobs, or a brief outage, is not worth an Event for each.
WARN_AFTER = 5


class EventController(Controller):
    def __init__(
        self,
        local: LocalCluster,
        workers: Workers,
        scheduler: SchedulerController,
        counters: Counters,
        written: Signal[[Job, Write, Sequence[Write]]],
    ) -> None:
        self.queue = WorkQueue("Event for Workload", self.reconcile, kind="Workload")
        self._local, self._workers, self._counters = local, workers, counters
        self._scheduler, self._writes, self._sender = scheduler, written, EventSender(local)
        self._reserved_at: dict[str, float] = {}
        self._evicted: set[str] = set()
        self._pending: set[str] = set()
        self._preemptors: set[str] = set()

    def watches(self) -> list[Watch[Any]]:
        return [
            Watch(self._local.workloads, self._workload_changed, after=WARN_AFTER),
            Watch(self._workers, self._placed_on_if_lost, after=WARN_AFTER),
            Watch(self._workers.jobs, self._time_dispatch),
            Watch(self._local.queue_config.local_queues, self._local_queue_changed),
            Watch(self._local.queue_config.cluster_queues, self._cluster_queue_changed),
            Watch(self._local.queue_config.cohorts, self._cohort_changed),
            Watch(self._writes, self._written),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        self._sender.start(group)

    def _workload_changed(
        self, key: str, old: WorkloadInfo | None, new: WorkloadInfo | None
    ) -> list[str]:
        was_evicted = key in self._evicted
        if not (new and new.reservation):
            self._reserved_at.pop(key, None)
            self._evicted.discard(key)
        if not (new and new.waiting):
            self._pending.discard(key)
            self._preemptors.discard(key)
        if new is None or (workload := self._local.workload(key)) is None:
            return []
        old = old if old and old.uid == new.uid else None
        # A replaced slice counts as finished one write before it says so.
        has_ended = new.finished and old and not old.finished
        if has_ended and (workload.is_replaced or not workload.is_finished):
            self._counters.replaced.labels(workload.cluster_queue or "", ROLE).inc()
        if new.reservation:
            self._count_progress(workload, old, new)
        elif old and old.reservation:
            if workload.is_true(EVICTED) and not was_evicted:  # both steps in one write
                self._count_eviction(workload, old.reservation.cluster_queue)
            self._count_release(workload, old.reservation.cluster_queue)
        elif new.waiting and key not in self._pending:
            self._mention_wait(workload)
        return [key] if new.waiting and _inadmissible(workload) else []

    def _count_progress(
        self, workload: Workload, old: WorkloadInfo | None, new: WorkloadInfo
    ) -> None:
        assert new.reservation
        key, queue, held = workload.key, new.reservation.cluster_queue, old and old.reservation
        if not held:
            self._reserved_at[key] = self._local.clock.monotonic()
            self._counters.count_reservation(workload, queue)
            self._mention(workload, QUOTA_RESERVED, f"Quota reserved in ClusterQueue {queue}")
        for worker in set(new.workers) - set(old.workers if old else ()):
            self._counters.dispatched.labels(queue, worker, ROLE).inc()
        if new.winner and new.winner != (old and old.winner):
            self._counters.placed.labels(queue, new.winner, ROLE).inc()
            self._mention(workload, "MultiKueue", f'The workload was admitted on "{new.winner}"')
        if new.winner and new.reservation.unready_checks and held and not held.unready_checks:
            self._mention_retry(workload)
        if held and not held.stopping and (preemption := workload.true_state(PREEMPTED)):
            self._count_preemption(workload, held, preemption.reason)
        if new.reservation.stopping and key not in self._evicted and workload.is_true(EVICTED):
            self._evicted.add(key)
            self._count_eviction(workload, queue)
        if new.reservation.ready and not (held and held.ready) and _has_just_started(workload):
            self._counters.count_start(workload, queue)
        if new.reservation.admitted and not (held and held.admitted):
            self._counters.count_admission(workload, queue)
            self._mention(workload, "Admitted", f"Admitted by ClusterQueue {queue}")
            where = f', to run on worker "{new.winner}"' if new.winner else ""
            log.info(
                'Workload "%s" is admitted by ClusterQueue "%s"%s',
                key,
                queue,
                where,
                extra=about("Workload", key, new.winner),
            )
            if job := workload.users_job:
                self._sender.tell(
                    key, Warn(job, "Admitted", f'Admitted by ClusterQueue "{queue}"{where}')
                )

    def _count_preemption(self, workload: Workload, held: QuotaReservation, reason: str) -> None:
        key, queue = workload.key, held.cluster_queue
        preemptor, by = self._scheduler.preemptor_of(key)
        self._counters.preempted.labels(by, reason, ROLE).inc()
        lost = lost_work.gpu_seconds(held, self._local.clock.now())
        self._counters.lost_work.labels(queue, by, reason).inc(lost)
        # As in Kueue, its first victim stands for the rest.
        if preemptor not in self._preemptors and (obj := self._local.workloads.get(preemptor)):
            self._preemptors.add(preemptor)
            message = f"Preempted workload {key} (UID: {workload.uid}) in ClusterQueue {queue}"
            self._sender.tell(preemptor, Warn(obj, "PreemptedWorkload", message))

    def _local_queue_changed(self, key: str, *_: object) -> list[str]:
        if not is_reported(self._local, key):
            self._counters.forget(key)
        return []

    def _cluster_queue_changed(self, name: str, old: object, new: object) -> list[str]:
        if new is None:
            self._counters.forget_cluster_queue(name)
        if old and old != new:
            self._counters.forget_empty_cohorts()
        return []

    def _cohort_changed(self, name: str, old: object, new: object) -> list[str]:
        if new is None:
            self._counters.forget_cohort(name)
        if old != new:
            self._counters.forget_empty_cohorts()
        return []

    def _written(self, job: Job, action: Write, writes: Sequence[Write]) -> list[str]:
        if isinstance(action, Create) and WORKLOAD.describes(action.obj):
            self._counters.count_creation(job)
        elif isinstance(action, Update) and job.suspended:
            workload = self._local.workload(job.workload_key)
            if workload and self._count_start(workload, job, action, writes):
                message = f"Admitted by clusterQueue {workload.cluster_queue}"
                if not workload.is_copy:
                    self._sender.mention(Warn(job.obj, "Started", message))
        return []

    def _count_start(
        self, workload: Workload, job: Job, action: Update, writes: Sequence[Write]
    ) -> bool:
        """True if the action has unsuspended the job, or ungated some of its pods."""
        if not workload.may_run:
            return False
        if not job.is_plain_pods:
            return not (WORKLOAD.describes(action.obj) or Job(job.kind, action.obj).suspended)
        stored = [each.obj for each in writes if POD.describes(each.obj)]
        ungated = _gated(job.parts).intersection(map(key_of, stored)) - _gated(stored)
        for _ in ungated:
            self._counters.count_ungating(workload, POD_GATE)
        return bool(ungated)

    def _mention(
        self, workload: Workload, reason: str, message: str, event_type: str = "Normal"
    ) -> None:
        """One of Kueue's Events on a Workload. Nobody looks for them on a worker's copy."""
        if not workload.is_copy:
            # An Event's name comes from its content and this, so each reservation gets its own.
            obj = workload.with_metadata(generation=workload.attempt).stored
            self._sender.mention(Warn(obj, reason, message), event_type)

    def _mention_wait(self, workload: Workload) -> None:
        state = workload.state_of(QUOTA_RESERVED)
        if state and state.reason == "Pending":
            self._pending.add(workload.key)
            self._mention(workload, "Pending", state.message, "Warning")

    def _mention_retry(self, workload: Workload) -> None:
        config = self._local.queue_config.current
        for check in workload.checks:
            if check["state"] == "Retry" and config.is_multikueue(check["name"]):
                self._mention(workload, "MultiKueue", check["message"], "Warning")

    def _count_eviction(self, workload: Workload, queue: str) -> None:
        self._counters.count_eviction(workload, queue)
        if preemption := workload.true_state(PREEMPTED):
            self._mention(workload, "Preempted", preemption.message)
        if eviction := workload.true_state(EVICTED):
            self._mention(workload, f"EvictedDueTo{eviction.reason}", eviction.message)

    def _count_release(self, workload: Workload, queue: str) -> None:
        key = workload.key
        if end := workload.true_state(FINISHED):
            self._counters.count_finish(workload, queue)
            log.info(
                'Workload "%s" has finished: %r', key, end.reason, extra=about("Workload", key)
            )
        elif eviction := workload.true_state(EVICTED):
            self._counters.count_release(workload, queue)
            log.info(
                'Workload "%s" was evicted: %r', key, eviction.message, extra=about("Workload", key)
            )

    def _time_dispatch(self, worker: Worker, old: str | None, new: str | None) -> list[str]:
        if new and not old and (since := self._reserved_at.pop(new, None)):
            self._counters.dispatch_time.labels(worker.name).observe(
                self._local.clock.monotonic() - since
            )
        return []

    def _placed_on_if_lost(self, worker: Worker) -> list[str]:
        if worker.lost_since or worker.name not in self._workers.by_name:
            return [info.key for info in self._local.holders() if info.winner == worker.name]
        return []

    async def reconcile(self, key: str) -> None:
        """Warns of a trouble that has lasted."""
        workload = self._local.workload(key)
        if workload is None or (job := workload.users_job) is None:
            return
        info = self._local.workloads.summaries[key]
        worker = self._workers.by_name.get(info.winner or "")
        if info.waiting and (cause := _inadmissible(workload)):
            await writer.warn(self._local, Warn(job, "Inadmissible", cause))
        elif info.reservation and (stays := workload.true_state(WORKER_UNREACHABLE)):
            await writer.warn(self._local, Warn(job, WORKER_UNREACHABLE, stays.message))
        elif info.reservation and worker and worker.lost_since:
            cause = f'Worker "{worker.name}" is out of contact, so this status may be out of date'
            await writer.warn(self._local, Warn(job, WORKER_UNREACHABLE, cause))


def _has_just_started(workload: Workload) -> bool:
    state = workload.state_of(PODS_READY)
    return state is not None and state.reason != "Recovered"


def _inadmissible(workload: Workload) -> str | None:
    state = workload.state_of(QUOTA_RESERVED)
    return state.message if state and state.reason == "Inadmissible" else None


def _gated(pods: Iterable[Json]) -> set[str]:
    gate = {"name": POD_GATE}
    return {key_of(pod) for pod in pods if gate in pod["spec"].get("schedulingGates", ())}
