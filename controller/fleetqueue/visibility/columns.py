"""The columns of the fleet view, for kubectl and for our own commands alike."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from fleetqueue.api.objects import Json, dig
from fleetqueue.api.times import parse_time
from fleetqueue.api.view import Certainty
from fleetqueue.visibility.runs import job_name

# Control characters, and those that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Column(NamedTuple):
    name: str
    description: str
    value: Callable[[Json, float], object]
    """From the object and the time."""
    wide: bool = False


def printable(text: str) -> str:
    """Escape control characters, which leaves one line that cannot steer a terminal."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def cells(columns: Sequence[Column], obj: Json, now: float) -> list[str]:
    values = (column.value(obj, now) for column in columns)
    return ["" if value is None else printable(str(value)) for value in values]


def age(timestamp: str, now: float) -> str:
    seconds = max(int(now - parse_time(timestamp)), 0)
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def time_until(timestamp: str, now: float) -> str:
    """Rounded up, such as `2h10m`. Empty once it has come."""
    minutes = max(math.ceil((parse_time(timestamp) - now) / 60), 0)
    if minutes >= 48 * 60:
        days, hours = divmod(math.ceil(minutes / 60), 24)
        return f"{days}d" + f"{hours}h" * bool(hours)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h" * bool(hours) + f"{minutes}m" * bool(minutes)


def amounts(requests: Json | None) -> str:
    return ",".join(f"{name}={amount}" for name, amount in (requests or {}).items())


def reserved(quotas: Iterable[Json]) -> str:
    """Format reserved and nominal quota, such as `a100: cpu 2/64, nvidia.com/gpu 4/8`."""
    return "; ".join(map(": ".join, by_flavor(quotas)))


def by_flavor(quotas: Iterable[Json]) -> list[tuple[str, str]]:
    groups = groupby(quotas, lambda quota: quota["flavor"])
    return [(flavor, ", ".join(map(_fraction, group))) for flavor, group in groups]


def flavors(run: Json) -> str:
    return ",".join(run["status"].get("workerFlavors") or run["status"].get("flavors", ()))


def _position(run: Json, _: float) -> object:
    return "never" if run["status"].get("unschedulable") else run["status"].get("position")


def _start(run: Json, now: float) -> str | None:
    status = run["status"]
    if "estimatedStart" not in status:
        return "unknown" if "estimate" in status and not status.get("unschedulable") else None
    word = "within" if status["estimate"]["certainty"] == Certainty.RESERVED else "about"
    return f"{word} {left}" if (left := time_until(status["estimatedStart"], now)) else "due"


def _fraction(quota: Json) -> str:
    borrowed = f" ({quota['borrowed']} borrowed)" if quota.get("borrowed", "0") != "0" else ""
    return f"{quota['resource']} {quota['reserved']}/{quota['nominal']}{borrowed}"


def _at(*path: str) -> Callable[[Json, float], object]:
    return lambda obj, _: dig(obj, *path)


def _gpus(field: str) -> Callable[[Json, float], object]:
    def value(usage: Json, _: float) -> str:
        rows = (row for row in usage["status"]["flavors"] if field in row)
        return ",".join(f"{row['flavor'] or row['resource']}={row[field]}" for row in rows)

    return value


_NAME = Column("Name", "The name", _at("metadata", "name"))
_AGE = Column(
    "Age", "The time since creation", lambda o, now: age(o["metadata"]["creationTimestamp"], now)
)

RUNS = (
    _NAME,
    Column("Job", "The job's name", lambda run, _: job_name(run)),
    Column("Kind", "The job's kind", _at("spec", "job", "kind"), wide=True),
    Column("Queue", "The LocalQueue", _at("spec", "queue")),
    Column("ClusterQueue", "The ClusterQueue", _at("spec", "clusterQueue"), wide=True),
    Column("Priority", "Higher goes first", _at("spec", "priority"), wide=True),
    Column("Requests", "Of all pods", lambda r, _: amounts(r["spec"].get("requests")), wide=True),
    Column("State", "How far it has come", _at("status", "state")),
    Column("Cluster", "The worker that runs it", _at("status", "cluster")),
    Column("Flavor", "The flavors that it runs in", lambda run, _: flavors(run)),
    Column("Position", "Its place in the ClusterQueue; 1 is next", _position),
    Column("Start", "When it starts: within is a promise, about is not", _start),
    _AGE,
    Column("Reason", "Why it is in this state", _at("status", "reason")),
)
WORKERS = (
    _NAME,
    Column("Health", "Whether it can be reached, and can admit jobs", _at("status", "health")),
    Column("Drain", "Its drain state", _at("status", "drainState")),
    Column("Runs", "Unfinished runs that were placed on it", _at("status", "runs")),
    Column(
        "Reserved",
        "Reserved and nominal quota",
        lambda w, _: reserved(w["status"].get("capacity", ())),
    ),
    _AGE._replace(wide=True),
    Column(
        "Reason",
        "Why it is not ready, or what its drain waits for",
        lambda worker, _: worker["status"].get("reason") or worker["status"].get("drainMessage"),
    ),
)
GPU_USAGES = (
    _NAME,
    Column("GPUs", "All that its nodes have", _gpus("total")),
    Column("Reserved", "The quota that jobs hold", _gpus("reserved")),
    Column("Running", "Those whose pods have started", _gpus("running")),
    Column("Free", "Those that no pod holds", _gpus("free")),
    Column("Reason", "Why its nodes are unknown", _at("status", "reason")),
)
QUEUE_USAGES = (
    _NAME,
    Column("ClusterQueue", "The ClusterQueue that it feeds", _at("status", "clusterQueue")),
    Column("Pending", "Jobs that wait in the ClusterQueue", _at("status", "pending")),
    Column("Admitted", "Jobs that it has admitted", _at("status", "admitted")),
    Column("Reserved", "Reserved and nominal quota", lambda q, _: reserved(q["status"]["quotas"])),
    Column("Reason", "Why it admits nothing", _at("status", "reason")),
)
