"""The queued StatefulSets and LeaderWorkerSets of this cluster, which own pod groups."""

from collections.abc import Iterable
from typing import NamedTuple

from fleetqueue.api import names
from fleetqueue.api.objects import (
    Json,
    controller_of,
    dig,
    is_deleting,
    join_key,
    labels_of,
    namespace_of,
    split_key,
)
from fleetqueue.api.resources import POD
from fleetqueue.integrations import serving, templates
from fleetqueue.integrations.serving import ServingKind, WithGroups
from fleetqueue.kube.client import Client
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store


class Group(NamedTuple):
    kind: WithGroups
    parent: Json
    number: int

    @property
    def workload_key(self) -> str:
        return self.kind.workload_key(self.parent, self.number)


class ServingCache:
    """Each object is summarised by the keys of the Workloads that it asks for."""

    class Entry(NamedTuple):
        kind: WithGroups
        informer: Informer
        store: Store[tuple[str, ...]]

    def __init__(self, kinds: Iterable[ServingKind] = ()) -> None:
        def entry(kind: WithGroups) -> ServingCache.Entry:
            store = Store(kind.resource, kind.workload_keys)
            informer = Informer(store, selector=names.QUEUE_LABEL, missing_on=(404,))
            return ServingCache.Entry(kind, informer, store)

        self.kinds = list(kinds)
        self.entries = [entry(kind) for kind in self.kinds if isinstance(kind, WithGroups)]

    def kind_of(self, typed: Json) -> ServingKind | None:
        return next((kind for kind in self.kinds if kind.resource.describes(typed)), None)

    def entry_for(self, typed: Json) -> Entry | None:
        return next((e for e in self.entries if e.kind.resource.describes(typed)), None)

    def group_named_like(self, workload_key: str) -> Group | None:
        """The Workload may be that of an earlier object of the same name: compare their keys."""
        namespace, name = split_key(workload_key)
        for kind, _, store in self.entries:
            found = kind.named_by(name)
            if found and (parent := store.get(join_key(namespace, found[0]))):
                return Group(kind, parent, found[1])
        return None

    def is_scaled_to_zero(self, workload_key: str) -> bool:
        """True if that Workload is to be kept until its owner has replicas again."""
        group = self.group_named_like(workload_key)
        if not (group and group.workload_key == workload_key and group.kind.holds_at_zero):
            return False
        return not (group.kind.groups(group.parent) or is_deleting(group.parent))

    def workload_keys(self) -> set[str]:
        return {key for e in self.entries for keys in e.store.summaries.values() for key in keys}

    async def asks_for(self, workload_key: str, owner: Json, client: Client) -> bool:
        """True if the owner, as it is stored now, has the group of this Workload."""
        entry, key = self.entry_for(owner), join_key(split_key(workload_key)[0], owner["name"])
        assert entry
        parent = await client.get(entry.kind.resource, key)
        if parent is None or names.QUEUE_LABEL not in labels_of(parent):
            return False
        return workload_key in entry.kind.workload_keys(parent)

    async def owner_of(self, obj: Json, client: Client) -> Json | None:
        """Follows a pod up through a Deployment or the like, which an AppWrapper may hold."""
        owner = controller_of(obj)
        if owner is None or (POD.describes(obj) and not _has_inherited_quota(obj)):
            return None
        between = [kind.resource for kind in self.kinds]
        between += [serving.REPLICA_SET] if serving.Deployment.resource in between else []
        between += [POD] if serving.StatefulSet.resource.describes(obj) else []  # a group's leader
        for resource in (each for each in between if each.describes(owner)):
            found = await client.get(resource, join_key(namespace_of(obj), owner["name"]))
            return found if dig(found, "metadata", "uid") == owner["uid"] else None
        return None


def _has_inherited_quota(pod: Json) -> bool:
    """True if its template was started by an admission. Others are not worth the requests."""
    return templates.is_marked(pod["metadata"]) and not serving.parent_framework(pod)
