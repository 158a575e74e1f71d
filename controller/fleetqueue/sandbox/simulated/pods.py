"""What a simulated node does with a pod. Nothing is run: commands are only read."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from fleetqueue.api.objects import Json, dig, is_deleting
from fleetqueue.api.times import format_time

DEFAULT_SECONDS = 2.0
TERMINATION_SECONDS = 0.3
RESTART_SECONDS = 1.0
TERMINATED, KILLED = 143, 137

_SLEEP = re.compile(r"\bsleep\s+(?:(inf)(?:inity)?|([0-9]*\.?[0-9]+)([smhd]?))\b")
_EXIT = re.compile(r"\bexit\s+([0-9]{1,9})\b")
_ECHO = re.compile(r"""\becho\s+((?:"[^"]*"|'[^']*'|[^;&|\n"'])*)""")
_QUOTED = re.compile(r"""(["'])(.*?)\1""", re.DOTALL)
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Script(NamedTuple):
    seconds: float
    exit_code: int


class LogLine(NamedTuple):
    time: float
    text: str


@dataclass(frozen=True)
class WriteStatus:
    status: Json


@dataclass(frozen=True)
class WakeAt:
    time: float


@dataclass(frozen=True)
class Remove:
    """The pod has stopped, so its deletion can complete."""


def script_of(container: Json) -> Script:
    text = _command_line(container)
    sleeps = _sleeps(text)
    code = _EXIT.search(text)
    return Script(sum(sleeps) if sleeps else DEFAULT_SECONDS, int(code[1]) % 256 if code else 0)


def log_of(pod: Json, container: str, started: float) -> list[LogLine]:
    """A line that says what the node is, then each `echo` at the time that it is reached."""
    spec = pod["spec"]
    containers = (*spec["containers"], *spec.get("initContainers", ()))
    text = next((_command_line(c) for c in containers if c["name"] == container), "")
    lines = [LogLine(started, f"[{spec['nodeName']} runs nothing; it acts out echo and sleep]")]
    for echo in _ECHO.finditer(text):
        reached = started + sum(_sleeps(text[: echo.start()]))
        lines.append(LogLine(reached, _QUOTED.sub(r"\2", echo[1].strip())))
    return lines


def _command_line(container: Json) -> str:
    return " ".join([*container.get("command", ()), *container.get("args", ())])


def _sleeps(text: str) -> list[float]:
    return [
        math.inf if forever else float(number) * _UNITS[unit]
        for forever, number, unit in _SLEEP.findall(text)
    ]


def decide(
    pod: Json, started: float, deleted: float | None, now: float
) -> WriteStatus | WakeAt | Remove | None:
    """`started` and `deleted` are when the node first saw the pod, and its deletion."""
    phase = dig(pod, "status", "phase")
    if phase in ("Succeeded", "Failed"):
        waiting = is_deleting(pod) and pod["metadata"].get("deletionGracePeriodSeconds")
        return Remove() if waiting else None
    if phase != "Running" and deleted is None:
        return WriteStatus(_status(pod, started, now))

    scripts = [script_of(container) for container in pod["spec"]["containers"]]
    seconds = max(script.seconds for script in scripts)
    policy = pod["spec"].get("restartPolicy")
    fails = any(script.exit_code for script in scripts)
    repeats = policy == "Always" or (policy == "OnFailure" and fails)
    restarts = max(
        (c["restartCount"] for c in pod["status"].get("containerStatuses", ())), default=0
    )
    ends = started + ((restarts + 1) * (seconds + RESTART_SECONDS) if repeats else seconds)

    if deleted is not None:
        delay, code = _termination(pod)
        if repeats or deleted + delay < ends:
            if now < deleted + delay:
                return WakeAt(deleted + delay)
            return WriteStatus(_status(pod, started, now, restarts, [code] * len(scripts)))
    if now < ends:
        return WakeAt(ends) if math.isfinite(ends) else None
    if repeats:
        return WriteStatus(_status(pod, started, now, restarts + 1))
    return WriteStatus(_status(pod, started, now, restarts, [s.exit_code for s in scripts]))


def _termination(pod: Json) -> Script:
    containers = pod["spec"]["containers"]
    pre_stop = max(dig(c, "lifecycle", "preStop", "sleep", "seconds") or 0 for c in containers)
    wanted = pre_stop + TERMINATION_SECONDS
    grace = pod["metadata"].get("deletionGracePeriodSeconds", 0)
    return Script(wanted, TERMINATED) if wanted <= grace else Script(grace, KILLED)


def _status(
    pod: Json, started: float, now: float, restarts: int = 0, codes: list[int] | None = None
) -> Json:
    """The status of a running pod or, given its containers' exit codes, of one that has ended."""
    running = codes is None
    start, end = format_time(started), format_time(now)

    def describe(container: Json, code: int | None, count: int) -> Json:
        state: Json = {"running": {"startedAt": start}}
        if code is not None:
            outcome = {"exitCode": code, "reason": "Error" if code else "Completed"}
            state = {"terminated": {**outcome, "startedAt": start, "finishedAt": end}}
        names = {"name": container["name"], "image": container.get("image", ""), "imageID": ""}
        alive = {"ready": code is None, "started": code is None}
        return {**names, **alive, "state": state, "restartCount": count}

    ready = {"status": str(running), "lastTransitionTime": start if running else end}
    ours = {
        "Initialized": {"status": "True", "lastTransitionTime": start},
        "ContainersReady": ready,
        "Ready": ready,
    }
    others = [c for c in pod["status"].get("conditions", ()) if c["type"] not in ours]
    return {
        **pod["status"],
        "phase": "Running" if codes is None else "Failed" if any(codes) else "Succeeded",
        "startTime": start,
        "conditions": others + [{"type": kind, **fields} for kind, fields in ours.items()],
        "initContainerStatuses": [
            describe(c, None if running and c.get("restartPolicy") == "Always" else 0, 0)
            for c in pod["spec"].get("initContainers", ())
        ],
        "containerStatuses": [
            describe(container, codes[index] if codes else None, restarts)
            for index, container in enumerate(pod["spec"]["containers"])
        ],
    }
