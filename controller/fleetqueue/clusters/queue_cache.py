"""The caches that managers and workers have in common."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fleetqueue.api import names, resources
from fleetqueue.api.config.queueing import Queueing
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.models.multikueue import MultiKueueConfigSpec
from fleetqueue.api.models.provisioning import ProvisioningRequestConfig
from fleetqueue.api.models.queues import LocalQueueSpec
from fleetqueue.api.objects import Json, annotations_of, labels_of
from fleetqueue.kube.store import Store
from fleetqueue.nodes.devices import Slice
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.objects import Check, Cohort, MultiKueueCluster, Queue, RuntimeClass
from fleetqueue.workload.claims import ClaimTemplate, DeviceClass
from fleetqueue.workload.limit_ranges import LimitRange
from fleetqueue.workload.published_devices import ResourceSlice


class _Flavor(NamedTuple):
    spec: ResourceFlavorSpec
    nodes: str

    @classmethod
    def of(cls, obj: Json) -> "_Flavor":
        spec = ResourceFlavorSpec.model_validate(obj.get("spec", {}))
        return cls(spec, annotations_of(obj).get(names.NODES_ANNOTATION, ""))


class SliceViews(NamedTuple):
    """A ResourceSlice as quota and as nodes read it, so that one watch serves both."""

    for_quota: ResourceSlice
    on_node: Slice

    @classmethod
    def of(cls, obj: Json) -> "SliceViews":
        return cls(ResourceSlice.of(obj), Slice.of(obj))


def slice_store() -> Store[SliceViews]:
    """Indexed by node."""
    kind = resources.RESOURCE_SLICE
    return Store(kind, SliceViews.of, lambda views: views.on_node.node, keeps_objects=False)


class QueueConfigCache:
    """The stores that a QueueConfig is made of."""

    def __init__(self, settings: Queueing | None = None) -> None:
        self._settings = settings or Queueing()
        self.cluster_queues = Store(resources.CLUSTER_QUEUE, Queue.of)
        self.cohorts = Store(resources.COHORT, Cohort.of)
        self.local_queues = Store(
            resources.LOCAL_QUEUE, lambda obj: LocalQueueSpec.model_validate(obj["spec"])
        )
        self.flavors = Store(resources.RESOURCE_FLAVOR, _Flavor.of)
        self.topologies = Store(
            resources.TOPOLOGY, lambda obj: tuple(x["nodeLabel"] for x in obj["spec"]["levels"])
        )
        self.checks = Store(resources.ADMISSION_CHECK, Check.of)
        self.multikueue_configs = Store(
            resources.MULTIKUEUE_CONFIG,
            lambda obj: MultiKueueConfigSpec.model_validate(obj["spec"]),
        )
        self.provisioning_configs = Store(
            resources.PROVISIONING_REQUEST_CONFIG,
            lambda obj: ProvisioningRequestConfig.model_validate(obj).spec,
        )
        self.clusters = Store(resources.MULTIKUEUE_CLUSTER, MultiKueueCluster.of)
        self.namespaces = Store(resources.NAMESPACE, labels_of)
        self.limit_ranges = Store(resources.LIMIT_RANGE, LimitRange.of)
        self.runtime_classes = Store(resources.RUNTIME_CLASS, RuntimeClass.of)
        if self._settings.resources.device_class_mappings:
            self.claim_templates = Store(resources.RESOURCE_CLAIM_TEMPLATE, ClaimTemplate.of)
            self.device_classes = Store(resources.DEVICE_CLASS, DeviceClass.of)
            self.resource_slices = slice_store()
        self.stores: dict[str, Store[Any]] = {
            name: store for name, store in vars(self).items() if isinstance(store, Store)
        }
        self.listeners: list[Callable[[], None]] = []
        self._queue_config: QueueConfig | None = None
        for store in self.stores.values():
            store.listeners.append(self._changed)

    @property
    def current(self) -> QueueConfig:
        if self._queue_config is None:
            fields: Json = {name: dict(store.summaries) for name, store in self.stores.items()}
            flavors = self.flavors.summaries.items()
            fields["flavors"] = {name: flavor.spec for name, flavor in flavors}
            fields["node_pools"] = {name: flavor.nodes for name, flavor in flavors if flavor.nodes}
            slices = fields.get("resource_slices", {}).items()
            fields["resource_slices"] = {name: views.for_quota for name, views in slices}
            self._queue_config = QueueConfig(**fields, settings=self._settings)
        return self._queue_config

    def _changed(self, _key: str, old: object, new: object) -> None:
        if old != new:
            self._queue_config = None
            for listener in self.listeners:
                listener()
