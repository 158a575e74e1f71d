"""Choosing whom to preempt: the least important, and no more than needed.

The same search serves a cluster's own queues and the manager's dry run of a worker.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleetqueue.api.quantity import ratio
from fleetqueue.scheduler.cache import Demand, Site
from fleetqueue.scheduler.choices import Choice
from fleetqueue.scheduler.flavor_assigner import Fit
from fleetqueue.scheduler.preemption.candidates import OWN_QUEUE, RECLAIM, Grounds, Victim, outranks
from fleetqueue.workload.model import QuotaReservation

_TieBreak = Callable[[Victim], tuple[float, ...]]


class Cost(NamedTuple):
    top_priority: float
    victims: int
    work_lost: float


class Preemption(NamedTuple):
    fit: Fit
    victims: tuple[Victim, ...]


@dataclass(frozen=True)
class Elsewhere:
    """A worker on which the same victims must also make room."""

    site: Site
    demand: Demand
    residents: Collection[str]

    def would_come_back(self, victim: Victim) -> bool:
        """Whether the worker would evict the preemptor for it in turn, and so on for ever."""
        if victim.going or victim.info.key not in self.residents:
            return False
        there = self.site.holders.get(victim.info.key)
        name = there.reservation.cluster_queue if there and there.reservation else self.demand.queue
        queue, ledger = self.site.queue_config.cluster_queues.get(name), self.site.ledger
        if queue is None or ledger.root(name) is not ledger.root(self.demand.queue):
            return False
        rules, shared = queue.spec.preemption, name == self.demand.queue
        policy = rules.within_cluster_queue if shared else rules.reclaim_within_cohort
        return outranks(victim.info.rank, self.demand.rank, policy)


def cost(victims: Iterable[Victim], now: float) -> Cost:
    new = [victim.info for victim in victims if not victim.going]
    top = max((info.priority for info in new), default=float("-inf"))
    work = sum(max(now - h.since, 0) * _size(h) for i in new if (h := i.reservation) and h.admitted)
    return Cost(top, len(new), work)


def search(
    site: Site, demand: Demand, choice: Choice, now: float, elsewhere: Elsewhere | None = None
) -> Preemption | None:
    """For flavors that lack room. None if no allowed set of victims would cure that."""
    hunt = _Hunt(Grounds(site, demand, choice.usage), choice, elsewhere)
    found = list(hunt.by_shares() if site.queue_config.settings.fair_sharing else hunt.by_rights())
    return min(found, key=lambda preemption: cost(preemption.victims, now), default=None)


class _Hunt:
    def __init__(self, grounds: Grounds, choice: Choice, elsewhere: Elsewhere | None) -> None:
        self._grounds, self._choice, self._elsewhere = grounds, choice, elsewhere
        self._sites = [grounds.site, elsewhere.site] if elsewhere else [grounds.site]
        self._taken: dict[str, list[Site]] = {}

    def by_rights(self) -> Iterator[Preemption]:
        """Borrowers may be thrown out for quota that is nearer to us, but not so that we borrow."""
        grounds = self._grounds
        rivals = [v for queue in grounds.rival_queues() for v in grounds.victims_in(queue)]
        free = [*grounds.stopping, *grounds.own, *(v for v in rivals if v.reason != RECLAIM)]
        reclaimable = [victim for victim in rivals if victim.reason == RECLAIM]
        height = grounds.queue.height(self._choice.usage)
        levels = sorted({victim.level for victim in reclaimable}, reverse=True)
        # Above the height at which it borrows, it is entitled without giving up anything.
        yield from self._cheapest(free + [v for v in reclaimable if v.level > height], height + 1)
        for level in (level for level in levels if level <= height):
            yield from self._cheapest(free + [v for v in reclaimable if v.level >= level], level)

    def by_shares(self) -> Iterator[Preemption]:
        grounds = self._grounds
        offered = grounds.by_shares(lambda v: (*self._expendability(v), _newest_first(v)))
        if preemption := self._fewest(offered, self._fits, grounds.is_fair):
            yield preemption

    def _cheapest(self, pool: Sequence[Victim], level: int) -> Iterator[Preemption]:
        """The demand must end up within the quota of something below that level of the tree."""

        def is_enough() -> bool:
            return self._fits() and self._grounds.queue.height(self._choice.usage) < level

        tie_breaks: tuple[_TieBreak, ...] = (_newest_first, _largest_first)
        for tie_break in tie_breaks if pool else ():
            ordered = sorted(pool, key=lambda v: (*self._expendability(v), tie_break(v)))
            preemption = self._fewest(filter(self._grounds.is_exposed, ordered), is_enough)
            if preemption is None:
                return  # no other order of the same candidates frees more
            yield preemption
            if sum(not victim.going for victim in preemption.victims) <= 1:
                return

    def _fewest(
        self,
        offered: Iterable[Victim],
        is_enough: Callable[[], bool],
        is_fair: Callable[[Sequence[Victim]], bool] = lambda _: True,
    ) -> Preemption | None:
        """Take candidates away until the demand fits, then spare those it can do without."""
        try:
            chosen = []
            for victim in offered:
                if self._elsewhere and self._elsewhere.would_come_back(victim):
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
            fit = Fit.of(self._choice, self._grounds.queue)
            named = (v._replace(reason=RECLAIM) if v.level > fit.borrows else v for v in chosen)
            return Preemption(fit, tuple(named)) if is_fair(chosen) else None
        finally:
            for key in list(self._taken):
                self._spare(key)

    def _fits(self) -> bool:
        there = self._elsewhere
        return self._grounds.queue.fits(self._choice.usage) and (
            there is None or isinstance(there.site.assign(there.demand.smallest), Fit)
        )

    def _take(self, victim: Victim) -> None:
        key = victim.info.key
        self._taken[key] = [site for site in self._sites if site.set_aside(key)]

    def _spare(self, key: str) -> None:
        for site in self._taken.pop(key):
            site.bring_back(key)

    def _expendability(self, victim: Victim) -> tuple[bool, bool, bool, int]:
        absent = self._elsewhere is not None and victim.info.key not in self._elsewhere.residents
        return not victim.going, absent, victim.reason == OWN_QUEUE, victim.info.priority


def _newest_first(victim: Victim) -> tuple[float, ...]:
    reservation, rank = victim.info.reservation, victim.info.rank
    return (
        (reservation.admitted, -reservation.since, -rank.queued_at, -rank.sequence)
        if reservation
        else ()
    )


def _largest_first(victim: Victim) -> tuple[float, ...]:
    return (
        (-_size(victim.info.reservation), *_newest_first(victim)) if victim.info.reservation else ()
    )


def _size(reservation: QuotaReservation) -> float:
    """Accelerators if it has any, else thousands of cores, which keeps those the lesser loss."""
    accelerators = sum(
        units for (_, resource), units in reservation.usage.items() if "/" in resource
    )
    cpu = sum(units for (_, resource), units in reservation.usage.items() if resource == "cpu")
    return min(accelerators or ratio(max(cpu, 1), 10**6), 10**9)
