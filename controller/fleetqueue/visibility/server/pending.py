"""Kueue's visibility API: the Workloads that wait in a queue, in order."""

from itertools import islice

from aiohttp import web

from fleetqueue.api.objects import Json, Resource, join_key, put
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.visibility import positions
from fleetqueue.visibility.server import query
from fleetqueue.visibility.server.replies import not_found, reply

GROUP = "visibility.kueue.x-k8s.io"
VERSIONS = ("v1beta2", "v1beta1")
SUMMARY = "PendingWorkloadsSummary"
DEFAULT_LIMIT, MAX_LIMIT = 1000, 100_000


def answer(request: web.Request, queues: Resource, local: LocalCluster) -> web.Response:
    queue_config, name = local.queue_config.current, request.match_info["name"]
    cluster_queue, local_queue = name, ""
    if namespace := request.match_info.get("namespace"):
        local_queue = join_key(namespace, name)
        lq = queue_config.local_queues.get(local_queue)
        cluster_queue = lq.cluster_queue if lq else ""
    if cluster_queue not in queue_config.cluster_queues:
        raise not_found(queues, name)
    pending = positions.in_order(
        local.workloads.summaries.values(), queue_config, cluster_queue, local.stored_usage()
    )
    wanted = (each for each in pending if local_queue in ("", each.info.local_queue))
    offset = query.number(request, "offset") or 0
    limit = min(query.number(request, "limit") or DEFAULT_LIMIT, MAX_LIMIT)
    items = [_entry(each, local) for each in islice(wanted, offset, offset + limit)]
    return reply(
        {"apiVersion": queues.api_version, "kind": SUMMARY, "metadata": {}, "items": items}
    )


def _entry(position: positions.Position, local: LocalCluster) -> Json:
    workload = local.workload(position.info.rank.key)
    assert workload is not None
    stored = workload.metadata
    metadata = {field: stored[field] for field in ("name", "namespace", "creationTimestamp")}
    owners = [
        {field: owner[field] for field in ("apiVersion", "kind", "name", "uid")}
        for owner in stored.get("ownerReferences", ())
    ]
    put(metadata, "ownerReferences", owners)
    return {
        "metadata": metadata,
        "priority": workload.priority,
        "localQueueName": workload.spec["queueName"],
        "positionInClusterQueue": position.in_cluster_queue,
        "positionInLocalQueue": position.in_local_queue,
    }
