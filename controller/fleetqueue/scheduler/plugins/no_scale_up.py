"""Prefers a worker on whose nodes the job fits now to one that must first add nodes."""

from fleetqueue.scheduler import awaited_nodes
from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.shortlist import Shortlist
from fleetqueue.scheduler.workers import WorkerInfo


class NoScaleUp(Plugin):
    def score(
        self, workload: QueuedWorkload, worker: WorkerInfo, assignment: Assignment | None
    ) -> float:
        return awaited_nodes.has_nodes(workload.info.key, worker, assignment)

    def max_scores(self, workload: QueuedWorkload, shortlist: Shortlist) -> float:
        return True
