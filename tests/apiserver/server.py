"""A Kubernetes API server in memory. `contract.py` holds it to the behaviour of a real one.

It serves one version of each kind. It has no authentication and no RBAC, checks no schema's types
or CEL rules, calls webhooks only for a create, and knows no PodDisruptionBudget. Of managedFields,
it shows only when each manager last applied a change to a Lease.
"""

import hashlib
import uuid

from fleetqueue.api.objects import (
    clone,
    dig,
    finalizers_of,
    is_deleting,
    key_of,
    namespace_of,
    put,
    with_metadata,
)
from fleetqueue.api.resources import LEASE, NAMESPACE, POD
from fleetqueue.api.times import format_time
from tests.apiserver import apply, jobs, kinds, reads
from tests.apiserver.errors import Refused
from tests.apiserver.kinds import JOB
from tests.apiserver.storage import Storage

FOREGROUND, ORPHAN = "foregroundDeletion", "orphan"
_FINALIZERS = {"Foreground": [FOREGROUND], "Orphan": [ORPHAN], "Background": []}
_SET_BY_SERVER = (
    *("uid", "resourceVersion", "generation", "creationTimestamp"),
    *("deletionTimestamp", "deletionGracePeriodSeconds", "managedFields"),
)


class ApiServer:
    """Each method is one atomic request, without webhooks. What it returns must not be changed."""

    def __init__(self, name, now):
        self.name, self.now = name, now
        self.storage = Storage()
        self.kinds = {kind.resource: kind for kind in kinds.ALL}
        self._owners = {}  # of fields, by UID and subresource, from the first apply on

    def get(self, resource, key):
        return self.storage.objects[resource].get(key)

    def list(self, resource):
        return list(self.storage.objects[resource].values())

    def watch(self, resource, selects, params):
        return reads.Watch(self.storage, resource, selects, params)

    def create(self, resource, obj, *, dry_run=False):
        kind, obj = self.kinds[resource], self.decoded(resource, obj)
        if dig(obj, "metadata", "resourceVersion"):
            raise Refused(500, "resourceVersion should not be set on objects to be created")
        if kind.namespaced and is_deleting(self.stored(NAMESPACE, namespace_of(obj))):
            raise Refused(403, f"namespace {namespace_of(obj)} is being terminated")
        given = {k: v for k, v in obj["metadata"].items() if k not in _SET_BY_SERVER}
        digest = hashlib.sha256(f"{self.name}/{self.storage.version}".encode()).digest()
        own = {"uid": str(uuid.UUID(bytes=digest[:16])), "creationTimestamp": self._timestamp()}
        obj["metadata"] = given | own | ({"generation": 1} if kind.has_generation else {})
        if kind.has_status:
            obj.pop("status", None)
            obj |= (
                {}
                if kind.is_custom
                else {"status": {"phase": "Pending"} if resource == POD else {}}
            )
        if resource == JOB:
            _invalid_if(jobs.generate_selector(obj), obj)
        if self.get(resource, key_of(obj)):
            raise Refused(409, f'{resource.plural} "{key_of(obj)}" already exists', "AlreadyExists")
        return obj if dry_run else self.storage.put(resource, obj)

    def update(self, resource, obj, subresource="", *, dry_run=False):
        kind, old = self.kinds[resource], self.stored(resource, key_of(obj))
        if kind.is_custom and "resourceVersion" not in obj["metadata"]:
            _invalid_if("metadata.resourceVersion: must be specified for an update", obj)
        new = self._prepared(kind, old, self.decoded(resource, obj), subresource)
        if dry_run:
            return new
        if owners := self._owners.get(entry := (old["metadata"]["uid"], subresource)):
            parts = (_part(kind, each, subresource) for each in (old, new))
            self._owners[entry] = apply.updated(*parts, owners, kind.schema)
        return self._store(resource, old, new)

    def apply(self, resource, patch, manager, subresource=""):
        kind, key = self.kinds[resource], key_of(patch)
        if is_new := not (subresource or self.get(resource, key)):
            old = self.create(resource, patch)
            self._owners[old["metadata"]["uid"], ""] = {}
        old = self.stored(resource, key)
        _check_preconditions(old, patch["metadata"])
        live, entry = _part(kind, old, subresource), (old["metadata"]["uid"], subresource)
        if (owners := self._owners.get(entry)) is None:
            owners = apply.updated({}, live, {}, kind.schema)
        wanted = _part(kind, patch, subresource)
        merged, owners = apply.applied(live, wanted, owners, manager, kind.schema)
        merged = with_metadata({"metadata": {}} | (merged or {}), **_identity(old))
        new = self._prepared(kind, old, self.decoded(resource, merged), subresource)
        self._owners[entry] = owners
        if resource == LEASE and (is_new or new != old):
            new = _stamped(new, manager, self._timestamp())
        return self._store(resource, old, new)

    def delete(self, resource, key, propagation="Background", preconditions=None, grace=None):
        """Returns the object if it stays for now."""
        old = self.stored(resource, key)
        _check_preconditions(old, preconditions or {})
        finalizers = [name for name in finalizers_of(old) if name not in (FOREGROUND, ORPHAN)]
        finalizers += _FINALIZERS[propagation]
        grace = _grace_period(old, grace) if resource == POD else 0
        if not (finalizers or grace):
            self.storage.remove(resource, key)
            return None
        new = with_metadata(old, deletionGracePeriodSeconds=grace)
        put(new["metadata"], "finalizers", finalizers)
        if not is_deleting(old):
            new["metadata"]["deletionTimestamp"] = self._timestamp(grace)
            if "generation" in new["metadata"]:
                new["metadata"]["generation"] += 1
        return self._store(resource, old, new)

    def stored(self, resource, key):
        if (obj := self.get(resource, key)) is None:
            raise Refused(404, f'{resource.plural} "{key}" not found')
        return obj

    def decoded(self, resource, obj):
        """A copy of a request's body, as a webhook would see it."""
        obj = clone(obj) | {"apiVersion": resource.api_version, "kind": resource.kind}
        for name in ("labels", "annotations", "finalizers", "ownerReferences"):
            put(obj["metadata"], name, obj["metadata"].get(name))
        if resource == JOB:
            jobs.set_defaults(obj)
        return self.kinds[resource].conformed(obj)

    def _prepared(self, kind, old, sent, subresource):
        _check_preconditions(old, sent["metadata"])
        if subresource:
            new = _with_status(old, sent)
            _invalid_if(kind.resource == JOB and jobs.status_fault(old, new), old)
            return new
        new = _with_status(sent, old) if kind.has_status else sent
        given = {k: v for k, v in sent["metadata"].items() if k not in _SET_BY_SERVER}
        new["metadata"] = given | {k: v for k, v in old["metadata"].items() if k in _SET_BY_SERVER}
        if is_deleting(old) and set(finalizers_of(new)) - set(finalizers_of(old)):
            _invalid_if("metadata.finalizers: none can be added to an object being deleted", old)
        _invalid_if(kind.resource == JOB and jobs.spec_fault(old, new), old)
        if kind.has_generation and new | {"metadata": None} != old | {"metadata": None}:
            new["metadata"]["generation"] += 1
        return new

    def _store(self, resource, old, new):
        grace = new["metadata"].get("deletionGracePeriodSeconds")
        if is_deleting(new) and not (finalizers_of(new) or grace):
            self.storage.remove(resource, key_of(old))
            return new
        return old if new == old else self.storage.put(resource, new)

    def _timestamp(self, later=0):
        return format_time(self.now() + later)


def _stamped(obj, manager, time):
    others = [e for e in obj["metadata"].get("managedFields", ()) if e["manager"] != manager]
    entry = {"manager": manager, "operation": "Apply", "time": time}
    return with_metadata(obj, managedFields=[*others, entry])


def _identity(obj):
    return {
        name: obj["metadata"][name] for name in ("name", "namespace") if name in obj["metadata"]
    }


def _part(kind, obj, subresource):
    """What a write to this subresource can own."""
    if subresource:
        return {"status": obj.get("status", {})}
    unowned = (*_SET_BY_SERVER, "name", "namespace")
    metadata = {name: value for name, value in obj["metadata"].items() if name not in unowned}
    return (_with_status(obj, {}) if kind.has_status else obj) | {"metadata": metadata}


def _with_status(obj, source):
    rest = {name: value for name, value in obj.items() if name != "status"}
    return rest | ({"status": source["status"]} if "status" in source else {})


def _grace_period(pod, asked):
    """A pod that no kubelet runs goes at once. A later request can only shorten the period."""
    if not pod["spec"].get("nodeName") or pod["status"]["phase"] in ("Succeeded", "Failed"):
        return 0
    grace = pod["spec"].get("terminationGracePeriodSeconds", 30) if asked is None else asked
    return min(grace, pod["metadata"].get("deletionGracePeriodSeconds", grace))


def _check_preconditions(stored, expected):
    for name in ("uid", "resourceVersion"):
        if expected.get(name, stored["metadata"][name]) != stored["metadata"][name]:
            raise Refused(409, f'{stored["kind"]} "{key_of(stored)}" has another {name} by now')


def _invalid_if(fault, obj):
    if fault:
        raise Refused(422, f'{obj["kind"]} "{key_of(obj)}" is invalid: {fault}')
