"""The manager's end of the fence: it renews its Lease on a worker."""

import asyncio
import logging
from typing import Any

from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.worker_cache import Remote
from fleetqueue.kube.client import KubeError
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.workqueue import WorkQueue

log = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 5
IDLE_SECONDS = 60.0
GATHER_SECONDS = 0.5


class LeaseRenewalController(Controller):
    """It is renewed only for fenced jobs, to answer another manager, or to ask for a summary."""

    def __init__(self, worker: Worker) -> None:
        self.queue = WorkQueue("The Lease on worker", self.reconcile, kind="")
        self._worker = worker
        self._wants_summary = False

    def watches(self) -> list[Watch[Any]]:
        return [
            Watch(self._worker.workloads, self._if_newly_fenced),
            Watch(self._worker.summary_wanted, self._want_summary, after=GATHER_SECONDS),
            Watch(self._worker.changes, lambda: [self._worker.name]),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        self.queue.add(self._worker.name)

    async def reconcile(self, name: str) -> None:
        worker = self._worker
        copies = worker.workloads.summaries.values()
        fences = [c.fence for c in copies if c.fence and (c.info.reservation or c.info.waiting)]
        if worker.connected and (fences or self._wants_summary or worker.must_introduce_itself):
            asking, self._wants_summary = self._wants_summary, False
            try:
                await worker.renew_lease(worker.client)
            except KubeError as error:
                self._wants_summary |= asking
                if fences:
                    log.warning('Cannot renew the fence on worker "%s": %s', name, error)
        self.queue.add_after(name, min(fences, default=0) / RENEWALS_PER_LEASE or IDLE_SECONDS)

    def _want_summary(self) -> list[str]:
        self._wants_summary = True
        return [self._worker.name]

    def _if_newly_fenced(self, _: str, old: Remote | None, new: Remote | None) -> list[str]:
        return [self._worker.name] if new and new.fence and not (old and old.fence) else []
