"""Runs the scheduler whenever something it depends on has changed."""

import asyncio
import time
from collections.abc import Callable

from fleetqueue.fleet.home import Home
from fleetqueue.policy.admission import Verdict
from fleetqueue.policy.scheduler import Scheduler
from fleetqueue.policy.workloads import WorkloadInfo

# Webhooks and the Lease share the event loop, so the scheduler yields this often.
TIME_SLICE = 0.01


class SchedulingLoop:
    def __init__(self, home: Home) -> None:
        self.on_verdict: Callable[[str], None] = lambda _: None
        self._home = home
        self._scheduler = Scheduler()
        self._changed = asyncio.Event()
        self._outdated = True
        home.catalog.listeners.append(self._catalog_changed)
        home.workloads.listeners.append(self._workload_changed)
        for key, info in home.workloads.summaries.items():
            self._scheduler.observe(key, info)

    def verdict(self, key: str) -> Verdict | None:
        return self._scheduler.verdict(key)

    async def run(self) -> None:
        while True:
            self._changed.clear()
            self._work(until=time.monotonic() + TIME_SLICE)
            await asyncio.sleep(0)
            await self._changed.wait()

    def _work(self, until: float) -> None:
        if self._outdated:
            self._outdated = False
            self._scheduler.configure(self._home.catalog.current)
        for keys in self._scheduler.run():
            for key in keys:
                self.on_verdict(key)
            if time.monotonic() > until:
                self._changed.set()
                return

    def _catalog_changed(self) -> None:
        self._outdated = True
        self._changed.set()

    def _workload_changed(self, key: str, _: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        self._scheduler.observe(key, new)
        self._changed.set()
