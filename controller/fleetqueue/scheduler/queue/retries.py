"""Retries all the classes of a ClusterQueue, in steps that stay short however many wait."""

import heapq
from collections.abc import Callable, Collection, Iterator
from operator import itemgetter

from fleetqueue.scheduler.queue.equivalence import EquivalenceClass
from fleetqueue.scheduler.status import Status

CLASSES_A_STEP = 1000

Only = Callable[[Status], bool] | None


class Retries:
    def __init__(self, retry: Callable[[EquivalenceClass], None]) -> None:
        self._retry = retry
        self._unfinished: dict[str, Iterator[bool]] = {}

    def clear(self) -> None:
        self._unfinished.clear()

    def start(self, queue: str, classes: Collection[EquivalenceClass], only: Only) -> None:
        """With `only`, it takes the first step at once: the queue's head is chosen next."""
        supersedes = self._unfinished.pop(queue, None)
        steps = self._steps(list(classes), None if supersedes else only)
        if only is None or next(steps, False):
            self._unfinished[queue] = steps

    def step(self) -> bool:
        """False if nothing was left. Until then, no class may be tried."""
        for queue, steps in self._unfinished.items():
            if not next(steps, False):
                del self._unfinished[queue]
            return True
        return False

    def _steps(self, classes: list[EquivalenceClass], only: Only) -> Iterator[bool]:
        runs = []
        for start in range(0, len(classes), CLASSES_A_STEP):
            if start:
                yield True
            ranked = [
                (each.ranks[0], each)
                for each in classes[start : start + CLASSES_A_STEP]
                if each.ranks and not (only and each.status and not only(each.status))
            ]
            runs.append(sorted(ranked, key=itemgetter(0), reverse=True))
        # The latest first, so that those that are parked leave before the one that they wait for.
        for number, (_, each) in enumerate(heapq.merge(*runs, key=itemgetter(0), reverse=True), 1):
            if each.ranks:
                self._retry(each)
            if number % CLASSES_A_STEP == 0:
                yield True
