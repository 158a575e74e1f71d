"""The Workloads in flight whose plans are due to be looked at again, by rank."""

import heapq
from collections.abc import Mapping

from fleetqueue.scheduler.inflight import InFlight, State
from fleetqueue.workload.info import Rank, WorkloadInfo


class Reviews:
    def __init__(self, in_flight: InFlight, workloads: Mapping[str, WorkloadInfo]) -> None:
        self._in_flight, self._workloads = in_flight, workloads
        self.due: set[str] = set()
        """Keys that are not ranked yet. Those not in flight by then are dropped."""
        self._heap: list[Rank] = []
        self._ranked: set[str] = set()

    def add_timed_out(self, now: float) -> None:
        for key, attempt in self._in_flight.watched.items():
            if attempt.wake_at <= now:
                self.due.add(key)

    def add_those_that_want_capacity(self) -> None:
        for key, attempt in self._in_flight.watched.items():
            if attempt.wants_capacity:
                self.due.add(key)

    def pop(self) -> str | None:
        """One that is PREEMPTING stays due until its evictions have ended."""
        attempts = self._in_flight.all
        if self.due:
            for key in (self.due - self._ranked) & attempts.keys():
                self._ranked.add(key)
                heapq.heappush(self._heap, self._workloads[key].rank)
            self.due.clear()
        while self._heap:
            key = heapq.heappop(self._heap).key
            self._ranked.discard(key)
            if attempt := attempts.get(key):
                if attempt.state is not State.PREEMPTING:
                    return key
                attempt.review_due = True
        return None
