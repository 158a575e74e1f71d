"""The cluster that this operator runs on."""

import asyncio
import base64
import secrets
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from fleetqueue.api import resources
from fleetqueue.api.config import Configuration
from fleetqueue.api.objects import Json, Resource, dig, namespace_of
from fleetqueue.clusters.device_cache import DeviceCache
from fleetqueue.clusters.job_cache import JobCache
from fleetqueue.clusters.pod_store import PodStore
from fleetqueue.clusters.provisioning_cache import ProvisioningCache
from fleetqueue.clusters.queue_cache import QueueConfigCache
from fleetqueue.clusters.slice_cache import SliceCache
from fleetqueue.integrations import registry
from fleetqueue.integrations.job import Integration, Job
from fleetqueue.integrations.scope import Scope
from fleetqueue.kube.client import Client
from fleetqueue.kube.clock import SYSTEM_CLOCK, Clock
from fleetqueue.kube.informer import CONNECTION_GAP, Informer
from fleetqueue.kube.store import Store
from fleetqueue.multikueue.shared_workers import Identity
from fleetqueue.queues.usage_history import UsageHistory
from fleetqueue.scheduler import summary
from fleetqueue.workload import info
from fleetqueue.workload.from_job import PodPriorityClass, Priorities
from fleetqueue.workload.model import Workload
from fleetqueue.workload.sealing import KEY_BYTES

_RESERVED = "reserved"


class LocalCluster:
    def __init__(
        self,
        client: Client,
        configuration: Configuration,
        namespace: str,
        kinds: Sequence[Integration],
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.client = client
        self.clock = clock
        self.configuration = configuration
        self.namespace = namespace
        self.kinds = kinds
        self.scope = Scope.of(configuration, namespace)
        self.queue_config = QueueConfigCache(configuration)
        self.slices = SliceCache(partial(summary.summarize, settings=configuration))
        self.workloads = Store(
            resources.WORKLOAD,
            self.slices.summarize,
            lambda i: _RESERVED if i.reservation else None,
        )
        self.jobs = JobCache.local(kinds, self.scope, registry.enabled_serving(configuration))
        kinds_of_dra = "device_classes", "claim_templates", "resource_slices"
        devices = DeviceCache(
            configuration.resources, *map(self.queue_config.stores.get, kinds_of_dra)
        )
        self.nodes = Store(resources.NODE, devices.node, keeps_objects=False)
        self.pods = PodStore(lambda obj: devices.pod(self.slices.pod(obj), obj))
        self.provisioning = ProvisioningCache()
        devices.follow(self.nodes, self.pods)
        self.slices.follow(self.workloads, self.jobs, self.pods)
        self.clusters = self.queue_config.clusters
        self.secrets = Store(resources.SECRET, _kubeconfig_in)
        self.log_key = secrets.token_bytes(KEY_BYTES)
        """It seals log text while its Secret is missing. See log_key.py."""
        self.workload_classes = Store(resources.WORKLOAD_PRIORITY_CLASS, lambda obj: obj["value"])
        self.pod_classes = Store(
            resources.PRIORITY_CLASS,
            lambda obj: PodPriorityClass(obj.get("value", 0), obj.get("globalDefault", False)),
        )
        self.priorities = Priorities(self.workload_classes.summaries, self.pod_classes.summaries)

        handled: list[Store[Any]] = [
            self.queue_config.checks,
            self.queue_config.multikueue_configs,
            self.clusters,
        ]
        self.fed_by_kopf = [*map(Informer, handled), Informer(self.secrets, namespace=namespace)]
        """The low-volume kinds, whose watches Kopf holds."""
        watched = [store for store in self.queue_config.stores.values() if store not in handled]
        watched += [self.workloads, self.workload_classes, self.pod_classes, self.nodes]
        watched += devices.stores
        self.informers = [*map(_informer, watched), *self.jobs.informers]
        self.informers.append(Informer(self.pods))
        self._unlisted: dict[Resource, str] = {}
        for informer in self.jobs.informers:
            informer.on_availability = partial(self._availability_changed, informer)

    @property
    def stores(self) -> list[Store[Any]]:
        return [informer.store for informer in (*self.informers, *self.fed_by_kopf)]

    @property
    def identity(self) -> Identity:
        uid = dig(self.queue_config.namespaces.get("kube-system"), "metadata", "uid")
        return Identity(self.configuration.multi_kueue.origin, uid)

    def workload(self, key: str) -> Workload | None:
        obj = self.workloads.get(key)
        return Workload(obj) if obj else None

    def stored_usage(self) -> UsageHistory | None:
        """What the LocalQueues' status says that they have used, under admission fair sharing."""
        rules, store = self.configuration.admission_fair_sharing, self.queue_config.local_queues
        stored = filter(None, map(store.get, store.summaries))
        return UsageHistory(rules, stored, self.clock.now()) if rules else None

    def holders(self) -> list[info.WorkloadInfo]:
        """The Workloads that hold quota, found without a pass over those that wait."""
        return [self.workloads.summaries[key] for key in self.workloads.indexed(_RESERVED)]

    async def start_informers(self, group: asyncio.TaskGroup) -> None:
        for informer in self.informers:
            group.create_task(informer.run(self.client))
            await asyncio.sleep(CONNECTION_GAP)

    async def until_synced(self) -> None:
        """A kind of job that cannot be listed holds up its own jobs only."""
        jobs = self.jobs.informers
        for informer in (*self.informers, *self.fed_by_kopf):
            await (informer.tried if informer in jobs else informer.synced).wait()

    def hides_job_of(self, key: str) -> str:
        """Why this Workload's job is unknown, if its kind has never been listed."""
        if not self._unlisted:
            return ""
        owners = dig(self.workloads.get(key), "metadata", "ownerReferences") or ()
        if any(map(self.jobs.serving.entry_for, owners)) and resources.POD in self._unlisted:
            return self._unlisted[resources.POD]
        unlisted = self._unlisted.items()
        return next((why for kind, why in unlisted if any(map(kind.describes, owners))), "")

    def _availability_changed(self, informer: Informer) -> None:
        if not informer.synced.is_set():
            self._unlisted[informer.store.resource] = informer.failing
        elif self._unlisted.pop(informer.store.resource, None) is not None:
            informer.store.announce_all()
            self.workloads.announce_all()

    def namespace_labels(self, job: Job) -> Mapping[str, str] | None:
        return self.queue_config.namespaces.summaries.get(namespace_of(job.obj))


def _informer(store: Store[Any]) -> Informer:
    # Kubernetes has DRA's kinds from 1.34, and one configuration may serve a whole fleet.
    is_dra = store.resource.group == resources.DEVICE_CLASS.group
    return Informer(store, missing_on=(404,) if is_dra else ())


def _kubeconfig_in(secret: Json) -> bytes:
    return base64.b64decode(dig(secret, "data", "kubeconfig") or "")
