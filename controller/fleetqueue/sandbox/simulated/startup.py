"""What keeps a pod's containers from starting, found in a kubelet's order."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from fleetqueue.api import conditions
from fleetqueue.api.objects import Json
from fleetqueue.sandbox.simulated import images, references, statuses
from fleetqueue.sandbox.simulated.events import Event

PULL_ERROR_SECONDS = 1.0
FIRST_BACK_OFF, LONGEST_BACK_OFF = 10, 300


class Available(NamedTuple):
    """What a node can get."""

    contents: references.Contents
    missing_images: frozenset[str] = frozenset()


class Waiting(NamedTuple):
    containers: Mapping[str, Json]
    """The `waiting` state of each container that cannot start, by name."""
    events: tuple[Event, ...]
    mounted: bool = True
    changes: float = math.inf
    """When it next differs, if nothing else does."""


def waiting(pod: Json, available: Available, seen: float, now: float) -> Waiting | None:
    """Say why the pod's containers cannot start, or return None if all can."""
    spec = pod["spec"]
    inits = spec.get("initContainers", [])
    queued = {"reason": "PodInitializing" if inits else "ContainerCreating"}
    if not conditions.is_true(pod, statuses.SANDBOX_READY):
        errors = references.mount_errors(pod, available.contents)
        if events := tuple(Event("Warning", "FailedMount", error) for error in errors):
            everyone = {c["name"]: queued for c in (*inits, *spec["containers"])}
            return Waiting(everyone, events, mounted=False)
    for index, container in enumerate(inits):
        if found := _of_container(pod, "initContainers", container, available, seen, now):
            behind = {c["name"]: queued for c in (*inits[index + 1 :], *spec["containers"])}
            return found._replace(containers={**found.containers, **behind})
    each = (_of_container(pod, "containers", c, available, seen, now) for c in spec["containers"])
    if not (blocked := [found for found in each if found]):
        return None
    return Waiting(
        {name: state for found in blocked for name, state in found.containers.items()},
        tuple(event for found in blocked for event in found.events),
        changes=min(found.changes for found in blocked),
    )


def _of_container(
    pod: Json, field: str, container: Json, available: Available, seen: float, now: float
) -> Waiting | None:
    name, image = container["name"], container["image"]
    state = statuses.of_container(pod, name).get("state", {"waiting": {}})
    if "waiting" not in state:
        return None

    def blocked(reason: str, message: str, *events: Event, error: str = "") -> Waiting:
        told = (*events, Event("Warning", "Failed", f"Error: {error or reason}"))
        path = f"spec.{field}{{{name}}}"
        located = tuple(event._replace(field_path=path) for event in told)
        return Waiting({name: {"reason": reason, "message": message}}, located)

    if not (error := images.pull_error(image, available.missing_images)):
        error = references.environment_error(pod, container, available.contents)
        return blocked("CreateContainerConfigError", error, error=error) if error else None
    if container.get("imagePullPolicy") == "Never":
        absent = f'Container image "{image}" is not present with pull policy of Never'
        return blocked("ErrImageNeverPull", absent, Event("Warning", "ErrImageNeverPull", absent))
    last, following = _pulls_around(seen, now)
    tried = state["waiting"].get("reason") in ("ErrImagePull", "ImagePullBackOff")
    if not tried or now < last + PULL_ERROR_SECONDS:
        pulling = Event("Normal", "Pulling", f'Pulling image "{image}"')
        failed = Event("Warning", "Failed", f'Failed to pull image "{image}": {error}')
        found = blocked("ErrImagePull", error, pulling, failed)
        return found._replace(changes=last + PULL_ERROR_SECONDS)
    back_off = Event("Normal", "BackOff", f'Back-off pulling image "{image}"')
    found = blocked("ImagePullBackOff", f"{back_off.message}: ErrImagePull: {error}", back_off)
    return found._replace(changes=following)


def _pulls_around(seen: float, now: float) -> tuple[float, float]:
    """The times of the last attempt and of the next."""
    last, pause = seen, FIRST_BACK_OFF
    while last + pause <= now:
        last, pause = last + pause, min(2 * pause, LONGEST_BACK_OFF)
    return last, last + pause
