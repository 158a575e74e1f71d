"""The StatefulSet controller, with its default policies: one pod at a time, in order."""

import hashlib

import orjson

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import (
    annotations_of,
    clone,
    controller_of,
    dig,
    is_deleting,
    join_key,
    key_of,
    namespace_of,
    with_metadata,
)
from fleetqueue.api.resources import POD
from tests.apiserver.errors import Refused
from tests.apiserver.kinds import STATEFUL_SET
from tests.simulation import manifests
from tests.simulation.objects import has_ended, uid_of

_REVISION = "example.com/revision"


def manifest(name, replicas, *, queue="team", labels=None, annotations=None, gpus=1, **spec):
    template = manifests.job(name, gpus=gpus)["spec"]["template"]
    template["metadata"] = {"labels": {"app": name}}
    labels = {names.QUEUE_LABEL: queue, **(labels or {})}
    return STATEFUL_SET.new(
        f"{manifests.NAMESPACE}/{name}",
        metadata={"labels": labels, "annotations": annotations or {}},
        spec={"replicas": replicas, "template": template, **spec},
    )


class StatefulSetController:
    def __init__(self, server, time, admit):
        self._server, self._time, self._admit = server, time, admit
        self._current = {}
        """The template of each one's last complete rollout, by UID."""
        for resource in (STATEFUL_SET, POD):
            server.storage.watchers[resource].append(self._changed)

    def _changed(self, change):
        obj = change.new or change.old
        owner = obj if change.resource == STATEFUL_SET else controller_of(obj)
        if owner and STATEFUL_SET.describes(owner):
            name = owner.get("name") or obj["metadata"]["name"]
            self._time.later(0.05, self._sync, join_key(namespace_of(obj), name))

    def _sync(self, key):
        parent = self._server.get(STATEFUL_SET, key)
        if parent is None or is_deleting(parent):
            return
        self._adopt(parent)
        own = (p for p in self._server.list(POD) if dig(controller_of(p), "uid") == uid_of(parent))
        pods = {int(key_of(pod).rpartition("-")[2]): pod for pod in own}
        status = {"replicas": len(pods), "readyReplicas": sum(map(_is_ready, pods.values()))}
        self._server.update(STATEFUL_SET, parent | {"status": status}, "/status")
        wanted = range(parent["spec"]["replicas"])
        template = parent["spec"]["template"]
        updated = (p for p in pods.values() if annotations_of(p)[_REVISION] == _revision(template))
        if uid_of(parent) not in self._current or sum(map(_is_ready, updated)) >= len(wanted):
            self._current[uid_of(parent)] = template
        for index in wanted:
            if index not in pods:
                self._time.spawn(self._create_pod(parent, index))
            elif has_ended(pods[index]):
                self._server.delete(POD, key_of(pods[index]))
            if index not in pods or not _is_ready(pods[index]):
                return
        for index, pod in sorted(pods.items(), reverse=True):
            is_old = annotations_of(pod)[_REVISION] != _revision(template)
            if index not in wanted or (is_old and index >= _partition(parent)):
                self._server.delete(POD, key_of(pod))
                return

    def _adopt(self, parent):
        for pod in self._server.list(POD):
            if key_of(pod).rpartition("-")[0] == key_of(parent) and not controller_of(pod):
                self._server.update(POD, with_metadata(pod, ownerReferences=[_owner(parent)]))

    async def _create_pod(self, parent, index):
        is_kept = index < _partition(parent)
        template = clone(self._current[uid_of(parent)] if is_kept else parent["spec"]["template"])
        metadata = template["metadata"] | {"ownerReferences": [_owner(parent)]}
        metadata["annotations"] = annotations_of(template) | {_REVISION: _revision(template)}
        pod = POD.new(f"{key_of(parent)}-{index}", metadata=metadata, spec=template["spec"])
        try:
            self._server.create(POD, await self._admit(POD, pod))
        except Refused:
            self._time.later(1, self._sync, key_of(parent))


def _is_ready(pod):
    return conditions.is_true(pod, "Ready") and not is_deleting(pod)


def _owner(parent):
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": parent["metadata"]["name"]}
    return owner | {"uid": uid_of(parent), "controller": True, "blockOwnerDeletion": True}


def _partition(parent):
    return dig(parent, "spec", "updateStrategy", "rollingUpdate", "partition") or 0


def _revision(template):
    return hashlib.sha256(orjson.dumps(template, option=orjson.OPT_SORT_KEYS)).hexdigest()[:8]
