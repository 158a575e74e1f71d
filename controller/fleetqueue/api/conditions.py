"""Reading and setting the conditions of an object's status."""

from typing import NamedTuple

from fleetqueue.api.objects import Json, dig
from fleetqueue.api.times import format_time, parse_time

ACTIVE = "Active"
QUOTA_RESERVED = "QuotaReserved"
ADMITTED = "Admitted"
EVICTED = "Evicted"
PREEMPTED = "Preempted"
REQUEUED = "Requeued"
DEACTIVATION_TARGET = "DeactivationTarget"
FINISHED = "Finished"
# The Workload stays on a lost worker, with no deadline.
WORKER_UNREACHABLE = "WorkerUnreachable"
# The job was adopted on a worker, and its queue cannot be charged for all that it uses.
UNCHARGED = "Uncharged"

# Reasons of a MultiKueueCluster's Active condition, where it can be reached.
WATCH_FAILED = "WatchFailed"
PARTLY_WATCHED = "SomeWatchesFailed"

MAX_MESSAGE = 4096


class State(NamedTuple):
    """What a condition says."""

    holds: bool
    reason: str
    message: str


def find(obj: Json, kind: str) -> Json | None:
    listed: list[Json] = dig(obj, "status", "conditions") or []
    for condition in listed:
        if condition.get("type") == kind:
            return condition
    return None


def find_true(obj: Json, kind: str) -> Json | None:
    condition = find(obj, kind)
    return condition if condition and condition.get("status") == "True" else None


def is_true(obj: Json, kind: str) -> bool:
    condition = find(obj, kind)
    return condition is not None and condition.get("status") == "True"


def state_of(obj: Json, kind: str) -> State | None:
    found = find(obj, kind)
    if found is None:
        return None
    return State(found.get("status") == "True", found.get("reason", ""), found.get("message", ""))


def since(obj: Json, kind: str) -> float:
    """When a condition last changed; the epoch if it is absent."""
    changed = dig(find(obj, kind), "lastTransitionTime")
    return parse_time(changed) if changed else 0.0


def set_state(obj: Json, kind: str, state: State, now: float) -> None:
    """Set a condition in place. Its time moves only when its status does."""
    status = str(state.holds)
    condition = find(obj, kind)
    if condition is None:
        condition = {"type": kind}
        obj.setdefault("status", {}).setdefault("conditions", []).append(condition)
    if condition.get("status") != status:
        condition["lastTransitionTime"] = format_time(now)
    condition.update(status=status, reason=state.reason, message=state.message[:MAX_MESSAGE])
    if generation := obj["metadata"].get("generation"):
        condition["observedGeneration"] = generation


def remove(obj: Json, kind: str) -> None:
    if condition := find(obj, kind):
        obj["status"]["conditions"].remove(condition)
