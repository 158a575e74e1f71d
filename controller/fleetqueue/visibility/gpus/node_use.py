"""What pods take of each node that has GPUs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from fleetqueue.api.models.nodes import NodeSummary
from fleetqueue.nodes import gpus, summary
from fleetqueue.nodes.model import NodeInfo, PodInfo


@dataclass
class NodeUse:
    name: str
    info: NodeInfo
    count: int = 1
    """In a worker's summary, one entry stands for several nodes. Amounts are for each."""
    queued: Counter[str] = field(default_factory=Counter)
    running: Counter[str] = field(default_factory=Counter)
    """The part of `queued` whose pods have started."""
    others: Counter[str] = field(default_factory=Counter)

    def free(self, resource: str) -> int:
        taken = self.queued[resource] + self.others[resource]
        return max(self.info.allocatable.get(resource, 0) - taken, 0)

    def unhealthy(self, resource: str) -> int:
        taken = self.queued[resource] + self.others[resource]
        return max(self.info.capacity[resource] - taken - self.free(resource), 0)


def of_pods(nodes: Mapping[str, NodeInfo], pods: Iterable[PodInfo]) -> list[NodeUse]:
    uses = {name: NodeUse(name, n) for name, n in sorted(nodes.items()) if gpus.among(n.capacity)}
    for pod in pods if uses else ():
        if use := uses.get(pod.node):
            # Kueue gives every pod its pod set, but not always its Workload.
            (use.queued if pod.pod_set else use.others).update(pod.requests)
            use.running.update(pod.requests if pod.pod_set and pod.running else {})
    return list(uses.values())


def of_summary(published: NodeSummary) -> list[NodeUse]:
    """A summary does not say which pods have started."""
    nodes, uses = summary.load(published, str).inventory.nodes, []
    for (name, node), group in zip(nodes.items(), published.groups, strict=True):
        if gpus.among(node.capacity):
            uses.append(use := NodeUse(name, node, group.count, others=Counter(group.others)))
            for requests in (group.unlisted, *group.workloads.values()):
                use.queued.update(requests)
    return uses
