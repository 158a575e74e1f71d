"""Prefers the worker on which a job that names a topology level would be closest together."""

import math

from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.shortlist import Shortlist
from fleetqueue.scheduler.workers import WorkerInfo

_MORE_THAN_ANY = 10**6


class TightTopology(Plugin):
    def score(
        self, workload: QueuedWorkload, worker: WorkerInfo, assignment: Assignment | None
    ) -> float:
        if not workload.requests.names_a_level:
            return 0
        if not (assignment and assignment.spread):
            return -math.inf  # its nodes are unknown
        levels, domains, nodes = assignment.spread
        return -((levels * _MORE_THAN_ANY + domains) * _MORE_THAN_ANY + nodes)

    def max_scores(self, workload: QueuedWorkload, shortlist: Shortlist) -> float:
        return 0
