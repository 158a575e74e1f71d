"""Finds quota in one ClusterQueue: which flavors, for how many pods, and with which victims."""

import bisect
from functools import cache

from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.quota_tree import QuotaTree
from fleetqueue.scheduler import node_capacity, summary
from fleetqueue.scheduler.cache import ClusterState
from fleetqueue.scheduler.expected_pods import BINDING_SECONDS
from fleetqueue.scheduler.flavor_assigner import Assignment, Choice, Choices
from fleetqueue.scheduler.node_capacity import Nodes
from fleetqueue.scheduler.plan import Mode, Plan, QueuedWorkload
from fleetqueue.scheduler.preemption import search
from fleetqueue.scheduler.preemption.search import OnWorker, Preemption
from fleetqueue.scheduler.queue import hints
from fleetqueue.scheduler.requests import QuotaRequest, requests_of
from fleetqueue.scheduler.ruled_out import EXCEEDS_MAX_QUOTA, NO_MATCHING_FLAVOR, NO_NODE_FITS
from fleetqueue.scheduler.status import ANY_EVENT, Code, Status
from fleetqueue.workload.info import Usage
from fleetqueue.workload.model import Workload


def plan(workload: QueuedWorkload, local: ClusterState, now: float) -> Plan | Status:
    """The plan for a Workload as far as this cluster's own quota goes."""
    request = workload.request
    with local.without(local.ignored_by(request)):
        found = find(local, request, now)
        if isinstance(found, Preemption):
            mode = Mode.PREEMPT if found.victims else Mode.START
            chosen = Plan(mode, pinned(local, found), {}, found.victims)
            return _when_nodes_allow(workload, local, chosen, now) if local.nodes else chosen
        missing = hints.missing_quota(local, request)
    attainable, is_copy = local.attainable(request.smallest), workload.requests.copy
    if isinstance(attainable, Status):
        reason = NO_NODE_FITS if is_copy and attainable.never else "Pending"
        return _about_this_cluster(attainable)._replace(reason=reason)
    if attainable:
        if found.plugin == node_capacity.NAME:
            return _about_this_cluster(found)
        status = Status(Code.NO_CAPACITY, found.plugin, found.message, missing=missing)
        # A pod outside the queues may be all that keeps a preemption from freeing a node.
        on_nodes = local.nodes and local.nodes.checked(attainable[0])
        return status._replace(events=ANY_EVENT) if on_nodes else status
    reason = "Pending"
    if is_copy:  # its manager may be unable to see that it can never fit
        reason = EXCEEDS_MAX_QUOTA if found.missing else NO_MATCHING_FLAVOR
    code = Code.UNSCHEDULABLE
    return Status(code, found.plugin, found.message, reason=reason, missing=missing, never=True)


def pinned(cluster: ClusterState, found: Preemption) -> Assignment:
    """With the topology domains that it gets once its victims are gone."""
    if not (cluster.nodes and cluster.queue_config.topologies):
        return found.assignment
    with cluster.without(victim.info.key for victim in found.victims):
        return cluster.nodes.pin(found.assignment)


def _when_nodes_allow(
    workload: QueuedWorkload, local: ClusterState, chosen: Plan, now: float
) -> Plan | Status:
    nodes, assignment, victims = local.nodes, chosen.assignment, chosen.victims
    assert nodes and assignment
    if not victims and (kept := wait_if_kept(workload, nodes, assignment, now)):
        return _about_this_cluster(kept) if isinstance(kept, Status) else chosen.postponed(kept)
    if victims and all(victim.going for victim in victims):
        return chosen
    with local.without(victim.info.key for victim in victims):
        until = nodes.settles_at(assignment, now)
    return chosen if until is None else chosen.postponed(until)


def wait_if_kept(
    workload: QueuedWorkload, nodes: Nodes, assignment: Assignment, now: float
) -> Status | float | None:
    """A refusal, or when to look again, if its nodes are being freed for another Workload."""
    if not nodes.is_kept_from(assignment, workload.queue, has_preempted=workload.has_preempted):
        return None
    if workload.has_preempted:  # back in the queue, it would lose its place to its own victims
        return now + BINDING_SECONDS
    return Status(Code.NO_CAPACITY, nodes.name, "keeps its nodes for an earlier job", ANY_EVENT)


def _about_this_cluster(status: Status) -> Status:
    return status._replace(message=f"The cluster {status.message}", detailed="")


def for_running(workload: Workload, used: Usage, config: QueueConfig) -> Assignment | None:
    """The charge for a job that already runs on a worker, however little quota is free.

    The flavors that it has `used` there are preferred. None if its queue cannot be charged at all.
    """
    name = config.local_queues[workload.local_queue].cluster_queue
    try:
        requests = requests_of(summary.equivalence_key(workload), workload.namespace, config)
    except ValueError:
        return None
    quota = QuotaTree()
    quota.reshape(config)
    choices = Choices(requests, quota[name], config)
    if not all(part.options for part in choices.parts):
        return None
    best = (
        min(part.options, key=lambda o: (used.keys().isdisjoint(o.usage), bool(o.mismatch)))
        for part in choices.parts
    )
    return Assignment.of(choices.choice(tuple(option.flavor for option in best)), choices.queue)


def find(
    cluster: ClusterState, request: QuotaRequest, now: float, on_worker: OnWorker | None = None
) -> Preemption | Status:
    """Quota for all its pods, even by preemption; failing that, for as many as it can do with."""
    whole = _for_all_pods(cluster, request, now, on_worker)
    if isinstance(whole, Preemption) or not request.slack:
        return whole

    @cache
    def without(pods: int) -> Preemption | Status:
        return _for_all_pods(cluster, request.without(pods), now, on_worker)

    if isinstance(least := without(request.slack), Status):
        return least

    def is_enough(pods: int) -> bool:
        return isinstance(without(pods), Preemption)

    return without(bisect.bisect_left(range(request.slack), True, 1, key=is_enough))


def _for_all_pods(
    cluster: ClusterState, request: QuotaRequest, now: float, on_worker: OnWorker | None
) -> Preemption | Status:
    free, queue = cluster.assign(request), cluster.queue_config.cluster_queues[request.queue]
    unaided = Preemption(free, ()) if isinstance(free, Assignment) else free
    if not queue.may_preempt:
        return unaided
    rules = queue.spec.flavor_fungibility
    stops_at_preemption = rules.when_can_preempt == "MayStopSearch"
    avoids_borrowing = rules.when_can_borrow == "TryNextFlavor"
    prefers_preemption = (
        avoids_borrowing
        and not stops_at_preemption
        and rules.preference == "PreemptionOverBorrowing"
    )
    if isinstance(free, Assignment) and not (
        on_worker or stops_at_preemption or (prefers_preemption and free.borrows)
    ):
        return unaided

    choices, found = cluster.choices(request), []

    def attempt(choice: Choice) -> Preemption | None:
        if cluster.nodes and cluster.nodes.why_unattainable(choice):
            return None
        if cluster.lacking(request, choice) or (on_worker and not on_worker.fits):
            return search.search(cluster, request, choice, now, on_worker)
        return Preemption(Assignment.of(choice, choices.queue), ())

    for each in filter(None, map(attempt, choices.possible)):
        if (stops_at_preemption or not each.victims) and not (
            avoids_borrowing and each.assignment.borrows
        ):
            return each
        found.append(each)

    def price(each: Preemption) -> tuple[bool, bool, int, search.Cost]:
        cost, borrows = search.cost(each.victims, now), each.assignment.borrows
        # Victims that are already going come first, or a second look would evict others as well.
        return (
            bool(borrows if prefers_preemption else each.victims),
            bool(cost.victims),
            borrows,
            cost,
        )

    return min(found, key=price) if found else unaided
