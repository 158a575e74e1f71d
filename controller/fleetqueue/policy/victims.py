"""Choosing whom to preempt: the least important, and no more than needed.

The same search serves a cluster's own queues and the manager's dry run of a worker.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleetqueue.policy.flavors import Fit
from fleetqueue.policy.site import Demand, Site
from fleetqueue.policy.workloads import Holding, WorkloadInfo


class Victim(NamedTuple):
    info: WorkloadInfo
    reason: str
    """Of its Preempted condition."""
    going: bool = False
    """It is stopping, or another preemptor has chosen it, so it costs this one nothing."""


class Cost(NamedTuple):
    top_priority: float
    victims: int
    work_lost: float


@dataclass(frozen=True)
class Preemption:
    fit: Fit
    victims: tuple[Victim, ...]


@dataclass(frozen=True)
class Elsewhere:
    """A worker on which the same victims must also make room."""

    site: Site
    demand: Demand
    residents: Collection[str]


def cost(victims: Iterable[Victim], now: float) -> Cost:
    new = [victim.info for victim in victims if not victim.going]
    top = max((info.priority for info in new), default=float("-inf"))
    work = sum(max(now - h.since, 0) * _size(h) for i in new if (h := i.holding) and h.admitted)
    return Cost(top, len(new), work)


def search(
    site: Site, demand: Demand, now: float, elsewhere: Elsewhere | None = None
) -> Preemption | None:
    """For a demand that does not fit. None if no allowed set of victims would cure that."""
    if not site.catalog.cluster_queues[demand.queue].may_preempt:
        return None
    candidates = _candidates(site, demand)
    residents = elsewhere.residents if elsewhere else ()
    # Borrowers may be thrown out for a queue's own quota, but not so that it can borrow in turn.
    while_borrowing = [victim for victim in candidates if victim.reason != "InCohortReclamation"]
    pools = [(while_borrowing, True)]
    pools += [(candidates, False)] if len(candidates) > len(while_borrowing) else []
    found = []
    for pool, may_borrow in pools:
        for tie_break in (_newest_first, _largest_first):
            ordered = sorted(pool, key=lambda v: (*_expendability(v, residents), tie_break(v)))
            preemption = _fewest(site, demand, ordered, may_borrow, elsewhere)
            if preemption is None:
                break  # no other order of the same candidates frees more
            found.append(preemption)
    return min(found, key=lambda preemption: cost(preemption.victims, now), default=None)


def _candidates(site: Site, demand: Demand) -> list[Victim]:
    doomed = site.doomed()
    wanted = {resource for need in demand.needs.pod_sets for resource in need.total} | {"pods"}
    candidates = []
    for holder in site.holders_near(demand.queue):
        holding = holder.holding
        if holding and any(resource in wanted for _, resource in holding.usage):
            reason = "Stopping" if holding.stopping else _grounds(site, demand, holder, holding)
            if reason:
                candidates.append(Victim(holder, reason, holding.stopping or holder.key in doomed))
    return candidates


def _grounds(site: Site, demand: Demand, holder: WorkloadInfo, holding: Holding) -> str | None:
    policy = site.catalog.cluster_queues[demand.queue].spec.preemption
    lower = holder.rank.negated_priority > demand.rank.negated_priority
    if holding.cluster_queue == demand.queue:
        allowed = {"LowerPriority": lower, "LowerOrNewerEqualPriority": holder.rank > demand.rank}
        return "InClusterQueue" if allowed.get(policy.within_cluster_queue) else None
    if not {"LowerPriority": lower, "Any": True}.get(policy.reclaim_within_cohort):
        return None
    borrowing = policy.borrow_within_cohort
    threshold = borrowing.max_priority_threshold
    if (
        borrowing.policy != "Never"
        and lower
        and (threshold is None or holder.priority <= threshold)
    ):
        return "InCohortReclaimWhileBorrowing"
    return "InCohortReclamation"


def _expendability(victim: Victim, residents: Collection[str]) -> tuple[bool, bool, bool, int]:
    own_queue = victim.reason == "InClusterQueue"
    return not victim.going, victim.info.key not in residents, own_queue, victim.info.priority


def _newest_first(victim: Victim) -> tuple[float, ...]:
    holding, rank = victim.info.holding, victim.info.rank
    return (holding.admitted, -holding.since, -rank.queued_at, -rank.sequence) if holding else ()


def _largest_first(victim: Victim) -> tuple[float, ...]:
    return (-_size(victim.info.holding), *_newest_first(victim)) if victim.info.holding else ()


def _size(holding: Holding) -> float:
    """Accelerators if it has any, else thousands of cores, which keeps those the lesser loss."""
    accelerators = sum(units for (_, resource), units in holding.usage.items() if "/" in resource)
    cpu = sum(units for (_, resource), units in holding.usage.items() if resource == "cpu")
    return min(accelerators or max(cpu, 1) / 10**6, 10**9)


def _fewest(
    site: Site,
    demand: Demand,
    ordered: Sequence[Victim],
    may_borrow: bool,
    elsewhere: Elsewhere | None,
) -> Preemption | None:
    """Take candidates away until the demand fits, then spare those it can do without."""

    def fit() -> Fit | None:
        found = site.assign(demand)
        if not isinstance(found, Fit) or (found.borrows and not may_borrow):
            return None
        there = elsewhere.site.assign(elsewhere.demand) if elsewhere else found
        return found if isinstance(there, Fit) else None

    removal = _Removal([site, elsewhere.site] if elsewhere else [site])
    try:
        chosen = []
        for victim in ordered:
            if victim.reason.startswith("InCohort") and not borrows(site, victim.info):
                continue
            removal.take(victim.info.key)
            chosen.append(victim)
            if fit():
                break
        else:
            return None
        for victim in reversed(chosen[:-1]):
            removal.spare(victim.info.key)
            if fit():
                chosen.remove(victim)
            else:
                removal.take(victim.info.key)
        final = fit()
        return Preemption(final, tuple(chosen)) if final else None
    finally:
        removal.undo()


def borrows(site: Site, holder: WorkloadInfo) -> bool:
    holding = holder.holding
    return holding is not None and any(
        site.ledger.unused_nominal(holding.cluster_queue, slot) < 0 for slot in holding.usage
    )


class _Removal:
    """Workloads set aside on one or two sites at once."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self._sites = sites
        self._taken: dict[str, list[Callable[[str], None]]] = {}

    def take(self, key: str) -> None:
        self._taken[key] = [site.bring_back for site in self._sites if site.set_aside(key)]

    def spare(self, key: str) -> None:
        for bring_back in self._taken.pop(key):
            bring_back(key)

    def undo(self) -> None:
        for key in list(self._taken):
            self.spare(key)
