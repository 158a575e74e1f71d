"""An elastic job grows only on the worker that runs it."""

from fleetqueue.api import names
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.requests import Constraints
from fleetqueue.scheduler.status import ClusterEvent, Status
from fleetqueue.scheduler.workers import WorkerStatus


class SameWorker(Plugin):
    events = frozenset({ClusterEvent.WORKER_STATUS})

    @classmethod
    def filter(cls, job: Constraints, worker: WorkerStatus) -> Status | None:
        runs_on = job.annotations.get(names.GROWS_ON_ANNOTATION)
        if runs_on and runs_on != worker.spec.labels.get(names.NAME_LABEL):
            return cls.refuse("does not run the job")
        return None
