"""The form in which logs are kept, and how fast they may be written."""

import base64
import hashlib
import re
import zlib
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import orjson

from fleetqueue.api import quantity
from fleetqueue.api.config import Logs
from fleetqueue.api.objects import Json, annotations_of
from fleetqueue.api.resources import LOG_BUNDLE
from fleetqueue.api.times import parse_time


class Size(NamedTuple):
    lines: int
    bytes: int


class Tail(NamedTuple):
    lines: list[bytes]
    truncated: bool


# Sixteen logs of these sizes fit one object, even if they cannot be compressed.
FIRST_LOG = Size(5000, 256 * 1024)
OTHER_LOGS = Size(500, 32 * 1024)
MAX_BUNDLE = 512 * 1024
MAX_LINE = 200
# What a Workload's label, and any object at all, cost in etcd.
_LABEL_BYTES = 150
_SMALLEST = 4096
# The API server compacts etcd every five minutes, up to where it stood the time before.
COMPACTED_AFTER = 600

_ABOUT = "fleetqueue.io/bundle"
_LINE = re.compile(rb"(?m)^\d{4}-\d\d-\d\dT\S+ .*\n?")


class Shelf(NamedTuple):
    """A sweep of successes must not push out the logs of failures, or those of other teams."""

    cluster: str
    namespace: str
    succeeded: bool


class Bundle(NamedTuple):
    created: float
    name: str
    shelf: Shelf
    size: int

    @classmethod
    def of(cls, obj: Json) -> "Bundle":
        *shelf, size = orjson.loads(annotations_of(obj).get(_ABOUT, '["","",true,0]'))
        created = parse_time(obj["metadata"]["creationTimestamp"])
        return cls(created, obj["metadata"]["name"], Shelf(*shelf), size)


class Budget:
    """A deleted log stays in etcd until that is compacted, so writing has a limit too."""

    def __init__(self, settings: Logs) -> None:
        self._most = quantity.parse(settings.max_size)
        self._recent = deque[tuple[float, str, int]]()
        self._used, self._by_namespace = 0, Counter[str]()

    def take(self, shelf: Shelf, size: int, now: float) -> bool:
        """A namespace leaves as much as it has taken, and successes leave half to the others."""
        while self._recent and now >= self._recent[0][0] + COMPACTED_AFTER:
            _, namespace, forgotten = self._recent.popleft()
            self._used -= forgotten
            self._by_namespace[namespace] -= forgotten
        left = self._most / (2 if shelf.succeeded else 1) - self._used
        if self._by_namespace[shelf.namespace] + size > left:
            return False
        self._recent.append((now, shelf.namespace, size))
        self._used += size
        self._by_namespace[shelf.namespace] += size
        return True


def label(workload_uid: str) -> str:
    return f"logs.fleetqueue.io/{workload_uid}"


def lines_of(raw: bytes) -> list[bytes]:
    """Those with a timestamp. The others are the kubelet's own words."""
    return _LINE.findall(raw)


def end_of(raw: bytes, most: int) -> bytes:
    """A progress bar can make one line longer than all that is kept."""
    if len(raw) <= most:
        return raw
    if (start := raw.find(b"\n", -most, -1)) >= 0:
        return raw[start + 1 :]
    stamp = raw[raw.rfind(b"\n", 0, -1) + 1 :][:40].partition(b" ")[0]
    return stamp + b" " + raw[len(stamp) + 1 - most :]


def joined(earlier: Tail | None, latest: Tail | None, most: Size) -> Tail | None:
    """The logs of a container before and after a restart. Between the two, both are the first."""
    if not (earlier and latest):
        return earlier or latest
    whole = b"".join(dict.fromkeys((*earlier.lines, *latest.lines)))
    was_cut = earlier.truncated or latest.truncated or len(whole) > most.bytes
    return Tail(lines_of(end_of(whole, most.bytes)), was_cut)


def merged(logs: Iterable[Json]) -> list[Json]:
    """One for each container. Its log may have been read twice, or by a worker and its manager."""
    found: dict[tuple[str, str], Json] = {}
    for log in logs:
        if (known := found.setdefault((log["pod"], log["container"]), log)) is not log:
            tails = (Tail(unpacked(each), each.get("truncated", False)) for each in (known, log))
            earlier, latest = sorted(tails, key=lambda tail: tail.lines[:1])
            whole = joined(earlier, latest, FIRST_LOG) or latest
            both = {"data": packed(whole.lines), "truncated": whole.truncated}
            found[log["pod"], log["container"]] = log | known | both
    return list(found.values())


def last_lines(lines: Sequence[bytes], count: int) -> list[str]:
    """Of a line that was redrawn, what was left to be seen."""
    texts = (line.partition(b" ")[2].rstrip(b"\r\n") for line in lines[-count:] if count)
    shown = (text.rpartition(b"\r")[2].decode(errors="replace") for text in texts)
    # PostgreSQL, for one, stores no NUL in text.
    return [text[:MAX_LINE].replace("\0", "\N{REPLACEMENT CHARACTER}") for text in shown]


def packed(lines: Sequence[bytes]) -> str:
    return base64.b64encode(zlib.compress(b"".join(lines))).decode()


def unpacked(log: Json) -> list[bytes]:
    return lines_of(zlib.decompress(base64.b64decode(log["data"])))


def size_of(logs: Sequence[Json]) -> int:
    return len(orjson.dumps(logs)) + _LABEL_BYTES * len({log["workload"] for log in logs})


def filled_up(logs: list[Json], more: Sequence[Json]) -> list[Json]:
    """With those of `more` that are of other containers, while they fit one object."""
    known = {(log["pod"], log["container"]) for log in logs}
    for log in (log for log in more if (log["pod"], log["container"]) not in known):
        if not logs or size_of([*logs, log]) <= MAX_BUNDLE:
            logs = [*logs, log]
    return logs


def new(shelf: Shelf, logs: Sequence[Json]) -> Json:
    """Its name comes from its content, so a repeated create makes no second one."""
    about = orjson.dumps([*shelf, max(size_of(logs), _SMALLEST)]).decode()
    metadata = {
        "labels": {label(log["workload"]): "" for log in logs},
        "annotations": {_ABOUT: about},
    }
    name = hashlib.sha256(orjson.dumps(logs)).hexdigest()[:24]
    return LOG_BUNDLE.new(name, metadata=metadata, logs=logs)
