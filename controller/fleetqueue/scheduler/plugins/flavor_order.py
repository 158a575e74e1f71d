"""Prefers a worker that has the flavor which the manager's ClusterQueue would choose first."""

from fleetqueue.scheduler.flavor_assigner import MAX_COMBINATIONS, Assignment
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.shortlist import Shortlist
from fleetqueue.scheduler.workers import WorkerInfo


class FlavorOrder(Plugin):
    def score(
        self, workload: QueuedWorkload, worker: WorkerInfo, assignment: Assignment | None
    ) -> float:
        borrows, position = workload.preference
        return -(borrows * MAX_COMBINATIONS**2 + position)

    def max_scores(self, workload: QueuedWorkload, shortlist: Shortlist) -> float:
        return self.score(workload, shortlist.table.workers[0], None)
