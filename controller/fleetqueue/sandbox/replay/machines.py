"""One cluster's real use of its nodes, and a model of kube-scheduler."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from fleetqueue.api.topology_assignment import TopologyAssignment
from fleetqueue.nodes.allocation import Allocation, Inventory, PodShape
from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.nodes.model import NodeInfo, PodInfo


@dataclass
class _Pods:
    group: PodGroup
    unbound: list[Collection[str] | None]
    """For each, the nodes that it is pinned to."""
    bound: list[PodInfo] = field(default_factory=list)


class Machines:
    def __init__(
        self,
        nodes: Mapping[str, NodeInfo],
        observe: Callable[[PodInfo | None, PodInfo | None], None],
        *,
        packs: bool,
    ) -> None:
        """A pod goes to the fullest node that it fits if it `packs`, and else to the emptiest."""
        self._inventory, self._observe, self._choose = Inventory(), observe, min if packs else max
        for name, node in nodes.items():
            self._inventory.set(name, node)
        self._use = Allocation(self._inventory)
        self._pods: dict[str, _Pods] = {}
        self._pending: dict[str, _Pods] = {}
        self._domains: dict[tuple[str, ...], dict[tuple[str, ...], list[str]]] = {}

    def create(self, key: str, group: PodGroup, pinned: TopologyAssignment | None) -> None:
        unbound: list[Collection[str] | None] = [None] * group.size
        if pinned:
            members = self._members(tuple(pinned.levels))
            unbound = [members[values] for values, pods in pinned.domains for _ in range(pods)]
        self._pods[key] = self._pending[key] = _Pods(group, unbound)

    def delete(self, key: str) -> None:
        self._pending.pop(key, None)
        for pod in self._pods.pop(key).bound if key in self._pods else ():
            self._use.charge(pod.node, pod.requests, -1)
            self._observe(pod, None)

    def bind(self) -> Iterator[str]:
        """One pod at a time, the oldest first. Yields the jobs whose last pod has got a node."""
        for key, pods in list(self._pending.items()):
            shape, requests = pods.group.shape, dict(pods.group.shape.requests)
            while pods.unbound and (node := self._node_for(shape, pods.unbound[-1])):
                pods.unbound.pop()
                name = f"{key}-{len(pods.bound)}"
                pods.bound.append(
                    PodInfo(name, name, key, pods.group.pod_set, node, None, requests)
                )
                self._use.charge(node, requests)
                self._observe(None, pods.bound[-1])
            if not pods.unbound:
                del self._pending[key]
                yield key

    def _node_for(self, shape: PodShape, among: Collection[str] | None) -> str | None:
        fit, free = self._use.fit(shape), self._use.free
        names = (name for name in among or fit.nodes if name in fit.nodes) if fit.slots else ()
        resource, units = max(fit.needs, key=lambda need: "/" in need[0])
        roomy = [name for name in names if free(name)[resource] >= units]
        while roomy:
            best = self._choose(roomy, key=lambda name: free(name)[resource])
            if free(best).slots(fit.needs):
                return best
            roomy.remove(best)
        return None

    def _members(self, levels: tuple[str, ...]) -> Mapping[tuple[str, ...], Sequence[str]]:
        if levels not in self._domains:
            members = self._domains[levels] = {}
            for name, node in self._inventory.nodes.items():
                members.setdefault(tuple(node.labels.get(x, "") for x in levels), []).append(name)
        return self._domains[levels]
