"""Takes from the scheduler what a forecast needs, so that the rest can run beside it."""

import bisect
import heapq
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import islice, repeat

from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.backfill.forecast import (
    MAX_JOBS,
    Estimate,
    Forecast,
    Forecaster,
    Unknown,
    Waiting,
)
from fleetqueue.scheduler.backfill.guard import Backfill
from fleetqueue.scheduler.backfill.options import LOCAL, Contender
from fleetqueue.scheduler.backfill.snapshot import Snapshot
from fleetqueue.scheduler.framework import Framework
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.plugins import predecessors
from fleetqueue.scheduler.queue.pending import PendingWorkloads
from fleetqueue.scheduler.requests import Requests
from fleetqueue.scheduler.status import Status
from fleetqueue.workload.info import Rank, WorkloadInfo

# If queues change this often during a forecast, it works out its contenders in one step.
MAX_TRIES = 3

_Classes = dict[tuple[str, Requests], list[WorkloadInfo]]
_Contenders = dict[tuple[str, Requests], Contender]


@dataclass(frozen=True)
class Outlook:
    framework: Framework
    pending: PendingWorkloads
    backfill: Backfill

    def forecast(
        self, now: float, also: WorkloadInfo | None = None
    ) -> Generator[bool | None, None, Forecast]:
        """It changes nothing, and the scheduler may run between its steps.

        A step yields True if the next can do nothing until the scheduler has run.
        `also` is a Workload that has not been submitted, to be forecast as if it had.
        """
        local = self.framework.handle.local
        known = yield from self._contenders(also)
        # All that follows is taken in one step, so that it is of one moment.
        waiting = []
        for key, jobs in self._classes(also).items():
            first = known.get(key) or self._contender(jobs[0], key[1])
            blocks = local.queue_config.is_strict(first.queue)
            waiting.append(Waiting(first, jobs, blocks, not key[1].grows))
        live = self.backfill.projections(now)
        names = {LOCAL, *(need.cluster for each in waiting for need in each.needs)}
        clusters = {name: Snapshot(self.backfill.state_of(name), live(name)) for name in names}
        refused = also and isinstance(self._requests(also), Status)
        held_back = self._held_back()
        yield None
        found = yield from Forecaster(clusters, waiting, now).steps(held_back)
        if also and refused:
            return found._replace(
                estimates={**found.estimates, also.key: Estimate(unknown=Unknown.NOWHERE)}
            )
        return found

    def forecast_at_once(self, now: float, also: WorkloadInfo | None = None) -> Forecast:
        assert not self.pending.is_enqueuing, "the scheduler must have come to rest"
        steps = self.forecast(now, also)
        try:
            while True:
                next(steps)
        except StopIteration as done:
            found: Forecast = done.value
            return found

    def _contenders(self, also: WorkloadInfo | None) -> Generator[bool | None, None, _Contenders]:
        """The first job of each class, one a step. It begins again if queues change meanwhile."""
        local, state_of = self.framework.handle.local, self.backfill.state_of
        yield from self._until_enqueued()
        for _ in range(MAX_TRIES):
            config, known, used = local.queue_config, _Contenders(), dict[str, QueueConfig]()
            for key, jobs in self._classes(also).items():
                if local.queue_config is not config:
                    break
                known[key] = found = self._contender(jobs[0], key[1])
                for name in {need.cluster for each in found.options for need in each.needs[1:]}:
                    used.setdefault(name, state_of(name).queue_config)
                yield None
            yield from self._until_enqueued()
            pairs = ((state_of(name).queue_config, then) for name, then in used.items())
            if local.queue_config is config and all(
                now is then or now.has_the_quota_of(then) for now, then in pairs
            ):
                return known
        return {}

    def _until_enqueued(self) -> Iterator[bool]:
        """Before that, any job of a backlog could pass for its first."""
        while self.pending.is_enqueuing:
            yield True

    def _classes(self, also: WorkloadInfo | None) -> _Classes:
        """By LocalQueue and requests."""
        classes: _Classes = {}
        for info, requests in islice(self._queued(), MAX_JOBS):
            classes.setdefault((info.local_queue, requests), []).append(info)
        if also and isinstance(its := self._requests(also), Requests):
            last = max((jobs[-1].rank for jobs in classes.values()), default=also.rank)
            if also.rank < last or sum(map(len, classes.values())) < MAX_JOBS:
                jobs = classes.setdefault((also.local_queue, its), [])
                bisect.insort(jobs, also, key=lambda info: info.rank)
        return classes

    def _queued(self) -> Iterator[tuple[WorkloadInfo, Requests]]:
        handle = self.framework.handle
        queues = handle.local.queue_config.cluster_queues
        classes = (each for queue in queues for each in self.pending.classes_in(queue))
        firsts = heapq.nsmallest(MAX_JOBS, classes, key=lambda each: each.ranks[0])
        ranks = (zip(each.ranks, repeat(each.requests)) for each in firsts)
        for rank, requests in heapq.merge(*ranks):
            if requests:
                yield handle.workloads[rank.key], requests

    def _held_back(self) -> dict[str, Rank]:
        """A job that waits for others to succeed keeps its place, and may take it at any time."""
        queues, first = self.framework.handle.local.queue_config, dict[str, Rank]()
        for info in self.backfill.successors.values():
            verdict = self.pending.verdict(info.key)
            if verdict and verdict.reason == predecessors.REASON:
                local = queues.local_queues.get(info.local_queue)
                if local and (queue := local.cluster_queue) in queues.cluster_queues:
                    first[queue] = min(info.rank, first.get(queue, info.rank))
        return first

    def _requests(self, info: WorkloadInfo) -> Requests | Status:
        return self.framework.requests(info.local_queue, info.equivalence_key)

    def _contender(self, info: WorkloadInfo, requests: Requests) -> Contender:
        queue = self.framework.handle.local.queue_config.local_queues[info.local_queue]
        workload = QueuedWorkload(info, requests, queue.cluster_queue)
        return self.backfill.contender(workload, smallest=True)
