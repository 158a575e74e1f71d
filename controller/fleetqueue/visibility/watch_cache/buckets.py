"""Finds the items that are due without looking at the others."""

import heapq
import math
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class TimeBuckets(Generic[T]):
    """One bucket for each second. A thing is in at most one."""

    def __init__(self) -> None:
        self._buckets: dict[int, set[T]] = {}
        self._seconds: list[int] = []  # a heap of the keys above
        self._second_of: dict[T, int] = {}

    @property
    def next_second(self) -> int | None:
        return self._seconds[0] if self._seconds else None

    def add(self, thing: T, due: float) -> None:
        self.discard(thing)
        second = self._second_of[thing] = math.floor(due)
        if second not in self._buckets:
            self._buckets[second] = set()
            heapq.heappush(self._seconds, second)
        self._buckets[second].add(thing)

    def discard(self, thing: T) -> None:
        if (second := self._second_of.pop(thing, None)) is not None:
            self._buckets[second].remove(thing)

    def pop_due(self, now: float) -> list[T]:
        due: list[T] = []
        while self._seconds and self._seconds[0] <= now:
            due += self._buckets.pop(heapq.heappop(self._seconds))
        for thing in due:
            del self._second_of[thing]
        return due
