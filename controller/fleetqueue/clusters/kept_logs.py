"""Finds the logs that are kept of a Workload, on this cluster or a worker."""

from fleetqueue.api.objects import Json
from fleetqueue.api.resources import LOG_BUNDLE
from fleetqueue.kube.client import Client
from fleetqueue.lifecycle.attempts import bundles


async def find(
    client: Client, namespace: str, workload_uid: str, attempt: int | None = None
) -> list[Json]:
    """Of one attempt or all, the latest first. The caller has been authorised for `namespace`."""
    selector = {"labelSelector": bundles.label(workload_uid)}
    listed = await client.request("GET", LOG_BUNDLE.collection(), selector)
    found = [
        log
        for bundle in sorted(listed["items"], key=lambda b: b["metadata"]["creationTimestamp"])
        for log in bundle["logs"]
        if (log["namespace"], log["workload"]) == (namespace, workload_uid)
        if attempt in (None, log["attempt"])
    ]
    return bundles.merged(sorted(found, key=lambda log: (-log["attempt"], "early" in log)))
