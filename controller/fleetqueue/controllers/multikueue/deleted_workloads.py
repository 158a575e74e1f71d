"""Remembers the Workloads that were deleted or moved, while a worker may still run their jobs.

Such a job is removed as soon as it is seen, where an unknown one is an orphan. Those that cannot be
removed at once are noted on the MultiKueueCluster, for the next leader.
"""

from fleetqueue.api.objects import Json
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.multikueue import orphans

# A worker that answers has usually let go of the job by then, which saves two writes.
NOTE_AFTER = 2.0


class Withdrawals:
    def __init__(self, local: LocalCluster, worker: Worker) -> None:
        self.uids: dict[str, str] = {}
        """By the key of the Workload."""
        self.queue = WorkQueue("MultiKueueCluster", self._note)
        self._inherited = orphans.withdrawn_from(local.clusters.get(worker.name) or {})
        self._local, self._worker = local, worker

    def add(self, key: str, uid: str) -> None:
        if (earlier := self.uids.get(key, uid)) != uid:
            self._inherited.add(orphans.short(earlier))
        self.uids[key] = uid
        self.queue.add_after(self._worker.name, NOTE_AFTER if self._worker.is_current(key) else 0)

    def covers(self, key: str, copy: Json | None) -> bool:
        uid = orphans.made_for(copy or {})
        if orphans.short(uid) in self._inherited:
            return True
        return key in self.uids and uid in ("", self.uids[key])

    def forget(self, key: str) -> None:
        """The worker has nothing of this Workload."""
        if self.uids.pop(key, None) or self._inherited:
            self.queue.add_after(self._worker.name, NOTE_AFTER)

    async def _note(self, name: str) -> None:
        worker, manager = self._worker, self._worker.identity.uid
        if self._inherited and worker.synced:
            uids = (orphans.made_for(copy or {}) for copy in map(worker.copy, worker.keys()))
            self._inherited.intersection_update(map(orphans.short, uids))
        waiting = {
            orphans.short(uid)
            for key, uid in self.uids.items()
            if not worker.is_current(key) or orphans.needs_confirmation(worker.view(key), manager)
        }
        cluster = self._local.clusters.get(name)
        if cluster and (update := orphans.with_withdrawn(cluster, waiting | self._inherited)):
            await writer.write(self._local.client, [self._local.clusters], update)
