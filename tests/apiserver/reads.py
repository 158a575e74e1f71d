"""Lists and watches."""

import asyncio
import bisect
from functools import cache

from fleetqueue.api import selectors
from fleetqueue.api.objects import dig, key_of, labels_of, namespace_of, with_metadata
from tests.apiserver.errors import Refused

_FIELDS = (
    *("metadata.name", "metadata.namespace", "spec.nodeName", "status.phase"),
    *("type", "involvedObject.kind", "involvedObject.uid"),
)


@cache
def selector(namespace="", labels="", fields=""):
    """A test of an object."""
    by_labels, by_fields = selectors.parse_labels(labels), selectors.parse_fields(fields, _FIELDS)

    def selects(obj):
        return (
            namespace in ("", namespace_of(obj))
            and (not labels or by_labels.matches(labels_of(obj)))
            and (not fields or by_fields.matches({f: _field(obj, f) for f in _FIELDS}))
        )

    return selects


def _field(obj, path):
    return dig(obj, *path.split(".")) or ""


def page(storage, resource, selects, params):
    """Every page of one list shows the state at its first."""
    version, _, after = params.get("continue", "").partition(":")
    version = version or str(storage.version)
    if int(version) < storage.compacted:
        refusal = Refused(410, "the continue parameter is too old")
        refusal.status["metadata"] = {"continue": f":{after}"}  # to go on in the present
        raise refusal
    objects = dict(storage.objects[resource])
    for change in reversed(_since(storage, resource, int(version))):
        objects[key_of(change.old or change.new)] = change.old
    found = [obj for key, obj in sorted(objects.items()) if key > after and obj and selects(obj)]
    items = found[: int(params.get("limit", 0)) or None]
    metadata = {"resourceVersion": version}
    if len(items) < len(found):
        metadata["continue"] = f"{version}:{key_of(items[-1])}"
    return {"kind": f"{resource.kind}List", "metadata": metadata, "items": items}


class Watch:
    """Collects events from the moment that it is made until it is closed."""

    def __init__(self, storage, resource, selects, params):
        self._storage, self._resource, self._selects = storage, resource, selects
        self._events = asyncio.Queue()
        self._wants_bookmark = params.get("allowWatchBookmarks") == "true"
        self._timer = asyncio.get_running_loop().call_later(
            int(params.get("timeoutSeconds", 1800)), self._time_out
        )
        self._is_open = True
        storage.watchers[resource].append(self._changed)
        if "resourceVersion" not in params:
            for obj in page(storage, resource, selects, {})["items"]:
                self._events.put_nowait({"type": "ADDED", "object": obj})
        elif (version := int(params["resourceVersion"])) < storage.compacted:
            self.expire()
        else:
            for change in _since(storage, resource, version):
                self._changed(change)

    async def next(self):
        """None at the end."""
        return await self._events.get()

    def expire(self):
        self.end({"type": "ERROR", "object": Refused(410, "too old resource version").status})

    def end(self, last=None):
        if self._is_open:
            self._is_open = False
            self._timer.cancel()
            self._storage.watchers[self._resource].remove(self._changed)
            self._events.put_nowait(last)
            self._events.put_nowait(None)

    def _time_out(self):
        bookmark = self._resource.new("", metadata={"resourceVersion": str(self._storage.version)})
        self.end({"type": "BOOKMARK", "object": bookmark} if self._wants_bookmark else None)

    def _changed(self, change):
        was = change.old and self._selects(change.old)
        if change.new and self._selects(change.new):
            self._events.put_nowait({"type": "MODIFIED" if was else "ADDED", "object": change.new})
        elif was:
            last = with_metadata(change.old, resourceVersion=str(change.version))
            self._events.put_nowait({"type": "DELETED", "object": last})


def _since(storage, resource, version):
    history = storage.history[resource]
    return history[bisect.bisect_right(history, version, key=lambda change: change.version) :]
