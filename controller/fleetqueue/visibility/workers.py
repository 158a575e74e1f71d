"""A Worker: a MultiKueueCluster's health, drain state and use."""

from collections.abc import Mapping

from fleetqueue.api import conditions, quantity
from fleetqueue.api.conditions import ACTIVE
from fleetqueue.api.objects import Json, dig, key_of, labels_of, put
from fleetqueue.api.view import WORKER
from fleetqueue.drain.members import Member
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.objects import is_out_of_service
from fleetqueue.workload.info import FlavorResource

FIELDS = ("status.health", "status.drainState")

Capacity = Mapping[FlavorResource, tuple[int, int]]
"""Nominal and reserved quota."""


def describe(
    cluster: Json, capacity: Capacity | None, runs: int, queues: QueueConfig | None = None
) -> Json:
    link, drain = conditions.state_of(cluster, ACTIVE), Member.of(cluster)
    status: Json = {
        "health": "Unknown" if link is None else "Ready" if link.holds else "Unreachable",
        "drainState": drain.stage,
        "runs": runs,
    }
    put(status, "since", dig(conditions.find(cluster, ACTIVE), "lastTransitionTime"))
    evacuated = is_out_of_service(cluster)
    if link and (evacuated or not link.holds or link.reason == conditions.PARTLY_WATCHED):
        put(status, "reason", link.message)
    elif status["health"] == "Ready" and queues and (cause := _why_inactive(queues)):
        status |= {"health": "Inactive", "reason": cause}
    put(status, "drainMessage", drain.message)
    put(status, "capacity", [_quota(*entry) for entry in sorted((capacity or {}).items())])
    metadata = {field: cluster["metadata"][field] for field in ("uid", "creationTimestamp")}
    put(metadata, "labels", labels_of(cluster))
    return WORKER.new(key_of(cluster), metadata=metadata, status=status)


def _why_inactive(queues: QueueConfig) -> str:
    states = {name: queues.cluster_queue_state(name) for name in sorted(queues.cluster_queues)}
    if any(state.holds for state in states.values()):
        return ""
    causes = (f"No ClusterQueue is active there. {name}: {s.message}" for name, s in states.items())
    return next(causes, "It has no ClusterQueue; create one there")


def _quota(flavor_resource: FlavorResource, amounts: tuple[int, int]) -> Json:
    flavor, resource = flavor_resource
    nominal, reserved = (quantity.format_units(resource, amount) for amount in amounts)
    return {"flavor": flavor, "resource": resource, "nominal": nominal, "reserved": reserved}
