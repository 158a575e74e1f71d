"""A job's ResourceClaimTemplates follow its copy, since the worker needs them to count the job.

On the worker each is owned by the copies that use it, as other `dependencies` are. A template's
spec cannot be changed, so one that is in the way keeps the job off that worker.
"""

import hashlib

import orjson

from fleetqueue.api import names
from fleetqueue.api.actions import Create, Update
from fleetqueue.api.objects import Json, annotations_of, is_deleting, labels_of
from fleetqueue.multikueue import dependencies
from fleetqueue.workload.claims import ClaimTemplate
from fleetqueue.workload.model import WorkloadCopy


def conflict(original: Json, remote: Json | None, copy: WorkloadCopy | None = None) -> str | None:
    """Why the job would not get what the manager has charged it for."""
    if remote is None or (copy and copy.reference in remote["metadata"].get("ownerReferences", ())):
        return None  # one that was sent for this copy is the version that was charged
    its = f'its ResourceClaimTemplate "{original["metadata"]["name"]}"'
    if names.ORIGIN_LABEL in labels_of(remote):
        if annotations_of(remote).get(names.SPEC_HASH_ANNOTATION) == _hash(original):
            return None
        return f"{its} is another version, until the jobs that use it end; rename the new one"
    # A worker's own may name other classes and selectors, which suit its devices.
    here, there = ClaimTemplate.of(original), ClaimTemplate.of(remote)
    if there.fault or there.total == here.total:
        return None  # the worker itself refuses one with a fault
    return (
        f"{its} has {there.total} device(s), and the manager's {here.total}; "
        "delete it there, and the manager's is sent"
    )


def delivery(original: Json, remote: Json | None, copy: WorkloadCopy) -> Create | Update | None:
    """None if there is nothing to do, or the worker has one of its own."""
    if remote is None:
        obj = dependencies.new_for(copy, original) | {"spec": original["spec"]}
        obj["metadata"]["annotations"][names.SPEC_HASH_ANNOTATION] = _hash(original)
        return Create(obj)
    # Another manager's counts too: it is the same, and must outlast that manager's job.
    if names.ORIGIN_LABEL not in labels_of(remote) or is_deleting(remote):
        return None
    wanted = dependencies.also_owned_by(copy, remote)
    return None if wanted == remote else Update(wanted)


def _hash(template: Json) -> str:
    spec = orjson.dumps(template["spec"], option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(spec).hexdigest()[:16]
