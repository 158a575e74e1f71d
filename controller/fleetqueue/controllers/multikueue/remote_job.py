"""Creates a job on a worker, with every field that its user wrote, or not at all."""

import asyncio
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from fleetqueue.api import names
from fleetqueue.api.actions import Create, Write
from fleetqueue.api.conditions import ADMITTED
from fleetqueue.api.objects import Json, Resource, annotations_of, is_deleting, key_of
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.controllers.multikueue import claim_templates, remote_dependencies
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.paths import Path, pointer, spelled, value_at
from fleetqueue.kube.client import FIELD_MANAGER, ApiError, Client
from fleetqueue.multikueue import dropped_fields, late_writes
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.workload.model import Workload, WorkloadCopy

_GATED_GROUPS = ("", "batch")
_REMEDY = "upgrade the worker's Kubernetes or CRD, or leave that out of the job"

# By connection, because an API server that has been restarted may have other gates.
_KEPT: WeakKeyDictionary[Client, dict[Resource, set[Path]]] = WeakKeyDictionary()


class RemoteWriter:
    """Writes the copies and jobs on one worker, and keeps track of creates that got no answer."""

    def __init__(self, local: LocalCluster, worker: Worker) -> None:
        self._local, self._worker = local, worker
        self._started = local.clock.now()

    def kept_until(self, key: str, workload: Workload | None, view: WorkerView) -> float:
        """When the job and its copy may be deleted. Until then they block a late create."""
        if view.job and view.job.is_plain_pods:
            return 0
        sent = self._worker.unanswered[key][0] if key in self._worker.unanswered else 0
        if workload is None:
            earlier = self._started if view.is_ending else 0
        else:  # an earlier leader may have sent one
            earlier = workload.since(ADMITTED) if workload.winner == self._worker.name else 0
        return max(sent, earlier if earlier <= self._started else 0) + late_writes.KEEP_SECONDS

    def doubt_again(self, key: str, view: WorkerView) -> None:
        """A create may land until its copy has been deleted, so its job is looked for then."""
        if key in self._worker.unanswered and (view.job is None or is_deleting(view.job.obj)):
            self._worker.in_doubt[key] = self._worker.unanswered[key][1]

    async def create(self, key: str, action: Create, copy: WorkloadCopy | None) -> bool:
        """False if the worker refused."""
        entry, obj = self._worker.jobs.entry_for(action.obj), action.obj
        self._worker.unsent.pop(key, None)  # before any wait, in which the worker may be lost
        if cause := await self._provide_templates(obj, copy if entry else None):
            self._worker.note_refusal(key, cause)
            return False
        try:
            if copy and entry:
                await remote_dependencies.send(self._local, self._worker, key, copy)
            for write in self._worker.jobs.writes(action):
                obj = late_writes.tied_to(copy, write.obj) if copy and entry else write.obj
                if entry:
                    entry.store.remember_created(await self._create_job(key, Job(entry.kind, obj)))
                else:
                    await self.write(Create(obj))
                self._worker.in_doubt.pop(key, None)
        except ApiError as error:
            cause = await self._clash(obj) if error.code == 409 else str(error)
            if cause is None or self._is_worth_waiting(key, error):
                raise
            self._worker.back_off(key, cause)
            self._worker.note_refusal(key, cause if entry else None)
            return False
        self._worker.note_refusal(key, None)
        if WORKLOAD.describes(obj):
            self._worker.unsent[key] = annotations_of(obj)[names.ATTEMPT_ANNOTATION]
        return True

    def _is_worth_waiting(self, key: str, error: ApiError) -> bool:
        """A refusal stops a group's other pods, which a passing fault of the worker must not."""
        remote = self._worker.job(key)
        is_passing = error.code >= 500 or error.code in (401, 429)
        return bool(is_passing and remote and remote.group and remote.has_pods)

    async def _create_job(self, key: str, job: Job) -> Json:
        self._worker.in_doubt[key], client = job, self._worker.client
        sent, before = self._local.clock.now(), client.unanswered_creates
        try:
            return await create_whole(self._local.client, client, job.kind.resource, job.obj)
        except asyncio.CancelledError:
            client.unanswered_creates += 1
            raise
        finally:
            # Pods arrive gated, and get past no stale cache.
            if client.unanswered_creates > before and not job.is_plain_pods:
                self._worker.unanswered[key] = sent, job

    async def _provide_templates(self, obj: Json, copy: WorkloadCopy | None) -> str | None:
        """They are checked before a copy, which may preempt, and must be there before its job."""
        if copy:
            return await claim_templates.send(self._local, self._worker, copy)
        pod_sets = obj["spec"]["podSets"] if WORKLOAD.describes(obj) else ()
        return await self._conflict(obj, (pod_set["template"] for pod_set in pod_sets))

    async def _conflict(self, obj: Json, templates: Iterable[Json]) -> str | None:
        namespace = obj["metadata"].get("namespace", "")
        return await claim_templates.conflict(self._local, self._worker, namespace, templates)

    async def dry_run(self, key: str, job: Json) -> None:
        """Ask again about a job that was refused. Its copy would preempt others to find out."""
        error, clash = await self._try(job)
        self._worker.note_refusal(key, clash or (str(error) if error else None))

    async def would_create(self, key: str, job: Json) -> bool:
        """False only for a definite refusal. Its namespace, for one, may be made with its copy."""
        error, clash = await self._try(job)
        if cause := clash or (error and error.code in (400, 403, 422) and str(error)):
            self._worker.note_refusal(key, cause)
        return not cause

    async def _try(self, job: Json) -> tuple[ApiError | None, str | None]:
        entry, clients = self._worker.jobs.entry_for(job), (self._local.client, self._worker.client)
        assert entry
        pods = (pod_set.template for pod_set in Job(entry.kind, job).pod_sets)
        if cause := await self._conflict(job, pods):
            return None, cause
        try:
            for write in self._worker.jobs.writes(Create(job)):
                await create_whole(*clients, entry.kind.resource, write.obj, dry_run=True)
        except ApiError as error:
            return error, await self._clash(write.obj) if error.code == 409 else None
        return None, None

    async def settle_doubt(self, key: str) -> None:
        """The reply may have been lost and the watch be late, while the job already runs."""
        job = self._worker.in_doubt[key]
        found = await self._worker.client.get(job.kind.resource, key_of(job.obj))
        if found and self._worker.owns(found) and (entry := self._worker.jobs.entry_for(found)):
            entry.store.remember_created(found)
        del self._worker.in_doubt[key]

    async def _clash(self, obj: Json) -> str | None:
        """None if the cache is merely behind, as when a reply was lost."""
        entry, key = self._worker.jobs.entry_for(obj), key_of(obj)
        resource = entry.kind.resource if entry else WORKLOAD
        found = await self._worker.client.get(resource, key) if resource.describes(obj) else None
        if found is None or self._worker.owns(found):
            return None
        return f'{resource.kind} "{key}" already exists there and is not ours; rename one of them'

    async def write(self, action: Write) -> None:
        for write in self._worker.jobs.writes(action):
            stores = (informer.store for informer in self._worker.informers)
            await writer.write(self._worker.client, stores, write)


async def create_whole(
    local: Client, worker: Client, resource: Resource, job: Json, *, dry_run: bool = False
) -> Json:
    """Raises ApiError, with the field's name, if the worker cannot keep one.

    An API server refuses a field that it does not know, if asked to be strict. But it drops one
    whose feature gate is off without a word, so a dry run comes first for each that is new to it.
    """
    if resource.group in _GATED_GROUPS:
        await _check_gates(local, worker, resource, job)
    try:
        return await worker.create(resource, job, dry_run=dry_run, strict=True)
    except ApiError as error:
        if error.code != 400:
            raise
    # This raises if the job was refused for another cause.
    lost = dropped_fields.dropped(job, await worker.create(resource, job, dry_run=True))
    job = dropped_fields.without(job, await _defaults(local, resource, job, lost))
    try:
        return await worker.create(resource, job, dry_run=dry_run, strict=True)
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
    if written := [spelled(path) for path in lost if path not in defaults]:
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
            body=[{"op": "remove", "path": pointer(path)} for path in paths],
            content_type="application/json-patch+json",
        )
    except ApiError:  # one of them may not be changed
        return []
    return [path for path in paths if value_at(bare, path) == value_at(job, path)]
