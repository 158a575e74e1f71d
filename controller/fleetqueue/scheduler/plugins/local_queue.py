"""A Workload needs an active LocalQueue, whose ClusterQueue admits its namespace."""

from fleetqueue.api.objects import split_key
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.requests import Requests
from fleetqueue.scheduler.status import Status


class LocalQueue(Plugin):
    @classmethod
    def pre_enqueue(
        cls, local_queue: str, requests: Requests, config: QueueConfig
    ) -> Status | None:
        namespace, name = split_key(local_queue)
        if local_queue not in config.local_queues:
            return cls.refuse(f"LocalQueue {name} doesn't exist", reason="Inadmissible")
        if not (state := config.local_queue_state(local_queue)).holds:
            cause = f"LocalQueue {name} is stopped" if state.reason == "Stopped" else state.message
            return cls.refuse(cause, reason="Inadmissible")
        queue = config.local_queues[local_queue].cluster_queue
        if not config.admits_namespace(queue, namespace):
            return cls.refuse(
                "workload namespace doesn't match ClusterQueue selector; "
                f"set spec.namespaceSelector of {queue}, where {{}} means all"
            )
        return None
