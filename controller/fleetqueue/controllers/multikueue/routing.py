"""Passes a change to a Workload on to the controllers of the workers that it may concern.

If each worker's controllers heard of every change, a job would cost more with every worker.
"""

from collections.abc import Iterable
from functools import partial

from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers.attempts.recorder import Recorder
from fleetqueue.controllers.multikueue.deferred_reservations import DeferredReservations
from fleetqueue.integrations.interface import PodGroups
from fleetqueue.integrations.job import Integration
from fleetqueue.workload.info import WorkloadInfo

# New jobs make us look for their kind on a worker that lacks it, but no more often than this.
LOOK_INTERVAL = 5.0


class Router:
    def __init__(
        self,
        local: LocalCluster,
        workers: Workers,
        recorder: Recorder,
        deferred: DeferredReservations,
    ) -> None:
        self._local, self._workers, self._recorder = local, workers, recorder
        self._deferred = deferred
        self._next_look: dict[Integration, float] = {}

    def subscribe(self) -> None:
        self._local.workloads.listeners.append(self._workload_changed)
        for entry in self._local.jobs.entries:
            entry.store.listeners.append(partial(self._job_changed, entry.kind))
        self._workers.remote_changes.listeners.append(self._remote_changed)
        self._deferred.changes.listeners.append(self._local_changed)
        self._recorder.kept.listeners.append(self._local_changed)

    def _concerned(self, key: str, also: Iterable[str] = ()) -> Iterable[Worker]:
        info, by_name = self._local.workloads.summaries.get(key), self._workers.by_name
        names = *(info.workers if info else ()), self._deferred.worker_of(key), *also
        named = (by_name[name] for name in names if name in by_name)
        return dict.fromkeys((*named, *self._workers.involved_in(key)))

    def _workload_changed(
        self, key: str, old: WorkloadInfo | None, new: WorkloadInfo | None
    ) -> None:
        # A new Workload may adopt an orphan.
        also = (
            old.workers if old else [n for n, w in self._workers.by_name.items() if w.orphaned_at]
        )
        for worker in self._concerned(key, also):
            worker.local_workloads.emit(key, old, new)
        if old and new and new.waiting and not old.waiting:
            self._wake_orphans()

    def _job_changed(self, kind: Integration, _: str, old: str | None, new: str | None) -> None:
        now = self._local.clock.monotonic()
        if new and not old and now >= self._next_look.get(kind, 0):
            self._next_look[kind] = now + LOOK_INTERVAL
            for worker in self._workers.by_name.values():
                worker.jobs.look_for(kind)
        if key := new or old:
            self._local_changed(key)
        if new and not old and isinstance(kind, PodGroups):
            self._wake_orphans()

    def _wake_orphans(self) -> None:
        """A group adopts by its first pod, which can come after its Workload."""
        for worker in self._workers.by_name.values():
            for key in worker.orphaned_at:
                worker.local_changes.emit(key)

    def _local_changed(self, key: str) -> None:
        for worker in self._concerned(key):
            worker.local_changes.emit(key)

    def _remote_changed(self, key: str) -> None:
        for worker in self._concerned(key):
            worker.remote_changes.emit(key)
