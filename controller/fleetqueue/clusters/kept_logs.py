"""Finds the logs that are kept of a Workload."""

from fleetqueue.api.objects import Json
from fleetqueue.api.resources import LOG_BUNDLE
from fleetqueue.kube.client import Client
from fleetqueue.lifecycle.attempts import bundles


async def find(client: Client, namespace: str, workload_uid: str, attempt: int) -> list[Json]:
    """The one to show by default comes first. The caller has been authorised for `namespace`."""
    selector = {"labelSelector": bundles.label(workload_uid)}
    listed = await client.request("GET", LOG_BUNDLE.collection(), selector)
    found: dict[tuple[str, str], Json] = {}
    # After a restart of the operator, a log may have been read twice.
    for bundle in sorted(listed["items"], key=lambda each: each["metadata"]["creationTimestamp"]):
        for log in bundle["logs"]:
            if (log["namespace"], log["workload"], log["attempt"]) == (
                namespace,
                workload_uid,
                attempt,
            ):
                found[log["pod"], log["container"]] = log
    return list(found.values())
