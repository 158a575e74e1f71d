"""Prefers any worker to one that has left a copy unanswered and admitted nothing since."""

from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.shortlist import Shortlist
from fleetqueue.scheduler.workers import WorkerInfo


class SlowWorker(Plugin):
    def score(
        self, workload: QueuedWorkload, worker: WorkerInfo, assignment: Assignment | None
    ) -> float:
        return not worker.slow

    def max_scores(self, workload: QueuedWorkload, shortlist: Shortlist) -> float:
        return True
