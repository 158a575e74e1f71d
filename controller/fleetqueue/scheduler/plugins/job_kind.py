"""A job goes only to a worker that has its kind, and lets the manager use it."""

from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.requests import Constraints
from fleetqueue.scheduler.status import ClusterEvent, Code, Status
from fleetqueue.scheduler.workers import WorkerStatus


class JobKind(Plugin):
    events = frozenset({ClusterEvent.WORKER_STATUS})

    @classmethod
    def filter(cls, job: Constraints, worker: WorkerStatus) -> Status | None:
        cause = worker.missing_kinds.get(job.kind)
        return cls.refuse(f"cannot run it: {cause}", Code.WAIT) if cause else None
