"""Spreads an array: of equally good workers, each job takes the one with the fewest of it."""

from fleetqueue.api import names
from fleetqueue.api.objects import split_key
from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.shortlist import Shortlist
from fleetqueue.scheduler.workers import WorkerInfo

_LABEL = f'"{names.ARRAY_LABEL}":"'


class ArraySpread(Plugin):
    def score(
        self, workload: QueuedWorkload, worker: WorkerInfo, assignment: Assignment | None
    ) -> float:
        info = workload.info
        if (start := info.job_labels.find(_LABEL)) < 0:
            return 0
        array = info.job_labels[start : info.job_labels.find('"', start + len(_LABEL)) + 1]
        neighbours = worker.assigned.get(split_key(info.key)[0], {})
        siblings = sum(
            array in other.job_labels for k, other in neighbours.items() if k != info.key
        )
        # Weights are whole numbers, so a worker that the administrator prefers stays first.
        return worker.status.spec.weight - siblings / (siblings + 1)

    def max_scores(self, workload: QueuedWorkload, shortlist: Shortlist) -> float | list[float]:
        if _LABEL not in workload.info.job_labels:
            return 0
        return [self.score(workload, worker, None) for worker in shortlist.workers]
