"""The caches that managers and workers have in common."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from fleetqueue.api import resources
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.models.multikueue import MultiKueueConfigSpec
from fleetqueue.api.models.queues import LocalQueueSpec
from fleetqueue.api.objects import Json, dig, key_of, labels_of
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.policy import requests
from fleetqueue.policy.catalog import Catalog, Check, Member, Queue
from fleetqueue.policy.job import Job, JobKind


class CatalogCache:
    """The stores that a Catalog is made of."""

    def __init__(self) -> None:
        self.cluster_queues = Store(resources.CLUSTER_QUEUE, Queue.of)
        self.local_queues = Store(
            resources.LOCAL_QUEUE, lambda obj: LocalQueueSpec.model_validate(obj["spec"])
        )
        self.flavors = Store(
            resources.RESOURCE_FLAVOR,
            lambda obj: ResourceFlavorSpec.model_validate(obj.get("spec", {})),
        )
        self.checks = Store(resources.ADMISSION_CHECK, Check.of)
        self.fleets = Store(
            resources.MULTIKUEUE_CONFIG,
            lambda obj: MultiKueueConfigSpec.model_validate(obj["spec"]),
        )
        self.members = Store(resources.MULTIKUEUE_CLUSTER, Member.of)
        self.namespaces = Store(resources.NAMESPACE, labels_of)
        self.limit_ranges = Store(resources.LIMIT_RANGE, requests.container_defaults)
        self.overheads = Store(
            resources.RUNTIME_CLASS, lambda obj: requests.amounts(dig(obj, "overhead", "podFixed"))
        )
        self.stores: dict[str, Store[Any]] = {
            name: store for name, store in vars(self).items() if isinstance(store, Store)
        }
        self.listeners: list[Callable[[], None]] = []
        self._catalog: Catalog | None = None
        for store in self.stores.values():
            store.listeners.append(self._changed)

    @property
    def current(self) -> Catalog:
        if self._catalog is None:
            fields: Json = {name: dict(store.summaries) for name, store in self.stores.items()}
            self._catalog = Catalog(**fields)
        return self._catalog

    def _changed(self, _key: str, old: object, new: object) -> None:
        if old != new:
            self._catalog = None
            for listener in self.listeners:
                listener()


class JobCache:
    """Jobs of every kind. Each is summarised by the key of its Workload, or "" if it has none."""

    class Entry(NamedTuple):
        kind: JobKind
        informer: Informer
        store: Store[str]

    def __init__(
        self,
        kinds: Iterable[JobKind],
        workload_key: Callable[[Job], str],
        selector: str = "",
        missing_on: Collection[int] = (404,),
    ) -> None:
        def entry(kind: JobKind) -> JobCache.Entry:
            store = Store(kind.resource, lambda obj: workload_key(Job(kind, obj)), lambda key: key)
            return JobCache.Entry(
                kind, Informer(store, selector=selector, missing_on=missing_on), store
            )

        self.entries = [entry(kind) for kind in kinds]

    def entry_for(self, typed: Json) -> Entry | None:
        """For an object, or a reference to one."""
        return next((entry for entry in self.entries if entry.kind.resource.describes(typed)), None)

    def naming(self, workload_key: str) -> Iterator[Job]:
        for kind, _, store in self.entries:
            for key in sorted(store.indexed(workload_key)):
                if obj := store.get(key):
                    yield Job(kind, obj)

    def workload_of(self, namesake: Job) -> str | None:
        """The key of the Workload of the job here that has this one's kind, namespace and name."""
        entry = self.entry_for(namesake.obj)
        return entry.store.summaries.get(key_of(namesake.obj)) if entry else None

    def workload_keys(self) -> set[str]:
        return {key for entry in self.entries for key in entry.store.summaries.values() if key}
