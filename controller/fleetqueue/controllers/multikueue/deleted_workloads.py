"""Remembers the Workloads that were deleted or moved, while a worker may still run their jobs.

Such a job is removed as soon as it is seen, where an unknown one is an orphan. Those that cannot be
removed at once are noted on the MultiKueueCluster, for the next leader.
"""

from typing import Any

from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.worker_index import ByWorkload
from fleetqueue.controllers import writer
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.multikueue import orphans
from fleetqueue.workload.info import WorkloadInfo
from fleetqueue.workload.model import WorkloadCopy

# A worker that answers has usually let go of the job by then, which saves two writes.
NOTE_AFTER = 2.0


class DeletedWorkloadsController(Controller):
    """Its one key is the worker's name."""

    def __init__(self, local: LocalCluster, worker: Worker) -> None:
        self.queue = WorkQueue("MultiKueueCluster", self.reconcile)
        self.uids = ByWorkload[str](worker.mention)
        """By the key of the Workload."""
        self._inherited = orphans.withdrawn_from(local.clusters.get(worker.name) or {})
        self._local, self._worker = local, worker

    def watches(self) -> list[Watch[Any]]:
        worker = self._worker
        return [Watch(source, lambda: [worker.name]) for source in (worker.changes, worker.edits)]

    def observe(self, key: str, old: WorkloadInfo, new: WorkloadInfo | None) -> None:
        worker, uid = self._worker, old.slice.origin_uid if old.slice else old.uid
        if new is None or new.uid != old.uid:
            if worker.name in old.workers or worker.has_copy(key):
                self._add(key, uid)
        elif old.winner == worker.name != new.winner and not worker.synced:
            self._add(key, uid)

    def _add(self, key: str, uid: str) -> None:
        if (earlier := self.uids.get(key, uid)) != uid:
            self._inherited.add(orphans.short(earlier))
        self.uids[key] = uid
        self.queue.add_after(self._worker.name, NOTE_AFTER if self._worker.is_current(key) else 0)

    def covers(self, key: str, copy: WorkloadCopy | None) -> bool:
        uid = orphans.made_for(copy)
        if orphans.short(uid) in self._inherited:
            return True
        return key in self.uids and uid in ("", self.uids[key])

    def forget(self, key: str) -> None:
        """The worker has nothing of this Workload."""
        if self.uids.pop(key, None) or self._inherited:
            self.queue.add_after(self._worker.name, NOTE_AFTER)

    async def reconcile(self, name: str) -> None:
        worker, manager = self._worker, self._worker.identity.uid
        if self._inherited and worker.synced:
            uids = (orphans.made_for(copy) for copy in map(worker.copy, worker.keys()))
            self._inherited.intersection_update(map(orphans.short, uids))
        waiting = {
            orphans.short(uid)
            for key, uid in self.uids.items()
            if not worker.is_current(key) or orphans.needs_confirmation(worker.view(key), manager)
        }
        cluster = self._local.clusters.get(name)
        if cluster and (update := orphans.with_withdrawn(cluster, waiting | self._inherited)):
            await writer.write(self._local.client, [self._local.clusters], update)
