"""Creates a job on a worker with every field that its user wrote, or not at all.

An API server refuses a field that it does not know, if asked to be strict. But it drops one whose
feature gate is off without a word, so a dry run comes first for each field that is new to it.
"""

from weakref import WeakKeyDictionary

from fleetqueue.api.objects import Json, Resource, key_of
from fleetqueue.kube.client import FIELD_MANAGER, ApiError, Client
from fleetqueue.multikueue import dropped_fields
from fleetqueue.multikueue.dropped_fields import Path

_GATED_GROUPS = ("", "batch")
_REMEDY = "upgrade the worker's Kubernetes or CRD, or leave that out of the job"

# By connection, because an API server that has been restarted may have other gates.
_KEPT: WeakKeyDictionary[Client, dict[Resource, set[Path]]] = WeakKeyDictionary()


async def create(local: Client, worker: Client, resource: Resource, job: Json) -> Json:
    """Raises ApiError, with the field's name, if the worker cannot keep one."""
    if resource.group in _GATED_GROUPS:
        await _check_gates(local, worker, resource, job)
    try:
        return await worker.create(resource, job, strict=True)
    except ApiError as error:
        if error.code != 400:
            raise
    # This raises if the job was refused for another cause.
    lost = dropped_fields.dropped(job, await worker.create(resource, job, dry_run=True))
    job = dropped_fields.without(job, await _defaults(local, resource, job, lost))
    try:
        return await worker.create(resource, job, strict=True)
    except ApiError as error:
        if error.code != 400:
            raise
        raise ApiError(400, {"message": f"{error}; {_REMEDY}"}) from None


async def _check_gates(local: Client, worker: Client, resource: Resource, job: Json) -> None:
    kept = _KEPT.setdefault(worker, {}).setdefault(resource, set())
    if (used := dropped_fields.at_risk(job)) <= kept:
        return
    stored = await worker.create(resource, job, dry_run=True)
    lost = list(filter(dropped_fields.may_be_gated, dropped_fields.dropped(job, stored)))
    defaults = await _defaults(local, resource, job, lost)
    if written := [dropped_fields.spelled(path) for path in lost if path not in defaults]:
        raise ApiError(400, {"message": f"it would drop {', '.join(written)}; {_REMEDY}"})
    if not lost:
        kept |= used


async def _defaults(local: Client, resource: Resource, job: Json, paths: list[Path]) -> list[Path]:
    """Those that the manager's API server puts back by itself, so that nobody has chosen them."""
    if not paths:
        return []
    try:
        bare = await local.request(
            "PATCH",
            resource.path(key_of(job)),
            {"dryRun": "All", "fieldManager": FIELD_MANAGER},
            body=[{"op": "remove", "path": dropped_fields.pointer(path)} for path in paths],
            content_type="application/json-patch+json",
        )
    except ApiError:  # one of them may not be changed
        return []
    value_at = dropped_fields.value_at
    return [path for path in paths if value_at(bare, path) == value_at(job, path)]
