"""A pod's status, spelt as a kubelet spells it."""

from collections.abc import Mapping
from typing import NamedTuple

from fleetqueue.api import conditions
from fleetqueue.api.objects import Json, clone, dig
from fleetqueue.api.times import format_time

SANDBOX_READY = "PodReadyToStartContainers"

_FIELDS = {"initContainers": "initContainerStatuses", "containers": "containerStatuses"}
_NEVER_RAN = {
    "exitCode": 137,
    "reason": "ContainerStatusUnknown",
    "message": "The container could not be located when the pod was terminated",
}


class Exit(NamedTuple):
    code: int
    reason: str = ""
    """If the code does not say it."""


def of_container(pod: Json, name: str) -> Json:
    """Return a container's status, which is empty if it has none yet."""
    listed = (each for field in _FIELDS.values() for each in dig(pod, "status", field) or ())
    return next((each for each in listed if each["name"] == name), {})


def restarts(pod: Json) -> int:
    listed = dig(pod, "status", "containerStatuses") or ()
    return max((each["restartCount"] for each in listed), default=0)


def started(pod: Json, now: float, waiting: Mapping[str, Json], *, mounted: bool = True) -> Json:
    """Every container that is not `waiting` has started. Init containers take no time."""
    status = clone(pod["status"])
    for field, listed in _FIELDS.items():
        for container in pod["spec"].get(field, ()):
            name = container["name"]
            current = of_container(pod, name)
            if name in waiting:
                current = _container(container, {"waiting": waiting[name]})
            elif not current or "waiting" in current["state"]:
                current = _container(container, {"running": {"startedAt": format_time(now)}})
                if field == "initContainers" and container.get("restartPolicy") != "Always":
                    current = _exited(current, Exit(0), now) | {"ready": True}
            others = [each for each in status.get(listed, ()) if each["name"] != name]
            status[listed] = [*others, current]
    return _summed_up(pod, status, "Pending" if waiting else "Running", now, mounted)


def restarted(pod: Json, exits: Mapping[str, Exit], now: float) -> Json:
    status = clone(pod["status"])
    for each in status["containerStatuses"]:
        each["lastState"] = _exited(each, exits[each["name"]], now)["state"]
        each["state"] = {"running": {"startedAt": format_time(now)}}
        each["restartCount"] += 1
    return _summed_up(pod, status, "Running", now, mounted=True)


def ended(pod: Json, exits: Mapping[str, Exit], now: float) -> Json:
    """Return the status of a pod that has ended. A sidecar that `exits` lacks stops cleanly."""
    status = clone(pod["status"])
    for field in _FIELDS.values():
        for each in status.get(field, ()):
            if "running" in each["state"]:
                each.update(_exited(each, exits.get(each["name"], Exit(0)), now))
            elif "waiting" in each["state"] and conditions.is_true(pod, "Initialized"):
                each["state"] = {"terminated": _NEVER_RAN}
    failed = status["phase"] != "Running" or any(each.code for each in exits.values())
    return _summed_up(pod, status, "Failed" if failed else "Succeeded", now, mounted=False)


def with_condition(status: Json, kind: str, holds: bool, now: float, **why: str) -> Json:
    listed = status.get("conditions", [])
    old: Json = next((each for each in listed if each["type"] == kind), {})
    since = old.get("lastTransitionTime") if old.get("status") == str(holds) else format_time(now)
    new = {"type": kind, "status": str(holds), "lastProbeTime": None, "lastTransitionTime": since}
    changed = [new | why if each is old else each for each in listed]
    return status | {"conditions": changed if old else [*listed, new | why]}


def _container(container: Json, state: Json) -> Json:
    names = {"name": container["name"], "image": container["image"], "imageID": ""}
    alive = {"ready": "running" in state, "started": "running" in state}
    return {**names, **alive, "state": state, "lastState": {}, "restartCount": 0}


def _exited(status: Json, how: Exit, now: float) -> Json:
    terminated = {
        "exitCode": how.code,
        "reason": how.reason or ("Error" if how.code else "Completed"),
        "startedAt": dig(status, "state", "running", "startedAt"),
        "finishedAt": format_time(now),
    }
    return status | {"ready": False, "started": False, "state": {"terminated": terminated}}


def _summed_up(pod: Json, status: Json, phase: str, now: float, mounted: bool) -> Json:
    """Add the phase and the conditions that follow from the containers' states."""
    inits = status.get("initContainerStatuses", ())
    incomplete = [each["name"] for each in inits if "waiting" in each["state"]]
    sidecars = [c for c in pod["spec"].get("initContainers", ()) if c.get("restartPolicy")]
    serving = (c["name"] for c in (*sidecars, *pod["spec"]["containers"]))
    unready = [name for name in serving if not of_container({"status": status}, name).get("ready")]
    initialized, ready = {}, {}
    if incomplete:
        message = f"containers with incomplete status: [{' '.join(incomplete)}]"
        initialized = {"reason": "ContainersNotInitialized", "message": message}
    if phase in ("Succeeded", "Failed"):
        ready = {"reason": "PodFailed" if phase == "Failed" else "PodCompleted"}
    elif unready:
        message = f"containers with unready status: [{' '.join(unready)}]"
        ready = {"reason": "ContainersNotReady", "message": message}
    status = {"startTime": format_time(now), **status, "phase": phase}
    status = with_condition(status, SANDBOX_READY, mounted, now)
    status = with_condition(status, "Initialized", not incomplete, now, **initialized)
    status = with_condition(status, "Ready", not ready, now, **ready)
    return with_condition(status, "ContainersReady", not ready, now, **ready)
