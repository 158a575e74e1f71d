"""Deletes the objects whose owners are gone, as kube-controller-manager does."""

from collections import defaultdict

from fleetqueue.api.objects import (
    finalizers_of,
    is_deleting,
    key_of,
    with_metadata,
    without_finalizer,
)
from tests.apiserver.server import FOREGROUND, ORPHAN


class GarbageCollector:
    def __init__(self, server, later):
        """`later(function, *arguments)` makes the call once the collector would have noticed."""
        self._server, self._later = server, later
        self._objects = {}  # by UID, each with its resource
        self._dependents = defaultdict(dict)
        server.storage.listeners.append(self._changed)

    def _changed(self, change):
        old, new = change.old, change.new
        uid = (old or new)["metadata"]["uid"]
        self._objects.pop(uid, None)
        for owner in _owners(old):
            self._dependents[owner].pop(uid, None)
        if new:
            self._objects[uid] = change.resource, new
        for owner in _owners(new):
            self._dependents[owner][uid] = None
        if _owners(old) != _owners(new) or not new or is_deleting(new):
            for concerned in (uid, *_owners(old), *self._dependents.get(uid, ())):
                self._later(self._collect, concerned)

    def _collect(self, uid):
        if uid not in self._objects:
            return
        resource, obj = self._objects[uid]
        dependents = [self._objects[each] for each in self._dependents.get(uid, ())]
        if not is_deleting(obj):
            owners = [self._objects[each][1] for each in _owners(obj) if each in self._objects]
            if _owners(obj) and all(map(_waits_for_dependents, owners)):
                policy = "Foreground" if owners and dependents else "Background"
                self._server.delete(resource, key_of(obj), policy)
        elif ORPHAN in finalizers_of(obj):
            for kind, each in dependents:
                others = [owner for owner in _references(each) if owner["uid"] != uid]
                self._server.update(kind, with_metadata(each, ownerReferences=others))
            self._server.update(resource, without_finalizer(obj, ORPHAN))
        elif _waits_for_dependents(obj) and not any(_blocks(each, uid) for _, each in dependents):
            self._server.update(resource, without_finalizer(obj, FOREGROUND))


def _references(obj):
    return obj["metadata"].get("ownerReferences", ()) if obj else ()


def _owners(obj):
    return [owner["uid"] for owner in _references(obj)]


def _waits_for_dependents(obj):
    return is_deleting(obj) and FOREGROUND in finalizers_of(obj)


def _blocks(obj, uid):
    return any(
        owner["uid"] == uid and owner.get("blockOwnerDeletion") for owner in _references(obj)
    )
