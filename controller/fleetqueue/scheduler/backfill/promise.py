"""Whether a reservation's start is sure, as long as limits hold and no higher priority comes."""

import math
from collections.abc import Mapping, Sequence

from fleetqueue.api.names import HOSTNAME_LABEL
from fleetqueue.nodes import packing
from fleetqueue.scheduler.backfill.options import LOCAL, Contender, Need
from fleetqueue.scheduler.backfill.reservation import Reservation
from fleetqueue.scheduler.backfill.snapshot import Snapshot


def holds(
    made: Reservation, waiting: Sequence[Contender], clusters: Mapping[str, Snapshot]
) -> bool:
    """It binds only later jobs, so no earlier one may be `waiting` for the same."""
    rank, option = made.head.info.rank, made.options[0]
    if made.start == math.inf or not option.is_prompt or _yields_in_its_cohort(made, clusters):
        return False
    # In a domain of several nodes, a pod may find its place taken, and then take any that is freed.
    pinned = (group.topology for need in option.needs for group in need.groups)
    if any(topology and topology.levels[-1] != HOSTNAME_LABEL for topology in pinned):
        return False
    if any(other < rank for need in option.needs for other in clusters[need.cluster].planned):
        return False
    return not any(
        other.queue == made.head.queue or _compete(theirs, ours, clusters)
        for other in waiting
        if other.info.rank < rank
        for theirs in (need for each in other.options for need in each.needs)
        for ours in option.needs
    )


def _yields_in_its_cohort(made: Reservation, clusters: Mapping[str, Snapshot]) -> bool:
    """True if another queue may go first, because it has quota of its own or a lower share."""
    need, local = made.options[0].needs[0], clusters[LOCAL]
    others = [name for name in local.quota.relatives(need.queue) if name != need.queue]
    has_owners = any(local.quota[name].quota.get(fr) for name in others for fr in need.usage)
    return has_owners or bool(others and made.borrows and local.config.settings.fair_sharing)


def _compete(one: Need, other: Need, clusters: Mapping[str, Snapshot]) -> bool:
    if one.cluster != other.cluster:
        return False
    cluster = clusters[one.cluster]
    are_related = cluster.quota.root(one.queue) is cluster.quota.root(other.queue)
    if are_related and not one.usage.keys().isdisjoint(other.usage):
        return True
    if cluster.placer is None:
        return False
    fit = cluster.placer.cache.now.fit
    return any(
        packing.competes(fit(a.shape), fit(b.shape)) for a in one.groups for b in other.groups
    )
