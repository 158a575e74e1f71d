"""Sends the Events that tell of progress, without taking the API server from the work itself."""

import asyncio
from contextlib import suppress

from fleetqueue.api.actions import Warn
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer

MAX_UNSENT_EVENTS = 10_000
# In a burst, the writes that start jobs need the API server more than those that tell of it.
BURST_EVENTS = 10
BURST_PAUSE = 0.25
# Routine Events come out of an allowance, so their cost does not grow with the number of jobs.
ROUTINE_AT_ONCE = 50
ROUTINE_A_SECOND = 4


class EventSender:
    def __init__(self, local: LocalCluster) -> None:
        self._local = local
        self._unsent: asyncio.Queue[tuple[str, Warn]] = asyncio.Queue(MAX_UNSENT_EVENTS)
        self._routine: asyncio.Queue[tuple[Warn, str]] = asyncio.Queue(ROUTINE_AT_ONCE)
        self._allowance, self._counted_at = float(ROUTINE_AT_ONCE), local.clock.monotonic()

    def tell(self, key: str, event: Warn) -> None:
        """In a burst it comes late, and not at all once the Workload `key` has ended."""
        with suppress(asyncio.QueueFull):
            self._unsent.put_nowait((key, event))

    def mention(self, event: Warn, event_type: str = "Normal") -> None:
        """For a routine Event, which repeats a condition. It is sent now or never."""
        now = self._local.clock.monotonic()
        earned, self._counted_at = (now - self._counted_at) * ROUTINE_A_SECOND, now
        self._allowance = min(self._allowance + earned, ROUTINE_AT_ONCE)
        if self._allowance >= 1 and not (self._in_burst or self._routine.full()):
            self._allowance -= 1
            self._routine.put_nowait((event, event_type))

    def start(self, group: asyncio.TaskGroup) -> None:
        group.create_task(self._send())
        group.create_task(self._send_routine())

    @property
    def _in_burst(self) -> bool:
        return self._unsent.qsize() > BURST_EVENTS

    async def _send(self) -> None:
        while True:
            key, event = await self._unsent.get()
            info, in_burst = self._local.workloads.summaries.get(key), self._in_burst
            if not in_burst or (info and (info.reservation or info.waiting)):
                await writer.warn(self._local, event, "Normal")
                await asyncio.sleep(BURST_PAUSE if in_burst else 0)

    async def _send_routine(self) -> None:
        while True:
            await writer.warn(self._local, *await self._routine.get())
