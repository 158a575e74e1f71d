"""The objects of one kind with their recent history, for any number of filtered watchers.

It is fed from the listeners of Stores, so all watchers share the one upstream watch that the
controllers use. It numbers changes itself: a Store shows our own writes ahead of the watch, and
what is published may be made of several objects, so upstream versions would not be in order.
"""

import asyncio
import time
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

from fleetqueue.api.objects import Json, Resource, dig, key_of, labels_of
from fleetqueue.visibility.watch_cache import events
from fleetqueue.visibility.watch_cache.buckets import TimeBuckets
from fleetqueue.visibility.watch_cache.events import Change, Item
from fleetqueue.visibility.watch_cache.watcher import Subscription, Watcher

HISTORY = 10_000


class Expired(Exception):
    """The version is older than the history, or was given out by another process."""


class WatchCache:
    def __init__(
        self, resource: Resource, fields: Sequence[str] = (), history: int = HISTORY
    ) -> None:
        """`fields` are dotted paths that filters can test, besides the name and the namespace."""
        self.resource = resource
        self.fields = ("metadata.name", "metadata.namespace", *fields)
        self.items: dict[str, Item] = {}
        # Changes take longer than a microsecond, so no two runs of the program share a version.
        self.version = time.time_ns() // 1000
        self.watchers: set[Watcher] = set()
        self._paths = {field: field.split(".") for field in self.fields}
        self._history: deque[Change] = deque(maxlen=history)
        self._due: TimeBuckets[Watcher] = TimeBuckets()
        self._timer: asyncio.TimerHandle | None = None
        self._stopped = False

    def put(self, obj: Json) -> None:
        """Publish an object, unless nothing in it has changed."""
        key, uid = key_of(obj), obj["metadata"]["uid"]
        old = self.items.get(key)
        if old and old.uid != uid:
            self.remove(key)
        elif old and old.raw == events.stamped(obj, old.version):
            return
        version = self.version + 1
        fields = {field: dig(obj, *path) or "" for field, path in self._paths.items()}
        new = Item(key, uid, version, events.stamped(obj, version), labels_of(obj), fields)
        change = Change(version, key, self.items.get(key), new)
        self.items[key] = new
        self._record(change)

    def remove(self, key: str) -> None:
        if old := self.items.pop(key, None):
            self._record(Change(self.version + 1, key, old, None))

    def at(self, version: int) -> dict[str, Item]:
        """Return the objects at a past version, so that a list's pages agree. Raises Expired."""
        items = dict(self.items)
        for change in reversed(self._since(version)):
            if change.old:
                items[change.key] = change.old
            else:
                del items[change.key]
        return items

    def watch(self, subscription: Subscription, since: int | None = None) -> Watcher:
        """Start after a version or, without one, with an ADDED for each object. Raises Expired."""
        selects, encode = subscription.selects, subscription.encode
        initial: Iterator[bytes]
        if since is None:
            present = list(filter(selects, self.items.values()))
            initial = (events.line("ADDED", encode(item.raw)) for item in present)
        else:
            initial = filter(None, (c.line_for(selects, encode) for c in self._since(since)))

        def forget() -> None:
            self.watchers.discard(watcher)
            self._due.discard(watcher)

        watcher = Watcher(subscription, initial, forget)
        self.watchers.add(watcher)
        if self._stopped:
            watcher.stop()
        self._schedule(watcher, asyncio.get_running_loop().time())
        self._set_timer()
        return watcher

    def stop(self) -> None:
        self._stopped = True
        for watcher in list(self.watchers):
            watcher.stop()
        if self._timer:
            self._timer.cancel()

    def _record(self, change: Change) -> None:
        self.version = change.version
        self._history.append(change)
        for watcher in list(self.watchers):
            watcher.offer(change)

    def _since(self, version: int) -> list[Change]:
        missed = self.version - version
        if not 0 <= missed <= len(self._history):
            oldest = self.version - len(self._history)
            raise Expired(f"too old resource version: {version} ({oldest})")
        return list(islice(reversed(self._history), missed))[::-1]

    def _send_bookmarks(self, second: int) -> None:
        now = max(asyncio.get_running_loop().time(), second)  # a timer may fire a tick early
        lines = {
            ending: events.bookmark(self.resource, self.version, ends_initial_events=ending)
            for ending in (False, True)
        }
        for watcher in self._due.pop_due(now):
            watcher.offer_bookmark(lines[watcher.awaits_end_mark])
            self._schedule(watcher, now, not_before=now + 1)  # this second's bucket is done
        self._set_timer()

    def _schedule(self, watcher: Watcher, now: float, not_before: float = 0) -> None:
        if (due := watcher.bookmark_due(now)) is not None:
            self._due.add(watcher, max(due, not_before))

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if (second := self._due.next_second) is not None:
            self._timer = asyncio.get_running_loop().call_at(second, self._send_bookmarks, second)
