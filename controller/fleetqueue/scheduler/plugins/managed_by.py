"""A job is managed by MultiKueue exactly if its ClusterQueue sends jobs to workers."""

from fleetqueue.api import names
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.requests import Requests
from fleetqueue.scheduler.status import Status


class ManagedBy(Plugin):
    @classmethod
    def pre_enqueue(
        cls, local_queue: str, requests: Requests, config: QueueConfig
    ) -> Status | None:
        queue = config.local_queues[local_queue].cluster_queue
        if requests.delegated == (config.multikueue_check(queue) is not None):
            return None
        if requests.delegated:
            message = (
                f"The job is managed by MultiKueue, but ClusterQueue {queue} has no MultiKueue "
                "check; add one, or submit the job again without managedBy"
            )
        else:
            message = (
                f"ClusterQueue {queue} sends jobs to workers, but this Workload has no job with "
                f"managedBy: {names.MULTIKUEUE_CONTROLLER}"
            )
        return cls.refuse(message, reason="Inadmissible")
