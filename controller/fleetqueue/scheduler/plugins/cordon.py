"""A worker that is out of service or being drained gets no jobs."""

from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.requests import Constraints
from fleetqueue.scheduler.status import ClusterEvent, Status
from fleetqueue.scheduler.workers import WorkerStatus


class Cordon(Plugin):
    events = frozenset({ClusterEvent.WORKER_STATUS})

    @classmethod
    def filter(cls, job: Constraints, worker: WorkerStatus) -> Status | None:
        if worker.spec.out_of_service:
            return cls.refuse("is out of service")
        return cls.refuse("is draining") if worker.spec.draining else None
