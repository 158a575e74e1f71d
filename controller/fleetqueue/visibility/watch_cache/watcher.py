"""One client of a watch cache. Nothing that the cache calls here ever waits for that client."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from fleetqueue.visibility.watch_cache.events import Change, Encoder, Filter, as_is

BUFFER = 5000
BATCH_BYTES = 32 * 1024
DRAIN_SECONDS = 30.0
BOOKMARK_SECONDS = 60.0
BOOKMARK_BEFORE_DEADLINE = 2.0


@dataclass(frozen=True)
class Subscription:
    deadline: float
    """When the watch ends, on the event loop's clock."""
    selects: Filter = lambda _: True
    encode: Encoder = as_is
    bookmarks: bool = False
    marks_initial_end: bool = False
    buffer: int = BUFFER


class _EndMark(Enum):
    """Where the bookmark that ends the initial events is."""

    AWAITED = auto()
    BUFFERED = auto()
    SETTLED = auto()  # sent, or never asked for


class Watcher:
    def __init__(
        self, subscription: Subscription, initial: Iterator[bytes], forget: Callable[[], None]
    ) -> None:
        """`initial` is read only as fast as the client takes it, and is not part of the buffer."""
        self.subscription = subscription
        self.ended = False
        """Whether it takes no more events. It may still be draining."""
        self._initial: Iterator[bytes] | None = initial
        self._forget = forget
        self._buffer: deque[bytes] = deque()
        self._mark = _EndMark.AWAITED if subscription.marks_initial_end else _EndMark.SETTLED
        self._mark_line = b""
        self._deadline = subscription.deadline
        self._limit: asyncio.Timeout | None = None
        self._wake = asyncio.Event()

    @property
    def awaits_end_mark(self) -> bool:
        return self._mark is _EndMark.AWAITED

    def offer(self, change: Change) -> None:
        line = change.line_for(self.subscription.selects, self.subscription.encode)
        if line is None or self._push(line):
            return
        if self._mark is _EndMark.BUFFERED:
            # With the mark, the client can resume. Without it, it would list everything again.
            self._end(asyncio.get_running_loop().time() + DRAIN_SECONDS)
        else:
            self.stop()

    def offer_bookmark(self, line: bytes) -> None:
        """A bookmark that does not fit is dropped: another will come."""
        if self._push(line) and self.awaits_end_mark:
            self._mark, self._mark_line = _EndMark.BUFFERED, line

    def bookmark_due(self, now: float) -> float | None:
        if self.ended or not self.subscription.bookmarks:
            return None
        if self.awaits_end_mark:
            return now
        last = math.floor(self._deadline - BOOKMARK_BEFORE_DEADLINE)
        return min(now + BOOKMARK_SECONDS, last) if now < last else None

    def stop(self) -> None:
        """Drop what is unsent, and interrupt a send that is stuck."""
        self._buffer.clear()
        self._initial = None
        self._end(0)

    async def deliver(self, send: Callable[[bytes], Awaitable[None]]) -> bool:
        """Send events until the watcher ends. False if that left the reader in mid-send."""
        sending = False
        try:
            async with asyncio.timeout_at(self._deadline) as self._limit:
                while (batch := self._take()) or not self.ended:
                    if batch:
                        sending = True
                        await send(batch)
                        sending = False
                        # A send to a quick reader does not yield, so a long list would hold up
                        # the process. The buffer, though, must empty faster than it fills.
                        if self._initial:
                            await asyncio.sleep(0)
                    else:
                        self._wake.clear()
                        await self._wake.wait()
        except TimeoutError:
            pass
        finally:
            self._limit = None
            self.stop()
        return not sending

    def _push(self, line: bytes) -> bool:
        if self.ended or len(self._buffer) >= self.subscription.buffer:
            return False
        self._buffer.append(line)
        self._wake.set()
        return True

    def _take(self) -> bytes:
        batch = bytearray()
        while len(batch) < BATCH_BYTES:
            line = next(self._initial, None) if self._initial else None
            if line is None:
                self._initial = None
                if not self._buffer:
                    break
                line = self._buffer.popleft()
            if line is self._mark_line:
                self._mark = _EndMark.SETTLED
            batch += line
        return bytes(batch)

    def _end(self, at_latest: float) -> None:
        if not self.ended:
            self.ended = True
            self._forget()
        self._deadline = min(self._deadline, at_latest)
        if self._limit and not self._limit.expired():
            self._limit.reschedule(self._deadline)
        self._wake.set()
