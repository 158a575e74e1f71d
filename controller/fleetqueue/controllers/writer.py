"""Carries out the writes that a decision asks for, and shows them in the caches at once."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from fleetqueue.api import names
from fleetqueue.api.actions import Create, Delete, Update, UpdateStatus, Warn, Write
from fleetqueue.api.objects import Json, is_deleting, join_key, key_of, namespace_of, with_metadata
from fleetqueue.api.resources import EVENT, WORKLOAD
from fleetqueue.api.times import format_time
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.kube.client import FIELD_MANAGER, ApiError, Client, KubeError
from fleetqueue.kube.store import Store
from fleetqueue.workload.model import Workload

MAX_EVENT_MESSAGE = 1024


async def write(client: Client, stores: Iterable[Store[Any]], action: Write) -> None:
    obj = action.obj
    store = next(store for store in stores if store.resource.describes(obj))
    resource = store.resource
    match action:
        case Create():
            store.remember_created(await client.create(resource, obj))
        case Update() if resource == WORKLOAD and _is_only_a_record(Workload(obj)):
            # This clears the fields' owners, which are two fifths of what stays in etcd.
            bare = with_metadata(obj, managedFields=[{}])
            store.remember_updated(await client.update(resource, bare))
        case Update():
            store.remember_updated(await client.update(resource, obj))
        case UpdateStatus() if resource == WORKLOAD:
            store.remember_updated(await _apply_workload_status(client, obj))
        case UpdateStatus():
            store.remember_updated(await client.update(resource, obj, "/status"))
        case Delete():
            await _delete(client, store, action)


async def warn(local: LocalCluster, action: Warn, event_type: str = "Warning") -> None:
    """Best effort. The name comes from the content, so a repeat does not add an Event."""
    obj, now = action.obj, format_time(local.clock.now())
    metadata = obj["metadata"]
    content = f"{metadata['uid']}/{metadata.get('generation')}/{action.reason}/{action.message}"
    name = f"{metadata['name'][:200]}.{hashlib.sha256(content.encode()).hexdigest()[:16]}"
    event = EVENT.new(
        join_key(namespace_of(obj) or "default", name),
        involvedObject=_reference_to(obj),
        type="Normal" if action.normal else event_type,
        reason=action.reason,
        message=action.message[:MAX_EVENT_MESSAGE],
        source={"component": FIELD_MANAGER},
        firstTimestamp=now,
        lastTimestamp=now,
        count=1,
    )
    with suppress(KubeError):
        await local.client.create(EVENT, event)


def _is_only_a_record(workload: Workload) -> bool:
    """True if nobody applies it any more. A user may still apply one that they wrote."""
    is_from_job = names.SPEC_HASH_ANNOTATION in workload.annotations
    return is_from_job and workload.is_finished and not workload.has_finalizer


def _reference_to(obj: Json) -> Json:
    metadata = {k: v for k, v in obj["metadata"].items() if k in ("name", "namespace", "uid")}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **metadata}


async def _apply_workload_status(client: Client, workload: Json) -> Json:
    guard = {"resourceVersion": workload["metadata"]["resourceVersion"]}
    status = workload["status"]
    patch = WORKLOAD.new(key_of(workload), metadata=guard, status=status)
    stored = await client.apply(WORKLOAD, patch, "/status", names.ADMISSION_FIELD_MANAGER)
    if stored["status"] != status and _fields(stored["status"]) - _fields(status):
        # An apply cannot remove what another field manager has set.
        stored = await client.update(WORKLOAD, stored | {"status": status}, "/status")
    return stored


def _fields(node: Any, path: str = "") -> set[str]:
    if isinstance(node, list):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        return {path}
    return {field for key, value in node.items() for field in _fields(value, f"{path}.{key}")}


async def _delete(client: Client, store: Store[Any], action: Delete) -> None:
    key, metadata = key_of(action.obj), action.obj["metadata"]
    guards = ("uid", "resourceVersion") if action.unchanged else ("uid",)
    options = {
        "propagationPolicy": action.propagation,
        "preconditions": {guard: metadata[guard] for guard in guards},
    }
    try:
        reply = await client.request("DELETE", store.resource.path(key), body=options)
    except ApiError as error:
        if error.code != 404:
            raise
        reply = None
    if reply and reply["kind"] != "Status" and is_deleting(reply):
        store.remember_updated(reply)
    else:
        store.remember_deleted(key, metadata["uid"])
