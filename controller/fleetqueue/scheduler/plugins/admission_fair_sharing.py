"""Keeps each LocalQueue's recent use, by which a ClusterQueue may order its Workloads."""

from collections import defaultdict
from collections.abc import Container

from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.usage_history import Amounts, amounts_of
from fleetqueue.scheduler.framework import Handle, Plugin
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.workload.info import WorkloadInfo


class AdmissionFairSharing(Plugin):
    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        assert handle.local.usage_history
        self._history = handle.local.usage_history
        self.wake_at = self._history.next_sample
        self._strict: set[str] = set()

    @classmethod
    def is_enabled(cls, handle: Handle) -> bool:
        return handle.local.usage_history is not None

    def configure(self, config: QueueConfig, in_flight: Container[str]) -> None:
        self._strict = set(filter(config.is_strict, config.ordered_by_usage))

    def reserve(self, workload: QueuedWorkload) -> None:
        asked = (each for pod_set in workload.requests.pod_sets for each in pod_set.total.items())
        self._expect(workload.info, amounts_of(asked))

    def unreserve(self, info: WorkloadInfo) -> None:
        self._expect(info, {})

    def observe(self, old: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        before, after = old and old.reservation, new and new.reservation
        if old and before and not before.admitted:
            self._expect(old, {})
        if new and after and not after.admitted:
            self._expect(new, _held_by([new]))
        # One that is admitted when first seen is in the stored history.
        elif new and after and old and not (before and before.admitted):
            self._history.admit(new.local_queue, _held_by([new]))

    def poll(self, now: float) -> None:
        if now < self.wake_at:
            return
        local, admitted = self.handle.local, defaultdict(list)
        for holder in local.holders.values():
            if holder.reservation and holder.reservation.admitted:
                admitted[holder.local_queue].append(holder)
        self._history.sample(
            {key: _held_by(admitted[key]) for key in local.queue_config.local_queues}, now
        )
        self.wake_at = self._history.next_sample
        for queue in self._strict:  # another Workload may now be the one that blocks it
            self.handle.activate(queue)

    def _expect(self, info: WorkloadInfo, requests: Amounts) -> None:
        self._history.expect(info.local_queue, info.key, requests)
        local_queue = self.handle.local.queue_config.local_queues.get(info.local_queue)
        if local_queue and local_queue.cluster_queue in self._strict:
            self.handle.activate(local_queue.cluster_queue)


def _held_by(holders: list[WorkloadInfo]) -> Amounts:
    usages = (holder.reservation.usage for holder in holders if holder.reservation)
    return amounts_of((fr[1], units) for usage in usages for fr, units in usage.items())
