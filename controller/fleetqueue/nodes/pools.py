"""Whether a flavor's nodes are all there, or an autoscaler adds them when it sees pending pods."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from fleetqueue.nodes import devices
from fleetqueue.nodes.allocation import Inventory
from fleetqueue.nodes.cache import NodeCache
from fleetqueue.nodes.model import accelerators, is_accelerator
from fleetqueue.queues.config import AUTOSCALED, FIXED, QueueConfig

KARPENTER_LABEL = "karpenter.sh/nodepool"


def members(flavor: str, config: QueueConfig, inventory: Inventory) -> Iterator[str]:
    labels = (config.flavors[flavor].node_labels or {}).items()
    return (name for name, node in inventory.nodes.items() if labels <= node.labels.items())


def is_fixed(
    flavor: str, config: QueueConfig, inventory: Inventory, *, for_cpu: bool = False
) -> bool:
    """True if its nodes, cordoned ones included, can hold all the quota that it is given."""
    if flavor not in config.flavors:
        return False
    if config.is_provisioned(flavor):
        return config.node_pools.get(flavor) == FIXED
    if config.flavors[flavor].topology_name:
        return True  # its pods are pinned to nodes that exist
    if (stated := config.node_pools.get(flavor)) in (FIXED, AUTOSCALED):
        return stated == FIXED
    capacity = Counter[str]()
    for name in members(flavor, config, inventory):
        if KARPENTER_LABEL in inventory.nodes[name].labels:
            return False
        capacity.update(inventory.nodes[name].capacity)
    claimed = devices.by_quota_name(capacity, devices.quota_names(config.settings.resources))
    capacity.update({name: claimed[name] for name in filter(is_accelerator, claimed)})
    quota = _quota_of(flavor, config)
    # Quotas of CPU and memory are often set loosely, and some resources are on no node.
    judged = accelerators(quota) or list(quota)
    if for_cpu and not config.flavors[flavor].node_labels and "cpu" in quota:
        judged = ["cpu"]  # the flavor is the whole cluster, whose other nodes may scale
    judged = [name for name in judged if name in capacity]
    return bool(judged) and all(quota[name] <= capacity[name] for name in judged)


def is_crowded(flavor: str, config: QueueConfig, cache: NodeCache, by: Collection[str]) -> bool:
    """True if these Workloads are in a pool of several nodes, most of which run queued jobs."""
    if not by:
        return False
    pool = set(members(flavor, config, cache.inventory))

    def nodes_of(keys: Iterable[str]) -> set[str]:
        return pool & {pod.node for key in keys for pod in cache.workloads.get(key, {}).values()}

    return len(pool) > 1 and bool(nodes_of(by)) and 2 * len(nodes_of(cache.workloads)) > len(pool)


def _quota_of(flavor: str, config: QueueConfig) -> Counter[str]:
    queues = (q for name, q in config.cluster_queues.items() if not config.multikueue_check(name))
    total = Counter[str]()
    for quotas in (*(q.quotas for q in queues), *(c.quotas for c in config.cohorts.values())):
        total.update({fr[1]: units for fr, units in quotas.nominal.items() if fr[0] == flavor})
    return +total
