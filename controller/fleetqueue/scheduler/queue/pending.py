"""Pending Workloads, grouped in equivalence classes, and what each has been told.

If the first of a class does not fit, neither does the rest. So the cost of freed quota grows with
the number of classes that wait, not with the number of Workloads.
"""

import bisect
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.plan import Waiting
from fleetqueue.scheduler.queue.blocked import Blocked
from fleetqueue.scheduler.requests import Requests
from fleetqueue.scheduler.status import UNDECIDED, Code, Status, internal_error
from fleetqueue.workload.info import Rank, WorkloadInfo

# A new reason must last this long to be written, so a busy queue's passing states cost nothing.
SETTLE_SECONDS = 1.0
LOOKAHEAD = 15


class _Verdicts(NamedTuple):
    for_all: Waiting
    first: str = ""
    for_first: Waiting | None = None


@dataclass(eq=False)
class EquivalenceClass:
    local_queue: str
    equivalence_key: str
    distinction: str
    """The labels or the key of jobs that have turned out to differ from their equivalents."""
    requests: Requests | None = None
    """None until the class has passed `pre_enqueue`."""
    counted: Requests | None = None
    """Its requests, whether or not it has passed."""
    cluster_queue: str = ""
    ranks: list[Rank] = field(default_factory=list)
    untold: set[str] = field(default_factory=set)
    told: _Verdicts | None = None
    active: bool = False
    """True if it is to be tried."""
    status: Status | None = None
    """How its last attempt ended, unless the class or its quota has changed since."""


class PendingWorkloads:
    def __init__(
        self,
        pre_enqueue: Callable[[str, str], tuple[Requests | None, Status | None]],
        recent_use: Callable[[str], float],
        faults: dict[str, Exception],
    ) -> None:
        self._pre_enqueue, self._recent_use, self._faults = pre_enqueue, recent_use, faults
        self.changed: set[str] = set()
        """The ClusterQueues whose head may have changed. The active queue clears it."""
        self.blocked = Blocked(self.place)
        self._config = QueueConfig()
        self._classes: dict[tuple[str, str, str], EquivalenceClass] = {}
        self._class_of: dict[str, EquivalenceClass] = {}
        self._classes_in: dict[str, set[EquivalenceClass]] = defaultdict(set)
        self._to_enqueue: set[EquivalenceClass] = set()
        self._to_try: dict[str, list[Rank]] = {}  # by ClusterQueue: a heap of each class's first
        self._unsettled: dict[EquivalenceClass, tuple[float, _Verdicts]] = {}

    def configure(self, config: QueueConfig) -> None:
        self._config = config
        self.blocked.reset(config.ordered_by_usage)
        self._classes_in.clear()
        self._to_try.clear()
        self.changed.clear()
        self._to_enqueue = set(self._classes.values())

    def add(self, info: WorkloadInfo, distinction: str = "") -> None:
        key = info.local_queue, info.equivalence_key, distinction
        eq_class = self._classes.get(key) or self._classes.setdefault(key, EquivalenceClass(*key))
        self._class_of[info.key] = eq_class
        if eq_class.ranks and info.rank < eq_class.ranks[0]:
            self.blocked.discard(eq_class)
        bisect.insort(eq_class.ranks, info.rank)
        eq_class.untold.add(info.key)
        eq_class.status = None
        if eq_class.requests is None:
            self._to_enqueue.add(eq_class)
        elif eq_class not in self._to_enqueue:
            self._retry(eq_class)

    def remove(self, info: WorkloadInfo) -> None:
        if (eq_class := self._class_of.pop(info.key, None)) is None:
            return
        if info.rank == eq_class.ranks[0]:
            self.blocked.discard(eq_class)
        del eq_class.ranks[bisect.bisect_left(eq_class.ranks, info.rank)]
        eq_class.untold.discard(info.key)
        eq_class.status = None
        self._unsettled.pop(eq_class, None)
        if not eq_class.ranks:
            del self._classes[eq_class.local_queue, eq_class.equivalence_key, eq_class.distinction]
            self._classes_in[eq_class.cluster_queue].discard(eq_class)
            self._to_enqueue.discard(eq_class)
        if eq_class.requests is not None and eq_class not in self._to_enqueue:
            self._retry(eq_class)

    def verdict(self, key: str) -> Waiting | None:
        """None for a newcomer that may yet be admitted, which saves writing that it waits."""
        eq_class = self._class_of.get(key)
        if eq_class is None or (told := eq_class.told) is None or key in eq_class.untold:
            return None
        return (told.for_first if told.first == key else None) or told.for_all

    def refused(self) -> Counter[str]:
        """By LocalQueue. Those that wait their turn under StrictFIFO are not set aside."""
        counts: Counter[str] = Counter()
        for eq_class in self._classes.values():
            if eq_class.requests is None or not self._config.is_strict(eq_class.cluster_queue):
                counts[eq_class.local_queue] += len(eq_class.ranks) - len(eq_class.untold)
        return counts

    def requested(self) -> Iterator[tuple[str, Requests, int]]:
        """The LocalQueue of each class, what one of its Workloads requests, and their number."""
        classes = self._classes.values()
        return ((c.local_queue, c.counted, len(c.ranks)) for c in classes if c.counted)

    def enqueue_some(self, most: int, now: float) -> Collection[str] | None:
        """Run `pre_enqueue` for some classes. None if none is left."""
        if not self._to_enqueue:
            return None
        classes = [self._to_enqueue.pop() for _ in range(min(most, len(self._to_enqueue)))]
        return [key for eq_class in classes for key in self._enqueue(eq_class, now)]

    def peek(self, queue: str) -> EquivalenceClass | None:
        """The class whose first Workload is next. Entries that are out of date are dropped."""
        heap = self._to_try.get(queue, [])
        while heap:
            if eq_class := self._led_by(heap[0], queue):
                by_usage = queue in self._config.ordered_by_usage
                return self._by_usage(queue, 1)[0] if by_usage else eq_class
            heapq.heappop(heap)
        self._to_try.pop(queue, None)
        return None

    def peek_further(self, queue: str) -> list[EquivalenceClass]:
        """A few of the classes that come next, in order."""
        if queue in self._config.ordered_by_usage:
            return self._by_usage(queue, LOOKAHEAD)
        ranks = sorted(set(self._to_try.get(queue, [])[:LOOKAHEAD]))
        return [eq_class for rank in ranks if (eq_class := self._led_by(rank, queue))]

    def first_in(self, queue: str) -> EquivalenceClass | None:
        """Whether or not it is to be tried."""
        key = self.place if queue in self._config.ordered_by_usage else lambda each: each.ranks[0]
        return min(self.classes_in(queue), key=key, default=None)

    def reject(self, eq_class: EquivalenceClass, status: Status, now: float) -> set[str]:
        """The first of a class does not fit. Under StrictFIFO that stops its whole queue."""
        assert eq_class.requests is not None
        queue, totals = eq_class.cluster_queue, eq_class.requests.totals
        eq_class.status, eq_class.active = status, False
        (self.blocked.add if _may_reserve(eq_class) else self.blocked.discard)(eq_class)
        self.changed.add(queue)
        waiting, detailed = (
            Waiting(status.reason, text, totals, never=status.never) if text else None
            for text in (status.message, status.detailed)
        )
        if not self._config.is_strict(queue):
            return self._tell(eq_class, waiting, detailed, now) if waiting else set()
        del self._to_try[queue]
        behind = Waiting("Pending", f"Others are ahead of it in StrictFIFO ClusterQueue {queue}")
        return {
            key
            for other in self._classes_in[queue]
            for key in self._tell(
                other, behind, (detailed or waiting) if other is eq_class else None, now
            )
        }

    def retry_all(self, queue: str) -> None:
        for eq_class in self.classes_in(queue):
            eq_class.status = None
        self.wake(queue, lambda _: True)

    def wake(self, queue: str, may_fit: Callable[[EquivalenceClass], bool]) -> None:
        """Activate the classes that a change around them may have helped."""
        classes = self.classes_in(queue)
        if self._config.is_strict(queue) and (first := self.first_in(queue)):
            classes = classes if may_fit(first) else ()
        else:
            classes = list(filter(may_fit, classes))
        for eq_class in classes:
            eq_class.active = True
        if classes:
            self._to_try[queue] = sorted(eq_class.ranks[0] for eq_class in classes)
            self.changed.add(queue)

    def classes_in(self, queue: str) -> Collection[EquivalenceClass]:
        return self._classes_in.get(queue, ())

    def settle(self, now: float) -> set[str]:
        """Publish the verdicts that have lasted. Returns the Workloads to which that is news."""
        news: set[str] = set()
        for eq_class, (due, verdicts) in list(self._unsettled.items()):
            if due <= now and eq_class.told:
                del self._unsettled[eq_class]
                if verdicts.for_all != eq_class.told.for_all:
                    news.update(rank.key for rank in eq_class.ranks)
                news.update(filter(None, (verdicts.first, eq_class.told.first)))
                eq_class.told = verdicts
        return news

    def next_settling(self) -> float:
        return min((due for due, _ in self._unsettled.values()), default=math.inf)

    def _enqueue(self, eq_class: EquivalenceClass, now: float) -> Collection[str]:
        try:
            requests, refusal = self._pre_enqueue(eq_class.local_queue, eq_class.equivalence_key)
        except Exception as error:
            self._faults[eq_class.ranks[0].key] = error
            requests, refusal = None, internal_error(error)
        eq_class.counted = requests
        if refusal:
            eq_class.requests = None
            return self._tell(eq_class, Waiting(refusal.reason, refusal.message), None, now)
        queue = self._config.local_queues[eq_class.local_queue].cluster_queue
        # The very same Requests mean that the quota is as it was, and so is what the class lacks.
        unchanged = (eq_class.requests, eq_class.cluster_queue) == (requests, queue)
        status = eq_class.status if unchanged else None
        eq_class.requests, eq_class.cluster_queue = requests, queue
        self._classes_in[queue].add(eq_class)
        self._retry(eq_class)
        eq_class.status = status
        if _may_reserve(eq_class):  # a hint may spare it another attempt
            self.blocked.add(eq_class)
        return ()

    def _retry(self, eq_class: EquivalenceClass) -> None:
        queue, eq_class.status, eq_class.active = eq_class.cluster_queue, None, True
        self.changed.add(queue)
        if queue not in self._to_try and self._config.is_strict(queue):
            self.retry_all(queue)  # the queue was blocked, and any class may now be first
        elif eq_class.ranks:
            heapq.heappush(self._to_try.setdefault(queue, []), eq_class.ranks[0])

    def _by_usage(self, queue: str, most: int) -> list[EquivalenceClass]:
        """No heap can hold this order, which each admission changes."""
        active = (eq_class for eq_class in self._classes_in[queue] if eq_class.active)
        return heapq.nsmallest(most, active, key=self.place)

    def place(self, eq_class: EquivalenceClass) -> tuple[int, float, Rank]:
        used = self._recent_use(eq_class.local_queue)
        return self._config.place_by_usage(eq_class.cluster_queue, used, eq_class.ranks[0])

    def _led_by(self, first: Rank, queue: str) -> EquivalenceClass | None:
        eq_class = self._class_of.get(first.key)
        current = eq_class and eq_class.active and eq_class.ranks[0] == first
        return eq_class if current and eq_class in self._classes_in[queue] else None

    def _tell(
        self, eq_class: EquivalenceClass, waiting: Waiting, detailed: Waiting | None, now: float
    ) -> set[str]:
        """Give all their verdict, and the first a detailed one. Returns the newly told."""
        first = eq_class.ranks[0].key
        verdicts = _Verdicts(waiting, first, detailed) if detailed else _Verdicts(waiting)
        eq_class.told = eq_class.told or verdicts
        if verdicts == eq_class.told:
            self._unsettled.pop(eq_class, None)
        elif eq_class not in self._unsettled or self._unsettled[eq_class][1] != verdicts:
            self._unsettled[eq_class] = now + SETTLE_SECONDS, verdicts
        news, eq_class.untold = eq_class.untold, set()
        return news


def _may_reserve(eq_class: EquivalenceClass) -> bool:
    status, requests = eq_class.status, eq_class.requests
    # What a job needs in order to grow may be held by that very job.
    if status is None or requests is None or requests.grows:
        return False
    # Just after a restart, a job keeps its place while its workers have yet to answer.
    return status.code is Code.NO_CAPACITY or status is UNDECIDED
