"""Which holders have not yet run for their minimum run time, and so cannot be preempted.

It follows from each Workload's time of admission, so a restart changes nothing.
"""

import bisect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fleetqueue.api.times import format_time
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.status import Status
from fleetqueue.workload.info import WorkloadInfo

# Conditions have whole seconds, so a job may have been admitted this much later than it says.
ROUNDING_SECONDS = 1.0
# A job may already run on a worker this long before its manager calls it admitted.
_UNSEEN_SECONDS = 10.0


class Protection:
    """Of one cluster's holders. It is false if none is protected."""

    def __init__(self) -> None:
        self.until: dict[str, float] = {}
        self.now = -math.inf
        self.listed_in: set[Protection] = set()
        """It is a member for as long as it protects any holder."""
        self._soonest_first: list[tuple[float, str, str]] = []

    def __bool__(self) -> bool:
        return bool(self.until)

    def __contains__(self, key: str) -> bool:
        return key in self.until and self.until[key] > self.now

    @property
    def next_end(self) -> float:
        return self._soonest_first[0][0] if self._soonest_first else math.inf

    def observe(self, key: str, holder: WorkloadInfo | None, config: QueueConfig) -> None:
        if (before := self.until.pop(key, None)) is not None:
            del self._soonest_first[bisect.bisect_left(self._soonest_first, (before, key))]
        if holder and holder.reservation and (end := _end_of(holder, config)) > self.now:
            self.until[key] = end
            bisect.insort(self._soonest_first, (end, key, holder.reservation.cluster_queue))
            self.listed_in.add(self)
        elif not self.until:
            self.listed_in.discard(self)

    def advance(self, now: float) -> set[str]:
        """Returns the ClusterQueues of the holders whose time is up."""
        self.now = now
        count = bisect.bisect_right(self._soonest_first, now, key=lambda each: each[0])
        ended = self._soonest_first[:count]
        del self._soonest_first[:count]
        for _, key, _ in ended:
            del self.until[key]
        if not self.until:
            self.listed_in.discard(self)
        return {queue for _, _, queue in ended}


class Protections:
    """Of a scheduler's own cluster and its workers. Only those that protect a job cost anything."""

    def __init__(self) -> None:
        self._active: set[Protection] = set()

    def __bool__(self) -> bool:
        return bool(self._active)

    def add(self, protection: Protection) -> None:
        """It must still be empty."""
        protection.listed_in = self._active

    @property
    def next_end(self) -> float:
        return min(each.next_end for each in self._active) if self._active else math.inf

    def end(self, now: float) -> dict[Protection, set[str]]:
        """Returns the ClusterQueues in which some holder's time is up."""
        return {each: ended for each in list(self._active) if (ended := each.advance(now))}

    def with_time_to_preempt(self, status: Status, plan: Callable[[], object]) -> Status:
        """Adds to a refusal when enough jobs will have lost their protection, if ever."""

        def fits_at(time: float) -> bool:
            with self._as_of(time):
                return not isinstance(plan(), Status)

        if status.never or not (status.message and fits_at(math.inf)):
            return status
        times = sorted({end for each in self._active for end in each.until.values()})
        time = times[bisect.bisect_left(times, True, hi=len(times) - 1, key=fits_at)]
        when = f"It can preempt at {format_time(time)}, when other jobs have had their min-run-time"
        detailed = f"{status.detailed or status.message}. {when}"
        return status._replace(detailed=detailed, preempts_at=time)

    @contextmanager
    def _as_of(self, time: float) -> Iterator[None]:
        """A dry run in which that time has come."""
        before = {each: each.now for each in self._active}
        for each in before:
            each.now = time
        try:
            yield
        finally:
            for each, now in before.items():
                each.now = now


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
