"""The manager's end of the fence: it renews its Lease on a worker."""

import asyncio
import logging
from typing import Any

from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.worker_cache import Remote
from fleetqueue.clusters.workers import Workers
from fleetqueue.kube.client import KubeError
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.workqueue import WorkQueue

log = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 5
IDLE_SECONDS = 60.0


class LeaseRenewalController(Controller):
    """The Lease is renewed only for fenced jobs, and to answer a manager that has come."""

    def __init__(self, workers: Workers, worker: Worker) -> None:
        self.queue = WorkQueue("The Lease on worker", self.reconcile, kind="")
        self._workers, self._worker = workers, worker

    def watches(self) -> list[Watch[Any]]:
        return [
            Watch(self._worker.workloads, self._if_newly_fenced),
            Watch(self._workers, lambda worker: [worker.name] if worker is self._worker else []),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        self.queue.add(self._worker.name)

    async def reconcile(self, name: str) -> None:
        worker = self._worker
        copies = worker.workloads.summaries.values()
        fences = [c.fence for c in copies if c.fence and (c.info.reservation or c.info.waiting)]
        if worker.connected and (fences or worker.must_introduce_itself):
            try:
                await worker.renew_lease(worker.client)
            except KubeError as error:
                if fences:
                    log.warning('Cannot renew the fence on worker "%s": %s', name, error)
        self.queue.add_after(name, min(fences, default=0) / RENEWALS_PER_LEASE or IDLE_SECONDS)

    def _if_newly_fenced(self, _: str, old: Remote | None, new: Remote | None) -> list[str]:
        return [self._worker.name] if new and new.fence and not (old and old.fence) else []
