"""Prefers a worker on which the job borrows no quota, since borrowed quota can be reclaimed."""

from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.shortlist import Shortlist
from fleetqueue.scheduler.workers import WorkerInfo


class NoBorrowing(Plugin):
    def score(
        self, workload: QueuedWorkload, worker: WorkerInfo, assignment: Assignment | None
    ) -> float:
        return not (assignment and assignment.borrows)

    def max_scores(self, workload: QueuedWorkload, shortlist: Shortlist) -> float | list[float]:
        return (
            [not each for each in shortlist.borrowing_depths] if shortlist.table.has_cohorts else 1
        )
