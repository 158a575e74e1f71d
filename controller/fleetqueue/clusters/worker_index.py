"""Which workers have anything to do with each Workload, so that a change need not ask them all."""

from collections import Counter, UserDict
from collections.abc import Callable, Collection
from typing import Generic, TypeVar
from weakref import WeakSet

W = TypeVar("W")
V = TypeVar("V")

Mention = Callable[[str, int], None]
"""Tells the index that one worker has one more, or one fewer, record of this Workload."""


class WorkerIndex(Generic[W]):
    def __init__(self) -> None:
        self._mentions: dict[str, Counter[W]] = {}
        self._forgotten = WeakSet[W]()

    def of(self, key: str) -> Collection[W]:
        return self._mentions.get(key, ())

    def count(self, worker: W, key: str, change: int) -> None:
        if worker in self._forgotten:
            return  # its tasks still take notes as they are cancelled
        mentions = self._mentions.setdefault(key, Counter())
        mentions[worker] += change
        if mentions[worker] <= 0:
            del mentions[worker]
        if not mentions:
            del self._mentions[key]

    def forget(self, worker: W) -> None:
        for key in [key for key, mentions in self._mentions.items() if worker in mentions]:
            self.count(worker, key, -self._mentions[key][worker])
        self._forgotten.add(worker)


class ByWorkload(UserDict[str, V]):
    """A worker's notes, by the keys of Workloads. It keeps those keys in the index."""

    def __init__(self, mention: Mention) -> None:
        super().__init__()
        self._mention = mention

    def __setitem__(self, key: str, value: V) -> None:
        if key not in self.data:
            self._mention(key, +1)
        self.data[key] = value

    def __delitem__(self, key: str) -> None:
        del self.data[key]
        self._mention(key, -1)
