"""The jobs of one cluster, of every kind."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

from fleetqueue.api import names
from fleetqueue.api.objects import Json, controller_of, join_key, key_of, namespace_of
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.policy.job import Job, JobKind
from fleetqueue.policy.submission import Scope


class JobCache:
    """Each job is summarised by the key of its Workload, or "" if it has none."""

    class Entry(NamedTuple):
        kind: JobKind
        informer: Informer
        store: Store[str]

    def __init__(
        self,
        kinds: Iterable[JobKind],
        is_queued: Callable[[Job], bool],
        informer: Callable[[JobKind, Store[str]], Informer],
    ) -> None:
        def entry(kind: JobKind) -> JobCache.Entry:
            def workload_key(obj: Json) -> str:
                job = Job(kind, obj)
                return job.workload_key if is_queued(job) else ""

            store = Store(kind.resource, workload_key, lambda key: key)
            return JobCache.Entry(kind, informer(kind, store), store)

        self.entries = [entry(kind) for kind in kinds]

    @classmethod
    def at_home(cls, kinds: Iterable[JobKind], scope: Scope) -> Self:
        return cls(kinds, scope.asks_for_queue, lambda _, store: Informer(store, missing_on=(404,)))

    @classmethod
    def on_worker(cls, kinds: Iterable[JobKind], origin: str) -> Self:
        selector = f"{names.ORIGIN_LABEL}={origin}"
        return cls(
            kinds,
            lambda _: True,
            lambda _, store: Informer(store, selector=selector, missing_on=(403, 404)),
        )

    def entry_for(self, typed: Json) -> Entry | None:
        """For an object, or a reference to one."""
        return next((entry for entry in self.entries if entry.kind.resource.describes(typed)), None)

    def naming(self, workload_key: str) -> Iterator[Job]:
        for kind, _, store in self.entries:
            for key in sorted(store.indexed(workload_key)):
                if obj := store.get(key):
                    yield Job(kind, obj)

    def parent_of(self, job: Job) -> tuple[Entry, str] | None:
        """Where to find the job that owns this one, if its owner is of a kind that we queue."""
        owner = controller_of(job.obj)
        entry = self.entry_for(owner) if owner else None
        return (entry, join_key(namespace_of(job.obj), owner["name"])) if owner and entry else None

    def workload_of(self, namesake: Job) -> str | None:
        """The key of the Workload of the job here that has this one's kind, namespace and name."""
        entry = self.entry_for(namesake.obj)
        return entry.store.summaries.get(key_of(namesake.obj)) if entry else None

    def workload_keys(self) -> set[str]:
        return {key for entry in self.entries for key in entry.store.summaries.values() if key}
