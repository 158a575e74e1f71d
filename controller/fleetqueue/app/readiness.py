"""Whether the caches keep a replica out of its Service."""

from fleetqueue.api.versions import conversion
from fleetqueue.clusters.local import LocalCluster


def unsynced(local: LocalCluster) -> str | None:
    """Objects stored as v1beta1 are listed through our conversion webhook, and only a ready
    replica is called for that. So a failure of those kinds cannot be a reason to be unready."""
    spared = [*conversion.CONVERTED, *(each.store.resource for each in local.jobs.informers)]
    for informer in (*local.informers, *local.fed_by_kopf):
        if not (informer.tried if informer.store.resource in spared else informer.synced).is_set():
            return informer.failing or "the caches are not synced"
    return None
