"""Workloads are served by priority, and then in the order in which they were submitted."""

from fleetqueue.api import names
from fleetqueue.api.conditions import EVICTED
from fleetqueue.api.config.queueing import Queueing
from fleetqueue.api.times import parse_time
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.workload.info import Rank
from fleetqueue.workload.model import PODS_READY_TIMEOUT, Workload


class PrioritySort(Plugin):
    @classmethod
    def sort_key(cls, workload: Workload, settings: Queueing) -> Rank:
        try:
            time, version = workload.annotations[names.SUBMITTED_ANNOTATION].split("/")
            queued_at, sequence = parse_time(time), int(version)
        except (KeyError, ValueError):
            queued_at, sequence = parse_time(workload.metadata["creationTimestamp"]), 0
        if eviction := workload.true_state(EVICTED):
            by_eviction = settings.wait_for_pods_ready.requeuing_strategy.timestamp == "Eviction"
            reason = eviction.reason
            if reason == "AdmissionCheck" or (reason == PODS_READY_TIMEOUT and by_eviction):
                queued_at = workload.since(EVICTED)
        return Rank(-workload.priority, queued_at, sequence, workload.key)
