"""Sums over the Workloads that wait, in the queue or in flight, for metrics and queue status."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from fleetqueue.scheduler.framework import Framework
from fleetqueue.scheduler.inflight import InFlight
from fleetqueue.scheduler.plan import Mode
from fleetqueue.scheduler.queue.pending import EquivalenceClass, PendingWorkloads
from fleetqueue.scheduler.queue.requested import Requested
from fleetqueue.scheduler.status import Code
from fleetqueue.workload.info import Rank


@dataclass(frozen=True)
class Backlog:
    pending: PendingWorkloads
    in_flight: InFlight
    framework: Framework

    def refused(self) -> Counter[str]:
        """How many Workloads of each LocalQueue are set aside until something changes."""
        counts = self.pending.refused()
        for each in self._waiting_their_turn():
            counts[each.local_queue] -= len(each.ranks) - len(each.untold)
        return counts

    def _waiting_their_turn(self) -> list[EquivalenceClass]:
        """Those behind a preemptor in their queue, or whose quota is free but kept for another."""
        local, workloads = self.framework.handle.local, self.framework.handle.workloads
        config = local.queue_config
        preemptors = {
            key: attempt.plan.assignment.queue
            for key, attempt in self.in_flight.watched.items()
            if attempt.plan.mode is Mode.PREEMPT and attempt.plan.assignment
        }
        first: dict[str, Rank] = {}
        for key, queue in preemptors.items():
            first[queue] = min(workloads[key].rank, first.get(queue, workloads[key].rank))

        def waits_its_turn(each: EquivalenceClass) -> bool:
            queue, status = each.cluster_queue, each.status
            if status is None or status.code is not Code.NO_CAPACITY:
                return False
            is_behind = queue in first and first[queue] < each.ranks[0]
            is_free = any(local.quota[queue].fits({fr: n}) for fr, n in status.missing or ())
            return is_behind or status.plugin == local.kept.name or (is_free and bool(first))

        near = {q for queue in {*first, *local.kept.owners} for q in local.quota.relatives(queue)}
        queues = (queue for queue in near | first.keys() if not config.is_strict(queue))
        with local.without(preemptors):
            classes = (each for queue in queues for each in self.pending.classes_in(queue))
            return list(filter(waits_its_turn, classes))

    def requested(self) -> dict[str, Counter[str]]:
        """What the waiting Workloads of each LocalQueue ask for. It uses what was counted."""
        in_flight = Requested()
        for info in map(self.framework.handle.workloads.__getitem__, self.in_flight.watched):
            if info.waiting:
                counted, _ = self.framework.examine(info.local_queue, info.equivalence_key)
                in_flight.count(info.local_queue, counted, 1)
        totals = defaultdict(Counter, self.pending.requested.totals())
        for local_queue, more in in_flight.totals().items():
            totals[local_queue].update(more)
        return totals
