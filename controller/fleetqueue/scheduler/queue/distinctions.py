"""Refusals that concern one job, and say nothing of its equivalents or of larger jobs."""

from collections.abc import Collection

from fleetqueue.api.objects import split_key
from fleetqueue.scheduler.plugins.job_anti_affinity import is_avoided_by
from fleetqueue.scheduler.requests import requests_of
from fleetqueue.scheduler.status import Status
from fleetqueue.scheduler.workers import WorkerInfo
from fleetqueue.workload.info import WorkloadInfo


def distinction(info: WorkloadInfo, refusal: Status, workers: Collection[WorkerInfo]) -> str:
    """Its class is to have only jobs that are alike in this. Empty if any class will do."""
    if any(info.key in worker.refused_jobs for worker in workers):
        return info.key
    return "\n".join(sorted(refusal.avoided_by))


def holds_for_larger(
    info: WorkloadInfo, refusal: Status, distinction: str, workers: Collection[WorkerInfo]
) -> bool:
    """True if a later, larger job of its LocalQueue and its distinction would be refused too."""
    if not refusal.is_transient:
        return False
    for worker in workers:
        if worker.ruled_out.is_on_trial(info) or _is_out_of_range(info, worker):
            return False
        for other in worker.with_anti_affinity.values():
            if is_avoided_by(info, other) and other.avoid not in distinction.split("\n"):
                return False
    return True


def _is_out_of_range(info: WorkloadInfo, worker: WorkerInfo) -> bool:
    config, namespace = worker.cluster.queue_config, split_key(info.key)[0]
    if namespace not in config.limit_ranges_in:
        return False
    try:
        return bool(requests_of(info.equivalence_key, namespace, config).violation)
    except ValueError:
        return True
