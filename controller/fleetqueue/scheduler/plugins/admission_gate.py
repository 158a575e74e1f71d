"""A Workload stays out of its queue until other controllers have removed their gates from it."""

from fleetqueue.api import names
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.requests import Requests
from fleetqueue.scheduler.status import Status


class AdmissionGate(Plugin):
    annotations = (names.GATED_BY_ANNOTATION,)

    @classmethod
    def pre_enqueue(
        cls, local_queue: str, requests: Requests, config: QueueConfig
    ) -> Status | None:
        gates = requests.constraints.annotations.get(names.GATED_BY_ANNOTATION)
        return (
            cls.refuse(f"Admission is gated by: {gates}", reason="AdmissionGated")
            if gates
            else None
        )
