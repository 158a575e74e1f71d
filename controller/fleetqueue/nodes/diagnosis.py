"""Why pods do not fit on nodes. Each message follows the name of a cluster, and rarely changes."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fleetqueue.api import names
from fleetqueue.api.quantity import format_units
from fleetqueue.nodes.allocation import Allocation, PodShape
from fleetqueue.nodes.cache import NodeCache
from fleetqueue.nodes.model import EXCLUSIVE, is_accelerator
from fleetqueue.nodes.pinning import PodTopology
from fleetqueue.queues.config import AUTOSCALED

_OTHERS = (
    "pods outside the queues take it; "
    f"if nodes are added on demand, annotate the flavor {names.NODES_ANNOTATION}={AUTOSCALED}"
)


class PodGroup(NamedTuple):
    """The pods of one pod set, in the flavors that they would get."""

    pod_set: str
    shape: PodShape
    size: int
    flavor: str
    """That of its scarcest resource."""
    topology: PodTopology | None = None


def never(cache: NodeCache, groups: Sequence[PodGroup]) -> str:
    """For pods that would not fit if the cluster were empty."""
    group = _short(cache.empty, groups)
    fit, inventory = cache.empty.fit(group.shape), cache.inventory
    where, wanted = f"in flavor {group.flavor}", group.shape.filter
    if not fit.nodes:
        for name, node in inventory.nodes.items():
            taint = wanted.untolerated(node.taints)
            if taint and wanted.selects(name, node, inventory.unknown_labels):
                return f"has no node {where} without the untolerated taint {taint.key}"
        return f"has no node {where} that matches the pods' node selector and affinity"
    sizes = [cache.empty.free(name) for name in fit.nodes]
    for resource, units in sorted(fit.needs, key=lambda need: not is_accelerator(need[0])):
        if (largest := max(size[resource] for size in sizes)) < units:
            needed, most = (format_units(resource, amount) for amount in (units, largest))
            return f"has no node {where} with {needed} {resource} for one pod (the most is {most})"
    if fit.slots < group.size:
        return f"has nodes {where} for only {fit.slots} of {pods_of(group)}"
    return f"has too few nodes {where} for all its pod sets together"


def blocked(cache: NodeCache, groups: Sequence[PodGroup]) -> str:
    """For pods that would not fit if every queued job ended."""
    group, states = _short(cache.idle, groups), Counter[str]()
    fit = cache.empty.fit(group.shape)
    for name, state in cache.inventory.impaired.items():
        if name in fit.nodes and cache.empty.free(name).slots(fit.needs):
            states[state] += fit.nodes[name]
    causes = [f"{n} node(s) {state}" for state, n in sorted(states.items())]
    cause = ", ".join(causes) or _OTHERS
    return f"has no room in flavor {group.flavor} for {pods_of(group)} ({cause})"


def full(cache: NodeCache, groups: Sequence[PodGroup]) -> str:
    group = _short(cache.now, groups)
    return f"has no nodes free in flavor {group.flavor} for {pods_of(group)}"


def _short(allocation: Allocation, groups: Sequence[PodGroup]) -> PodGroup:
    return min(groups, key=lambda group: allocation.fit(group.shape).slots / group.size)


def pods_of(group: PodGroup) -> str:
    needs = [need for need in group.shape.requests if is_accelerator(need[0])]
    needs = needs or [need for need in group.shape.requests if need[0] in ("cpu", "memory")]
    size = " and ".join(f"{format_units(*need)} {need[0]}" for need in needs)
    apart = any(resource.startswith(EXCLUSIVE) for resource, _ in group.shape.requests)
    return f"{group.size} pod(s){size and f' of {size}'}{', one to a node' if apart else ''}"
