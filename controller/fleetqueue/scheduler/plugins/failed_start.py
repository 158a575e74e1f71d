"""A job does not go back to a worker on which its pods could not start.

`lifecycle/start.py` records those workers on the Workload, and forgets them if no other takes it.
"""

from collections.abc import Mapping

from fleetqueue.api import names
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.requests import Constraints
from fleetqueue.scheduler.status import ClusterEvent, Status
from fleetqueue.scheduler.workers import WorkerStatus


class FailedStart(Plugin):
    events = frozenset({ClusterEvent.WORKER_STATUS})

    @classmethod
    def filter(cls, job: Constraints, worker: WorkerStatus) -> Status | None:
        if names.FAILED_ON_ANNOTATION not in job.annotations:
            return None
        reason = workers_in(job.annotations).get(worker.spec.labels.get(names.NAME_LABEL, ""))
        return cls.refuse(f"could not start it ({reason})") if reason else None


def may_preempt(job: Constraints) -> bool:
    """Or a mistyped image would evict a running job on each worker in turn."""
    return len(workers_in(job.annotations)) < 2


def workers_in(annotations: Mapping[str, str]) -> dict[str, str]:
    """The reason of the failure on each worker."""
    pairs = (
        pair.partition("=") for pair in annotations.get(names.FAILED_ON_ANNOTATION, "").split()
    )
    return {worker: reason for worker, _, reason in pairs}


def annotation_for(workers: Mapping[str, str]) -> dict[str, str]:
    value = " ".join(f"{worker}={reason}" for worker, reason in sorted(workers.items()))
    return {names.FAILED_ON_ANNOTATION: value} if value else {}
