"""Which holders have not yet run for their minimum run time, and so cannot be preempted.

It follows from each Workload's time of admission, so a restart changes nothing.
"""

import bisect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload.info import WorkloadInfo

# Conditions have whole seconds, so a job may have been admitted this much later than it says.
ROUNDING_SECONDS = 1.0
# A job may already run on a worker this long before its manager calls it admitted.
_UNSEEN_SECONDS = 10.0


class Protection:
    """Of one cluster's holders. It is false if none is protected."""

    def __init__(self) -> None:
        self.until: dict[str, float] = {}
        self._soonest_first: list[tuple[float, str]] = []
        self._now = -math.inf

    def __bool__(self) -> bool:
        return bool(self.until)

    def __contains__(self, key: str) -> bool:
        return key in self.until and self.until[key] > self._now

    @property
    def next_end(self) -> float:
        return self._soonest_first[0][0] if self._soonest_first else math.inf

    def observe(self, key: str, holder: WorkloadInfo | None, config: QueueConfig) -> None:
        if (before := self.until.pop(key, None)) is not None:
            del self._soonest_first[bisect.bisect_left(self._soonest_first, (before, key))]
        if holder and (end := _end_of(holder, config)) > self._now:
            self.until[key] = end
            bisect.insort(self._soonest_first, (end, key))

    def advance(self, now: float) -> list[str]:
        """Returns the holders whose time is up."""
        self._now = now
        count = bisect.bisect_right(self._soonest_first, now, key=lambda each: each[0])
        ended = [key for _, key in self._soonest_first[:count]]
        del self._soonest_first[:count]
        for key in ended:
            del self.until[key]
        return ended

    @staticmethod
    @contextmanager
    def as_of(protections: Sequence["Protection"], time: float) -> Iterator[None]:
        """A dry run in which that time has come."""
        before = [each._now for each in protections]
        for each in protections:
            each._now = time
        try:
            yield
        finally:
            for each, now in zip(protections, before, strict=True):
                each._now = now


def first_time(protections: Iterable[Protection], fits: Callable[[], bool]) -> float:
    """When enough jobs will have lost their protection; infinity if all would not be enough."""
    active = list(filter(None, protections))

    def fits_at(time: float) -> bool:
        with Protection.as_of(active, time):
            return fits()

    if not (active and fits_at(math.inf)):
        return math.inf
    times = sorted({end for each in active for end in each.until.values()})
    return times[bisect.bisect_left(times, True, hi=len(times) - 1, key=fits_at)]


def _end_of(holder: WorkloadInfo, config: QueueConfig) -> float:
    held = holder.reservation
    if held is None or held.stopping:
        return -math.inf
    queue = config.cluster_queues.get(held.cluster_queue)
    if not (seconds := max(holder.min_run_time, queue.min_run_time if queue else 0)):
        return -math.inf
    if held.admitted:
        return held.admitted_at + seconds + ROUNDING_SECONDS
    # One that still waits for a check has no work to lose, and may wait for ever.
    return held.since + min(seconds, _UNSEEN_SECONDS)
