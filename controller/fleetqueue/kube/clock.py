"""Where controllers read the time. Waiting is left to the event loop."""

import time
from typing import Protocol


class Clock(Protocol):
    def now(self) -> float:
        """Seconds since 1970, for what is stored. It can jump, and clusters disagree on it."""

    def monotonic(self) -> float:
        """For elapsed time."""


class SystemClock:
    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        # Not the event loop's clock, which uvloop reads only once in each turn.
        return time.monotonic()


SYSTEM_CLOCK = SystemClock()
