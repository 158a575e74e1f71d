"""Tells what happens to Workloads: in counters, in the log, and in a few Events on their jobs.

It only follows the caches, so no decision can wait for it or fail because of it.
"""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from fleetqueue.api.actions import Warn
from fleetqueue.api.conditions import (
    EVICTED,
    FINISHED,
    PREEMPTED,
    QUOTA_RESERVED,
    WORKER_UNREACHABLE,
)
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import writer
from fleetqueue.controllers.metrics.counters import ROLE, Counters, is_reported
from fleetqueue.controllers.scheduler import SchedulerController
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.log_fields import about
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.workload.info import WorkloadInfo
from fleetqueue.workload.model import PODS_READY, Workload

log = logging.getLogger(__name__)

# A queue that is applied along with its jobs, or a brief outage, is not worth an Event for each.
WARN_AFTER = 5
MAX_UNSENT_EVENTS = 10_000
# In a burst, the writes that start jobs need the API server more than those that tell of it.
BURST_EVENTS = 10
BURST_PAUSE = 0.25


class EventController(Controller):
    def __init__(
        self,
        local: LocalCluster,
        workers: Workers,
        scheduler: SchedulerController,
        counters: Counters,
    ) -> None:
        self.queue = WorkQueue("Event for Workload", self.reconcile, kind="Workload")
        self._local, self._workers, self._counters = local, workers, counters
        self._scheduler = scheduler
        self._reserved_at: dict[str, float] = {}
        self._evicted: set[str] = set()
        self._admissions: asyncio.Queue[tuple[str, Warn]] = asyncio.Queue(MAX_UNSENT_EVENTS)

    def watches(self) -> list[Watch[Any]]:
        return [
            Watch(self._local.workloads, self._workload_changed, after=WARN_AFTER),
            Watch(self._workers, self._placed_on_if_lost, after=WARN_AFTER),
            Watch(self._workers.jobs, self._time_dispatch),
            Watch(self._local.queue_config.local_queues, self._local_queue_changed),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        group.create_task(self._report_admissions())

    async def _report_admissions(self) -> None:
        while True:
            key, event = await self._admissions.get()
            info = self._local.workloads.summaries.get(key)
            in_burst = self._admissions.qsize() > BURST_EVENTS
            if not in_burst or (info and (info.reservation or info.waiting)):
                await writer.warn(self._local, event, "Normal")
                await asyncio.sleep(BURST_PAUSE if in_burst else 0)

    def _workload_changed(
        self, key: str, old: WorkloadInfo | None, new: WorkloadInfo | None
    ) -> list[str]:
        if not (new and new.reservation):
            self._reserved_at.pop(key, None)
            self._evicted.discard(key)
        if new is None or (workload := self._local.workload(key)) is None:
            return []
        old = old if old and old.uid == new.uid else None
        if new.reservation:
            self._count_progress(workload, old, new)
        elif old and old.reservation:
            self._count_release(workload, old.reservation.cluster_queue)
        return [key] if new.waiting and _inadmissible(workload) else []

    def _count_progress(
        self, workload: Workload, old: WorkloadInfo | None, new: WorkloadInfo
    ) -> None:
        assert new.reservation
        key, queue, held = workload.key, new.reservation.cluster_queue, old and old.reservation
        if not held:
            self._reserved_at[key] = self._local.clock.monotonic()
            self._counters.count_reservation(workload, queue)
        for worker in set(new.workers) - set(old.workers if old else ()):
            self._counters.dispatched.labels(queue, worker, ROLE).inc()
        if new.winner and new.winner != (old and old.winner):
            self._counters.placed.labels(queue, new.winner, ROLE).inc()
        if held and not held.stopping and (preemption := workload.true_state(PREEMPTED)):
            self._count_preemption(workload, queue, preemption.reason)
        if new.reservation.stopping and key not in self._evicted and workload.is_true(EVICTED):
            self._evicted.add(key)
            self._counters.count_eviction(workload, queue)
        if new.reservation.ready and not (held and held.ready) and _has_just_started(workload):
            self._counters.count_start(workload, queue)
        if new.reservation.admitted and not (held and held.admitted):
            self._counters.count_admission(workload, queue)
            where = f', to run on worker "{new.winner}"' if new.winner else ""
            log.info(
                'Workload "%s" is admitted by ClusterQueue "%s"%s',
                key,
                queue,
                where,
                extra=about("Workload", key, new.winner),
            )
            if job := workload.users_job:
                self._tell(key, Warn(job, "Admitted", f'Admitted by ClusterQueue "{queue}"{where}'))

    def _count_preemption(self, workload: Workload, queue: str, reason: str) -> None:
        key = workload.key
        preemptor, by = self._scheduler.preemptor_of(key)
        self._counters.preempted.labels(by, reason, ROLE).inc()
        if obj := self._local.workloads.get(preemptor):
            message = f"Preempted workload {key} (UID: {workload.uid}) in ClusterQueue {queue}"
            self._tell(preemptor, Warn(obj, "PreemptedWorkload", message))

    def _local_queue_changed(self, key: str, *_: object) -> list[str]:
        if not is_reported(self._local, key):
            self._counters.forget(key)
        return []

    def _tell(self, key: str, event: Warn) -> None:
        with suppress(asyncio.QueueFull):
            self._admissions.put_nowait((key, event))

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
