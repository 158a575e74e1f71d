"""A job that asks to be fenced goes only to a worker that can fence it."""

from fleetqueue.api import names
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.requests import Constraints
from fleetqueue.scheduler.status import ClusterEvent, Code, Status
from fleetqueue.scheduler.workers import WorkerStatus
from fleetqueue.workload.model import FENCE

CANNOT_FENCE = "cannot fence (that needs fleetqueue there, and the right to a Lease)"


class Fencing(Plugin):
    events = frozenset({ClusterEvent.WORKER_STATUS})
    annotations = (names.ON_WORKER_LOST_ANNOTATION,)

    @classmethod
    def filter(cls, job: Constraints, worker: WorkerStatus) -> Status | None:
        asks = job.annotations.get(names.ON_WORKER_LOST_ANNOTATION) == FENCE
        return cls.refuse(CANNOT_FENCE, Code.WAIT) if asks and not worker.can_fence else None
