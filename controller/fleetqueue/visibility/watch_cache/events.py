"""What a watch cache holds and hands out. All of it is shared between watchers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from fleetqueue.api.objects import Json, Resource

INITIAL_EVENTS_END = "k8s.io/initial-events-end"


class Item(NamedTuple):
    """One state of one object."""

    key: str
    uid: str
    version: int
    raw: bytes
    labels: Mapping[str, str]
    fields: Mapping[str, str]


Filter = Callable[[Item], bool]
Encoder = Callable[[bytes], bytes]
"""Turns an object's JSON into the form that a client asked for. Equal forms must be equal keys."""


def as_is(raw: bytes) -> bytes:
    return raw


@dataclass(slots=True)
class Change:
    version: int
    key: str
    old: Item | None
    new: Item | None
    _lines: dict[tuple[str, Encoder], bytes] = field(default_factory=dict)

    def line_for(self, selects: Filter, encode: Encoder) -> bytes | None:
        """Encode the change as a watcher with this filter sees it, or None if it sees nothing."""
        was, now = bool(self.old and selects(self.old)), bool(self.new and selects(self.new))
        if not (was or now):
            return None
        event = "DELETED" if not now else "MODIFIED" if was else "ADDED"
        if (event, encode) not in self._lines:
            item = self.new if now else self.old
            assert item is not None
            raw = item.raw if now else stamped(orjson.loads(item.raw), self.version)
            self._lines[event, encode] = line(event, encode(raw))
        return self._lines[event, encode]


def line(event: str, raw: bytes) -> bytes:
    return b'{"type":"%b","object":%b}\n' % (event.encode(), raw)


def bookmark(resource: Resource, version: int, *, ends_initial_events: bool) -> bytes:
    metadata = {"annotations": {INITIAL_EVENTS_END: "true"}} if ends_initial_events else {}
    obj = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
    return line("BOOKMARK", stamped(obj, version))


def stamped(obj: Json, version: int) -> bytes:
    metadata = obj["metadata"] | {"resourceVersion": str(version)}
    # orjson's buffer is larger than its content; the copy is not.
    return bytes(memoryview(orjson.dumps(obj | {"metadata": metadata})))
