"""Chooses the pod and the container whose log a run shows."""

from collections.abc import Sequence

from fleetqueue.api.objects import Json, annotations_of, dig, is_deleting

DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


def has_started(pod: Json) -> bool:
    return dig(pod, "status", "phase") in ("Running", "Succeeded", "Failed")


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


def containers(pod: Json) -> list[str]:
    """List the names of a pod's containers, the default one first."""
    spec = pod["spec"]
    listed = [c["name"] for c in (*spec["containers"], *spec.get("initContainers", ()))]
    return sorted(listed, key=lambda name: name != annotations_of(pod).get(DEFAULT_CONTAINER))
