"""Whether a reservation's start is sure, as long as limits hold and no higher priority comes."""

import math
from collections.abc import Iterator, Mapping, Sequence

from fleetqueue.nodes import packing
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.backfill.options import LOCAL, Contender, Need, Option
from fleetqueue.scheduler.backfill.reservation import Reservation
from fleetqueue.scheduler.backfill.snapshot import Snapshot
from fleetqueue.workload.info import Rank


def holds(
    made: Reservation,
    waiting: Sequence[Contender],
    held_back: Mapping[str, Rank],
    clusters: Mapping[str, Snapshot],
) -> bool:
    """It binds only later jobs, so no earlier one may be `waiting` for the same.

    `held_back` has each ClusterQueue's first job of those that cannot be queued yet.
    """
    head, option, local = made.head, made.options[0], clusters[LOCAL]
    rank = head.info.rank
    if made.start == math.inf or not option.is_prompt or head.info.avoid:
        return False
    if _yields_to_later_jobs(made, local) or _has_other_users(option, clusters):
        return False
    unbound = {
        *_reclaimers(head.queue, local),
        *_with_earlier_victims(rank, waiting, clusters),
        *(queue for queue, first in held_back.items() if first < rank),
    }
    if any(
        _could_take(option, queue, local) for queue in unbound & local.config.cluster_queues.keys()
    ):
        return False
    if any(other < rank for need in option.needs for other in clusters[need.cluster].planned):
        return False
    return not any(
        other.queue == head.queue or _compete(theirs, ours, clusters)
        for other in waiting
        if other.info.rank < rank
        for theirs in (need for each in other.options for need in each.needs)
        for ours in option.needs
    )


def _yields_to_later_jobs(made: Reservation, local: Snapshot) -> bool:
    """Because their queue has quota of its own, a lower share, or has used less of late."""
    queue, config = made.head.queue, local.config
    if queue in config.ordered_by_usage and len(config.feeders.get(queue, ())) > 1:
        return True
    others = [local.quota[name] for name in local.quota.relatives(queue) if name != queue]
    if not others or made.is_sure:
        return False
    return bool(config.settings.fair_sharing) or any(any(o.quota.values()) for o in others)


def _has_other_users(option: Option, clusters: Mapping[str, Snapshot]) -> bool:
    """True if jobs that do not come through this manager use the worker's quota too."""
    there = clusters[option.needs[-1].cluster]
    root, ours = there.quota.root(option.needs[-1].queue), clusters[LOCAL].holders
    return any(
        key not in ours and there.quota.root(holder.queue) is root
        for key, holder in there.holders.items()
    )


def _reclaimers(ours: str, local: Snapshot) -> Iterator[str]:
    """No reservation stops a queue from taking back its quota, on whatever nodes."""
    for name, queue in local.config.cluster_queues.items():
        reclaims = queue.spec.preemption.reclaim_within_cohort != "Never"
        if name != ours and reclaims and len(local.quota.relatives(name)) > 1:
            yield name


def _with_earlier_victims(
    ours: Rank, waiting: Sequence[Contender], clusters: Mapping[str, Snapshot]
) -> Iterator[str]:
    """The queues of running jobs that a waiting one may preempt. They would come back first."""
    preemptors = (
        other.info.rank
        for other in waiting
        if other.info.rank < ours
        for need in (need for option in other.options for need in option.needs)
        if clusters[need.cluster].config.cluster_queues[need.queue].may_preempt
    )
    top, local = min(preemptors, default=ours), clusters[LOCAL]
    for _, rank in local.admitted():
        if (
            rank < ours
            and top.negated_priority < rank.negated_priority
            and rank.key in local.holders
        ):
            yield local.holders[rank.key].queue


def _could_take(option: Option, queue: str, local: Snapshot) -> bool:
    """True if some job of that ClusterQueue might use this quota, this worker or these nodes."""
    need, config = option.needs[0], local.config
    if local.quota.root(queue) is local.quota.root(need.queue):
        return True
    if option.worker:
        return option.worker in config.workers_of(queue)
    theirs = () if config.multikueue_check(queue) else config.cluster_queues[queue].spec.flavors
    return any(_may_share_nodes(g.flavor, f.name, config) for g in need.checked for f in theirs)


def _may_share_nodes(one: str, other: str, config: QueueConfig) -> bool:
    ours, theirs = (
        (name in config.flavors and config.flavors[name].node_labels) or {} for name in (one, other)
    )
    return all(theirs.get(key, value) == value for key, value in ours.items())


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
