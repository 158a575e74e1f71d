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

    def max_scores(self, workload: QueuedWorkload, shortlist: Shortlist) -> list[float]:
        usage = shortlist.choice.usage
        return [not (q.has_cohort and q.node.borrowing_depth(usage)) for q in shortlist.queues]
