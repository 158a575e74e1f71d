"""What each pending Workload is told. Every change is a write, so changes are few.

Whenever capacity comes or goes, the cause may change for a whole backlog: from quota to nodes, say,
or to a reservation. So only a few Workloads store it, and the rest store a reason that covers all
such causes. The fleet view shows the current cause for each, with its figures.
"""

import math
from collections import Counter
from collections.abc import Iterable

from fleetqueue.scheduler.plan import Waiting
from fleetqueue.scheduler.queue.equivalence import EquivalenceClass, Told

# A new reason must last this long to be written, so a busy queue's passing states cost nothing.
SETTLE_SECONDS = 1.0
# Of the Workloads that wait for the same capacity, this many store the cause.
MAX_WITH_CAUSE = 4
FOR_CAPACITY = "It waits for capacity; `fleetqueue why` gives the current cause"


class Verdicts:
    def __init__(self) -> None:
        self._unsettled: dict[EquivalenceClass, tuple[float, Told]] = {}
        self._scope_of: dict[str, str] = {}  # of each Workload that stores the cause
        self._with_cause = Counter[str]()

    def of(self, eq_class: EquivalenceClass, key: str) -> Waiting | None:
        """None for a newcomer that may yet be admitted, which saves writing that it waits."""
        if (told := eq_class.told) is None or key in eq_class.untold:
            return None
        has_cause = key == told.first or key in eq_class.with_cause
        return (told.cause if has_cause else None) or told.for_all

    def is_unconcerned(self, eq_class: EquivalenceClass) -> bool:
        """True if another refusal for lack of capacity would change nothing that is stored."""
        is_told = eq_class.told and eq_class.told.scope and not eq_class.untold
        return bool(is_told) and not (eq_class.with_cause or eq_class in self._unsettled)

    def gives_causes(self, scope: str) -> bool:
        return self._with_cause[scope] < MAX_WITH_CAUSE

    def tell(self, eq_class: EquivalenceClass, told: Told, now: float) -> set[str]:
        """Returns the Workloads that had no verdict. For others it is news once it has settled."""
        before = eq_class.told or told
        is_news = before.for_all != told.for_all or (
            before != told and (eq_class.with_cause or not told.scope)
        )
        if not is_news:
            eq_class.told = told
            self._unsettled.pop(eq_class, None)
        elif eq_class not in self._unsettled or self._unsettled[eq_class][1] != told:
            self._unsettled[eq_class] = now + SETTLE_SECONDS, told
        news, eq_class.untold = eq_class.untold, set()
        if news:
            firsts = (rank.key for rank in eq_class.ranks[:MAX_WITH_CAUSE])
            self._give_cause(eq_class, filter(news.__contains__, firsts))
        return news

    def forget(self, eq_class: EquivalenceClass, key: str) -> None:
        eq_class.untold.discard(key)
        self._unsettled.pop(eq_class, None)
        if key in eq_class.with_cause:
            self._take_cause(eq_class, key)

    def settle(self, now: float) -> set[str]:
        """Publish the verdicts that have lasted. Returns the Workloads to which that is news."""
        news: set[str] = set()
        for eq_class, (due, told) in list(self._unsettled.items()):
            if due <= now and (before := eq_class.told):
                del self._unsettled[eq_class]
                eq_class.told = told
                news.update(eq_class.with_cause, filter(None, (told.first, before.first)))
                if told.for_all != before.for_all:
                    news.update(rank.key for rank in eq_class.ranks)
                    for key in list(eq_class.with_cause):
                        self._take_cause(eq_class, key)
                    self._give_cause(eq_class, (r.key for r in eq_class.ranks[:MAX_WITH_CAUSE]))
        return news

    def next_settling(self) -> float:
        return min((due for due, _ in self._unsettled.values()), default=math.inf)

    def _give_cause(self, eq_class: EquivalenceClass, keys: Iterable[str]) -> None:
        if scope := eq_class.told and eq_class.told.scope:
            for key in keys:
                if self._with_cause[scope] >= MAX_WITH_CAUSE:
                    return
                self._with_cause[scope] += 1
                self._scope_of[key] = scope
                eq_class.with_cause.add(key)

    def _take_cause(self, eq_class: EquivalenceClass, key: str) -> None:
        eq_class.with_cause.remove(key)
        self._with_cause[self._scope_of.pop(key)] -= 1
