"""A ClusterQueue's use against its quota."""

from collections.abc import Iterable

from fleetqueue.api import conditions
from fleetqueue.api.objects import Json, dig, key_of


def describe(queue: Json) -> Json:
    active = conditions.state_of(queue, conditions.ACTIVE)
    return {
        "name": key_of(queue),
        "cohort": dig(queue, "spec", "cohortName") or "",
        "state": "Ready" if active and active.holds else "Inactive",
        "reason": active.message if active and not active.holds else "",
        "pending": dig(queue, "status", "pendingWorkloads") or 0,
        "admitted": dig(queue, "status", "admittedWorkloads") or 0,
        "quotas": _quotas(queue),
    }


def of_usages(usages: Iterable[Json]) -> list[Json]:
    """Describe the ClusterQueues behind these QueueUsages. One open LocalQueue makes it ready."""
    statuses = sorted((usage["status"] for usage in usages), key=lambda status: status["active"])
    by_name = {status["clusterQueue"]: status for status in statuses}
    return [
        {
            "name": name,
            "cohort": status.get("cohort", ""),
            "state": "Ready" if status["active"] else "Inactive",
            "reason": status.get("reason", ""),
            "pending": status.get("pending", 0),
            "admitted": status.get("admitted", 0),
            "quotas": status["quotas"],
        }
        for name, status in sorted(by_name.items())
    ]


def _quotas(queue: Json) -> list[Json]:
    """List the quotas in the form of a Worker's capacity, and add what is borrowed."""
    used = {
        (flavor["name"], resource["name"]): resource
        for flavor in dig(queue, "status", "flavorsReservation") or ()
        for resource in flavor["resources"]
    }

    def quota(flavor: str, resource: Json) -> Json:
        use = used.get((flavor, resource["name"]), {})
        return {
            "flavor": flavor,
            "resource": resource["name"],
            "nominal": str(resource["nominalQuota"]),
            "reserved": str(use.get("total", 0)),
            "borrowed": str(use.get("borrowed", 0)),
        }

    return [
        quota(flavor["name"], resource)
        for group in dig(queue, "spec", "resourceGroups") or ()
        for flavor in group["flavors"]
        for resource in flavor["resources"]
    ]
