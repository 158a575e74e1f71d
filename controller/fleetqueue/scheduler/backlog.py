"""Sums over the Workloads that wait, in the queue or in flight, for metrics and queue status."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from fleetqueue.scheduler.framework import Framework
from fleetqueue.scheduler.inflight import InFlight
from fleetqueue.scheduler.queue.pending import PendingWorkloads


@dataclass(frozen=True)
class Backlog:
    pending: PendingWorkloads
    in_flight: InFlight
    framework: Framework

    def refused(self) -> Counter[str]:
        """How many Workloads of each LocalQueue are set aside until something changes."""
        return self.pending.refused()

    def requested(self) -> dict[str, Counter[str]]:
        """What the waiting Workloads of each LocalQueue ask for. It uses what was counted."""
        classes = list(self.pending.requested())
        for info in map(self.framework.handle.workloads.__getitem__, self.in_flight.watched):
            if info.waiting and (
                counted := self.framework.examine(info.local_queue, info.equivalence_key)[0]
            ):
                classes.append((info.local_queue, counted, 1))
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for local_queue, requests, count in classes:
            for pod_set in requests.pod_sets:
                for resource, units in pod_set.total.items():
                    totals[local_queue][resource] += units * count
        return totals
