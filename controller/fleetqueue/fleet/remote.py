"""The cache of one worker: its queues, its Workloads, and the jobs that we have put there.

Keys are those of the Workloads at home. An adopted copy has another name on the worker.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, join_key, labels_of, namespace_of
from fleetqueue.api.resources import LEASE, WORKLOAD
from fleetqueue.fleet.caches import CatalogCache
from fleetqueue.fleet.jobs import JobCache
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.policy import fencing, workloads
from fleetqueue.policy.catalog import Catalog
from fleetqueue.policy.job import Job, JobKind
from fleetqueue.policy.workloads import Slot, WorkloadInfo

_UNAVAILABLE = (403, 404)


class Remote(NamedTuple):
    sent_to: str | None
    """The MultiKueueCluster that this manager sent it to; None if it is someone else's."""
    info: WorkloadInfo
    adopted_by: str | None = None
    fence: int | None = None


class RemoteCache:
    def __init__(
        self,
        name: str,
        origin: str,
        namespace: str,
        kinds: Sequence[JobKind],
        is_member: Callable[[str], bool],
    ) -> None:
        self.name = name
        self.origin = origin
        # Every Workload is watched, not only our copies, because all of them take room.
        self.workloads = Store(WORKLOAD, self._summarize, lambda remote: remote.adopted_by)
        self.jobs = JobCache.on_worker(kinds, origin)
        self.catalog = CatalogCache()
        self.fence_key = join_key(namespace, fencing.lease_name(origin))
        self.fence = Store(LEASE, lambda lease: names.FENCING_ANNOTATION in annotations_of(lease))
        named = f"metadata.name={fencing.lease_name(origin)}"
        self.optional = {
            # These only guide placement: the worker has the last word on what it admits.
            name: Informer(store, missing_on=_UNAVAILABLE, patient=True)
            for name, store in self.catalog.stores.items()
            if name not in ("fleets", "members")
        } | {
            "fence": Informer(
                self.fence, namespace=namespace, fields=named, missing_on=_UNAVAILABLE
            )
        }
        self.informers = [
            Informer(self.workloads),
            *self.optional.values(),
            *(entry.informer for entry in self.jobs.entries),
        ]
        self.unsent: dict[str, str] = {}
        """The reservations of the copies that this process has made, and sent no job for. Another
        leader may have sent one for any other copy."""
        self._is_member = is_member

    @property
    def queues(self) -> Catalog | None:
        """None if the credentials may not read them."""
        unread = {name for name, each in self.optional.items() if each.forbidden or each.failing}
        if unread & {"cluster_queues", "local_queues", "flavors"}:
            return None
        return replace(self.catalog.current, unread=frozenset(unread))

    @property
    def can_fence(self) -> bool:
        """Whether the worker's operator has answered our Lease."""
        return self.fence.summaries.get(self.fence_key, False)

    def capacity(self) -> dict[Slot, tuple[int, int]] | None:
        """Nominal and reserved quota over all its ClusterQueues, if they can be read."""
        if (catalog := self.queues) is None:
            return None
        nominal, reserved = Counter[Slot](), Counter[Slot]()
        for queue in catalog.cluster_queues.values():
            nominal.update(queue.nominal)
        for remote in self.workloads.summaries.values():
            reserved.update(remote.info.holding.usage if remote.info.holding else {})
        return {slot: (units, reserved[slot]) for slot, units in nominal.items()}

    def owns(self, obj: Json) -> bool:
        return self._claims(self._sent_to(obj))

    def has_copy(self, key: str) -> bool:
        remote = self.workloads.summaries.get(self._key_there(key))
        return remote is not None and self._claims(remote.sent_to)

    def has_job(self, key: str) -> bool:
        return self.job(key) is not None

    def copy(self, key: str) -> Json | None:
        return self.workloads.get(self._key_there(key)) if self.has_copy(key) else None

    def job(self, key: str) -> Job | None:
        jobs = self.jobs.naming(self._key_there(key))
        return next((job for job in jobs if self.owns(job.obj)), None)

    def keys(self) -> set[str]:
        """Of the Workloads that we have something of here."""
        known = map(self.key_at_home, {*self.workloads.summaries, *self.jobs.workload_keys()})
        return {key for key in known if self.has_copy(key) or self.has_job(key)}

    def key_at_home(self, key_there: str) -> str:
        remote = self.workloads.summaries.get(key_there)
        return remote.info.key if remote else key_there

    def _key_there(self, key: str) -> str:
        adopted = next(iter(self.workloads.indexed(key)), None)
        return adopted or (key if self.key_at_home(key) == key else "")

    def _summarize(self, workload: Json) -> Remote:
        sent_to, info = self._sent_to(workload), workloads.summarize(workload)
        if sent_to is None:
            return Remote(None, info)
        heir = annotations_of(workload).get(names.STANDS_FOR_ANNOTATION)
        if heir:
            heir = join_key(namespace_of(workload), heir)
            info = replace(info, rank=info.rank._replace(key=heir))
        return Remote(sent_to, info, heir, fencing.fence_of(workload))

    def _sent_to(self, obj: Json) -> str | None:
        ours = labels_of(obj).get(names.ORIGIN_LABEL) == self.origin
        return annotations_of(obj).get(names.WORKER_ANNOTATION, self.name) if ours else None

    def _claims(self, sent_to: str | None) -> bool:
        """Two MultiKueueClusters may lead to one cluster; each leaves the other's objects alone."""
        return sent_to is not None and (sent_to == self.name or not self._is_member(sent_to))
