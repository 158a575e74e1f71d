"""Waiting Workloads, in lines of equal shape.

If the first of a line does not fit, neither does the rest. So the cost of freed quota grows with
the number of shapes that wait, not with the number of Workloads.
"""

import bisect
from dataclasses import dataclass, field

from fleetqueue.policy.admission import Waiting
from fleetqueue.policy.needs import Needs
from fleetqueue.policy.workloads import Rank


@dataclass(eq=False)
class Line:
    local_queue: str
    shape: str
    needs: Needs | None = None
    """None while the catalog rules the line out, or before that has been checked."""
    cluster_queue: str = ""
    ranks: list[Rank] = field(default_factory=list)
    _waiting: Waiting | None = None
    _first_waiting: tuple[str, Waiting] | None = None
    _untold: set[str] = field(default_factory=set)

    def add(self, rank: Rank) -> None:
        bisect.insort(self.ranks, rank)
        self._untold.add(rank.key)

    def remove(self, rank: Rank) -> None:
        del self.ranks[bisect.bisect_left(self.ranks, rank)]
        self._untold.discard(rank.key)

    def verdict(self, key: str) -> Waiting | None:
        """None for a newcomer that may yet be admitted, which saves writing that it waits."""
        if key in self._untold:
            return None
        if self._first_waiting and self._first_waiting[0] == key:
            return self._first_waiting[1]
        return self._waiting

    def tell(self, waiting: Waiting, first: Waiting | None = None) -> set[str]:
        """Give all their reason, and the first a closer one. Returns those to whom it is news."""
        news, self._untold = self._untold, set()
        if waiting != self._waiting:
            news = {rank.key for rank in self.ranks}
        first_waiting = (self.ranks[0].key, first) if first else None
        if first_waiting != self._first_waiting:
            news.update(told[0] for told in (first_waiting, self._first_waiting) if told)
        self._waiting, self._first_waiting = waiting, first_waiting
        return news
