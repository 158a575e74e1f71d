"""`createNamespaces`: the namespace and LocalQueue that a job needs on a worker."""

from fleetqueue.api import names
from fleetqueue.api.objects import Json
from fleetqueue.api.resources import LOCAL_QUEUE, NAMESPACE
from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload.model import Workload


def missing_objects(workload: Workload, worker: QueueConfig | None, origin: str) -> list[Json]:
    """The namespace and LocalQueue that a worker lacks."""
    if worker is None or not (queue := worker.counterpart(workload.cluster_queue or "")):
        return []
    namespace, local_queue = workload.namespace, workload.local_queue
    metadata = {"labels": {names.ORIGIN_LABEL: origin}}
    missing = []
    if namespace not in worker.namespaces and "namespaces" not in worker.unread:
        missing.append(NAMESPACE.new(namespace, metadata=metadata))
    if local_queue not in worker.local_queues:
        missing.append(
            LOCAL_QUEUE.new(local_queue, metadata=metadata, spec={"clusterQueue": queue})
        )
    return missing
