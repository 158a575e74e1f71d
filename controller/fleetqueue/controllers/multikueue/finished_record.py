"""Adds the jobs that finish on a worker to the record there, many in one write."""

from collections import deque
from typing import Any

from fleetqueue.api.conditions import FINISHED
from fleetqueue.api.resources import LEASE
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.multikueue import finished_record
from fleetqueue.workload.info import WorkloadInfo

# Not that of the Lease's renewals, each of which would remove the record.
FIELD_MANAGER = "fleetqueue-finished"


class FinishedRecordController(Controller):
    """Its one key is the worker's name."""

    def __init__(self, local: LocalCluster, worker: Worker) -> None:
        self.queue = WorkQueue("The Lease on worker", self.reconcile)
        self._local, self._worker = local, worker
        self._unwritten: deque[str] = deque(maxlen=finished_record.MAX_ENTRIES)

    def watches(self) -> list[Watch[Any]]:
        return [Watch(self._local.workloads, self._if_ended, after=finished_record.BATCH_SECONDS)]

    def _if_ended(self, key: str, old: WorkloadInfo | None, new: WorkloadInfo | None) -> list[str]:
        name = self._worker.name
        if not (old and old.reservation and new and new.winner == name and not new.reservation):
            return []
        end = workload.true_state(FINISHED) if (workload := self._local.workload(key)) else None
        if end is None or end.reason not in ("Succeeded", "Failed"):
            return []
        self._unwritten.append(finished_record.entry(new.uid, succeeded=end.reason == "Succeeded"))
        return [name]

    async def reconcile(self, _: str) -> None:
        worker, batch = self._worker, list(self._unwritten)
        if not batch or (lease := worker.fence.get(worker.fence_key)) is None:
            return
        metadata = {
            "resourceVersion": lease["metadata"]["resourceVersion"],  # managers share the record
            "annotations": finished_record.extended(lease, batch),
        }
        wanted = LEASE.new(worker.fence_key, metadata=metadata)
        await worker.client.apply(LEASE, wanted, "", FIELD_MANAGER)
        for _ in batch:
            self._unwritten.popleft()
