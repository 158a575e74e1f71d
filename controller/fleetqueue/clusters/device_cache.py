"""Adds DRA's devices to what the caches know of nodes, and of the pods that have claimed them."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from fleetqueue.api.config.queueing import Resources
from fleetqueue.api.objects import Json, dig, join_key, key_of, namespace_of
from fleetqueue.api.resources import RESOURCE_CLAIM
from fleetqueue.clusters.queue_cache import SliceViews, slice_store
from fleetqueue.kube.store import Store
from fleetqueue.nodes import devices
from fleetqueue.nodes.devices import Allocation, OnNode
from fleetqueue.nodes.model import NodeInfo, PodInfo
from fleetqueue.workload import claims
from fleetqueue.workload.claims import ClaimTemplate, DeviceClass


class DeviceCache:
    def __init__(
        self,
        rules: Resources,
        classes: Store[DeviceClass] | None = None,
        templates: Store[ClaimTemplate] | None = None,
        slices: Store[SliceViews] | None = None,
    ) -> None:
        """Without `classes` it counts nothing. The caller fills `stores`, and any that it gives."""
        self._rules, self._classes, self._templates = rules, classes, templates
        self._slices = slices or slice_store()
        self._claims = Store(RESOURCE_CLAIM, Allocation.of, lambda a: a.pod, keeps_objects=False)
        self.stores: list[Store[Any]] = [self._claims] if classes else []
        if classes and not slices:
            self.stores.insert(0, self._slices)
        self._selectors: dict[str, list[tuple[str, str]]] = {}
        self._on_node: dict[str, OnNode] = {}
        self._uncertain = Counter[str]()
        self._in_pool: dict[str, set[str]] = {}  # the claims that have devices of each pool
        self._nodes: Store[NodeInfo] | None = None
        self._pods: Store[PodInfo] | None = None
        self._slices.listeners.append(self._slice_changed)
        self._claims.listeners.append(self._claim_changed)
        if classes:
            classes.listeners.append(self._class_changed)

    def follow(self, nodes: Store[NodeInfo], pods: Store[PodInfo]) -> None:
        """Keeps these current. They must summarize through `node` and `pod`."""
        self._nodes, self._pods = nodes, pods

    def node(self, obj: Json) -> NodeInfo:
        return self._with_devices(key_of(obj), NodeInfo.of(obj))

    def pod(self, info: PodInfo, obj: Json) -> PodInfo:
        if not (self._classes and info.footprint):
            return info
        taken = self._allocated_to(info)
        if not taken and self._templates:
            # Its claims are allocated before it is bound, but their watch may be behind.
            keys = (
                join_key(namespace_of(obj), c.template) for c in claims.of_pod(dig(obj, "spec"))
            )
            taken = devices.claimed(map(self._templates.summaries.get, keys))
        return info._replace(requests={**info.requests, **taken}) if taken else info

    def _with_devices(self, name: str, node: NodeInfo) -> NodeInfo:
        if not self._classes:
            return node
        found = self._on_node.get(name, OnNode()).resources.values()
        counts = Counter(resource for resource in found if not self._uncertain[resource])
        return node._replace(
            allocatable=devices.with_devices(node.allocatable, counts),
            capacity=devices.with_devices(node.capacity, counts),
        )

    def _allocated_to(self, pod: PodInfo) -> Counter[str]:
        there = self._on_node.get(pod.node, OnNode()).resources
        allocations = (self._claims.summaries[key] for key in self._claims.indexed(pod.key))
        return Counter(there[d] for each in allocations for d in each.devices if d in there)

    def _class_changed(self, *_: object) -> None:
        assert self._classes
        selectors = devices.selectors(self._classes.summaries.values(), self._rules)
        if selectors != self._selectors:
            self._selectors = selectors
            self._recount({each.on_node.node for each in self._slices.summaries.values()})

    def _slice_changed(self, _: str, old: SliceViews | None, new: SliceViews | None) -> None:
        if old != new:
            self._recount({each.on_node.node for each in (old, new) if each})

    def _recount(self, names: set[str]) -> None:
        was_uncertain = set(+self._uncertain)
        for name in sorted(names):
            slices = [self._slices.summaries[key].on_node for key in self._slices.indexed(name)]
            self._uncertain.subtract(self._on_node.pop(name, OnNode()).uncertain)
            if slices:
                self._on_node[name] = found = devices.on_node(slices, self._selectors)
                self._uncertain.update(found.uncertain)
            claimed = sorted(key for each in slices for key in self._in_pool.get(each.pool, ()))
            self._revise_pods(self._claims.summaries[key].pod for key in claimed)
        if self._nodes:
            known = self._nodes.summaries
            changed = names & known.keys() if was_uncertain == set(+self._uncertain) else known
            for name in sorted(changed):
                self._nodes.revise(name, self._with_devices(name, known[name]))

    def _claim_changed(self, key: str, old: Allocation | None, new: Allocation | None) -> None:
        for pool in {pool for pool, _ in old.devices} if old else ():
            self._in_pool[pool].discard(key)
            if not self._in_pool[pool]:
                del self._in_pool[pool]
        for pool, _ in new.devices if new else ():
            self._in_pool.setdefault(pool, set()).add(key)
        self._revise_pods(each.pod for each in (old, new) if each)

    def _revise_pods(self, keys: Iterable[str]) -> None:
        for key in keys:
            pod = self._pods.summaries.get(key) if self._pods else None
            if self._pods and pod and pod.footprint and (taken := self._allocated_to(pod)):
                requests = devices.with_devices(pod.requests, taken)
                self._pods.revise(key, pod._replace(requests=requests))
