"""The starvation guard: a stream of small jobs cannot keep a large one waiting for ever.

It counts how often the first job of each queue that lacks capacity has been overtaken. After too
many times, that job may hold capacity as it is freed.
"""

from collections import Counter, defaultdict
from collections.abc import Container

from fleetqueue.api import names
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.framework import Handle, Plugin
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.requests import Requests
from fleetqueue.scheduler.status import Code, Status
from fleetqueue.workload.info import Rank, WorkloadInfo

# Until then, later jobs may use capacity that the first cannot, which keeps the machines busy.
MAX_OVERTAKES = 8


class Starvation(Plugin):
    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._first: dict[str, Rank] = {}
        self._queue_of: dict[str, str] = {}
        self._overtakes: Counter[str] = Counter()
        self._uncounted: dict[str, dict[str, WorkloadInfo]] = defaultdict(dict)

    def configure(self, config: QueueConfig, in_flight: Container[str]) -> None:
        # Those that still lack capacity will be rejected again.
        for key in [first.key for first in self._first.values() if first.key not in in_flight]:
            self._step_aside(key)

    def observe(self, old: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        if old is None:
            if new and new.reservation:  # it started before this process did
                self._uncounted[new.reservation.cluster_queue][new.key] = new
            return
        if old.reservation and not (new and new.reservation):
            self._uncounted[old.reservation.cluster_queue].pop(old.key, None)
        if not (new and new.waiting):
            self._overtakes.pop(old.key, None)
            self.handle.may_hold.discard(old.key)
            self._step_aside(old.key)
        elif (old.rank, old.local_queue) != (new.rank, new.local_queue):
            self._step_aside(old.key)

    def rejected(self, queue: str, rank: Rank, requests: Requests, status: Status) -> None:
        # Jobs that never leave this cluster keep Kueue's BestEffortFIFO exactly.
        in_fleet = requests.copy or queue in self.handle.dispatched_queues
        # What a job needs in order to grow may be held by that very job.
        grows = names.GROWS_ON_ANNOTATION in requests.constraints.annotations
        if grows or not (in_fleet and status.code is Code.NO_CAPACITY):
            self._step_aside(rank.key)
        elif queue not in self._first or self._is_ahead(rank, self._first[queue]):
            self._first[queue], self._queue_of[rank.key] = rank, queue
            # The count is lost in a restart. Starting it again each time could starve the job.
            if any(_has_overtaken(holder, rank) for holder in self._uncounted[queue].values()):
                self.handle.may_hold.add(rank.key)

    def reserve(self, workload: QueuedWorkload) -> None:
        first = self._first.get(workload.queue)
        if first and self._is_ahead(first, workload.info.rank) and not workload.in_flight:
            self._overtakes[first.key] += 1
            if self._overtakes[first.key] == MAX_OVERTAKES:
                self.handle.may_hold.add(first.key)
                self.handle.activate(workload.queue)

    def unreserve(self, info: WorkloadInfo) -> None:
        self._step_aside(info.key)

    def _is_ahead(self, one: Rank, other: Rank) -> bool:
        """A job that goes first because its LocalQueue has used less overtakes nobody."""
        local = self.handle.local
        if not local.usage_history:
            return one < other
        infos = (self.handle.workloads[rank.key] for rank in (one, other))
        first, second = ((local.recent_use(info.local_queue), info.rank) for info in infos)
        return first < second

    def _step_aside(self, key: str) -> None:
        """Capacity is no longer all that it lacks, so the next job that lacks it is counted."""
        queue = self._queue_of.pop(key, "")
        if queue in self._first and self._first[queue].key == key:
            del self._first[queue]


def _has_overtaken(holder: WorkloadInfo, rank: Rank) -> bool:
    assert holder.reservation
    submitted_later = (holder.rank.queued_at, holder.rank.sequence) > rank[1:3]
    return holder.rank > rank and (submitted_later or holder.reservation.since > rank.queued_at)
