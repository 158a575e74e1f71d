"""Queueing hints: a quick look at whether a Workload that lacked quota is worth another attempt.

They err only towards trying. Freed quota then costs a few comparisons for each equivalence class.
"""

from collections.abc import Collection

from fleetqueue.queues.quota_tree import QuotaNode
from fleetqueue.scheduler.cache import ClusterState
from fleetqueue.scheduler.flavor_assigner import scarcest
from fleetqueue.scheduler.preemption import candidates
from fleetqueue.scheduler.requests import QuotaRequest
from fleetqueue.workload.info import FlavorResource, Rank, Usage

_Missing = Collection[tuple[FlavorResource, int]]


def missing_quota(cluster: ClusterState, request: QuotaRequest) -> _Missing | None:
    """For each choice of flavors, an amount that is not available. None if none can be named."""
    choices = cluster.choices(request.smallest)
    if not choices.is_exhaustive:
        return None
    found = set()
    for usage in (choice.usage for choice in choices.possible):
        short = [fr for fr, units in usage.items() if units > choices.queue.available(fr)]
        if not short:
            return None  # another Capacity is the cause
        found.add((fr := scarcest(short), usage[fr]))
    return tuple(found)


def may_fit(cluster: ClusterState, name: str, rank: Rank, missing: _Missing) -> bool:
    queue = cluster.quota[name]
    for fr, units in missing:
        if units <= queue.available(fr):
            return True
    if missing and cluster.has_assumed_yielding_to(queue, rank):
        return True
    if cluster.queue_config.cluster_queues[name].may_preempt:
        for fr, units in missing:
            if _may_preempt_for(cluster, queue, rank, fr, units):
                return True
    return False


def _may_preempt_for(
    cluster: ClusterState, queue: QuotaNode, rank: Rank, fr: FlavorResource, units: int
) -> bool:
    policy = cluster.queue_config.cluster_queues[queue.name].spec.preemption
    own, short = 0, units - queue.available(fr)
    for holder in candidates.outranked(cluster, queue.name, rank, policy.within_cluster_queue):
        own += holder.reservation.usage.get(fr, 0) if holder.reservation else 0
        if own >= short:
            return True
    last = cluster.last_rank()
    if not (last and candidates.outranks(rank, last, policy.reclaim_within_cohort)):
        return False
    usage = {fr: units - own}
    if cluster.queue_config.settings.fair_sharing:
        return bool(own) or not queue.borrowing_depth(usage) or _has_lower_share(queue, usage)
    return queue.borrowing_depth(usage) < len(queue.path) - 1 or candidates.outranks(
        rank, last, policy.borrow_within_cohort.policy
    )


def _has_lower_share(queue: QuotaNode, usage: Usage) -> bool:
    return any(
        node.share < node.parent.top_share > node.share_with(queue, usage)
        for node in queue.path
        if node.parent
    )
