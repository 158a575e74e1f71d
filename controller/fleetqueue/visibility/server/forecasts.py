"""Shares one forecast between all readers of Runs. It is made only for a reader."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from functools import partial

from fleetqueue.api.objects import Json, dig, split_key
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.scheduler.backfill.forecast import Forecast
from fleetqueue.visibility import estimates
from fleetqueue.workload.info import WorkloadInfo

log = logging.getLogger(__name__)

# Resting this many times as long as a forecast took leaves the CPU to the controllers.
REST_FACTOR = 4
WATCH_SECONDS = 5.0
# Time and the workers' own jobs change a forecast too, and no listener tells of them.
FRESH_SECONDS = 15.0
EXPIRY_SECONDS = 60.0
WAIT_SECONDS = 2.0

Forecaster = Callable[[WorkloadInfo | None], Awaitable[Forecast]]


class Forecasts:
    def __init__(self, local: LocalCluster, forecaster: Forecaster) -> None:
        self.shown: dict[str, Json] = {}
        """The status fields of each Run that has an estimate."""
        self.changed: set[str] = set()
        """The reader empties this."""
        self.outdated = True
        self._local, self._forecaster = local, forecaster
        self._made_at = self._rests_until = -math.inf
        self._turn = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    async def refresh(self, *, waiting: bool, watched: bool) -> None:
        """A watch is not held up for it, and any other reader only briefly."""
        now = self._local.clock.monotonic()
        age = now - self._made_at
        due = age >= FRESH_SECONDS or (self.outdated and (not watched or age >= WATCH_SECONDS))
        if waiting and due and now >= self._rests_until and not self._task:
            self._task = asyncio.create_task(self._renew())
        if self._task and not watched:
            await asyncio.wait([self._task], timeout=WAIT_SECONDS)
        if not waiting or self._local.clock.monotonic() - self._made_at > EXPIRY_SECONDS:
            self._show({})

    async def make(self, also: WorkloadInfo | None = None) -> Forecast:
        """One at a time, and with a rest after each, however many ask."""
        clock = self._local.clock
        async with self._turn:
            await asyncio.sleep(max(self._rests_until - clock.monotonic(), 0))
            began = clock.monotonic()
            try:
                return await self._forecaster(also)
            finally:
                rest = REST_FACTOR * (clock.monotonic() - began)
                self._rests_until = clock.monotonic() + min(rest, FRESH_SECONDS)

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def job_name(self, namespace: str, key: str) -> str | None:
        """Only within `namespace`: all who may read a Run get the same one."""
        if split_key(key)[0] != namespace or not (workload := self._local.workload(key)):
            return None
        return str(dig(workload.controller, "name") or split_key(key)[1])

    async def _renew(self) -> None:
        self.outdated = False
        try:
            self._show(self._fields(await self.make()))
        except Exception:  # Runs are still served
            log.exception("The forecast failed, so Runs have no estimates")
            self._show({})
        finally:
            self._made_at, self._task = self._local.clock.monotonic(), None

    def _fields(self, forecast: Forecast) -> dict[str, Json]:
        found = {}
        for key, estimate in forecast.estimates.items():
            new = estimates.describe(estimate, partial(self.job_name, split_key(key)[0]))
            old = self.shown.get(key)
            found[key] = old if old and estimates.still_holds(old, new, forecast.time) else new
        return found

    def _show(self, new: dict[str, Json]) -> None:
        old, self.shown = self.shown, new
        self.changed.update(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
