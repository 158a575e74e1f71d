"""Chooses the victims of a preemption: the least important, and no more than needed.

The same search serves a cluster's own queues and the manager's dry run of a worker.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from fleetqueue.scheduler.cache import ClusterState
from fleetqueue.scheduler.flavor_assigner import Assignment, Choice
from fleetqueue.scheduler.node_capacity import Nodes
from fleetqueue.scheduler.preemption import by_node, lost_work
from fleetqueue.scheduler.preemption.candidates import (
    OWN_QUEUE,
    RECLAIM,
    Candidates,
    Victim,
    has_none,
    outranks,
)
from fleetqueue.scheduler.requests import QuotaRequest
from fleetqueue.workload.info import WorkloadInfo

# Among more candidates, victims that were chosen node by node are not compared with others.
MAX_FOR_EVERY_ORDER = 256

_Order = Callable[[Victim], tuple[Any, ...]]


class Cost(NamedTuple):
    top_priority: float
    restarts: int
    """The victims and their lost work together, in whole restarts."""
    victims: int
    work_lost: float


class Preemption(NamedTuple):
    assignment: Assignment
    victims: tuple[Victim, ...]


@dataclass(frozen=True)
class OnWorker:
    """A worker on which the same victims must also free capacity."""

    cluster: ClusterState
    request: QuotaRequest
    assigned: Collection[str]

    @property
    def fits(self) -> bool:
        return isinstance(self.cluster.assign(self.request.smallest), Assignment)

    def would_come_back(self, victim: Victim) -> bool:
        """Whether the worker would evict the preemptor for it in turn, and so on for ever."""
        if victim.going or victim.info.key not in self.assigned:
            return False
        there = self.cluster.holders.get(victim.info.key)
        name = (
            there.reservation.cluster_queue if there and there.reservation else self.request.queue
        )
        queue, quota = self.cluster.queue_config.cluster_queues.get(name), self.cluster.quota
        if queue is None or quota.root(name) is not quota.root(self.request.queue):
            return False
        rules, shared = queue.spec.preemption, name == self.request.queue
        policy = rules.within_cluster_queue if shared else rules.reclaim_within_cohort
        return outranks(victim.info.rank, self.request.rank, policy)


def cost(victims: Iterable[Victim], now: float) -> Cost:
    new = [victim.info for victim in victims if not victim.going]
    top = max((info.priority for info in new), default=float("-inf"))
    work = sum(lost_work.work(info, now) for info in new)
    return Cost(top, lost_work.in_restarts(new, now), len(new), work)


def search(
    cluster: ClusterState,
    request: QuotaRequest,
    choice: Choice,
    now: float,
    on_worker: OnWorker | None = None,
) -> Preemption | None:
    """For flavors that lack capacity. None if no allowed set of victims would cure that."""
    if has_none(cluster, request):
        return None
    crowded = list(_lacking_nodes(cluster, request, choice, on_worker))
    short = {resource for nodes, each in crowded for resource in nodes.short_of(each)}
    candidates = Candidates(cluster, request, choice.usage, short)
    searcher = _Search(candidates, choice, on_worker, crowded, now)
    found = list(
        searcher.fair_sharing()
        if cluster.queue_config.settings.fair_sharing
        else searcher.classical()
    )
    return min(found, key=lambda preemption: cost(preemption.victims, now), default=None)


def _lacking_nodes(
    cluster: ClusterState, request: QuotaRequest, choice: Choice, on_worker: OnWorker | None
) -> Iterator[tuple[Nodes, Choice]]:
    if cluster.nodes and not cluster.nodes.fits(request, choice):
        yield cluster.nodes, choice
    if on_worker and (nodes := on_worker.cluster.nodes):
        possible = on_worker.cluster.choices(there := on_worker.request.smallest).possible
        if not any(nodes.fits(there, each) for each in possible):
            yield from ((nodes, each) for each in possible)


class _Search:
    def __init__(
        self,
        candidates: Candidates,
        choice: Choice,
        on_worker: OnWorker | None,
        crowded: Sequence[tuple[Nodes, Choice]],
        now: float,
    ) -> None:
        self._candidates, self._choice, self._on_worker = candidates, choice, on_worker
        self._crowded, self._now = crowded, now
        self._clusters = (
            [candidates.cluster, on_worker.cluster] if on_worker else [candidates.cluster]
        )
        self._taken: dict[str, list[ClusterState]] = {}

    def classical(self) -> Iterator[Preemption]:
        """Borrowers may be thrown out for quota that is nearer to us, but not so that we borrow."""
        candidates = self._candidates
        borrowers = [
            v for queue in candidates.borrowing_queues() for v in candidates.victims_in(queue)
        ]
        free = [
            *candidates.stopping,
            *candidates.own,
            *(v for v in borrowers if v.reason != RECLAIM),
        ]
        reclaimable = [victim for victim in borrowers if victim.reason == RECLAIM]
        depth = candidates.queue.borrowing_depth(self._choice.usage)
        levels = sorted({victim.level for victim in reclaimable}, reverse=True)
        # Above the height at which it borrows, it is entitled without giving up anything.
        yield from self._cheapest(free + [v for v in reclaimable if v.level > depth], depth + 1)
        for level in (level for level in levels if level <= depth):
            yield from self._cheapest(free + [v for v in reclaimable if v.level >= level], level)

    def fair_sharing(self) -> Iterator[Preemption]:
        candidates = self._candidates

        def attempt(order: _Order) -> Preemption | None:
            return self._fewest(candidates.fair_sharing(order), self._fits, candidates.is_fair)

        if self._crowded:
            borrowers = (v for q in candidates.borrowing_queues() for v in candidates.victims_in(q))
            yield from self._by_node([*candidates.stopping, *candidates.own, *borrowers], attempt)
        if preemption := attempt(partial(self._ranked, _newest_first)):
            yield preemption
            yield from self._with_less_work(preemption, attempt)

    def _cheapest(self, pool: Sequence[Victim], level: int) -> Iterator[Preemption]:
        """The request must end up within the quota of something below that level of the tree."""

        def is_enough() -> bool:
            return (
                self._fits() and self._candidates.queue.borrowing_depth(self._choice.usage) < level
            )

        def attempt(order: _Order) -> Preemption | None:
            ordered = sorted(pool, key=order)
            return self._fewest(filter(self._candidates.is_still_borrowing, ordered), is_enough)

        found = list(self._by_node(pool, attempt))
        yield from found
        if not pool or (found and len(pool) > MAX_FOR_EVERY_ORDER):
            return
        if (newest := attempt(partial(self._ranked, _newest_first))) is None:
            return  # no other order of the same candidates frees more
        yield newest
        yield from self._with_less_work(newest, attempt)
        if sum(not victim.going for victim in newest.victims) > 1:
            yield from filter(None, [attempt(partial(self._ranked, _largest_first))])

    def _with_less_work(
        self, newest: Preemption, attempt: Callable[[_Order], Preemption | None]
    ) -> Iterator[Preemption]:
        """The newest jobs may be so large that older ones have less to lose."""

        def least_work_first(victim: Victim) -> tuple[float, ...]:
            return lost_work.in_restarts([victim.info], self._now), *_newest_first(victim)

        lost = cost(newest.victims, self._now)
        if lost.restarts > lost.victims:
            other = attempt(partial(self._ranked, least_work_first))
            if other and cost(other.victims, self._now).restarts < lost.restarts:
                yield other

    def _by_node(
        self, pool: Sequence[Victim], attempt: Callable[[_Order], Preemption | None]
    ) -> Iterator[Preemption]:
        if not self._crowded:
            return
        with ExitStack() as dry_run:
            for cluster in self._clusters:
                dry_run.enter_context(cluster.without(victim.info.key for victim in pool))
            if not self._fits():
                return
        for nodes, choice in self._crowded:
            orders = by_node.orders(
                nodes, choice, pool, self._expendability, _newest_first, self._now
            )
            yield from islice(filter(None, map(attempt, orders)), 1)

    def _ranked(self, tie_break: _Order, victim: Victim) -> tuple[Any, ...]:
        return *self._expendability(victim), tie_break(victim)

    def _fewest(
        self,
        offered: Iterable[Victim],
        is_enough: Callable[[], bool],
        is_fair: Callable[[Sequence[Victim]], bool] = lambda _: True,
    ) -> Preemption | None:
        """Take candidates away until the request fits, then spare those it can do without."""
        try:
            chosen = []
            for victim in offered:
                if self._on_worker and self._on_worker.would_come_back(victim):
                    continue
                self._take(victim)
                chosen.append(victim)
                if is_enough():
                    break
            else:
                return None
            for victim in reversed(chosen[:-1]):
                self._spare(victim.info.key)
                rest = [other for other in chosen if other is not victim]
                if is_enough() and (victim.level or is_fair(rest)):
                    chosen = rest
                else:
                    self._take(victim)
            assignment = Assignment.of(self._choice, self._candidates.queue)
            named = (
                v._replace(reason=RECLAIM) if v.level > assignment.borrows else v for v in chosen
            )
            return Preemption(assignment, tuple(named)) if is_fair(chosen) else None
        finally:
            for key in list(self._taken):
                self._spare(key)

    def _fits(self) -> bool:
        there = self._on_worker
        cluster, request = self._candidates.cluster, self._candidates.request
        return not cluster.lacking(request, self._choice) and (there is None or there.fits)

    def _take(self, victim: Victim) -> None:
        key = victim.info.key
        self._taken[key] = [cluster for cluster in self._clusters if cluster.set_aside(key)]

    def _spare(self, key: str) -> None:
        for cluster in self._taken.pop(key):
            cluster.restore(key)

    def _expendability(self, victim: Victim) -> tuple[bool, bool, bool, Any]:
        absent = self._on_worker is not None and victim.info.key not in self._on_worker.assigned
        cluster, info = self._candidates.cluster, victim.info
        importance = _by_usage(cluster, info) if cluster.usage_history else info.priority
        return not victim.going, absent, victim.reason == OWN_QUEUE, importance


def _by_usage(cluster: ClusterState, holder: WorkloadInfo) -> tuple[int, float, int]:
    """Within one ClusterQueue, the LocalQueue that has used most gives way first.

    Where it could then preempt a lower priority in turn, that would stop two jobs instead of one.
    """
    config, level = cluster.queue_config, holder.priority
    name = holder.reservation.cluster_queue if holder.reservation else ""
    if name in config.ordered_by_usage:
        comes_back = config.cluster_queues[name].spec.preemption.within_cluster_queue != "Never"
        level = level if comes_back else cluster.lowest_priority(name)
    return level, -cluster.recent_use(holder.local_queue), holder.priority


def _newest_first(victim: Victim) -> tuple[float, ...]:
    reservation, rank = victim.info.reservation, victim.info.rank
    return (
        (reservation.admitted, -reservation.since, -rank.queued_at, -rank.sequence)
        if reservation
        else ()
    )


def _largest_first(victim: Victim) -> tuple[float, ...]:
    return (
        (-lost_work.size(victim.info.reservation), *_newest_first(victim))
        if victim.info.reservation
        else ()
    )
