"""A quick look at whether a Workload that did not fit is worth another attempt.

It errs only towards trying. Freed quota then costs a few comparisons for each waiting shape.
"""

from fleetqueue.queues.quota_tree import Node
from fleetqueue.scheduler import flavor_assigner
from fleetqueue.scheduler.cache import Demand, Site
from fleetqueue.scheduler.preemption import candidates
from fleetqueue.workload.model import FlavorResource, Rank

Obstacles = frozenset[tuple[FlavorResource, int]]
"""For each choice of flavors, an amount that it needs and that was not free."""


def obstacles(site: Site, demand: Demand) -> Obstacles | None:
    """For a demand that does not fit. None if its choices are too many to list."""
    choices = site.choices(demand.smallest)
    if not choices.is_exhaustive:
        return None
    found = set()
    for _, usage in choices.possible:
        slot = flavor_assigner.scarcest(
            s for s, units in usage.items() if units > choices.queue.room(s)
        )
        found.add((slot, usage[slot]))
    return frozenset(found)


def may_pass(site: Site, name: str, rank: Rank, in_the_way: Obstacles) -> bool:
    queue = site.ledger[name]
    for slot, units in in_the_way:
        if units <= queue.room(slot):
            return True
    if in_the_way and site.has_claim_yielding_to(queue, rank):
        return True
    if site.queue_config.cluster_queues[name].may_preempt:
        for slot, units in in_the_way:
            if _may_clear(site, queue, rank, slot, units):
                return True
    return False


def _may_clear(site: Site, queue: Node, rank: Rank, slot: FlavorResource, units: int) -> bool:
    policy = site.queue_config.cluster_queues[queue.name].spec.preemption
    own, missing = 0, units - queue.room(slot)
    for holder in candidates.outranked(site, queue.name, rank, policy.within_cluster_queue):
        own += holder.reservation.usage.get(slot, 0) if holder.reservation else 0
        if own >= missing:
            return True
    last = site.last_rank()
    if not (last and candidates.outranks(rank, last, policy.reclaim_within_cohort)):
        return False
    usage = {slot: units - own}
    if site.queue_config.settings.fair_sharing:
        return bool(own) or not queue.height(usage) or _is_below_a_rival(queue, usage)
    return queue.height(usage) < len(queue.path) - 1 or candidates.outranks(
        rank, last, policy.borrow_within_cohort.policy
    )


def _is_below_a_rival(queue: Node, usage: dict[FlavorResource, int]) -> bool:
    return any(
        node.share < node.parent.top_share > node.share_with(queue, usage)
        for node in queue.path
        if node.parent
    )
