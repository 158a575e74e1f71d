"""The cache of one worker: its queues, its Workloads, and the jobs that we have put there.

Keys are those of the manager's Workloads. An adopted copy has another name on the worker.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleetqueue.api import names
from fleetqueue.api.models.nodes import NodeSummary
from fleetqueue.api.objects import Json, annotations_of, dig, join_key, labels_of
from fleetqueue.api.resources import LEASE, NODE_SUMMARY, WORKLOAD
from fleetqueue.api.times import parse_time
from fleetqueue.clusters.job_cache import JobCache
from fleetqueue.clusters.queue_cache import QueueConfigCache
from fleetqueue.clusters.slice_cache import SliceCache
from fleetqueue.clusters.worker_index import ByWorkload, Mention
from fleetqueue.integrations.job import Integration, Job
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.multikueue import shared_workers, worker_lost
from fleetqueue.multikueue.shared_workers import Identity, Sightings
from fleetqueue.nodes.summary import NAME as NODE_SUMMARY_NAME
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler import summary
from fleetqueue.workload.info import FlavorResource, Role, WorkloadInfo
from fleetqueue.workload.model import WorkloadCopy

_UNAVAILABLE = (403, 404)


class Remote(NamedTuple):
    sent_to: str | None
    """The MultiKueueCluster that it was sent to; None if it does not have this manager's origin."""
    info: WorkloadInfo
    other_manager: str | None = None
    adopted_by: str | None = None
    fence: int | None = None

    @property
    def is_ours(self) -> bool:
        return self.sent_to is not None and self.other_manager is None


class LeaseInfo(NamedTuple):
    answered: bool
    sightings: Sightings


class RemoteCache:
    def __init__(
        self,
        name: str,
        identity: Identity,
        namespace: str,
        kinds: Sequence[Integration],
        cluster_exists: Callable[[str], bool],
        local_slices: SliceCache,
        mention: Mention,
    ) -> None:
        """`cluster_exists` tells whether the manager has a MultiKueueCluster of some name."""
        self.name = name
        self.mention = mention
        self.identity = identity
        origin = identity.origin
        # Every Workload is watched, not only our copies, because all of them use quota.
        self.workloads = Store(WORKLOAD, self._summarize, lambda remote: remote.adopted_by)
        self.jobs = JobCache.on_worker(kinds, origin)
        # These come first, since the other listeners may ask the index.
        self.workloads.listeners.append(self._index_copy)
        for entry in self.jobs.entries:
            entry.store.listeners.append(self._index)
        self.slices, self._local_slices = SliceCache(summary.summarize), local_slices
        self.slices.follow(self.workloads, self.jobs, info_in=lambda remote: remote.info)
        self.refused_sizes: dict[str, str] = {}
        """Why the worker will not resize the job of each of these Workloads."""
        self.queue_config = QueueConfigCache()
        self.fence_key = join_key(namespace, worker_lost.lease_name(origin))
        self.fence = Store(LEASE, _summarize_lease)
        self.node_summaries = Store(NODE_SUMMARY, NodeSummary.model_validate, keeps_objects=False)
        named = f"metadata.name={worker_lost.lease_name(origin)}"
        self.optional = {
            # These only guide placement: the worker has the last word on what it admits.
            name: Informer(store, missing_on=_UNAVAILABLE, patient=True)
            for name, store in self.queue_config.stores.items()
            if name not in ("multikueue_configs", "clusters", "provisioning_configs")
        } | {
            "fence": Informer(self.fence, fields=named, missing_on=_UNAVAILABLE),
            "nodes": Informer(
                self.node_summaries, missing_on=_UNAVAILABLE, poll_missing=False, patient=True
            ),
        }
        self.informers = [
            Informer(self.workloads),
            *self.optional.values(),
            *(entry.informer for entry in self.jobs.entries),
        ]
        self.unsent = ByWorkload[str](mention)
        """The reservations of the copies that this process has made, and sent no job for. Another
        leader may have sent one for any other copy."""
        self.orphaned_at = ByWorkload[float](mention)
        """Since when each of these Workloads' jobs has been an orphan."""
        self.former_names = ByWorkload[str](mention)
        """For Workloads whose winner is a deleted MultiKueueCluster that led here too."""
        self.deleted_namespaces: dict[str, float] = {}
        """When each terminating namespace was deleted."""
        self.queue_config.namespaces.listeners.append(self._namespace_changed)
        self._cluster_exists = cluster_exists

    @property
    def queues(self) -> QueueConfig | None:
        """The worker's queues; None if the credentials may not read them."""
        unread = {name for name, each in self.optional.items() if each.forbidden or each.failing}
        unread |= {"topologies"} if self.optional["topologies"].missing else set()
        if unread & {"cluster_queues", "local_queues", "flavors"}:
            return None
        return replace(self.queue_config.current, unread=frozenset(unread))

    @property
    def node_summary(self) -> NodeSummary | None:
        return self.node_summaries.summaries.get(NODE_SUMMARY_NAME)

    @property
    def can_fence(self) -> bool:
        """Whether the worker's operator has answered our Lease."""
        lease = self.fence.summaries.get(self.fence_key)
        return lease is not None and lease.answered

    @property
    def sightings(self) -> Sightings:
        return shared_workers.merged(lease.sightings for lease in self.fence.summaries.values())

    def silent_managers(self) -> set[str]:
        """The managers that have copies here, and have not shown that they are alive."""
        others = {remote.other_manager for remote in self.workloads.summaries.values()}
        return {other for other in others if other and not self._is_peer(other)}

    def capacity(self) -> dict[FlavorResource, tuple[int, int]] | None:
        """Nominal and reserved quota over all its ClusterQueues, if they can be read."""
        if (queue_config := self.queues) is None:
            return None
        nominal, reserved = Counter[FlavorResource](), Counter[FlavorResource]()
        for queue in queue_config.cluster_queues.values():
            nominal.update(queue.nominal)
        for remote in self.workloads.summaries.values():
            reserved.update(remote.info.reservation.usage if remote.info.reservation else {})
        return {key: (units, reserved[key]) for key, units in nominal.items()}

    def owns(self, obj: Json) -> bool:
        return self._is_ours(self._sent_to(obj), shared_workers.manager_of(obj))

    def has_copy(self, key: str) -> bool:
        remote = self.workloads.summaries.get(self._key_there(key))
        return remote is not None and self._is_ours(remote.sent_to, remote.other_manager)

    def has_job(self, key: str) -> bool:
        return self.job(key) is not None

    def copy(self, key: str) -> WorkloadCopy | None:
        obj = self.workloads.get(self._key_there(key)) if self.has_copy(key) else None
        return WorkloadCopy(obj) if obj else None

    def job(self, key: str) -> Job | None:
        if self._local_slices.role(key) is Role.GROWTH:
            return None
        key_there = self._key_there(key)
        remote = self.workloads.summaries.get(key_there)
        for job in self.jobs.naming(key_there):
            # Adoption can mark only the copy, so a job belongs to whoever has its copy.
            tied = (
                remote and annotations_of(job.obj).get(names.COPY_UID_ANNOTATION) == remote.info.uid
            )
            if self.has_copy(key) if tied else self.owns(job.obj):
                return self.jobs.on_slice(
                    job, self.copy(key) if remote and remote.info.slice else None
                )
        return None

    def stands_for(self, name: str, key: str) -> bool:
        """Whether this Workload came here through that MultiKueueCluster."""
        remote = self.workloads.summaries.get(self._key_there(key))
        sent_to = remote.sent_to if remote and remote.is_ours else None
        return name in (sent_to, self.former_names.get(key))

    def keys(self) -> set[str]:
        """The keys of the Workloads that have a copy or a job here."""
        known = map(self.local_key, {*self.workloads.summaries, *self.jobs.workload_keys()})
        return {key for key in known if self.has_copy(key) or self.has_job(key)}

    def local_key(self, key_there: str) -> str:
        remote = self.workloads.summaries.get(key_there)
        if remote is None:
            return key_there
        there, here = remote.info.slice, self._local_slices.slices.get(remote.info.key)
        if there and self.slices.current(there.chain) == key_there:
            # The two sides change over to a new slice one after the other.
            return self._local_slices.current((here or there).chain) or remote.info.key
        return remote.info.key

    def _index_copy(self, name: str, old: Remote | None, new: Remote | None) -> None:
        self._index(
            name, *(each.info.key if each and each.sent_to else None for each in (old, new))
        )

    def _index(self, _: str, old: str | None, new: str | None) -> None:
        for key, change in ((new, +1), (old, -1)) if old != new else ():
            if key:
                self.mention(key, change)

    def _namespace_changed(self, name: str, *_: object) -> None:
        self.deleted_namespaces.pop(name, None)
        if deleted := dig(self.queue_config.namespaces.get(name), "metadata", "deletionTimestamp"):
            self.deleted_namespaces[name] = parse_time(deleted)

    def _key_there(self, key: str) -> str:
        adopted = next(iter(self.workloads.indexed(key)), None)
        if (here := self._local_slices.slices.get(key)) and here.role is not Role.REPLACED:
            there = self.slices.slices.get(adopted or key)
            current = self.slices.current((there or here).chain)
            if here.role is Role.GROWTH or current:
                return current if current and here.role is Role.CURRENT else key
        if self._is_still_named(adopted or key):
            return ""
        return adopted or (key if self.local_key(key) == key else "")

    def _is_still_named(self, key_there: str) -> bool:
        """A replaced copy stays until its job names the next, or the worker would stop that."""
        if self.slices.role(key_there) is not Role.REPLACED:
            return False
        current = self.slices.current(self.slices.slices[key_there].chain) or ""
        return any(job.workload_key == key_there for job in self.jobs.naming(current))

    def _summarize(self, obj: Json) -> Remote:
        sent_to, info = self._sent_to(obj), self.slices.summarize(obj)
        if sent_to is None:
            return Remote(None, info)
        if (manager := shared_workers.manager_of(obj)) not in (None, self.identity.uid):
            return Remote(sent_to, info, manager)
        copy = WorkloadCopy(obj)
        adopter = copy.annotations.get(names.STANDS_FOR_ANNOTATION)
        if adopter:
            adopter = join_key(copy.namespace, adopter)
            info = replace(info, rank=info.rank._replace(key=adopter))
        return Remote(sent_to, info, None, adopter, copy.fence_seconds)

    def _sent_to(self, obj: Json) -> str | None:
        ours = labels_of(obj).get(names.ORIGIN_LABEL) == self.identity.origin
        return annotations_of(obj).get(names.WORKER_ANNOTATION, self.name) if ours else None

    def _is_ours(self, sent_to: str | None, manager: str | None) -> bool:
        """Two MultiKueueClusters may lead to one cluster; each leaves the other's objects alone."""
        if sent_to is None or self._is_peer(manager):
            return False
        return sent_to == self.name or not self._cluster_exists(sent_to)

    def _is_peer(self, manager: str | None) -> bool:
        if manager is None or manager == self.identity.uid:
            return False
        return shared_workers.is_peer(manager, self.identity.uid, self.sightings)


def _summarize_lease(lease: Json) -> LeaseInfo:
    answered = names.FENCING_ANNOTATION in annotations_of(lease)
    return LeaseInfo(answered, shared_workers.sightings_in(lease))
