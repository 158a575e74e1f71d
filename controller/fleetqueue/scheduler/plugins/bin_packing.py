"""Prefers the fullest worker under Pack and the emptiest under Spread, plus the worker's weight."""

from fleetqueue.api.quantity import ratio
from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.shortlist import Shortlist
from fleetqueue.scheduler.workers import WorkerInfo


class BinPacking(Plugin):
    def score(
        self, workload: QueuedWorkload, worker: WorkerInfo, assignment: Assignment | None
    ) -> float:
        percent = 100 * _fill(worker, assignment) if assignment else 0
        return worker.status.spec.weight + (percent if self.handle.strategy == "Pack" else -percent)

    def max_scores(self, workload: QueuedWorkload, shortlist: Shortlist) -> list[float]:
        table, rows, fills = shortlist.table, shortlist.rows, [0.0] * len(shortlist.rows)
        for fr, units in shortlist.choice.usage.items():
            if units:
                available, capacity = table.available[fr], table.capacity[fr]
                fills = [  # max() would double the cost
                    share
                    if (share := 1 - (available[row] - units) / capacity[row]) > fill
                    else fill
                    for row, fill in zip(rows, fills, strict=True)
                ]
        weights, sign = table.weights, 100 if self.handle.strategy == "Pack" else -100
        return [weights[row] + sign * fill for row, fill in zip(rows, fills, strict=True)]


def _fill(worker: WorkerInfo, assignment: Assignment) -> float:
    """The share of the scarcest resource that would be in use with the job there."""
    queue, fill = worker.cluster.quota[assignment.queue], 0.0
    for fr, units in assignment.usage.items():
        if units:
            fill = max(fill, 1 - ratio(queue.available(fr) - units, queue.capacity(fr)))
    return min(fill, 1)
