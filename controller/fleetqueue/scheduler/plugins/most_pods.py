"""With partial admission, prefers the worker that can run most of the job's pods."""

from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.shortlist import Shortlist
from fleetqueue.scheduler.workers import WorkerInfo


class MostPods(Plugin):
    def score(
        self, workload: QueuedWorkload, worker: WorkerInfo, assignment: Assignment | None
    ) -> float:
        return assignment.pods if assignment else 0

    def max_scores(self, workload: QueuedWorkload, shortlist: Shortlist) -> float:
        return workload.requests.pods
