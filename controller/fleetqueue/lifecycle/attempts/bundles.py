"""The form in which logs are kept, and which of them go when there are too many."""

import base64
import hashlib
import re
import zlib
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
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
    """A sweep of successes must not push out the logs of failures."""

    cluster: str
    succeeded: bool


class Bundle(NamedTuple):
    created: float
    name: str
    shelf: Shelf
    size: int

    @classmethod
    def of(cls, obj: Json) -> "Bundle":
        cluster, succeeded, size = orjson.loads(annotations_of(obj).get(_ABOUT, '["",true,0]'))
        created = parse_time(obj["metadata"]["creationTimestamp"])
        return cls(created, obj["metadata"]["name"], Shelf(cluster, succeeded), size)


class Budget:
    """A deleted log stays in etcd until that is compacted, so writing has a limit too."""

    def __init__(self, settings: Logs) -> None:
        self._most = quantity.parse(settings.max_size)
        self._recent = deque[tuple[float, int]]()
        self._used = 0

    def take(self, shelf: Shelf, size: int, now: float) -> bool:
        """Successes leave half of it to the others."""
        while self._recent and now >= self._recent[0][0] + COMPACTED_AFTER:
            self._used -= self._recent.popleft()[1]
        if (self._used + size) * (2 if shelf.succeeded else 1) > self._most:
            return False
        self._recent.append((now, size))
        self._used += size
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


def new(shelf: Shelf, logs: Sequence[Json]) -> Json:
    """Its name comes from its content, so a repeated create makes no second one."""
    about = orjson.dumps([*shelf, max(size_of(logs), _SMALLEST)]).decode()
    metadata = {
        "labels": {label(log["workload"]): "" for log in logs},
        "annotations": {_ABOUT: about},
    }
    name = hashlib.sha256(orjson.dumps(logs)).hexdigest()[:24]
    return LOG_BUNDLE.new(name, metadata=metadata, logs=logs)


def surplus(bundles: Collection[Bundle], settings: Logs, now: float) -> Iterator[Bundle]:
    """The expired ones, and then the oldest of the larger shelf of the worker that has most."""
    shelves: dict[Shelf, list[Bundle]] = {}
    by_shelf, by_cluster = Counter[Shelf](), Counter[str]()
    for bundle in sorted(bundles, reverse=True):
        if now >= bundle.created + settings.keep_for:
            yield bundle
        else:
            shelves.setdefault(bundle.shelf, []).append(bundle)
            by_shelf[bundle.shelf] += bundle.size
            by_cluster[bundle.shelf.cluster] += bundle.size
    each, total = map(quantity.parse, (settings.max_size_per_worker, settings.max_size))
    while by_cluster.total() > total or max(by_cluster.values(), default=0) > each:
        [(cluster, _)] = by_cluster.most_common(1)
        shelf = max(Shelf(cluster, True), Shelf(cluster, False), key=by_shelf.__getitem__)
        yield (bundle := shelves[shelf].pop())
        by_shelf[shelf] -= bundle.size
        by_cluster[cluster] -= bundle.size
