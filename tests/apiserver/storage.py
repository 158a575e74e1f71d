"""The stored objects and their history, as etcd keeps them. No stored object is ever changed."""

from collections import defaultdict
from typing import NamedTuple

from fleetqueue.api.objects import Json, Resource, key_of, with_metadata


class Change(NamedTuple):
    version: int
    resource: Resource
    old: Json | None
    new: Json | None
    author: str


class Storage:
    def __init__(self):
        self.version = 1
        self.author = ""
        """Who makes the present request, if it came over the network."""
        self.compacted = 0
        """No watch can start before this version."""
        self.objects = defaultdict(dict)
        self.history = defaultdict(list)
        self.listeners = []
        """Called with each Change."""
        self.watchers = defaultdict(list)
        """The same, for one resource."""

    def put(self, resource, obj):
        obj = with_metadata(obj, resourceVersion=str(self.version + 1))
        old = self.objects[resource].get(key_of(obj))
        self.objects[resource][key_of(obj)] = obj
        self._record(resource, old, obj)
        return obj

    def remove(self, resource, key):
        self._record(resource, self.objects[resource].pop(key), None)

    def compact(self):
        self.compacted = self.version

    def _record(self, resource, old, new):
        self.version += 1
        change = Change(self.version, resource, old, new, self.author)
        self.history[resource].append(change)
        for listener in (*self.watchers[resource], *self.listeners):
            listener(change)
