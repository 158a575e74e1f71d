"""A job goes only to the clusters that it selects, and first to those that it prefers."""

from collections.abc import Mapping

from fleetqueue.api import names
from fleetqueue.api.selectors import parse_labels, selects
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.requests import Constraints, Requests
from fleetqueue.scheduler.shortlist import Shortlist
from fleetqueue.scheduler.status import ClusterEvent, Status
from fleetqueue.scheduler.workers import WorkerInfo, WorkerStatus


class ClusterAffinity(Plugin):
    events = frozenset({ClusterEvent.WORKER_STATUS})
    annotations = names.SELECTOR_ANNOTATIONS

    @classmethod
    def pre_enqueue(
        cls, local_queue: str, requests: Requests, config: QueueConfig
    ) -> Status | None:
        cause = fault(requests.constraints.annotations)
        return cls.refuse(cause, reason="Inadmissible") if cause else None

    @classmethod
    def filter(cls, job: Constraints, worker: WorkerStatus) -> Status | None:
        selector = job.annotations.get(names.CLUSTERS_ANNOTATION)
        if selector and not selects(selector, worker.spec.labels):
            return cls.refuse("is not among the job's clusters", never=True)
        return None

    def score(
        self, workload: QueuedWorkload, worker: WorkerInfo, assignment: Assignment | None
    ) -> float:
        return prefers(workload.requests.constraints, worker.status)

    def max_scores(self, workload: QueuedWorkload, shortlist: Shortlist) -> float | list[float]:
        if names.PREFER_CLUSTERS_ANNOTATION not in workload.requests.constraints.annotations:
            return False
        return [self.score(workload, worker, None) for worker in shortlist.workers]


def prefers(job: Constraints, worker: WorkerStatus) -> bool:
    selector = job.annotations.get(names.PREFER_CLUSTERS_ANNOTATION)
    return selects(selector, worker.spec.labels) if selector else False


def fault(annotations: Mapping[str, str]) -> str | None:
    """Names the first selector that cannot be parsed, and the position of the fault."""
    for key in filter(annotations.get, names.SELECTOR_ANNOTATIONS):
        try:
            parse_labels(annotations[key])
        except ValueError as error:
            return f"metadata.annotations[{key}]: {error}"
    return None
