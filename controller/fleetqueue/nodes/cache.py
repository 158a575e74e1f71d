"""One cluster's nodes, with the pods that are bound to them."""

from collections import defaultdict
from collections.abc import Mapping

from fleetqueue.nodes.allocation import Allocation, Inventory
from fleetqueue.nodes.model import PodInfo


class NodeCache:
    def __init__(self) -> None:
        self.inventory = Inventory()
        self.now = Allocation(self.inventory)
        self.idle = Allocation(self.inventory)
        """As it would be if every queued job ended."""
        self.empty = Allocation(self.inventory, available_only=False)
        """With no pod at all, and every node in service."""
        self._bound: dict[str, dict[str, PodInfo]] = defaultdict(dict)
        self._hidden: set[str] = set()

    @property
    def workloads(self) -> Mapping[str, Mapping[str, PodInfo]]:
        """The bound pods of each Workload that has any."""
        return self._bound

    def observe(self, old: PodInfo | None, new: PodInfo | None) -> None:
        for pod, sign in ((old, -1), (new, 1)):
            if not (pod and pod.footprint):
                continue
            if pod.workload not in self._hidden:
                self.now.charge(pod.node, pod.requests, sign)
            if not pod.workload:
                self.idle.charge(pod.node, pod.requests, sign)
            elif sign > 0:
                self._bound[pod.workload][pod.key] = pod
            elif self._bound[pod.workload].pop(pod.key) and not self._bound[pod.workload]:
                del self._bound[pod.workload]

    def split(self, name: str) -> str:
        """Gives one of the alike nodes behind a name of a worker's summary a name of its own."""
        node, count = self.inventory.nodes[name], self.inventory.counts[name]
        self.inventory.set(name, node, count - 1)
        self.inventory.set(alone := f"{name}.{count}", node)
        for allocation in (self.now, self.idle):
            allocation.charge(alone, allocation.used(name))
        for pods in self._bound.values():
            if name in pods:
                pods[alone] = pods[name]._replace(key=alone, node=alone)
        return alone

    def hide(self, workload: str, hidden: bool) -> None:
        """While it is hidden, the Workload's pods take up nothing."""
        if hidden != (workload in self._hidden):
            self._hidden ^= {workload}
            for pod in self._bound.get(workload, {}).values():
                self.now.charge(pod.node, pod.requests, -1 if hidden else 1)
