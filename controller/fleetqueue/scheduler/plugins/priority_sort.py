"""Workloads are served by priority, and then in the order in which they were submitted."""

from fleetqueue.api import conditions, names
from fleetqueue.api.conditions import EVICTED
from fleetqueue.api.config.queueing import Queueing
from fleetqueue.api.objects import Json, annotations_of
from fleetqueue.api.times import parse_time
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.workload.model import PODS_READY_TIMEOUT, Rank


class PrioritySort(Plugin):
    @classmethod
    def sort_key(cls, workload: Json, key: str, settings: Queueing) -> Rank:
        try:
            time, version = annotations_of(workload)[names.SUBMITTED_ANNOTATION].split("/")
            queued_at, sequence = parse_time(time), int(version)
        except (KeyError, ValueError):
            queued_at, sequence = parse_time(workload["metadata"]["creationTimestamp"]), 0
        if eviction := conditions.find_true(workload, EVICTED):
            by_eviction = settings.wait_for_pods_ready.requeuing_strategy.timestamp == "Eviction"
            reason = eviction["reason"]
            if reason == "AdmissionCheck" or (reason == PODS_READY_TIMEOUT and by_eviction):
                queued_at = conditions.since(workload, EVICTED)
        return Rank(-workload["spec"].get("priority", 0), queued_at, sequence, key)
