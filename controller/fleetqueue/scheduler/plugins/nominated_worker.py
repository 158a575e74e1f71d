"""Prefers the worker that a Workload is nominated to, since moving its copy costs writes."""

from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.shortlist import Shortlist
from fleetqueue.scheduler.workers import WorkerInfo


class NominatedWorker(Plugin):
    def score(
        self, workload: QueuedWorkload, worker: WorkerInfo, assignment: Assignment | None
    ) -> float:
        return worker.name in workload.nominated

    def max_scores(self, workload: QueuedWorkload, shortlist: Shortlist) -> float:
        return bool(workload.nominated)
