"""The Workloads of a trace's jobs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from fleetqueue.api import names
from fleetqueue.api.documents import BadDocument
from fleetqueue.api.objects import Json, split_key
from fleetqueue.sandbox.nodes import GPU
from fleetqueue.sandbox.replay.clusters import ClusterSpec
from fleetqueue.sandbox.replay.trace import Job
from fleetqueue.scheduler import summary
from fleetqueue.workload import binding
from fleetqueue.workload.binding import Binding
from fleetqueue.workload.info import Rank, WorkloadInfo


class Workloads:
    def __init__(self, clusters: Sequence[ClusterSpec]) -> None:
        self._queues = clusters[0].queues
        self._largest: dict[str, int] = {}
        for node in (node for cluster in clusters for node in cluster.nodes.values()):
            for kind in ("", node.labels.get("gpu", "")):
                self._largest[kind] = max(self._largest.get(kind, 1), node.allocatable.get(GPU, 0))
        self._local_queue = lru_cache(maxsize=None)(self._find_queue)

    def size(self, job: Job) -> tuple[int, int]:
        """Its pods, and the GPUs of each. Unless it says, it has as few as the nodes allow."""
        if job.pods:
            return job.pods, math.ceil(job.gpus / job.pods)
        most = self._largest.get(job.gpu_type) or self._largest.get("", 1)
        return math.ceil(job.gpus / most), min(job.gpus, most)

    def of(self, job: Job, number: int, queued_at: float) -> WorkloadInfo:
        try:
            local_queue = self._local_queue(job.namespace, job.queue)
        except LookupError as error:
            raise BadDocument(f"line {job.line}: {error.args[0]}") from None
        queue = self._queues.local_queues[local_queue].cluster_queue
        delegated = self._queues.multikueue_check(queue) is not None
        plain = _summary(*self.size(job), job.gpu_type, delegated, None)
        key = f"{split_key(local_queue)[0]}/{number}"
        return replace(
            plain,
            uid=key,
            local_queue=local_queue,
            rank=Rank(-job.priority, queued_at, number, key),
            limit=job.limit + plain.stop_seconds if job.limit else math.inf,
        )

    def copy_of(self, job: Job, info: WorkloadInfo, flavors: Binding) -> WorkloadInfo:
        plain = _summary(*self.size(job), job.gpu_type, True, flavors)
        limit = job.limit + plain.stop_seconds if job.limit else math.inf
        return replace(
            plain, uid=info.uid, local_queue=info.local_queue, rank=info.rank, limit=limit
        )

    def _find_queue(self, namespace: str, name: str) -> str:
        every = sorted(self._queues.local_queues)
        found = [
            key
            for key in every
            if namespace in ("", split_key(key)[0]) and name in ("", split_key(key)[1])
        ]
        if len(found) == 1:
            return found[0]
        cause = "several LocalQueues match" if found else "no LocalQueue matches"
        listed = ", ".join((found or every)[:8]) or "none"
        raise LookupError(
            f"{cause} namespace {namespace[:63]!r} and queue {name[:63]!r}; "
            f"name one in the columns namespace and queue (there are: {listed})"
        )


@lru_cache(maxsize=4096)
def _summary(
    pods: int, gpus: int, gpu_type: str, delegated: bool, on_worker: Binding | None
) -> WorkloadInfo:
    pod: Json = {"containers": [{"resources": {"limits": {GPU: gpus}}}]}
    pod |= {"nodeSelector": {"gpu": gpu_type}} if gpu_type else {}
    annotations = {names.DELEGATED_ANNOTATION: "true"} if delegated and on_worker is None else {}
    metadata = {
        "namespace": "",
        "name": "",
        "uid": "",
        "creationTimestamp": "1970-01-01T00:00:00Z",
        "labels": {} if on_worker is None else {names.ORIGIN_LABEL: "replay"},
        "annotations": annotations | binding.annotation(on_worker or ()),
        "ownerReferences": [{"kind": "Job", "controller": True}],
    }
    pod_sets = [{"name": "main", "count": pods, "template": {"spec": pod}}]
    return summary.summarize({"metadata": metadata, "spec": {"podSets": pod_sets}})
