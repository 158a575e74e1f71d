"""Waiting Workloads, in lines of equal shape.

If the first of a line does not fit, neither does the rest. So the cost of freed quota grows with
the number of shapes that wait, not with the number of Workloads.
"""

import bisect
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler import admission
from fleetqueue.scheduler.framework import Blocked, Waiting, scheduler_fault
from fleetqueue.scheduler.needs import Needs
from fleetqueue.workload.model import Rank, WorkloadInfo

# A new reason must last this long to be written, so a busy queue's passing states cost nothing.
SETTLE_SECONDS = 1.0
LOOKAHEAD = 15


@dataclass(frozen=True)
class _Reasons:
    for_all: Waiting
    first: str = ""
    for_first: Waiting | None = None


@dataclass(eq=False)
class Line:
    local_queue: str
    shape: str
    labels: str
    """Set where jobs of this shape have turned out to differ by their labels."""
    needs: Needs | None = None
    """None while the catalog rules the line out, or before that has been checked."""
    cluster_queue: str = ""
    ranks: list[Rank] = field(default_factory=list)
    untold: set[str] = field(default_factory=set)
    told: _Reasons | None = None
    offered: bool = False
    """It is to be tried."""
    blocked: Blocked | None = None
    """How its last attempt ended, unless the line or the catalog has changed since."""


class Backlog:
    def __init__(self, faults: dict[str, Exception]) -> None:
        self._faults = faults
        self.stirred: set[str] = set()
        """ClusterQueues that may have another line to try first, until the owner clears it."""
        self._queue_config = QueueConfig()
        self._lines: dict[tuple[str, str, str], Line] = {}
        self._line_of: dict[str, Line] = {}
        self._lines_in: dict[str, set[Line]] = defaultdict(set)
        self._unscreened: set[Line] = set()
        self._to_try: dict[str, list[Rank]] = {}  # by ClusterQueue: a heap of firsts in line
        self._unsettled: dict[Line, tuple[float, _Reasons]] = {}

    def configure(self, queue_config: QueueConfig) -> None:
        self._queue_config = queue_config
        self._lines_in.clear()
        self._to_try.clear()
        self.stirred.clear()
        self._unscreened = set(self._lines.values())

    def add(self, info: WorkloadInfo, *, by_labels: bool = False) -> None:
        key = info.local_queue, info.shape, info.job_labels if by_labels else ""
        line = self._line_of[info.key] = self._lines.get(key) or self._lines.setdefault(
            key, Line(*key)
        )
        bisect.insort(line.ranks, info.rank)
        line.untold.add(info.key)
        line.blocked = None
        if line.needs is None:
            self._unscreened.add(line)
        elif line not in self._unscreened:
            self.offer(line)

    def remove(self, info: WorkloadInfo) -> None:
        if (line := self._line_of.pop(info.key, None)) is None:
            return
        del line.ranks[bisect.bisect_left(line.ranks, info.rank)]
        line.untold.discard(info.key)
        line.blocked = None
        self._unsettled.pop(line, None)
        if not line.ranks:
            del self._lines[line.local_queue, line.shape, line.labels]
            self._lines_in[line.cluster_queue].discard(line)
            self._unscreened.discard(line)
        if line.needs is not None and line not in self._unscreened:
            self.offer(line)

    def verdict(self, key: str) -> Waiting | None:
        """None for a newcomer that may yet be admitted, which saves writing that it waits."""
        line = self._line_of.get(key)
        if line is None or line.told is None or key in line.untold:
            return None
        return (line.told.for_first if line.told.first == key else None) or line.told.for_all

    def told(self) -> Counter[str]:
        """How many of each LocalQueue have a verdict."""
        counts: Counter[str] = Counter()
        for line in self._lines.values():
            counts[line.local_queue] += len(line.ranks) - len(line.untold)
        return counts

    def screen(self, most: int, now: float) -> Collection[str] | None:
        """Check some lines against the catalog. None if all have been."""
        if not self._unscreened:
            return None
        lines = [self._unscreened.pop() for _ in range(min(most, len(self._unscreened)))]
        return [key for line in lines for key in self._screen(line, now)]

    def _screen(self, line: Line, now: float) -> Collection[str]:
        try:
            needs = admission.screen(line.local_queue, line.shape, self._queue_config)
        except Exception as error:
            self._faults[line.ranks[0].key] = error
            needs = scheduler_fault(error)
        if isinstance(needs, Waiting):
            line.needs = None
            return self.tell(line, needs, None, now)
        queue = self._queue_config.local_queues[line.local_queue].cluster_queue
        # The very same needs mean that the quota is as it was, and so is what the line lacks.
        blocked = line.blocked if (line.needs, line.cluster_queue) == (needs, queue) else None
        line.needs, line.cluster_queue = needs, queue
        self._lines_in[queue].add(line)
        self.offer(line)
        line.blocked = blocked
        return ()

    def peek(self, queue: str) -> Line | None:
        """The line whose first is next. Entries that changes have outdated are dropped."""
        heap = self._to_try.get(queue, [])
        while heap:
            if line := self._led_by(heap[0], queue):
                return line
            heapq.heappop(heap)
        self._to_try.pop(queue, None)
        return None

    def peek_further(self, queue: str) -> list[Line]:
        """A few of the lines that come next, in order."""
        ranks = sorted(set(self._to_try.get(queue, [])[:LOOKAHEAD]))
        return [line for rank in ranks if (line := self._led_by(rank, queue))]

    def _led_by(self, first: Rank, queue: str) -> Line | None:
        line = self._line_of.get(first.key)
        current = line and line.offered and line.ranks[0] == first and line in self._lines_in[queue]
        return line if current else None

    def block(self, line: Line, blocked: Blocked, now: float) -> set[str]:
        """The first of a line does not fit. Under StrictFIFO that stops its whole queue."""
        queue, waiting, closer = line.cluster_queue, blocked.waiting, blocked.closer
        line.blocked, line.offered = blocked, False
        self.stirred.add(queue)
        if not self.is_strict(queue):
            return self.tell(line, waiting, closer, now) if waiting else set()
        del self._to_try[queue]
        behind = Waiting("Pending", f"Others are ahead of it in StrictFIFO ClusterQueue {queue}")
        return {
            key
            for other in self._lines_in[queue]
            for key in self.tell(other, behind, (closer or waiting) if other is line else None, now)
        }

    def offer(self, line: Line) -> None:
        """Have a line tried again after it has changed."""
        queue, line.blocked, line.offered = line.cluster_queue, None, True
        self.stirred.add(queue)
        if queue not in self._to_try and self.is_strict(queue):
            self.offer_all(queue)  # the queue was blocked, and any line may now be first
        elif line.ranks:
            heapq.heappush(self._to_try.setdefault(queue, []), line.ranks[0])

    def offer_all(self, queue: str) -> None:
        for line in self.lines_in(queue):
            line.blocked = None
        self.wake(queue, lambda _: True)

    def wake(self, queue: str, has_hope: Callable[[Line], bool]) -> None:
        """Have those lines tried again that a change around them may have helped."""
        lines = self.lines_in(queue)
        if lines and self.is_strict(queue):
            lines = lines if has_hope(min(lines, key=lambda line: line.ranks[0])) else ()
        else:
            lines = list(filter(has_hope, lines))
        for line in lines:
            line.offered = True
        if lines:
            self._to_try[queue] = sorted(line.ranks[0] for line in lines)
            self.stirred.add(queue)

    def lines_in(self, queue: str) -> Collection[Line]:
        return self._lines_in.get(queue, ())

    def is_strict(self, name: str) -> bool:
        queue = self._queue_config.cluster_queues.get(name)
        return queue is not None and queue.spec.queueing_strategy == "StrictFIFO"

    def tell(self, line: Line, waiting: Waiting, closer: Waiting | None, now: float) -> set[str]:
        """Give all their reason, and the first a closer one. Returns those to whom it is news."""
        reasons = _Reasons(waiting, line.ranks[0].key, closer) if closer else _Reasons(waiting)
        line.told = line.told or reasons
        if reasons == line.told:
            self._unsettled.pop(line, None)
        elif line not in self._unsettled or self._unsettled[line][1] != reasons:
            self._unsettled[line] = now + SETTLE_SECONDS, reasons
        news, line.untold = line.untold, set()
        return news

    def settle(self, now: float) -> set[str]:
        """Publish the reasons that have lasted."""
        news: set[str] = set()
        for line, (due, reasons) in list(self._unsettled.items()):
            if due <= now and line.told:
                del self._unsettled[line]
                if reasons.for_all != line.told.for_all:
                    news.update(rank.key for rank in line.ranks)
                news.update(filter(None, (reasons.first, line.told.first)))
                line.told = reasons
        return news

    def next_settling(self) -> float:
        return min((due for due, _ in self._unsettled.values()), default=math.inf)
