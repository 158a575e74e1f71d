"""Keeps a stream of small jobs from starving a large one for ever."""

from collections import Counter

from fleetqueue.policy.workloads import Rank

# Until then, later jobs may use room that the first cannot, which keeps the machines busy.
MAX_OVERTAKES = 8


class Overtakes:
    """Counts, in each queue, how often the first job that is short of room has been passed."""

    def __init__(self) -> None:
        self._first: dict[str, Rank] = {}
        self._queue_of: dict[str, str] = {}
        self._passed: Counter[str] = Counter()

    def blocked(self, queue: str, rank: Rank) -> None:
        if queue not in self._first or rank < self._first[queue]:
            self._first[queue] = rank
            self._queue_of[rank.key] = queue

    def started(self, queue: str, rank: Rank) -> bool:
        """True if that was one time too many for the first."""
        first = self._first.get(queue)
        if first is None or rank <= first:
            return False
        self._passed[first.key] += 1
        return self._passed[first.key] == MAX_OVERTAKES

    def is_overtaken(self, key: str) -> bool:
        return self._passed[key] >= MAX_OVERTAKES

    def forget(self, key: str) -> None:
        self._passed.pop(key, None)
        queue = self._queue_of.pop(key, "")
        if queue in self._first and self._first[queue].key == key:
            del self._first[queue]
