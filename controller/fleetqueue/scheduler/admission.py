"""The admission step for one cluster's own quota: flavors and, if need be, victims."""

from fleetqueue.api import names
from fleetqueue.api.objects import Json, split_key
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler import room
from fleetqueue.scheduler.cache import Site
from fleetqueue.scheduler.choices import format_amounts
from fleetqueue.scheduler.flavor_assigner import Fit
from fleetqueue.scheduler.framework import Blocked, Entrant, Mode, Plan, Waiting
from fleetqueue.scheduler.needs import Needs, needs_of
from fleetqueue.scheduler.plugins.ruled_out import EXCEEDS_MAX_QUOTA, NO_MATCHING_FLAVOR
from fleetqueue.scheduler.preemption.search import Preemption
from fleetqueue.scheduler.queue import hints


def screen(local_queue: str, shape: str, queue_config: QueueConfig) -> Needs | Waiting:
    """What does not depend on other Workloads. The answer holds until the catalog changes."""
    namespace, name = split_key(local_queue)
    if local_queue not in queue_config.local_queues:
        return Waiting("Inadmissible", f"LocalQueue {name} doesn't exist")
    if not (state := queue_config.local_queue_state(local_queue)).holds:
        stopped = state.reason == "Stopped"
        return Waiting(
            "Inadmissible", f"LocalQueue {name} is stopped" if stopped else state.message
        )
    queue = queue_config.local_queues[local_queue].cluster_queue
    if not queue_config.admits_namespace(queue, namespace):
        return Waiting(
            "Pending",
            "workload namespace doesn't match ClusterQueue selector; "
            f"set spec.namespaceSelector of {queue}, where {{}} means all",
        )
    try:
        needs = needs_of(shape, namespace, queue_config)
    except ValueError as error:
        return Waiting("Inadmissible", str(error))
    if needs.violation:
        return Waiting("Inadmissible", needs.violation)
    if needs.delegated and queue_config.multikueue_check(queue) is None:
        return Waiting(
            "Inadmissible",
            f"The job is managed by MultiKueue, but ClusterQueue {queue} has no MultiKueue check; "
            "add one, or submit the job again without managedBy",
        )
    if not needs.delegated and queue_config.multikueue_check(queue):
        return Waiting(
            "Inadmissible",
            f"ClusterQueue {queue} sends jobs to workers, but this Workload has no job with "
            f"managedBy: {names.MULTIKUEUE_CONTROLLER}",
        )
    return needs


def admit(entrant: Entrant, local: Site, now: float) -> Plan | Blocked:
    demand = entrant.demand
    with local.without(local.seen_by(demand)):
        found = room.find(local, demand, now)
        if isinstance(found, Preemption):
            return Plan(Mode.EVICT if found.victims else Mode.START, found.fit, {}, found.victims)
        obstacles = hints.obstacles(local, demand)
    possible = local.choices(demand.smallest).possible
    if entrant.overtaken and possible:
        return Plan(Mode.HOLD, Fit.of(possible[0], local.ledger[demand.queue]))
    reason = "Pending"
    if entrant.needs.copy and not possible:  # its manager may be unable to see that
        reason = EXCEEDS_MAX_QUOTA if found.shortage else NO_MATCHING_FLAVOR
    waiting = Waiting(reason, found.message, requests_of(entrant.needs))
    return Blocked(waiting, could_fit=bool(possible), obstacles=obstacles)


def requests_of(needs: Needs) -> list[Json]:
    return [{"name": need.name, "resources": format_amounts(need.total)} for need in needs.pod_sets]
