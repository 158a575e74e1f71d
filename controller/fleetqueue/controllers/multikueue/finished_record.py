"""Adds the jobs that finish on a worker to the record there, many in one write."""

import logging
from typing import Any

from fleetqueue.api.resources import LEASE
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.kube.client import ApiError
from fleetqueue.kube.controller import Controller, Signal, Watch
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.multikueue import finished_record

log = logging.getLogger(__name__)

# A batch is written once no job has finished for a moment, or at the latest after the longer time.
QUIET_SECONDS = 1.0
BATCH_SECONDS = 10.0

# Not that of the Lease's renewals, each of which would remove the record.
FIELD_MANAGER = "fleetqueue-finished"


class FinishedRecordController(Controller):
    """Its one key is the worker's name."""

    def __init__(self, local: LocalCluster, worker: Worker) -> None:
        self.queue = WorkQueue("The Lease on worker", self.reconcile, kind="")
        self.written = Signal[[str]]()
        """The key of a Workload whose copy and job may now be deleted."""
        self._local, self._worker = local, worker
        self._unwritten: dict[str, str] = {}  # the key of the Workload, by entry
        self._refused: dict[str, str] = {}
        self._quiet_at = self._due_at = 0.0

    def watches(self) -> list[Watch[Any]]:
        return []

    def ensure(self, key: str, entry: str) -> bool:
        """True if the entry is in the record or cannot be. If not, `written` will follow."""
        lease = self._worker.fence.get(self._worker.fence_key)
        if lease is None or finished_record.has(lease, entry) or entry in self._refused:
            return True
        now = self._local.clock.monotonic()
        if entry not in self._unwritten:
            self._quiet_at = now + QUIET_SECONDS
            self._due_at = self._due_at if self._unwritten else now + BATCH_SECONDS
            self._unwritten[entry] = key
            if self._is_complete():
                self._due_at = now
        self.queue.add_after(self._worker.name, 0 if self._due_at <= now else QUIET_SECONDS)
        return False

    def _is_complete(self) -> bool:
        """True if the worker has no other job of ours that could join the batch."""
        keys, copies = set(self._unwritten.values()), self._worker.workloads.summaries.values()
        return all(copy.info.key in keys for copy in copies if copy.is_ours)

    def hurry(self, key: str) -> None:
        """A new job waits for the name of this Workload's job."""
        if key in self._unwritten.values():
            self._due_at = 0
            self.queue.add(self._worker.name)

    async def reconcile(self, name: str) -> None:
        if not (self._unwritten and self._worker.synced):
            return  # reconnecting wakes every key, and each asks again
        if (wait := min(self._quiet_at, self._due_at) - self._local.clock.monotonic()) > 0:
            self.queue.add_after(name, wait)
            return
        batch = dict(self._unwritten)
        try:
            await self._write(list(batch))
        except ApiError as error:
            if error.code not in (400, 403, 413, 422):
                raise
            # Finished jobs must not pile up on a worker that does not let us write there.
            log.warning('Cannot record results on worker "%s": %s', name, error)
            self._refused = batch
        self._due_at = self._local.clock.monotonic() + BATCH_SECONDS
        for entry, key in batch.items():
            del self._unwritten[entry]
            self.written.emit(key)

    async def _write(self, entries: list[str]) -> None:
        worker, manager = self._worker, self._worker.identity.uid
        if (lease := worker.fence.get(worker.fence_key)) is None:
            return
        entries = [entry for entry in entries if not finished_record.has(lease, entry)]
        metadata = {
            "resourceVersion": lease["metadata"]["resourceVersion"],  # managers share the record
            "annotations": finished_record.extended(
                lease, entries, manager, self._local.clock.now()
            ),
        }
        wanted = LEASE.new(worker.fence_key, metadata=metadata)
        stored = await worker.client.apply(LEASE, wanted, "", f"{FIELD_MANAGER}-{manager}")
        worker.fence.remember_updated(stored)
