"""Chooses the pod and the container whose log a run shows."""

from collections.abc import Collection, Sequence

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, dig, is_deleting, labels_of
from fleetqueue.integrations.job import Job
from fleetqueue.nodes.pod_runs import PodRun, containers
from fleetqueue.workload.model import Workload

__all__ = ["choose", "containers", "default_pod", "some_of"]

MAX_NAMED = 10
LAUNCHER = "launcher"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


def has_started(pod: Json) -> bool:
    return dig(pod, "status", "phase") in ("Running", "Succeeded", "Failed")


def choose(
    own: Sequence[Json],
    workload: Workload,
    job: Job,
    name: str | None = None,
    rank: int | None = None,
    *,
    can_wait: bool = False,
) -> Json | None:
    """None if the pod is yet to come. Raises LookupError, with the message for the user."""
    if name:
        by_name = {pod["metadata"]["name"]: pod for pod in own}
        if name not in by_name:
            raise LookupError(f'The run has no pod "{name}"; it has {some_of(sorted(by_name))}')
        return by_name[name]
    candidates = _leading(own, workload, job) if rank is None else _of_rank(own, workload, rank)
    return default_pod(candidates, can_wait=can_wait) if candidates else None


def some_of(values: Collection[object]) -> str:
    return ", ".join(map(str, [*values][:MAX_NAMED])) + ", ..." * (len(values) > MAX_NAMED)


def _of_rank(own: Sequence[Json], workload: Workload, rank: int) -> list[Json]:
    ranks = [PodRun.of(pod).rank(workload) for pod in own]
    known = sorted({each for each in ranks if each is not None})
    if not known:
        named = some_of(sorted(pod["metadata"]["name"] for pod in own))
        raise LookupError(f"The run's pods have no ranks; choose one by its name: {named}")
    if rank not in known and (rank >= sum(workload.sizes.values()) or not workload.may_run):
        raise LookupError(f"The run has no pod of rank {rank}; it has {some_of(known)}")
    return [pod for pod, its in zip(own, ranks, strict=True) if its == rank]


def _leading(own: Sequence[Json], workload: Workload, job: Job) -> Sequence[Json]:
    """Those of the first pod set that has any. An MPIJob's workers print nothing of the job."""
    own = job.speaking(own) or own
    for name in workload.sizes:
        found = [pod for pod in own if labels_of(pod).get(names.POD_SET_LABEL) == name]
        if found or (name == LAUNCHER and workload.may_run):
            return found
    return own


def default_pod(pods: Sequence[Json], *, can_wait: bool = False) -> Json:
    """Choose the oldest running pod, which is a stable choice, or else the last that ended."""
    # Pods start in any order, and it is the first of a gang that reports its progress.
    if can_wait and (first := next(filter(_is_first_and_alive, pods), None)):
        return first
    by_age = sorted(pods, key=lambda p: (p["metadata"]["creationTimestamp"], p["metadata"]["name"]))
    running = [p for p in by_age if dig(p, "status", "phase") == "Running" and not is_deleting(p)]
    return running[0] if running else next(filter(has_started, reversed(by_age)), by_age[0])


def _is_first_and_alive(pod: Json) -> bool:
    alive = dig(pod, "status", "phase") in ("Pending", "Running") and not is_deleting(pod)
    return alive and annotations_of(pod).get(COMPLETION_INDEX) == "0"
