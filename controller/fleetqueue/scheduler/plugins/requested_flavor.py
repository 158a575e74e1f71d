"""A job that names its GPUs' flavor needs a queue that has it. `requests` binds them to it."""

from fleetqueue.api import names
from fleetqueue.nodes.model import accelerators
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.requests import Requests
from fleetqueue.scheduler.status import Status


class RequestedFlavor(Plugin):
    annotations = (names.FLAVOR_ANNOTATION,)

    @classmethod
    def pre_enqueue(
        cls, local_queue: str, requests: Requests, config: QueueConfig
    ) -> Status | None:
        if not (wanted := requests.constraints.annotations.get(names.FLAVOR_ANNOTATION)):
            return None
        queue = config.local_queues[local_queue].cluster_queue
        known = [flavor.name for flavor in config.cluster_queues[queue].spec.flavors]
        if wanted not in known:
            cause = f"ClusterQueue {queue} has only {', '.join(known) or 'no flavor'}"
        elif not any(accelerators(pod_set.each) for pod_set in requests.pod_sets):
            cause = "the job asks for no GPU"
        else:
            return None
        message = f'{names.FLAVOR_ANNOTATION} is "{wanted}", but {cause}; change or remove it'
        return cls.refuse(message, reason="Inadmissible")
