"""Pending Workloads, grouped in equivalence classes, and which of those are to be tried.

If the first of a class does not fit, neither does the rest. Nor does a later, larger class, which
is parked behind it. So the cost of freed capacity hardly grows with the backlog.
"""

import bisect
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.plan import Explanation, Plan, Waiting
from fleetqueue.scheduler.queue.blocked import Blocked
from fleetqueue.scheduler.queue.equivalence import EquivalenceClass as EquivalenceClass
from fleetqueue.scheduler.queue.equivalence import Told
from fleetqueue.scheduler.queue.parking import Parking, Probe
from fleetqueue.scheduler.queue.requested import Requested
from fleetqueue.scheduler.queue.retries import CLASSES_A_STEP, Only, Retries
from fleetqueue.scheduler.queue.stalls import Stalls
from fleetqueue.scheduler.queue.verdicts import FOR_CAPACITY, Verdicts
from fleetqueue.scheduler.requests import Requests
from fleetqueue.scheduler.status import UNDECIDED, Code, Status, internal_error
from fleetqueue.workload.info import Rank, WorkloadInfo

LOOKAHEAD = 15


class PendingWorkloads:
    def __init__(
        self,
        pre_enqueue: Callable[[str, str], tuple[Requests | None, Status | None]],
        recent_use: Callable[[str], float],
        workloads: Mapping[str, WorkloadInfo],
        faults: dict[str, Exception],
    ) -> None:
        self._pre_enqueue, self._recent_use, self._faults = pre_enqueue, recent_use, faults
        # Not a set, whose `pop` stays slow once it has been large.
        self.changed: dict[str, None] = {}
        """The ClusterQueues whose head may have changed. The active queue clears it."""
        self.blocked = Blocked(self.place)
        self.strict: set[str] = set()
        """The ClusterQueues in which nobody passes the first."""
        self._config = QueueConfig()
        self._classes: dict[tuple[str, str, str], EquivalenceClass] = {}
        self._class_of: dict[str, EquivalenceClass] = {}
        self._classes_in: dict[str, set[EquivalenceClass]] = defaultdict(set)
        self._to_enqueue: set[EquivalenceClass] = set()
        self._to_try: dict[str, list[Rank]] = {}  # by ClusterQueue: a heap of each class's first
        self._verdicts = Verdicts()
        self._parking = Parking(self._verdicts, workloads, self._activate)
        self._stalls = Stalls(self._verdicts)
        self._retries = Retries(self._retry)
        self.requested = Requested()

    def configure(self, config: QueueConfig) -> None:
        self._config = config
        self.strict = set(filter(config.is_strict, config.cluster_queues))
        self.blocked.reset(config.ordered_by_usage)
        self._parking.configure(config)
        for each in (self._classes_in, self._to_try, self._stalls, self._retries, self.changed):
            each.clear()
        self._to_enqueue = set(self._classes.values())

    def add(self, info: WorkloadInfo, distinction: str = "") -> None:
        key = info.local_queue, info.equivalence_key, distinction
        eq_class = self._classes.get(key) or self._classes.setdefault(key, EquivalenceClass(*key))
        self._class_of[info.key] = eq_class
        if eq_class.ranks and info.rank < eq_class.ranks[0]:
            self.blocked.discard(eq_class)
        bisect.insort(eq_class.ranks, info.rank)
        self.requested.count(eq_class.local_queue, eq_class.counted, +1)
        eq_class.untold.add(info.key)
        eq_class.shortest = min(eq_class.shortest, info.limit)
        eq_class.quickest_stop = min(eq_class.quickest_stop, info.stop_seconds)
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
        self.requested.count(eq_class.local_queue, eq_class.counted, -1)
        self._verdicts.forget(eq_class, info.key)
        eq_class.status = None
        if not eq_class.ranks:
            del self._classes[eq_class.local_queue, eq_class.equivalence_key, eq_class.distinction]
            self._classes_in[eq_class.cluster_queue].discard(eq_class)
            self._parking.unparked_in[eq_class.cluster_queue].discard(eq_class)
            self._to_enqueue.discard(eq_class)
        if eq_class.requests is not None and eq_class not in self._to_enqueue:
            self._retry(eq_class)

    def verdict(self, key: str) -> Waiting | None:
        eq_class = self._class_of.get(key)
        return self._verdicts.of(eq_class, key) if eq_class else None

    def explain(
        self, keys: Iterable[str], plan: Callable[[EquivalenceClass], Plan | Status]
    ) -> Iterator[tuple[str, Explanation | None]]:
        """None for a Workload whose verdict says all that there is to say."""
        for key in keys:
            eq_class, stored, current = self._class_of.get(key), self.verdict(key), ""
            if eq_class and (told := eq_class.told) and eq_class not in self._to_enqueue:
                is_brief = eq_class.requests and (told.scope or told.first == key)
                if is_brief and isinstance(status := plan(eq_class), Status):
                    current = status.detailed or status.message
            yield key, Explanation(stored.message, current) if stored and current else None

    def refused(self) -> Counter[str]:
        """By LocalQueue. Those that wait their turn under StrictFIFO are not set aside."""
        counts: Counter[str] = Counter()
        for eq_class in self._classes.values():
            if eq_class.requests is None or eq_class.cluster_queue not in self.strict:
                counts[eq_class.local_queue] += len(eq_class.ranks) - len(eq_class.untold)
        return counts

    @property
    def is_enqueuing(self) -> bool:
        """True while some classes are missing from `classes_in`, as after a change of queues."""
        return bool(self._to_enqueue)

    def enqueue_some(self, most: int, now: float) -> Collection[str] | None:
        """Run `pre_enqueue` for some classes, or go on with `retry_all`. None if none is left."""
        if not self._to_enqueue:
            return () if self._retries.step() else None
        classes = [self._to_enqueue.pop() for _ in range(min(most, len(self._to_enqueue)))]
        return [key for eq_class in classes for key in self._enqueue(eq_class, now)]

    def peek(self, queue: str) -> EquivalenceClass | None:
        """The class whose first Workload is next. Entries that are out of date are dropped."""
        if queue in self.strict:
            return None if queue in self._stalls else self.first_in(queue)
        heap = self._to_try.get(queue, [])
        while heap:
            if eq_class := self._led_by(heap[0], queue):
                by_usage = queue in self._config.ordered_by_usage
                first = self._by_usage(queue, 1)[0] if by_usage else eq_class
                if not self._parking.park(first):
                    return first
            else:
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
        key = self.place if queue in self._config.ordered_by_usage else _first
        return min(self.classes_in(queue), key=key, default=None)

    def reject(
        self, eq_class: EquivalenceClass, status: Status, now: float, probe: Probe | None = None
    ) -> set[str]:
        """The first of a class does not fit. Under StrictFIFO that stops its whole queue.

        Give a `probe` only if any larger Workload would be refused too.
        """
        assert eq_class.requests is not None
        queue, totals = eq_class.cluster_queue, eq_class.requests.totals
        eq_class.status, eq_class.active = status, False
        (self.blocked.add if _may_reserve(eq_class) else self.blocked.discard)(eq_class)
        self.changed[queue] = None
        cause = Waiting(status.reason, status.message, totals, never=status.never)
        if queue in self.strict:
            return self._stalls.stall(eq_class, cause if status.message else None, now)
        told = Told(cause)
        if status.is_transient:
            told = Told(Waiting("Pending", FOR_CAPACITY, totals), cause, "", self._scope(queue))
        news = self._verdicts.tell(eq_class, told, now) if status.message else set()
        if probe:
            self._parking.add(eq_class, status, probe)
        else:
            self._parking.remove(eq_class)
        return news

    def implied_refusal(self, eq_class: EquivalenceClass) -> Status | None:
        """For a class that would not store its own cause, one that follows from other attempts."""
        if eq_class.with_cause or self._verdicts.gives_causes(self._scope(eq_class.cluster_queue)):
            return None
        return self._parking.implied_refusal(eq_class)

    def reject_by_probe(self, eq_class: EquivalenceClass, probe: Probe) -> bool:
        """True if a root is still refused at its smaller size, and so needs no attempt itself."""
        queue = eq_class.cluster_queue
        # The first that is blocked needs its own refusal, by which it may get a reservation.
        if not self._parking.stands_for_smaller(eq_class) or self.blocked.first(queue) is eq_class:
            return False
        if status := self._parking.still_refused(eq_class, probe):
            eq_class.status, eq_class.active = status, False
            self.changed[queue] = None
        return status is not None

    def retry_all(self, queue: str, only: Only = None) -> None:
        """Also the classes that are parked, and those that a hint would spare."""
        self._parking.forget_largest()
        self._retries.start(queue, self.classes_in(queue), only)

    def wake(self, queue: str, may_fit: Callable[[EquivalenceClass], bool]) -> None:
        """Activate the classes that a change around them may have helped."""
        if queue in self.strict:
            if (first := self.first_in(queue)) and may_fit(first):
                self._stalls.resume(queue)
                self.changed[queue] = None
            return
        unparked = self.unparked_in(queue)
        refused = [eq_class for eq_class in unparked if eq_class.status]
        if len(refused) < CLASSES_A_STEP < len(unparked):
            # In a long pass. The others are in the heap already, which is too large to make anew.
            for eq_class in filter(may_fit, refused):
                self._activate(eq_class)
            self.changed[queue] = None
        elif classes := list(filter(may_fit, unparked)):
            for eq_class in classes:
                eq_class.active = True
            self._to_try[queue] = sorted(map(_first, classes))
            self.changed[queue] = None

    def classes_in(self, queue: str) -> Collection[EquivalenceClass]:
        return self._classes_in.get(queue, ())

    def unparked_in(self, queue: str) -> Collection[EquivalenceClass]:
        """Those that do not wait for an earlier, smaller class to go first."""
        return self._parking.unparked_in.get(queue, ())

    def settle(self, now: float) -> set[str]:
        self._parking.forget_largest()
        return self._verdicts.settle(now)

    def next_settling(self) -> float:
        return self._verdicts.next_settling()

    def _scope(self, queue: str) -> str:
        if check := self._config.multikueue_check(queue):
            return f"AdmissionCheck {check}"
        cohort = self._config.cluster_queues[queue].spec.cohort_name
        return f"Cohort {self._config.lineage(cohort)[-1]}" if cohort else queue

    def _activate(self, eq_class: EquivalenceClass) -> None:
        queue, eq_class.active = eq_class.cluster_queue, True
        self._parking.unparked_in[queue].add(eq_class)
        heapq.heappush(self._to_try.setdefault(queue, []), eq_class.ranks[0])

    def _enqueue(self, eq_class: EquivalenceClass, now: float) -> Collection[str]:
        try:
            requests, refusal = self._pre_enqueue(eq_class.local_queue, eq_class.equivalence_key)
        except Exception as error:
            self._faults[eq_class.ranks[0].key] = error
            requests, refusal = None, internal_error(error)
        self.requested.count(eq_class.local_queue, eq_class.counted, -len(eq_class.ranks))
        self.requested.count(eq_class.local_queue, requests, len(eq_class.ranks))
        eq_class.counted = requests
        if refusal:
            eq_class.requests = None
            return self._verdicts.tell(
                eq_class, Told(Waiting(refusal.reason, refusal.message)), now
            )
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
        queue, eq_class.status = eq_class.cluster_queue, None
        self.changed[queue] = None
        self._parking.remove(eq_class)
        if queue in self.strict:
            self._stalls.observe(eq_class)
        elif eq_class.ranks:
            self._activate(eq_class)

    def _by_usage(self, queue: str, most: int) -> list[EquivalenceClass]:
        """No heap can hold this order, which each admission changes."""
        active = (eq_class for eq_class in self._parking.unparked_in[queue] if eq_class.active)
        return heapq.nsmallest(most, active, key=self.place)

    def place(self, eq_class: EquivalenceClass) -> tuple[int, float, Rank]:
        used = self._recent_use(eq_class.local_queue)
        return self._config.place_by_usage(eq_class.cluster_queue, used, eq_class.ranks[0])

    def _led_by(self, first: Rank, queue: str) -> EquivalenceClass | None:
        eq_class = self._class_of.get(first.key)
        current = eq_class and eq_class.active and eq_class.ranks[0] == first
        return eq_class if current and eq_class in self._classes_in[queue] else None


def _first(eq_class: EquivalenceClass) -> Rank:
    return eq_class.ranks[0]


def _may_reserve(eq_class: EquivalenceClass) -> bool:
    status, requests = eq_class.status, eq_class.requests
    # What a job needs in order to grow may be held by that very job.
    if status is None or requests is None or requests.grows:
        return False
    # Just after a restart, a job keeps its place while its workers have yet to answer.
    return status.code is Code.NO_CAPACITY or status is UNDECIDED
