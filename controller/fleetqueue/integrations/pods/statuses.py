"""The part of a Pod's status that is copied from a worker. Its addresses are left out."""

from fleetqueue.api.objects import Json
from fleetqueue.integrations.pods.pod_info import name_of

_CONTAINERS = ("containerStatuses", "initContainerStatuses")
_FIELDS = ("phase", "reason", "message", "startTime", "conditions", *_CONTAINERS)

GATED = {
    "phase": "Pending",
    "conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}],
}


def of(pods: list[Json]) -> Json:
    return {
        name_of(pod): {k: v for k, v in (pod.get("status") or {}).items() if k in _FIELDS}
        for pod in pods
    }


def onto(pod: Json, status: Json) -> Json:
    own = {k: v for k, v in (pod.get("status") or {}).items() if k not in _FIELDS}
    return pod | {"status": own | status}


def merged(local: Json, remote: Json) -> Json:
    """Drops container statuses first if one restarts, which the API server would refuse."""
    if _ended(local) - _ended(remote):
        return {field: value for field, value in remote.items() if field not in _CONTAINERS}
    return remote


def _ended(status: Json) -> set[str]:
    containers = (each for field in _CONTAINERS for each in status.get(field) or ())
    return {each["name"] for each in containers if "terminated" in each.get("state", {})}
