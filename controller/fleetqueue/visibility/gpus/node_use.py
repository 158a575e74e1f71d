"""What pods take of each node that has GPUs."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from fleetqueue.api.config.queueing import Resources
from fleetqueue.api.models.nodes import NodeSummary
from fleetqueue.nodes import devices, gpus, summary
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
    claimed: Collection[str] = ()
    """The resources that pods get through DRA here, which are listed as their quota is."""

    def free(self, resource: str) -> int:
        taken = self.queued[resource] + self.others[resource]
        return max(self.info.allocatable.get(resource, 0) - taken, 0)

    def unhealthy(self, resource: str) -> int:
        taken = self.queued[resource] + self.others[resource]
        return max(self.info.capacity[resource] - taken - self.free(resource), 0)


def of_pods(
    nodes: Mapping[str, NodeInfo], pods: Iterable[PodInfo], rules: Resources
) -> list[NodeUse]:
    names = devices.quota_names(rules)
    uses = {name: NodeUse(name, n) for name, n in sorted(nodes.items()) if has_gpus(n, names)}
    for pod in pods if uses else ():
        if use := uses.get(pod.node):
            # Kueue gives every pod its pod set, but not always its Workload.
            (use.queued if pod.pod_set else use.others).update(pod.requests)
            use.running.update(pod.requests if pod.pod_set and pod.running else {})
    return [_by_quota_name(use, names) for use in uses.values()]


def of_summary(published: NodeSummary, rules: Resources) -> list[NodeUse]:
    """A summary does not say which pods have started."""
    names = devices.quota_names(rules)
    nodes, uses = summary.load(published, str).inventory.nodes, []
    for (name, node), group in zip(nodes.items(), published.groups, strict=True):
        if has_gpus(node, names):
            uses.append(use := NodeUse(name, node, group.count, others=Counter(group.others)))
            for requests in (group.unlisted, *group.workloads.values()):
                use.queued.update(requests)
    return [_by_quota_name(use, names) for use in uses]


def has_gpus(node: NodeInfo, quota_names: Mapping[str, str]) -> bool:
    return bool(gpus.among(quota_names.get(name, name) for name in node.capacity))


def _by_quota_name(use: NodeUse, names: Mapping[str, str]) -> NodeUse:
    """Where a device plugin reports that resource too, the GPUs are taken to be the same ones."""
    claimed = devices.by_quota_name(use.info.capacity, names).keys() - use.info.capacity.keys()
    if not claimed:
        return use

    def renamed(amounts: Mapping[str, int]) -> Counter[str]:
        summed = devices.by_quota_name(amounts, names)
        return Counter({**amounts, **{name: summed[name] for name in claimed}})

    info = use.info._replace(
        allocatable=renamed(use.info.allocatable), capacity=renamed(use.info.capacity)
    )
    amounts = renamed(use.queued), renamed(use.running), renamed(use.others)
    return NodeUse(use.name, info, use.count, *amounts, claimed)
