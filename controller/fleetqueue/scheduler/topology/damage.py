"""Finds the places of a pinned pod set that no pod could take any more.

A node that takes no new pods keeps those that it has. One that is sound loses the places for which
it has no room, as when a GPU has failed or another pod has got there first.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from fleetqueue.api.names import HOSTNAME_LABEL
from fleetqueue.api.topology_assignment import TopologyAssignment
from fleetqueue.nodes.cache import NodeCache
from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.nodes.model import PodInfo
from fleetqueue.scheduler.topology.placement import Path
from fleetqueue.scheduler.topology.placer import Placer


class Damage(NamedTuple):
    """What has become of one pod set's places."""

    group: PodGroup
    hosts: list[str]
    """The hostname that each rank is assigned."""
    ranks: list[Path | None]
    """The node of each rank; None if that place is lost, or the node is in no domain."""
    lost: Counter[str]
    """How many places each hostname has lost."""
    needed: list[int]
    """The ranks that must move. The place of a pod that has succeeded need not."""
    spare: int
    """How many pods that have no node could get one as things are."""
    crowded: int
    """How many of the lost places only lack room."""


def survey(
    placer: Placer,
    group: PodGroup,
    assignment: TopologyAssignment,
    pods: Sequence[PodInfo],
    overdue_before: float,
) -> Damage | None:
    """None unless it is pinned to hosts. A pod that waits for room keeps its place till overdue."""
    layout = placer.layout(group)
    if not layout.by_host or assignment.levels != layout.listed:
        return None
    running, waiting = _by_host(placer.cache, group, pods, overdue_before)
    missing = group.size - running.total()
    names = {host: next(iter(layout.members((host,))), "") for (host,), _ in assignment.domains}
    usable = {name for name in names.values() if _takes_pods(placer.cache, group, name)}
    gave_up_places = sum(domain.pods for domain in assignment.domains) > group.size
    room = _room(placer.cache, group, usable, pods, gave_up_places) if missing > 0 else {}
    hosts = [host for (host,), count in assignment.domains for _ in range(count)]
    ranks = [layout.paths.get(names[host]) for host in hosts]
    filled, failed, crowded = set[int](), list[int](), list[int]()
    for rank, host in enumerate(hosts):
        if running[host] > 0:
            running[host] -= 1
            filled.add(rank)
        elif (name := names[host]) not in usable:
            failed.append(rank)
        elif name in room:
            crowded += [rank] if max(room[name], waiting[host]) <= 0 else []
            room[name], waiting[host] = room[name] - 1, waiting[host] - 1
    lost = failed + crowded
    for rank in lost:
        ranks[rank] = None
    spare = len(hosts) - len(filled) - len(lost)
    # The rest of a slice that runs cannot use the places of one that has finished.
    broken = _in_slices_with(group, lost, filled) if missing > 0 else set()
    others = [rank for rank in lost if rank not in broken][: max(missing - spare - len(broken), 0)]
    needed, by_host = sorted([*broken, *others]), Counter(hosts[rank] for rank in lost)
    spare = min(spare, max(missing - len(broken), 0))
    return Damage(group, hosts, ranks, by_host, needed, spare, len(crowded))


def _by_host(
    cache: NodeCache, group: PodGroup, pods: Sequence[PodInfo], overdue_before: float
) -> tuple[Counter[str], Counter[str]]:
    """The pods that are bound to each host, and those that may go on waiting for it."""
    running, waiting = Counter[str](), Counter[str]()
    for pod in pods:
        if pod.pod_set != group.pod_set or pod.killed_at is not None:
            continue
        if node := cache.inventory.nodes.get(pod.node):
            running[node.labels.get(HOSTNAME_LABEL, pod.node)] += 1
        elif pod.pinning and not pod.pinning.is_gated and pod.pinning.created > overdue_before:
            waiting[pod.pinning.selector.get(HOSTNAME_LABEL, "")] += 1
    return running, waiting


def _takes_pods(cache: NodeCache, group: PodGroup, name: str) -> bool:
    node, wanted = cache.inventory.nodes.get(name), group.shape.filter
    if node is None or node.unavailable:
        return False
    return wanted.selects(name, node) and not wanted.untolerated(node.taints)


def _room(
    cache: NodeCache,
    group: PodGroup,
    names: Collection[str],
    pods: Sequence[PodInfo],
    gave_up_places: bool,
) -> dict[str, int]:
    """How many more of its pods fit beside the bound ones, for the nodes where that is in doubt."""
    needs = cache.inventory.countable(group.shape.requests)
    # Its places are charged to their nodes, so one that lacks room is overdrawn.
    free = {
        name: cache.idle.free(name)
        for name in names
        if gave_up_places or any(cache.now.free(name)[resource] < 0 for resource, _ in needs)
    }
    leaving = {pod.key for pod in pods if pod.killed_at is not None}
    for bound in cache.workloads.values() if free else ():
        for pod in bound.values():
            if pod.node in free and pod.key not in leaving:
                free[pod.node] = free[pod.node].less(pod.requests.items())
    return {name: left.slots(needs) for name, left in free.items()}


def _in_slices_with(group: PodGroup, ranks: Sequence[int], others: Collection[int]) -> set[int]:
    assert group.topology
    size = max((size for _, size in group.topology.request.slices), default=1)
    slices = {rank // size for rank in others}
    return {rank for rank in ranks if rank // size in slices}
