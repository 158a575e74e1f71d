"""A Workload gets no quota, and preempts nobody, if its pods would be refused or undercharged."""

from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.requests import Requests
from fleetqueue.scheduler.status import Status


class LimitRange(Plugin):
    @classmethod
    def pre_enqueue(
        cls, local_queue: str, requests: Requests, config: QueueConfig
    ) -> Status | None:
        return cls.refuse(requests.violation, reason="Inadmissible") if requests.violation else None
