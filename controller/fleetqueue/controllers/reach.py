"""Finds the running jobs that cannot be stopped now, and so are of no use to a preemptor."""

import asyncio
from collections.abc import Callable

from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.workload.model import WorkloadInfo

# A victim that is already stopping is waited for this long, or a blip would cost a second one.
STOPPING_GRACE = 10.0


class Reach:
    def __init__(
        self, local: LocalCluster, workers: Workers, report: Callable[[str, bool], None]
    ) -> None:
        """`report` gets the key of a Workload, and whether its job is out of reach."""
        self._local, self._workers, self._report = local, workers, report
        self._out_since: dict[str, float] = {}

    def check(self, key: str) -> None:
        info = self._local.workloads.summaries.get(key)
        if not (info and info.reservation and self._is_out_of_reach(info)):
            if self._out_since.pop(key, None) is not None:
                self._report(key, False)
            return
        loop = asyncio.get_running_loop()
        left = self._out_since.setdefault(key, loop.time()) + STOPPING_GRACE - loop.time()
        if info.reservation.stopping and left > 0:
            loop.call_later(left, self.check, key)
        else:
            self._report(key, True)

    def _is_out_of_reach(self, info: WorkloadInfo) -> bool:
        if info.winner is None:
            return False
        if worker := self._workers.by_name.get(info.winner):
            return worker.state is not None and not worker.is_current(info.key)
        return info.winner not in self._local.clusters.summaries

    def worker_changed(self, worker: Worker) -> None:
        for info in self._local.holders():
            if info.winner == worker.name:
                self.check(info.key)
