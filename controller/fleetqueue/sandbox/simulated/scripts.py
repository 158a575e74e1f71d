"""What a container's command would do. Nothing is run: commands are only read."""

import math
import re
from typing import NamedTuple

from fleetqueue.api import names
from fleetqueue.api.objects import Json, dig

DEFAULT_SECONDS = 2.0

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


def script_of(container: Json, pod: Json | None = None) -> Script:
    text = _command_line(container, pod or {})
    sleeps = _sleeps(text)
    code = _EXIT.search(text)
    return Script(sum(sleeps) if sleeps else DEFAULT_SECONDS, int(code[1]) % 256 if code else 0)


def log_of(pod: Json, container: str, started: float) -> list[LogLine]:
    """A line that says what the node is, then each `echo` at the time that it is reached."""
    spec = pod["spec"]
    containers = (*spec["containers"], *spec.get("initContainers", ()))
    text = next((_command_line(c, pod) for c in containers if c["name"] == container), "")
    lines = [LogLine(started, f"[{spec['nodeName']} runs nothing; it acts out echo and sleep]")]
    for echo in _ECHO.finditer(text):
        reached = started + sum(_sleeps(text[: echo.start()]))
        lines.append(LogLine(reached, _QUOTED.sub(r"\2", echo[1].strip())))
    return lines


def _command_line(container: Json, pod: Json) -> str:
    """For a pod of `submit --script`, that script."""
    script = dig(pod, "metadata", "annotations", names.SCRIPT_ANNOTATION)
    return str(script or " ".join([*container.get("command", ()), *container.get("args", ())]))


def _sleeps(text: str) -> list[float]:
    return [
        math.inf if forever else float(number) * _UNITS[unit]
        for forever, number, unit in _SLEEP.findall(text)
    ]
