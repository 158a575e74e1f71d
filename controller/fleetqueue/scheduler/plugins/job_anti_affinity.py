"""Jobs of one namespace that `fleetqueue.io/avoid` keeps apart never share a worker."""

from collections.abc import Sequence
from functools import lru_cache

import orjson

from fleetqueue.api import names
from fleetqueue.api.objects import split_key
from fleetqueue.api.selectors import selects
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.preemption.candidates import OWN_QUEUE, Victim
from fleetqueue.scheduler.status import Status
from fleetqueue.scheduler.workers import Target, WorkerInfo
from fleetqueue.workload.info import WorkloadInfo


class JobAntiAffinity(Plugin):
    annotations = (names.AVOID_ANNOTATION,)

    def required_victims(
        self, workload: QueuedWorkload, worker: WorkerInfo, target: Target | None
    ) -> Sequence[Victim] | Status:
        info = workload.info
        if not (info.avoid or worker.with_anti_affinity):
            return ()
        conflicts = [
            other
            for other in _conflicts(info, worker)
            if other.reservation
            or other.rank < info.rank
            or self.handle.local.is_granted(other.key)
        ]
        if kept := [o for o in conflicts if not self._may_evict(workload, o, worker, target)]:
            # What its own selector refuses is refused whatever its labels.
            by_labels = () if any(avoids(info, other) for other in kept) else kept[:1]
            return self.refuse(
                "has a job that it must not share a worker with",
                detailed=f"has {split_key(kept[0].key)[1]}, which it must not share a worker with",
                avoided_by=frozenset(other.avoid for other in by_labels),
                by_other_jobs=True,
            )
        return [
            Victim(other, OWN_QUEUE, bool(other.reservation and other.reservation.stopping))
            for other in conflicts
        ]

    def _may_evict(
        self,
        workload: QueuedWorkload,
        other: WorkloadInfo,
        worker: WorkerInfo,
        target: Target | None,
    ) -> bool:
        if other.reservation is None or other.key in self.handle.local.protected:
            return False
        queues = [self.handle.local.queue_config.cluster_queues[workload.queue]]
        queues += [worker.cluster.queue_config.cluster_queues[target.queue]] if target else []
        allowed = any(queue.spec.preemption.within_cluster_queue != "Never" for queue in queues)
        return allowed and (other.reservation.stopping or other.priority < workload.info.priority)


def avoids(one: WorkloadInfo, other: WorkloadInfo) -> bool:
    return bool(one.avoid.strip()) and _selects(one.avoid, other.job_labels)


def is_avoided_by(info: WorkloadInfo, other: WorkloadInfo) -> bool:
    """True if only its labels keep it from that job."""
    is_neighbour = split_key(info.key)[0] == split_key(other.key)[0]
    return is_neighbour and avoids(other, info) and not avoids(info, other)


def _conflicts(info: WorkloadInfo, worker: WorkerInfo) -> list[WorkloadInfo]:
    neighbours = worker.assigned.get(split_key(info.key)[0], {})
    return [
        other
        for key, other in (neighbours if info.avoid else worker.with_anti_affinity).items()
        if key in neighbours and key != info.key and (avoids(info, other) or avoids(other, info))
    ]


@lru_cache(maxsize=4096)
def _selects(selector: str, labels: str) -> bool:
    try:
        return selects(selector, dict(orjson.loads(labels or "{}")))
    except (ValueError, TypeError):
        return False  # the annotation with the labels was written by hand
