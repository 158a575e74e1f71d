"""The first equivalence class of each ClusterQueue that lacks nothing but capacity."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import Generic, Protocol, TypeVar

from fleetqueue.workload.info import Rank


class _Ranked(Protocol):
    cluster_queue: str
    ranks: list[Rank]


_C = TypeVar("_C", bound=_Ranked)


class Blocked(Generic[_C]):
    def __init__(self, place: Callable[[_C], tuple[int, float, Rank]]) -> None:
        self._place = place
        self.version = 0
        """It rises whenever the first of some queue may have changed."""
        self._by_usage: Container[str] = ()
        self._classes: dict[str, set[_C]] = defaultdict(set)
        self._first: dict[str, _C] = {}
        self._leading: list[_C] | None = None

    def __bool__(self) -> bool:
        return bool(self._classes)

    def reset(self, ordered_by_usage: Container[str]) -> None:
        self._by_usage, self._leading = ordered_by_usage, None
        self._classes.clear()
        self._first.clear()
        self.version += 1

    def add(self, eq_class: _C) -> None:
        queue = eq_class.cluster_queue
        if eq_class not in self._classes[queue]:
            self._classes[queue].add(eq_class)
            first = self._first.get(queue)
            if first is None or eq_class.ranks[0] < first.ranks[0]:
                self._outdate(queue)

    def discard(self, eq_class: _C) -> None:
        queue = eq_class.cluster_queue
        if eq_class in (classes := self._classes.get(queue, set())):
            classes.remove(eq_class)
            if not classes:
                del self._classes[queue]
            if self._first.get(queue, eq_class) is eq_class:
                self._outdate(queue)

    def first(self, queue: str) -> _C | None:
        # No cache can hold the order by usage, which each admission changes.
        if queue in self._classes and (queue not in self._first or queue in self._by_usage):
            key = self._place if queue in self._by_usage else lambda each: each.ranks[0]
            self._first[queue] = min(self._classes[queue], key=key)
        return self._first.get(queue)

    def leading(self, most: int) -> Sequence[_C]:
        """The first of those queues whose first ranks highest."""
        if self._leading is None:
            heads = filter(None, map(self.first, self._classes))
            self._leading = heapq.nsmallest(most, heads, key=lambda head: head.ranks[0])
        return self._leading

    def _outdate(self, queue: str) -> None:
        self._first.pop(queue, None)
        self._leading = None
        self.version += 1
