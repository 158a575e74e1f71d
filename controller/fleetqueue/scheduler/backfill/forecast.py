"""When and where the waiting jobs will start, if every job runs to its limit and no other comes.

It plays the queues forward on copies of the clusters, by rank and with the scheduler's rules for
reservations. It knows nothing of fair sharing, of preemption between queues, or of scores.
"""

import heapq
import math
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from itertools import islice
from typing import NamedTuple

from fleetqueue.scheduler.backfill import conflicts, promise, reservation
from fleetqueue.scheduler.backfill.conflicts import Standing
from fleetqueue.scheduler.backfill.options import LOCAL, Contender, Need, Option
from fleetqueue.scheduler.backfill.reservation import MAX_SHARED, Reservation
from fleetqueue.scheduler.backfill.snapshot import Snapshot
from fleetqueue.workload.info import FlavorResource, Rank, WorkloadInfo

MAX_JOBS = 1000
# How many kinds of job in one queue, and how many of each, are tried for backfill at each end.
MAX_CLASSES_TRIED = 12
MAX_JOBS_TRIED = 50


class Unknown(StrEnum):
    NO_LIMIT = "NoTimeLimit"
    """It waits for a job that has no limit, or that is not being stopped at it."""
    NOWHERE = "FitsNowhere"
    """It could not run even if no other job did."""
    BLOCKED = "BlockedByFirstJob"
    """The first job of its StrictFIFO queue fits nowhere."""
    CHECKS = "AdmissionChecks"
    """An admission check, another dispatcher or a worker of unknown capacity decides."""


class Estimate(NamedTuple):
    start: float | None = None
    """None if it is unknown."""
    worker: str | None = None
    usage: Mapping[FlavorResource, int] = {}
    """By flavor and resource, on the cluster that would run it."""
    end: float = math.inf
    reserved: bool = False
    """True if no job of its priority or less can delay it. Any other is only the likeliest."""
    unknown: Unknown | None = None
    waits_for: str = ""
    """The key of the Workload because of which it is unknown."""


class Forecast(NamedTuple):
    time: float
    estimates: Mapping[str, Estimate]
    """For the first MAX_JOBS Workloads that are queued, by key."""
    ends: Mapping[str, float]
    """By when each Workload that holds quota has left; infinity if nobody knows."""


@dataclass(eq=False)
class Waiting:
    """Equivalent Workloads, in their order."""

    first: Contender
    jobs: list[WorkloadInfo]
    blocks: bool
    """True under StrictFIFO without backfill."""
    may_reserve: bool = True
    needs: Sequence[Need] = field(init=False)

    def __post_init__(self) -> None:
        self.needs = [need for option in self.first.options for need in option.needs]

    def __lt__(self, other: "Waiting") -> bool:
        return self.jobs[0].rank < other.jobs[0].rank

    def contender(self, info: WorkloadInfo) -> Contender:
        return self.first._replace(info=info)


class Forecaster:
    def __init__(
        self, clusters: Mapping[str, Snapshot], waiting: Sequence[Waiting], now: float
    ) -> None:
        self._clusters, self._waiting, self._now = clusters, list(waiting), now
        self._estimates: dict[str, Estimate] = {}
        self._reservations: dict[str, Reservation | None] = {}

    def steps(self, held_back: Mapping[str, Rank]) -> Generator[None, None, Forecast]:
        """`held_back` has each ClusterQueue's first job of those that cannot be queued yet."""
        began, ends = self._now, {k: h.end for k, h in self._clusters[LOCAL].holders.items()}
        for each in [each for each in self._waiting if not (each.first.options or each.blocks)]:
            self._waiting.remove(each)
            self._give_up(each, Estimate(unknown=Unknown.NOWHERE))
        firsts = [each.contender(each.jobs[0]) for each in sorted(self._waiting)]
        heads = yield from self._start_all()
        promised = {
            made.head.info.key: _estimate(
                made.options[0], made.promised, made.promised + made.head.limit
            )
            for made in self._ahead(heads[:MAX_SHARED])
            if promise.holds(made, firsts, held_back, self._clusters)
        }
        while self._waiting and self._advance():
            yield from self._start_all()
        yield from self._explain()
        self._estimates |= {key: each._replace(reserved=True) for key, each in promised.items()}
        return Forecast(began, self._estimates, ends)

    def _start_all(self) -> Generator[None, None, list[Waiting]]:
        """Returns the first of each queue that is left, in order."""
        heads: dict[str, Waiting] = {}
        tried = Counter[str]()
        turns = sorted(self._waiting)
        while turns:
            each = heapq.heappop(turns)
            queue, head = each.first.queue, heads.get(each.first.queue)
            if tried[queue] >= MAX_CLASSES_TRIED or (head and head.blocks):
                continue
            if self._start_one(each, heads):
                yield
                heapq.heappush(turns, each) if each.jobs else self._waiting.remove(each)
            else:
                tried[queue] += 1
                if each.may_reserve or each.blocks:
                    heads.setdefault(queue, each)
        yield
        return list(heads.values())

    def _start_one(self, waiting: Waiting, heads: Mapping[str, Waiting]) -> bool:
        free = [option for option in waiting.first.options if self._fits(option)]
        if not (free or waiting.first.preempts != "Never"):
            return False
        own, shared = heads.get(waiting.first.queue), list(islice(heads.values(), MAX_SHARED))
        if not free:
            return own is None and self._preempt(waiting, shared)
        ahead = self._ahead([*shared, own] if own and own not in shared else shared)
        job = waiting.contender(waiting.jobs[0])._replace(options=free)
        need = free[0].needs[0]
        borrows = self._clusters[LOCAL].quota[need.queue].borrowing_depth(need.usage)
        standing = Standing(bool(borrows), preempts=False, reclaims=False, by_share=False)
        found = conflicts.find(job, standing, ahead, self._clusters.__getitem__, self._now)
        with conflicts.avoiding(found.avoided, self._clusters[LOCAL]):
            for option in free:
                is_open = not any(need in found.closed for need in option.needs)
                if is_open and (not found.avoided or self._fits(option)):
                    return self._start(waiting, job.info, option, self._now)
        if waiting.blocks or not all(option.is_prompt for option in free):
            return False
        later = waiting.jobs[1:MAX_JOBS_TRIED]
        info = reservation.first_to_pass(later, job.queue, found.reservations, self._now)
        return info is not None and self._start(waiting, info, free[0], self._now)

    def _preempt(self, waiting: Waiting, earlier: Sequence[Waiting]) -> bool:
        lowest = next(self._clusters[LOCAL].lowest_first(waiting.first.queue), None)
        if lowest is None or lowest.rank < waiting.jobs[0].rank:
            return False
        self._ahead([*earlier, waiting])
        made = self._reservations[waiting.jobs[0].key]
        if made is None or made.start > self._now:
            return False
        [option], start = made.options, self._now
        for victim in made.victims:
            if not self._fits(option):
                start = max(start, self._now + victim.stop_seconds)
                for cluster in self._clusters.values():
                    cluster.end(victim.key)
        return self._fits(option) and self._start(waiting, waiting.jobs[0], option, start)

    def _fits(self, option: Option) -> bool:
        for need in option.needs:  # noqa: SIM110 - a generator would add a third to the cost
            if not self._clusters[need.cluster].fits(need):
                return False
        return True

    def _ahead(self, heads: Sequence[Waiting]) -> list[Reservation]:
        found: list[Reservation] = []
        clusters, now = self._clusters.__getitem__, self._now
        for waiting in heads:
            if (key := waiting.jobs[0].key) not in self._reservations:
                head, earlier = waiting.contender(waiting.jobs[0]), found.copy()
                find = partial(reservation.nearest, head, clusters, earlier, now)
                self._reservations[key] = reservation.soonest(
                    head, clusters, earlier, now
                ) or reservation.without_a_start(head, clusters, earlier, find)
            if made := self._reservations[key]:
                found.append(made)
        return found

    def _start(self, waiting: Waiting, info: WorkloadInfo, option: Option, start: float) -> bool:
        waiting.jobs.remove(info)
        end = start + info.limit if option.is_prompt else math.inf
        for need in option.needs:
            self._clusters[need.cluster].start(info, need, start, end)
        self._estimates[info.key] = _estimate(option, start, end)
        if info.key in self._reservations:
            self._reservations.clear()
        for made in self._reservations.values():
            if made and (end > made.start or made.head.preempts != "Never"):
                made.outdate()
        return True

    def _advance(self) -> bool:
        """To the next end, of a job or of its minimum run time. False if there is none."""
        clusters = self._clusters.values()
        times = [cluster.ends()[0][0] for cluster in clusters if cluster.ends()]
        for made in filter(None, self._reservations.values()):
            if made.start > self._now and made.head.preempts != "Never":
                times.append(made.start)
        self._now = min(times, default=math.inf)
        for cluster in clusters:
            while cluster.ends() and cluster.ends()[0][0] <= self._now:
                cluster.end(cluster.ends()[0][1])
        return self._now < math.inf

    def _explain(self) -> Iterator[None]:
        """Only jobs without a limit are left."""
        of_queue: dict[str, Estimate] = {}
        earlier = Estimate(unknown=Unknown.NO_LIMIT)
        for each in sorted(self._waiting):
            first = of_queue.get(each.first.queue)
            if not each.first.options:
                found = Estimate(unknown=Unknown.NOWHERE)
                first = first or Estimate(unknown=Unknown.BLOCKED, waits_for=each.jobs[0].key)
            elif first and each.blocks:
                found = first
            elif key := next(filter(None, map(self._in_the_way_of, each.needs)), None):
                found = earlier = Estimate(unknown=Unknown.NO_LIMIT, waits_for=key)
            else:  # what it would take is kept for an earlier job
                found = first or earlier
            of_queue[each.first.queue] = first or found
            self._give_up(each, found)
            yield

    def _in_the_way_of(self, need: Need) -> str | None:
        cluster = self._clusters[need.cluster]
        queue = cluster.quota[need.queue]
        if short := {fr for fr, units in need.usage.items() if units > queue.available(fr)}:
            using = [h for h in cluster.holders.values() if any(map(h.usage.get, short))]
            near = (h for h in using if cluster.quota.root(h.queue) is queue.path[-1])
            return next((h.key for h in using if h.queue == need.queue), None) or next(
                (h.key for h in near), None
            )
        if cluster.placer and not cluster.has_nodes_for(need.checked):
            fits = [cluster.placer.cache.now.fit(group.shape) for group in need.checked]
            for holder in cluster.holders.values():
                if any(node in fit.nodes for node, _ in holder.placed for fit in fits):
                    return holder.key
        return None

    def _give_up(self, waiting: Waiting, estimate: Estimate) -> None:
        self._estimates.update({info.key: estimate for info in waiting.jobs})


def _estimate(option: Option, start: float, end: float) -> Estimate:
    if not option.is_prompt:
        return Estimate(unknown=Unknown.CHECKS)
    return Estimate(start, option.worker, option.needs[-1].usage, end)
