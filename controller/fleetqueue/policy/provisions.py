"""What the manager keeps in step across the fleet, where an administrator has asked for it."""

from collections import Counter
from collections.abc import Sequence

from fleetqueue.api import names, quantity
from fleetqueue.api.objects import Json, clone, key_of, namespace_of
from fleetqueue.api.resources import LOCAL_QUEUE, NAMESPACE
from fleetqueue.policy import workloads
from fleetqueue.policy.catalog import Catalog
from fleetqueue.policy.workloads import Slot


def prerequisites(workload: Json, worker: Catalog | None, origin: str) -> list[Json]:
    """The namespace and LocalQueue that a worker lacks. Its ClusterQueue must share our name."""
    queue = workloads.cluster_queue_of(workload)
    if worker is None or queue not in worker.cluster_queues:
        return []
    namespace, local_queue = namespace_of(workload), workloads.local_queue_of(workload)
    metadata = {"labels": {names.ORIGIN_LABEL: origin}}
    missing = []
    if namespace not in worker.namespaces and "namespaces" not in worker.unread:
        missing.append(NAMESPACE.new(namespace, metadata=metadata))
    if local_queue not in worker.local_queues:
        missing.append(
            LOCAL_QUEUE.new(local_queue, metadata=metadata, spec={"clusterQueue": queue})
        )
    return missing


def with_fleet_quota(obj: Json, home: Catalog, workers: Sequence[Catalog | None]) -> Json:
    """A ClusterQueue with the sum of the quotas that its LocalQueues lead to on these workers."""
    name = key_of(obj)
    totals: Counter[Slot] = Counter()
    for worker in workers:
        if worker is None:
            return obj  # a sum that left this one out would be too low
        feeders = (worker.local_queues.get(key) for key in home.feeders.get(name, ()))
        for queue in {name, *(feeder.cluster_queue for feeder in feeders if feeder)}:
            totals.update(
                worker.cluster_queues[queue].nominal if queue in worker.cluster_queues else {}
            )
    result = clone(obj)
    for group in result["spec"].get("resourceGroups") or ():
        # A group's only flavor stands for all of the workers'.
        any_flavor = len(group["flavors"]) == 1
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
