"""Keeps a stream of small jobs from starving a large one for ever."""

from collections import Counter, defaultdict
from collections.abc import Container

from fleetqueue.workload.model import Rank, WorkloadInfo

# Until then, later jobs may use room that the first cannot, which keeps the machines busy.
MAX_OVERTAKES = 8


class Overtakes:
    """Counts, in each queue, how often the first job that is short of room has been passed."""

    def __init__(self) -> None:
        self._first: dict[str, Rank] = {}
        self._queue_of: dict[str, str] = {}
        self._passed: Counter[str] = Counter()
        self._uncounted: dict[str, dict[str, WorkloadInfo]] = defaultdict(dict)

    def observe(self, old: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        if old is None:
            if new and new.reservation:  # it started before this process did
                self._uncounted[new.reservation.cluster_queue][new.key] = new
            return
        if old.reservation and not (new and new.reservation):
            self._uncounted[old.reservation.cluster_queue].pop(old.key, None)
        if not (new and new.waiting):
            self._passed.pop(old.key, None)
            self.step_aside(old.key)
        elif (old.rank, old.local_queue) != (new.rank, new.local_queue):
            self.step_aside(old.key)

    def blocked(self, queue: str, rank: Rank) -> bool:
        """True if that shows it to have been passed too often."""
        if queue in self._first and self._first[queue] <= rank:
            return False
        self._first[queue], self._queue_of[rank.key] = rank, queue
        # The count is lost in a restart. Starting it again each time could starve the job.
        if self.is_overtaken(rank.key) or not any(
            _has_passed(holder, rank) for holder in self._uncounted[queue].values()
        ):
            return False
        self._passed[rank.key] = MAX_OVERTAKES
        return True

    def started(self, queue: str, rank: Rank) -> bool:
        """True if that was one time too many for the first."""
        first = self._first.get(queue)
        if first is None or rank <= first:
            return False
        self._passed[first.key] += 1
        return self._passed[first.key] == MAX_OVERTAKES

    def is_overtaken(self, key: str) -> bool:
        return self._passed[key] >= MAX_OVERTAKES

    def step_aside(self, key: str) -> None:
        """Room is no longer all that it lacks, so the next that is short of room counts."""
        queue = self._queue_of.pop(key, "")
        if queue in self._first and self._first[queue].key == key:
            del self._first[queue]

    def reconsider(self, planned: Container[str]) -> None:
        """After a change of the catalog. Those that are still short of room will say so again."""
        for key in [first.key for first in self._first.values() if first.key not in planned]:
            self.step_aside(key)


def _has_passed(holder: WorkloadInfo, rank: Rank) -> bool:
    assert holder.reservation
    submitted_later = (holder.rank.queued_at, holder.rank.sequence) > rank[1:3]
    return holder.rank > rank and (submitted_later or holder.reservation.since > rank.queued_at)
