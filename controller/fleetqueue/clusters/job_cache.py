"""The jobs of one cluster, of every kind."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from fleetqueue.api import names
from fleetqueue.api.actions import Action, Write
from fleetqueue.api.objects import (
    Json,
    controller_of,
    dig,
    join_key,
    key_of,
    labels_of,
    namespace_of,
)
from fleetqueue.api.resources import POD
from fleetqueue.clusters.serving_cache import ServingCache
from fleetqueue.integrations import elastic, serving
from fleetqueue.integrations.external import External
from fleetqueue.integrations.interface import Elastic, Integration, PodGroups
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.pods import pod_info
from fleetqueue.integrations.pods import serving as groups
from fleetqueue.integrations.scope import Scope
from fleetqueue.kube.client import Client
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload.model import AnyWorkload, Workload

MAX_ANCESTORS = 10


class JobCache:
    """Each object is summarised by the key of its Workload, or "" if it has none."""

    class Entry(NamedTuple):
        kind: Integration
        informer: Informer
        store: Store[str]

        def objects(self, workload_key: str) -> list[Json]:
            keys = sorted(self.store.indexed(workload_key))
            return [obj for key in keys if (obj := self.store.get(key))]

    def __init__(
        self,
        kinds: Iterable[Integration],
        is_queued: Callable[[Job], bool],
        informer: Callable[[Integration, Store[str]], Informer],
        serving_kinds: Iterable[serving.ServingKind] = (),
    ) -> None:
        def entry(kind: Integration) -> JobCache.Entry:
            def workload_key(obj: Json) -> str:
                job = Job(kind, obj)
                return self.key_of(job) if is_queued(job) else ""

            store = Store(kind.resource, workload_key, lambda key: key)
            return JobCache.Entry(kind, informer(kind, store), store)

        self.key_of: Callable[[Job], str] = lambda job: job.workload_key
        """Of a job's Workload. `SliceCache` replaces it, to answer for elastic jobs too."""
        self.entries = [entry(kind) for kind in kinds]
        self.serving = ServingCache(serving_kinds)
        self.informers = [entry.informer for entry in self.entries]
        self.informers += [entry.informer for entry in self.serving.entries]
        self._is_queued = is_queued
        self._by_kind = {(e.kind.resource.group, e.kind.resource.kind): e for e in self.entries}

    @classmethod
    def local(
        cls,
        kinds: Iterable[Integration],
        scope: Scope,
        serving_kinds: Iterable[serving.ServingKind] = (),
    ) -> Self:
        return cls(
            kinds,
            # A cached Pod has our finalizer, even if it has lost its queue label.
            lambda job: job.is_plain_pods or scope.asks_for_queue(job),
            lambda kind, store: Informer(store, selector=kind.selector, missing_on=(404,)),
            serving_kinds,
        )

    @classmethod
    def on_worker(cls, kinds: Iterable[Integration], origin: str) -> Self:
        """A kind that a worker lacks is not polled for: see `look_for`."""
        selector = f"{names.ORIGIN_LABEL}={origin}"
        return cls(
            kinds,
            # What we send has no owner. A job's children may inherit its labels.
            lambda job: controller_of(job.obj) is None,
            lambda _, store: Informer(
                store, selector=selector, missing_on=(403, 404), poll_missing=False
            ),
        )

    def entry_for(self, typed: Json) -> Entry | None:
        """Returns the entry for the kind of an object or of an owner reference."""
        group = typed.get("apiVersion", "").rpartition("/")[0]
        return self._by_kind.get((group, typed.get("kind", "")))

    def look_for(self, kind: Integration) -> None:
        entry = self._by_kind[kind.resource.group, kind.resource.kind]
        if entry.informer.missing:
            entry.informer.recheck()

    def naming(self, workload_key: str) -> Iterator[Job]:
        """Yields the jobs on a worker that name a Workload."""
        for entry in self._entries_with(workload_key):
            kind, found = entry.kind, entry.objects(workload_key)
            if isinstance(kind, PodGroups):
                found = kind.assemble_remote(found)
            elif isinstance(kind, External):
                found = list(map(kind.on_worker, found))
            yield from (Job(kind, obj) for obj in found)

    def of(
        self, workload_key: str, workload: Workload | None, queue_config: QueueConfig
    ) -> Iterator[Job]:
        """Yields the jobs on this cluster that name a Workload."""
        if workload and (job := self._external_job_of(workload)):
            yield job
        group = self.serving.group_named_like(workload_key)
        if group and group.workload_key == workload_key:
            for_fleet = _is_for_fleet(group.parent, workload, queue_config)
            if job := groups.job_of(*group, self._pods(workload_key), workload, for_fleet):
                yield job
            return
        for entry in self._entries_with(workload_key):
            kind, found = entry.kind, entry.objects(workload_key)
            if kind.is_external:
                continue  # its Workload's name is its controller's choice
            if isinstance(kind, PodGroups):
                for_fleet = _is_for_fleet(found[0], workload, queue_config)
                # Pods whose parent has gone are no job. They keep their quota until they end.
                found = [pod for pod in found if not pod_info.is_in_parents_group(pod)]
                found = kind.assemble(found, workload, for_fleet)
            yield from (self.on_slice(Job(kind, obj), workload) for obj in found)

    def on_slice(self, job: Job, workload: AnyWorkload | None) -> Job:
        """Returns an elastic job with the child that has its size, and with what it holds."""
        if not (workload and workload.is_slice and isinstance(job.kind, Elastic)):
            return job
        resource, name = job.kind.scaled_through, job.kind.scaled_child(job.obj)
        entry = self._by_kind.get((resource.group, resource.kind)) if resource else None
        child = entry.store.get(join_key(workload.namespace, name)) if entry and name else None
        if entry and child and dig(controller_of(child), "uid") == job.uid:
            job = replace(job, scaled=Job(entry.kind, child))
        return elastic.on_slice(job, workload)

    def upkeep(
        self, workload_key: str, jobs: Iterable[Job], workload: Workload | None, now: float
    ) -> Iterator[Action]:
        jobs, group = list(jobs), self.serving.group_named_like(workload_key)
        if group and group.workload_key != workload_key:
            yield from groups.replace_outdated(self._pods(workload_key))
        elif group:
            yield from groups.upkeep(
                self._pods(workload_key), next(iter(jobs), None), workload, now
            )
        for entry in self._entries_with(workload_key):
            if isinstance(entry.kind, PodGroups):
                job = next((job.obj for job in jobs if job.kind is entry.kind), None)
                yield from entry.kind.upkeep(entry.objects(workload_key), job, workload, now)

    def writes(self, action: Write) -> Sequence[Write]:
        """Translates a write to a job into writes to the stored objects that it consists of."""
        if parent_kind := self.serving.kind_of(action.obj):
            return groups.ServingPods(parent_kind).writes(action)
        entry = self.entry_for(action.obj)
        if entry and isinstance(entry.kind, External):
            return (replace(action, obj=entry.kind.stored(action.obj)),)
        return (
            entry.kind.writes(action) if entry and isinstance(entry.kind, PodGroups) else (action,)
        )

    def parent_of(self, obj: Json) -> tuple[Entry, Json] | None:
        """Returns the owner reference, if the owner's kind creates such objects on its quota."""
        owner = controller_of(obj)
        entry = self.entry_for(owner) if owner else None
        return (entry, owner) if owner and entry and entry.kind.creates(obj["kind"]) else None

    async def is_child(self, obj: Json, client: Client) -> bool:
        """True if a queued job is among the object's ancestors, and so accounts for its pods."""
        return bool(await self.queued_ancestor(obj, client))

    async def is_superseded(self, job: Job, client: Client) -> bool:
        """True if its parent was spared when it got a Workload, and has been queued since."""
        found = [] if job.is_plain_pods else await self.queued_ancestor(job.obj, client)
        return any(parent and parent.kind.spares_running_jobs for parent in found)

    async def queued_ancestor(
        self, obj: Json, client: Client, *, live: bool = False
    ) -> list[Job | None]:
        """Returns the nearest queued ancestor, `[]` if none is, or `[None]` if an owner is gone."""
        for _ in range(MAX_ANCESTORS):
            if between := await self.serving.owner_of(obj, client):
                obj = between
                continue
            if (parent := self.parent_of(obj)) is None:
                break
            entry, owner = parent
            key = join_key(namespace_of(obj), owner["name"])
            found = None if live else entry.store.get(key)
            if dig(found, "metadata", "uid") != owner["uid"]:
                found = await client.get(entry.kind.resource, key)
            if found is None or found["metadata"]["uid"] != owner["uid"]:
                return [None]
            if self._is_queued(job := Job(entry.kind, found)):
                return [job]
            obj = found
        return []

    def workload_of(self, job: Job) -> str | None:
        """Returns the Workload key of the cached job with the same kind, namespace and name.

        A group goes by any of its pods: after a rollout, the oldest is the last to be made again.
        """
        parts = job.parts or [job.obj]  # of a StatefulSet, only the pods go to a worker
        entry = self.entry_for(parts[0])
        known = entry.store.summaries if entry else {}
        return next((known[key] for key in map(key_of, parts) if key in known), None)

    def owner_of_another(self, workload: Workload) -> Job | None:
        """Returns the job that owns the Workload, if it is queued through a different one."""
        owner = workload.controller
        entry = self.entry_for(owner) if owner else None
        if not (owner and entry) or entry.kind.is_external or isinstance(entry.kind, PodGroups):
            return None
        key = join_key(workload.namespace, owner["name"])
        obj = entry.store.get(key)
        is_owner = obj and obj["metadata"]["uid"] == owner["uid"]
        has_another = entry.store.summaries.get(key) not in ("", workload.key)
        return Job(entry.kind, obj) if obj and is_owner and has_another else None

    def has(self, workload_key: str) -> bool:
        group = self.serving.group_named_like(workload_key)
        return bool(
            self._entries_with(workload_key) or (group and group.workload_key == workload_key)
        )

    def workload_keys(self) -> set[str]:
        keys = self.serving.workload_keys()
        keys.update(*(entry.store.summaries.values() for entry in self.entries))
        keys.discard("")
        return keys

    def _external_job_of(self, workload: Workload) -> Job | None:
        """Only one that is to go to a worker is any of our business."""
        owner = workload.controller
        entry = self.entry_for(owner) if owner else None
        if not (owner and entry and isinstance(kind := entry.kind, External)):
            return None
        obj = entry.store.get(join_key(workload.namespace, owner["name"]))
        if not (obj and kind.supports_multikueue and obj["metadata"]["uid"] == owner["uid"]):
            return None
        job = Job(kind, kind.on_manager(obj, workload))
        return job if job.delegated else None

    def _pods(self, workload_key: str) -> list[Json]:
        return self._by_kind[POD.group, POD.kind].objects(workload_key)

    def _entries_with(self, workload_key: str) -> list[Entry]:
        return [e for e in self.entries if e.store.summaries and e.store.indexed(workload_key)]


def _is_for_fleet(obj: Json, workload: Workload | None, queue_config: QueueConfig) -> bool:
    name = labels_of(obj).get(names.QUEUE_LABEL, "")
    local = queue_config.local_queues.get(join_key(namespace_of(obj), name))
    reserved_in = workload.cluster_queue if workload else None
    queue = reserved_in or (local.cluster_queue if local else "")
    return queue_config.multikueue_check(queue) is not None
