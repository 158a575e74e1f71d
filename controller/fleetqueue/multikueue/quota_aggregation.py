"""`quotaManagement: Automated`: a manager's quota follows the sum of its workers'."""

from collections import Counter
from collections.abc import Mapping

from fleetqueue.api import quantity
from fleetqueue.api.conditions import State
from fleetqueue.api.names import DERIVED_QUEUE
from fleetqueue.api.objects import Json, clone, key_of
from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload.info import FlavorResource

QUOTA_AUTOMATION = "MultiKueueManagerQuotaAutomation"


def quota_automation(
    name: str, local: QueueConfig, workers: Mapping[str, QueueConfig | None], *, creates: bool
) -> State:
    """Whether a ClusterQueue's quota can follow that of these workers.

    `creates` if the manager makes the LocalQueues that a worker lacks.
    """
    for cluster, worker in workers.items():
        if worker is None:  # a sum that left this one out would be too low
            message = f'The queues of worker "{cluster}" may not be read, so the quota stays as is'
            return State(False, "UnsupportedConfiguration", message)
        for queue in sorted(_queues_on(worker, name, local, creates)):
            if sharers := [
                other
                for other in _may_lead_to(queue, worker, local) - {name}
                if cluster in local.workers_of(other)
                and queue in _queues_on(worker, other, local, creates)
            ]:
                # Each would be given all of it, and nothing says how the teams are to split it.
                message = (
                    f'ClusterQueue "{min(sharers)}" also leads to ClusterQueue "{queue}" on worker '
                    f'"{cluster}", so the quota stays as is; set it by hand, or give each its own '
                    "ClusterQueue there"
                )
                return State(False, "UnsupportedConfiguration", message)
    return State(True, "QuotaAutomated", "The quota follows that of the active workers")


def _queues_on(worker: QueueConfig, name: str, local: QueueConfig, creates: bool) -> set[str]:
    """The worker's ClusterQueues that this one's LocalQueues lead to, or will once made."""
    made = worker.counterpart(name) if creates else None
    feeders = (worker.local_queues.get(key) for key in local.feeders.get(name, ()))
    return worker.cluster_queues.keys() & {f.cluster_queue if f else made for f in feeders}


def _may_lead_to(queue: str, worker: QueueConfig, local: QueueConfig) -> set[str]:
    """The manager's ClusterQueues that need a look. Each status write asks, so not all do."""
    if queue == DERIVED_QUEUE:
        return set(local.cluster_queues)
    feeders = (local.local_queues.get(key) for key in worker.feeders.get(queue, ()))
    return {queue, *(feeder.cluster_queue for feeder in feeders if feeder)}


def with_fleet_quota(
    obj: Json, local: QueueConfig, workers: Mapping[str, QueueConfig | None], *, creates: bool
) -> Json:
    """A ClusterQueue with the sum of the quotas that it alone leads to on these workers."""
    name = key_of(obj)
    if not quota_automation(name, local, workers, creates=creates).holds:
        return obj
    totals: Counter[FlavorResource] = Counter()
    for worker in filter(None, workers.values()):
        for queue in _queues_on(worker, name, local, creates):
            totals.update(worker.cluster_queues[queue].nominal)
    result = clone(obj)
    for group in result["spec"].get("resourceGroups") or ():
        # A group's only flavor stands for all of the workers', unless one of them has it.
        [first, *others] = (flavor["name"] for flavor in group["flavors"])
        any_flavor = not others and all(theirs != first for theirs, _ in totals)
        for flavor in group["flavors"]:
            for quota in flavor["resources"]:
                _set_nominal(
                    quota,
                    sum(
                        units
                        for (theirs, resource), units in totals.items()
                        if resource == quota["name"] and (any_flavor or theirs == flavor["name"])
                    ),
                )
    return result


def _set_nominal(quota: Json, units: int) -> None:
    resource = quota["name"]
    if quantity.parse_units(resource, quota["nominalQuota"]) != units:
        quota["nominalQuota"] = quantity.format_units(resource, units)
    if quantity.parse_units(resource, quota.get("lendingLimit", 0)) > units:
        quota["lendingLimit"] = quota["nominalQuota"]  # more would be refused
