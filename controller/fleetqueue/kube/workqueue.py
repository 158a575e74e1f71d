"""A queue of keys to reconcile."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from fleetqueue.kube import backoff
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.kube.log_fields import about

log = logging.getLogger(__name__)

BUSY_PAUSE = 0.01

RUNNING: ContextVar[set["WorkQueue"]] = ContextVar("running")
"""For the metrics: the queues that run in a task, and in every task that it starts."""


class WorkQueue:
    """A key waits at most once, is never handled twice at a time, and backs off when it fails."""

    def __init__(
        self,
        name: str,
        reconcile: Callable[[str], Awaitable[None]],
        *,
        concurrency: int = 1,
        kind: str | None = None,
    ) -> None:
        """`kind` is that of the keys' objects, if it is not `name`. "" means that there is none."""
        self.name = name
        self._kind = name if kind is None else kind
        self._reconcile = reconcile
        self._concurrency, self._workers = concurrency, 0
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._wanted: set[str] = set()
        self._running: set[str] = set()
        self._failures: dict[str, int] = {}
        self._timers: dict[str, tuple[float, asyncio.Handle]] = {}
        self._lazy: OrderedDict[str, None] = OrderedDict()
        self._has_lazy = asyncio.Event()

    def __len__(self) -> int:
        return len(self._wanted) + len(self._lazy)

    def add(self, key: str) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            self._lazy.pop(key, None)
            if key not in self._running:
                self._ready.put_nowait(key)

    def add_lazily(self, key: str) -> None:
        """For keys that come by the thousand and can wait: any that `add` brings goes first."""
        if key not in self._wanted:
            self._lazy[key] = None
            self._has_lazy.set()

    def add_after(self, key: str, seconds: float) -> None:
        """Of several requests for one key, the earliest holds."""
        loop = asyncio.get_running_loop()
        due = loop.time() + seconds
        if key not in self._timers or due < self._timers[key][0]:
            self._cancel_timer(key)
            self._timers[key] = due, loop.call_at(due, self._fire, key)

    async def run(self) -> None:
        running = RUNNING.get(set())
        running.add(self)
        try:
            async with asyncio.TaskGroup() as group:
                self._workers = 1
                group.create_task(self._work(group))
                await self._let_lazy_in()
        finally:
            running.discard(self)
            for key in list(self._timers):
                self._cancel_timer(key)

    def _fire(self, key: str) -> None:
        del self._timers[key]
        self.add(key)

    def _cancel_timer(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer[1].cancel()

    async def _let_lazy_in(self) -> None:
        """One for each turn of the event loop. A busy queue slows them, but cannot starve them."""
        while await self._has_lazy.wait():
            while self._lazy:
                self.add(next(iter(self._lazy)))
                await asyncio.sleep(BUSY_PAUSE if len(self._wanted) > self._concurrency else 0)
            self._has_lazy.clear()

    async def _work(self, group: asyncio.TaskGroup) -> None:
        while True:
            key = await self._ready.get()
            self._wanted.discard(key)
            self._running.add(key)
            if len(self._running) == self._workers < self._concurrency:
                self._workers += 1  # most queues never need them all
                group.create_task(self._work(group))
            self._cancel_timer(key)  # this pass asks again for any wake-up that it still needs
            try:
                await self._reconcile(key)
                self._failures.pop(key, None)
            except Exception as error:
                self._back_off(key, error)
            finally:
                self._running.discard(key)
                if key in self._wanted:
                    self._ready.put_nowait(key)
            if not self._ready.empty():
                await asyncio.sleep(0)  # passes that write nothing would otherwise never yield

    def _back_off(self, key: str, error: Exception) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        if not isinstance(error, KubeError):
            log.exception('%s "%s" failed', self.name, key, extra=about(self._kind, key))
        elif not (isinstance(error, ApiError) and error.code in (404, 409)) or failures > 3:
            # A conflict or a vanished object normally means only that the cache is behind.
            log.warning(
                '%s "%s" will be retried: %s', self.name, key, error, extra=about(self._kind, key)
            )
        self.add_after(key, backoff.delay(failures, 0.1, 30))
