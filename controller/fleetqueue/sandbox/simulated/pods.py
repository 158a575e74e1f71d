"""What a simulated node does next with a pod."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from fleetqueue.api import conditions
from fleetqueue.api.objects import Json, dig, is_deleting
from fleetqueue.sandbox.simulated import kills, startup, statuses
from fleetqueue.sandbox.simulated.events import Event
from fleetqueue.sandbox.simulated.scripts import script_of
from fleetqueue.sandbox.simulated.statuses import Exit

TERMINATION_SECONDS = 0.3
RESTART_SECONDS = 1.0
TERMINATED, KILLED = Exit(143), Exit(137)
OUT_OF_MEMORY = Exit(137, kills.OUT_OF_MEMORY)
LOST = Exit(255, "Unknown")
"""How containerd reports a container that it finds dead after a reboot."""

_LOW_MEMORY = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 64Mi. "
_REBOOTED = Event(
    "Normal", "SandboxChanged", "Pod sandbox changed, it will be killed and re-created."
)
_NOT_READY = Event("Warning", "NodeNotReady", "Node is not ready", component="node-controller")


@dataclass(frozen=True)
class Times:
    """When the node saw things happen. A pod's own timestamps are too coarse for short runs."""

    seen: float
    started: float
    """Of the containers that now run."""
    deleted: float | None = None
    kill_asked: float = -math.inf
    node_stopped: float = -math.inf


@dataclass(frozen=True)
class Decision:
    status: Json | None = None
    events: tuple[Event, ...] = ()
    wake_at: float = math.inf
    ended: float = math.inf
    """When the containers that ran stopped printing."""
    remove: bool = False
    """The pod has stopped, so its deletion can complete."""


class _End(NamedTuple):
    time: float
    exits: Mapping[str, Exit]
    restarts: bool = False
    events: tuple[Event, ...] = ()
    evicted: bool = False


def has_ended(pod: Json) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def decide(pod: Json, times: Times, available: startup.Available, now: float) -> Decision:
    if has_ended(pod):
        remove = is_deleting(pod) and pod["metadata"].get("deletionGracePeriodSeconds")
        return Decision(remove=bool(remove))
    warnings: tuple[Event, ...] = ()
    try:
        kill = kills.kill_of(pod)
    except ValueError as error:
        kill, warnings = None, (Event("Warning", "InvalidAnnotation", str(error)),)
    if pod["status"]["phase"] == "Running":
        decision = _run(pod, times, kill, now)
    else:
        decision = _start(pod, times, available, now)
    status = None if decision.status == pod["status"] else decision.status
    return replace(decision, status=status, events=warnings + decision.events)


def decide_while_stopped(pod: Json, now: float) -> Decision:
    """Mark a pod as not ready. The node controller would, had it found the node silent itself."""
    if not conditions.is_true(pod, "Ready"):
        return Decision()
    return Decision(statuses.with_condition(pod["status"], "Ready", False, now), (_NOT_READY,))


def _start(pod: Json, times: Times, available: startup.Available, now: float) -> Decision:
    if times.deleted is not None:
        return Decision(statuses.ended(pod, _all(pod, TERMINATED), now))
    if waiting := startup.waiting(pod, available, times.seen, now):
        status = statuses.started(pod, now, waiting.containers, mounted=waiting.mounted)
        return Decision(status, waiting.events, waiting.changes)
    return Decision(statuses.started(pod, now, {}))


def _run(pod: Json, times: Times, kill: kills.Kill | None, now: float) -> Decision:
    end = min(_possible_ends(pod, times, kill), key=lambda each: each.time)
    if now < end.time:
        # The node controller takes Ready away when heartbeats are late, and never gives it back.
        ready = conditions.is_true(pod, "Ready")
        return Decision(None if ready else statuses.started(pod, now, {}), wake_at=end.time)
    status = (statuses.restarted if end.restarts else statuses.ended)(pod, end.exits, now)
    if end.evicted:
        why = {"reason": "TerminationByKubelet", "message": _LOW_MEMORY}
        status = statuses.with_condition(status, "DisruptionTarget", True, now, **why)
        status |= {"reason": kills.EVICTED, "message": _LOW_MEMORY}
    return Decision(status, end.events, ended=end.time)


def _possible_ends(pod: Json, times: Times, kill: kills.Kill | None) -> Iterator[_End]:
    policy = pod["spec"].get("restartPolicy")
    revives = policy != "Never" and times.deleted is None
    scripts = {c["name"]: script_of(c, pod) for c in pod["spec"]["containers"]}
    exits = {name: Exit(script.exit_code) for name, script in scripts.items()}
    done = times.started + max(script.seconds for script in scripts.values())
    if policy == "Never" or (policy == "OnFailure" and not any(e.code for e in exits.values())):
        yield _End(done, exits)
    elif revives:
        yield _End(done + RESTART_SECONDS, exits, restarts=True)
    if times.deleted is not None:
        yield _termination(pod, times.deleted)
    if times.node_stopped >= times.started:
        yield _End(times.node_stopped, _all(pod, LOST), revives, (_REBOOTED,) * revives)
    if kill and kill.reason == kills.EVICTED:
        due = max(times.kill_asked, times.started + (kill.after or 0))
        yield _End(due, _all(pod, KILLED), events=_eviction_events(pod), evicted=True)
    elif kill:
        yield _End(_out_of_memory_at(pod, times, kill), _all(pod, OUT_OF_MEMORY), revives)


def _out_of_memory_at(pod: Json, times: Times, kill: kills.Kill) -> float:
    if times.kill_asked > times.started or not statuses.restarts(pod):
        return max(times.kill_asked, times.started + (kill.after or 0))
    return math.inf if kill.after is None else times.started + max(kill.after, RESTART_SECONDS)


def _termination(pod: Json, deleted: float) -> _End:
    containers = pod["spec"]["containers"]
    pre_stop = max(dig(c, "lifecycle", "preStop", "sleep", "seconds") or 0 for c in containers)
    wanted = pre_stop + TERMINATION_SECONDS
    grace = pod["metadata"].get("deletionGracePeriodSeconds", 0)
    return _End(deleted + min(wanted, grace), _all(pod, TERMINATED if wanted <= grace else KILLED))


def _eviction_events(pod: Json) -> tuple[Event, ...]:
    stopping = (
        Event("Normal", "Killing", f"Stopping container {name}", f"spec.containers{{{name}}}")
        for name in _all(pod, KILLED)
    )
    return Event("Warning", kills.EVICTED, _LOW_MEMORY), *stopping


def _all(pod: Json, how: Exit) -> dict[str, Exit]:
    return {container["name"]: how for container in pod["spec"]["containers"]}
