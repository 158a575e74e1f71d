"""A cache of one kind: each object as bytes, beside a small summary for hot paths."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from fleetqueue.api.objects import Json, Resource, finalizers_of, is_deleting, key_of
from fleetqueue.kube.log_fields import about
from fleetqueue.kube.packing import Packed, pack, unpack

log = logging.getLogger(__name__)

T = TypeVar("T")
Listener = Callable[[str, T | None, T | None], None]
"""Called with the key and the old and new summaries, on every change to an object."""


_Entry = tuple[str, int, Packed]
"""UID, version and JSON. Python's collector skips plain tuples and dicts of such values, so its
pauses do not grow with the cache; it would visit each named tuple or set."""


class Store(Generic[T]):
    """Shows our own writes at once, and never steps back when a watch then replays older states.

    That relies on the resource versions of one kind being rising integers.
    """

    def __init__(
        self,
        resource: Resource,
        summarize: Callable[[Json], T],
        index: Callable[[T], str | None] = lambda _: None,
        *,
        keeps_objects: bool = True,
    ) -> None:
        """Without `keeps_objects` it has only summaries, and `get` must not be called."""
        self.resource = resource
        self.summaries: dict[str, T] = {}
        self.listeners: list[Listener[T]] = []
        self.summarize, self._keeps_objects = summarize, keeps_objects
        self._index_of = index
        self._index: dict[str, dict[str, None]] = {}
        self._entries: dict[str, _Entry] = {}
        self._deleted: set[str] = set()  # UIDs that we deleted and the watch still shows
        self._seen = 0  # the newest version that the watch has delivered
        self._changed_while_listing: set[str] | None = None

    def get(self, key: str) -> Json | None:
        """A fresh copy, which the caller may change."""
        entry = self._entries.get(key)
        return unpack(entry[2]) if entry else None

    def indexed(self, value: str) -> Collection[str]:
        return self._index.get(value, ())

    def observe(self, event: str, obj: Json) -> None:
        """Take an event from a watch."""
        key, uid, version = _identify(obj)
        self._seen = max(self._seen, version)
        known_uid, known_version = self._known(key)
        if event == "DELETED":
            self._deleted.discard(uid)
            if known_uid in (None, uid):
                self._remove(key)
        elif uid not in self._deleted and known_version < version:
            self._put(obj)

    def remember_created(self, obj: Json) -> None:
        # If the watch is already past this version, the object may have come and gone.
        key, _, version = _identify(obj)
        _, known_version = self._known(key)
        if version > max(self._seen, known_version):
            self._put(obj)

    def remember_updated(self, obj: Json) -> None:
        key, uid, version = _identify(obj)
        known_uid, known_version = self._known(key)
        grace = obj["metadata"].get("deletionGracePeriodSeconds")
        if is_deleting(obj) and not finalizers_of(obj) and not grace:
            self.remember_deleted(key, uid)
        elif known_uid == uid and known_version < version:
            self._put(obj)

    def remember_deleted(self, key: str, uid: str) -> None:
        known_uid, _ = self._known(key)
        if known_uid == uid:
            self._deleted.add(uid)
            self._remove(key)

    def announce_all(self) -> None:
        """Have the listeners look at every object again."""
        for key, summary in list(self.summaries.items()):
            self._announce(key, summary, summary)

    def announce(self, key: str) -> None:
        self._tell(key, self.summaries[key], self.summaries[key])

    def refresh(self, key: str) -> None:
        """For a summary that depends on other objects, once those have changed."""
        if obj := self.get(key):
            self.revise(key, self.summarize(obj))

    def revise(self, key: str, summary: T) -> None:
        if (old := self.summaries[key]) != summary:
            self.summaries[key] = summary
            self._tell(key, old, summary)

    @contextmanager
    def listing(self) -> Iterator[Callable[[Json], None]]:
        """Feed a complete list to the yielded function; objects that it lacks are then removed.

        The list wins even where it is older than the cache, as after a restore of etcd,
        except over changes made while it was being read.
        """
        changed = self._changed_while_listing = set()
        listed: set[str] = set()
        settled = set(self._deleted)  # the watch that follows starts after these deletions
        self._seen = 0

        def take(obj: Json) -> None:
            key, uid, version = _identify(obj)
            listed.add(key)
            if key in changed:
                settled.discard(uid)
            elif self._known(key) != (uid, version):
                self._put(obj)

        try:
            yield take
            for key in self._entries.keys() - listed - changed:
                self._remove(key)
            self._deleted -= settled
        finally:
            self._changed_while_listing = None

    def _known(self, key: str) -> tuple[str | None, int]:
        entry = self._entries.get(key)
        return entry[:2] if entry else (None, -1)

    def _put(self, obj: Json) -> None:
        key, uid, version = _identify(obj)
        obj["metadata"].pop("managedFields", None)
        # The items of a list of a built-in kind do not say what they are.
        obj.update(apiVersion=self.resource.api_version, kind=self.resource.kind)
        try:
            summary = self.summarize(obj)
            kept = pack(obj) if self._keeps_objects else b""
        except Exception as error:
            log.error(
                '%s "%s" is malformed and is ignored: %s',
                self.resource.kind,
                key,
                error,
                extra=about(self.resource.kind, key),
            )
            self._remove(key)
            return
        self._entries[key] = uid, version, kept
        old = self.summaries.get(key)
        self.summaries[key] = summary
        self._announce(key, old, summary)

    def _remove(self, key: str) -> None:
        if self._changed_while_listing is not None:
            self._changed_while_listing.add(key)
        if self._entries.pop(key, None):
            self._announce(key, self.summaries.pop(key), None)

    def _announce(self, key: str, old: T | None, new: T | None) -> None:
        if self._changed_while_listing is not None:
            self._changed_while_listing.add(key)
        self._tell(key, old, new)

    def _tell(self, key: str, old: T | None, new: T | None) -> None:
        if old is not None and (value := self._index_of(old)):
            self._index[value].pop(key, None)
            if not self._index[value]:
                del self._index[value]
        if new is not None and (value := self._index_of(new)):
            self._index.setdefault(value, {})[key] = None
        for listener in self.listeners:
            try:
                listener(key, old, new)
            except Exception:
                # The other listeners, and the objects that follow, must still be served.
                log.exception(
                    '%s "%s" could not be handled',
                    self.resource.kind,
                    key,
                    extra=about(self.resource.kind, key),
                )


def _identify(obj: Json) -> tuple[str, str, int]:
    metadata = obj["metadata"]
    return key_of(obj), metadata["uid"], int(metadata["resourceVersion"])
