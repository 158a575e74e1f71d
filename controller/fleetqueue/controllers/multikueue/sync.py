"""Gives every worker a lane, and wakes each lane that a change concerns."""

import time
from collections.abc import Callable
from functools import partial

from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.worker_cache import Remote
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers.multikueue.worker import Lane
from fleetqueue.integrations.job import Integration
from fleetqueue.queues.config import MultiKueueCluster
from fleetqueue.workload.model import WorkloadInfo

# New jobs make us look for their kind on the workers that lack it, but no more often than this.
LOOK_INTERVAL = 5.0


class MirrorLoop:
    def __init__(
        self, local: LocalCluster, workers: Workers, wake_home: Callable[[str], None]
    ) -> None:
        self._lanes: dict[str, Lane] = {}
        self._next_look: dict[Integration, float] = {}
        self._local, self._workers, self._wake_home = local, workers, wake_home
        workers.companions.append(self._serve)
        workers.listeners.append(self._worker_changed)
        local.clusters.listeners.append(self._member_changed)
        local.workloads.listeners.append(self._workload_changed)
        for entry in local.jobs.entries:
            entry.store.listeners.append(partial(self._job_changed, entry.kind))

    async def _serve(self, worker: Worker) -> None:
        self._lanes[worker.name] = lane = Lane(self._local, self._workers, worker, self._wake_home)
        worker.workloads.listeners.append(self._remote_workload_changed)
        worker.refusal_listeners.append(self._remote_changed)
        for entry in worker.jobs.entries:
            entry.store.listeners.append(partial(self._remote_job_changed, worker))
        await lane.run()

    def _workload_changed(
        self, key: str, old: WorkloadInfo | None, new: WorkloadInfo | None
    ) -> None:
        deleted = old if old and not (new and new.uid == old.uid) else None
        for name, lane in self._lanes.items():
            if deleted and (name in deleted.workers or lane.worker.has_copy(key)):
                lane.withdrawals.add(key, deleted.uid)
            elif old and new and old.winner == name != new.winner and not lane.worker.synced:
                lane.withdrawals.add(key, old.uid)
            if old is None:  # it may be the heir of an orphan
                for orphan in lane.sweeper.orphaned_at:
                    lane.queue.add(orphan)
        self._wake(key)

    def _worker_changed(self, worker: Worker) -> None:
        if worker.name not in self._workers.members:
            self._lanes.pop(worker.name, None)
        recorded = {info.key for info in self._local.holders() if worker.name in info.workers}
        if lane := self._lanes.get(worker.name):
            recorded.update(lane.withdrawals.uids, lane.sweeper.orphaned_at)
            lane.withdrawals.queue.add(worker.name)
        for key in recorded | worker.keys() | worker.in_doubt.keys():
            self._wake(key)

    def _member_changed(
        self, name: str, old: MultiKueueCluster | None, new: MultiKueueCluster | None
    ) -> None:
        if old != new and (worker := self._workers.members.get(name)):
            self._worker_changed(worker)

    def _job_changed(self, kind: Integration, _: str, old: str | None, new: str | None) -> None:
        if new and not old and time.monotonic() >= self._next_look.get(kind, 0):
            self._next_look[kind] = time.monotonic() + LOOK_INTERVAL
            for lane in self._lanes.values():
                lane.worker.jobs.look_for(kind)
        if key := new or old:
            self._wake(key)

    def _remote_workload_changed(self, _: str, old: Remote | None, new: Remote | None) -> None:
        for home_key in {remote.info.key for remote in (old, new) if remote and remote.sent_to}:
            self._remote_changed(home_key)

    def _remote_job_changed(
        self, worker: Worker, key: str, old: str | None, new: str | None
    ) -> None:
        # A newer job of the same name may be waiting for this one to go.
        namesakes = (e.store.summaries.get(key) for e in self._local.jobs.entries if not new)
        for workload_key in filter(None, {old, new, *namesakes}):
            self._remote_changed(worker.key_at_home(workload_key))

    def _remote_changed(self, key: str) -> None:
        self._wake(key)
        self._wake_home(key)

    def _wake(self, key: str) -> None:
        info = self._local.workloads.summaries.get(key)
        recorded = set(info.workers if info else ())
        for name, lane in self._lanes.items():
            if lane.worker.synced and (name in recorded or lane.knows_of(key)):
                lane.queue.add(key)
