"""The jobs of one cluster, of every kind."""

from collections.abc import Callable, Iterable, Iterator, Sequence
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
from fleetqueue.integrations.job import Integration, Job
from fleetqueue.integrations.scope import Scope
from fleetqueue.kube.client import Client
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload import model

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
    ) -> None:
        def entry(kind: Integration) -> JobCache.Entry:
            def workload_key(obj: Json) -> str:
                job = Job(kind, obj)
                return job.workload_key if is_queued(job) else ""

            store = Store(kind.resource, workload_key, lambda key: key)
            return JobCache.Entry(kind, informer(kind, store), store)

        self.entries = [entry(kind) for kind in kinds]
        self._is_queued = is_queued
        self._by_kind = {(e.kind.resource.group, e.kind.resource.kind): e for e in self.entries}

    @classmethod
    def at_home(cls, kinds: Iterable[Integration], scope: Scope) -> Self:
        return cls(
            kinds,
            # What the selector finds has our finalizer, whatever became of its other labels.
            lambda job: bool(job.kind.selector) or scope.asks_for_queue(job),
            lambda kind, store: Informer(store, selector=kind.selector, missing_on=(404,)),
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
        """For an object, or a reference to one."""
        group = typed.get("apiVersion", "").rpartition("/")[0]
        return self._by_kind.get((group, typed.get("kind", "")))

    def look_for(self, kind: Integration) -> None:
        entry = self._by_kind[kind.resource.group, kind.resource.kind]
        if entry.informer.missing:
            entry.informer.recheck()

    def naming(self, workload_key: str) -> Iterator[Job]:
        """The jobs that name a Workload, as far as they can be known without it."""
        for entry in self._reservation(workload_key):
            for job in entry.kind.assemble_remote(entry.objects(workload_key)):
                yield Job(entry.kind, job)

    def of(
        self, workload_key: str, workload: Json | None, queue_config: QueueConfig
    ) -> Iterator[Job]:
        """The jobs that name a Workload on this cluster."""
        for entry in self._reservation(workload_key):
            objects = entry.objects(workload_key)
            for_fleet = bool(entry.kind.selector) and _is_for_fleet(
                objects[0], workload, queue_config
            )
            for job in entry.kind.assemble(objects, workload, for_fleet):
                yield Job(entry.kind, job)

    def upkeep(
        self, workload_key: str, jobs: Iterable[Job], workload: Json | None, now: float
    ) -> Iterator[Action]:
        for entry in self._reservation(workload_key):
            if entry.kind.selector:
                job = next((job.obj for job in jobs if job.kind is entry.kind), None)
                yield from entry.kind.upkeep(entry.objects(workload_key), job, workload, now)

    def writes(self, action: Write) -> Sequence[Write]:
        entry = self.entry_for(action.obj)
        return entry.kind.writes(action) if entry else (action,)

    def parent_of(self, obj: Json) -> tuple[Entry, Json] | None:
        """The reference to its owner, if that is of a kind whose Workload covers such children."""
        owner = controller_of(obj)
        entry = self.entry_for(owner) if owner else None
        return (entry, owner) if owner and entry and entry.kind.creates(obj["kind"]) else None

    async def is_child(self, obj: Json, client: Client) -> bool:
        """Whether a queued job is among its ancestors, and so already accounts for its pods."""
        return bool(await self.queued_ancestor(obj, client))

    async def queued_ancestor(
        self, obj: Json, client: Client, *, live: bool = False
    ) -> list[Job | None]:
        """The nearest, if any. It is None if an owner is gone: then `obj` is being collected."""
        for _ in range(MAX_ANCESTORS):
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

    def workload_of(self, namesake: Job) -> str | None:
        """The key of the Workload of the job here that has this one's kind, namespace and name."""
        entry = self.entry_for(namesake.obj)
        return entry.store.summaries.get(key_of(namesake.obj)) if entry else None

    def workload_keys(self) -> set[str]:
        return {key for entry in self.entries for key in entry.store.summaries.values() if key}

    def _reservation(self, workload_key: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.store.indexed(workload_key)]


def _is_for_fleet(obj: Json, workload: Json | None, queue_config: QueueConfig) -> bool:
    name = labels_of(obj).get(names.QUEUE_LABEL, "")
    local = queue_config.local_queues.get(join_key(namespace_of(obj), name))
    reserved_in = model.cluster_queue_of(workload) if workload else None
    queue = reserved_in or (local.cluster_queue if local else "")
    return queue_config.multikueue_check(queue) is not None
