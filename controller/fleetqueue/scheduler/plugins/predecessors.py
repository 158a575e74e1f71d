"""A Workload stays out of its queue until the jobs that it comes after have succeeded."""

from fleetqueue.api import names
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.requests import Requests
from fleetqueue.scheduler.status import Status
from fleetqueue.workload import predecessors

REASON = "WaitingForJobs"


class Predecessors(Plugin):
    annotations = (names.AFTER_ANNOTATION,)

    @classmethod
    def pre_enqueue(
        cls, local_queue: str, requests: Requests, config: QueueConfig
    ) -> Status | None:
        annotations = requests.constraints.annotations
        if annotations and (awaited := predecessors.awaited(annotations)):
            message = f"Waiting for {predecessors.in_words(awaited)} to succeed"
            return cls.refuse(message, reason=REASON)
        return None
