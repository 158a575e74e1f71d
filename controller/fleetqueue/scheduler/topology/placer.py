"""Places a Workload's pod sets on a cluster's nodes, one after another."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fleetqueue.api.topology_assignment import Domain, TopologyAssignment
from fleetqueue.nodes.allocation import Allocation, Free, PodRequests, PodShape
from fleetqueue.nodes.cache import NodeCache
from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.nodes.model import is_accelerator
from fleetqueue.scheduler.topology import placement
from fleetqueue.scheduler.topology.domains import Layout, Tally
from fleetqueue.scheduler.topology.placement import NO_LEADER, Path, Placement, Request

MAX_REMEMBERED = 32
"""Each takes memory for every node."""


class Spot(NamedTuple):
    """Some pods on one node."""

    node: str
    """In a worker's summary, the entry that stands for it."""
    path: Path
    pods: int


Spots = dict[str, list[Spot]]
"""By pod set, in the order of ranks."""


class Unit(NamedTuple):
    """Pod sets that share a domain."""

    workers: PodGroup
    leader: PodGroup | None = None

    @property
    def request(self) -> Request:
        assert self.workers.topology
        levels, asked = self.workers.topology
        slices: dict[int, int] = {}
        for level, size in asked.slices:
            slices.setdefault(levels.index(level), size)
        depth = levels.index(asked.level) if asked.level else None
        required, led = bool(asked.required), self.leader is not None
        return Request(self.workers.size, len(levels) - 1, depth, required, slices, led)


def units(groups: Sequence[PodGroup]) -> list[Unit]:
    """For the groups that have a topology."""
    members: dict[object, list[PodGroup]] = {}
    for group in groups:
        if group.topology:
            name = group.topology.request.pod_set_group_name or (group.pod_set,)
            members.setdefault(name, []).append(group)
    found = []
    for listed in members.values():
        leader, *rest = sorted(listed, key=lambda group: group.size)
        is_led = len(rest) == 1 and leader.size == 1
        found += [Unit(rest[0], leader)] if is_led else [Unit(group) for group in listed]
    return found


class Draft:
    """The pods that have been placed so far, in an attempt that changes nothing."""

    def __init__(self, allocation: Allocation) -> None:
        self.allocation = allocation
        self.left: dict[tuple[str, Path], Free] = {}

    def free(self, node: str, path: Path) -> Free:
        return self.left.get((node, path)) or self.allocation.free(node)

    def take(self, spots: Sequence[Spot], shape: PodShape) -> bool:
        """False if some did not fit."""
        fitted, needs = True, self.allocation.inventory.countable(shape.requests)
        for node, path, pods in spots:
            fitted &= (free := self.free(node, path)).slots(needs) >= pods
            self.left[node, path] = free.less(needs, pods)
        return fitted


class Placer:
    def __init__(self, cache: NodeCache) -> None:
        self.cache = cache
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self._tallies: dict[object, Tally] = {}
        self._latest: dict[object, tuple[int, Spots]] = {}

    def layout(self, group: PodGroup) -> Layout:
        assert group.topology
        levels, inventory = group.topology.levels, self.cache.inventory
        layout = self._layouts.get(levels)
        if layout is None or layout.version != inventory.version:
            layout = self._layouts[levels] = Layout(inventory, levels)
        return layout

    def tally(self, allocation: Allocation, group: PodGroup) -> Tally:
        layout, slices = self.layout(group), Unit(group).request.slices
        key = allocation, layout.levels, group.shape, tuple(slices.items())
        tally = self._tallies.pop(key, None)
        if tally is None or tally.layout is not layout:
            tally = Tally(allocation, layout, group.shape, slices)
        tally.refresh()
        self._tallies[key] = tally
        if len(self._tallies) > MAX_REMEMBERED:
            del self._tallies[next(iter(self._tallies))]
        return tally

    def most(self, allocation: Allocation, group: PodGroup) -> int:
        """How many of its pods would fit as it asks, if it were the only pod set."""
        request = Unit(group).request
        return self.tally(allocation, group).most(request.level if request.required else None)

    def fits(self, allocation: Allocation, groups: Sequence[PodGroup]) -> bool:
        pinned = tuple(group for group in groups if group.topology)
        if any(self.most(allocation, group) < group.size for group in pinned):
            return False
        return len(pinned) <= 1 or self.anywhere(allocation, pinned) is not None

    def anywhere(self, allocation: Allocation, groups: Sequence[PodGroup]) -> Spots | None:
        """The last placement if it is still possible, as after most changes; else the best."""
        return self._recall(allocation, groups) or self.place(allocation, groups)

    def place(self, allocation: Allocation, groups: Sequence[PodGroup]) -> Spots | None:
        if any(self.most(allocation, group) < group.size for group in groups):
            return None
        in_order = units(groups)
        hardest_first = sorted(
            in_order, key=lambda unit: self.most(allocation, unit.workers) / unit.workers.size
        )
        for order in [in_order] if hardest_first == in_order else [in_order, hardest_first]:
            draft, spots = Draft(allocation), Spots()
            for unit in order:
                if (found := self.place_unit(draft, unit, unit.request)) is None:
                    break
                spots |= found
            else:
                if len(self._latest) >= MAX_REMEMBERED:
                    self._latest.clear()
                self._latest[allocation, tuple(groups)] = self.cache.inventory.version, spots
                return spots
        return self._recall(allocation, groups)

    def place_unit(
        self, draft: Draft, unit: Unit, request: Request, within: Path = ()
    ) -> Spots | None:
        """The pods are taken from the draft. They stay in the domain whose path is `within`."""
        workers, leader = unit
        if leader and self.layout(leader) is not self.layout(workers):
            return None
        names: dict[Path, str] = {}
        nodes = list(self._nodes(draft, unit, request, within, names))
        found = placement.place(nodes, request)
        if not isinstance(found, Placement):
            return None
        spots = {workers: [Spot(names[path], path, pods) for path, pods in found.pods]}
        if leader and found.leader:
            spots[leader] = [Spot(names[found.leader], found.leader, 1)]
        for group, listed in spots.items():
            draft.take(listed, group.shape)
        return {group.pod_set: listed for group, listed in spots.items()}

    def assignments(
        self, groups: Sequence[PodGroup], spots: Spots
    ) -> dict[str, TopologyAssignment]:
        found = {}
        for group in groups:
            layout, pods = self.layout(group), Counter[Path]()
            for spot in spots[group.pod_set]:
                pods[layout.values(layout.paths[spot.node])] += spot.pods
            domains = tuple(Domain(*each) for each in pods.items())
            found[group.pod_set] = TopologyAssignment(layout.listed, domains)
        return found

    def spread(self, groups: Sequence[PodGroup], spots: Spots) -> tuple[int, int, int] | None:
        """How many levels above the one asked for it spans, how many domains, and how many nodes.

        None if a level that it asks for is unknown.
        """
        climbed = domains = nodes = 0
        for unit in units(groups):
            if (level := unit.request.level) is None:
                continue
            layout = self.layout(unit.workers)
            if not layout.unknown.isdisjoint(
                layout.levels[: min(level + 1, len(layout.levels) - layout.by_host)]
            ):
                return None
            paths = {spot.path for group in unit if group for spot in spots[group.pod_set]}
            counts = [len({path[: depth + 1] for path in paths}) for depth in range(level + 1)]
            climbed += sum(count > 1 for count in counts)
            domains, nodes = domains + counts[-1], nodes + len(paths)
        return climbed, domains, nodes

    def _recall(self, allocation: Allocation, groups: Sequence[PodGroup]) -> Spots | None:
        version, spots = self._latest.get((allocation, tuple(groups)), (None, {}))
        draft = Draft(allocation)
        fitted = (draft.take(spots[g.pod_set], g.shape) for g in groups)
        return spots if version == self.cache.inventory.version and all(fitted) else None

    def _nodes(
        self, draft: Draft, unit: Unit, request: Request, within: Path, names: dict[Path, str]
    ) -> Iterator[placement.Domain]:
        tally = self.tally(draft.allocation, unit.workers)
        hosts: Mapping[str, int] = {}
        leader_needs: PodRequests = ()
        if unit.leader:
            for_leader = self.tally(draft.allocation, unit.leader)
            hosts, leader_needs = for_leader.slots, for_leader.needs
        slots, counts = tally.slots, self.cache.inventory.counts
        for name, base in tally.layout.paths.items():
            if not (slots.get(name) or hosts.get(name)) or base[: len(within)] != within:
                continue
            is_empty = self._is_empty(draft.allocation, name)
            for path in [base] if counts[name] == 1 else _alike(base, counts[name]):
                node = placement.Domain(path, slots.get(name, 0), NO_LEADER, is_empty)
                if draft.left and (left := draft.left.get((name, path))):
                    node.pods, node.empty = left.slots(tally.needs) if node.pods else 0, False
                if hosts.get(name) and (free := draft.free(name, path)).slots(leader_needs):
                    node.with_leader = node.pods and free.less(leader_needs).slots(tally.needs)
                names[path] = name
                yield node

    def _is_empty(self, allocation: Allocation, name: str) -> bool:
        """True if all its accelerators are free or, if it has none, if it runs no queued job."""
        used = allocation.used(name)
        if any(map(is_accelerator, used)):
            return False
        if not used or used == self.cache.idle.used(name):
            return True
        return any(map(is_accelerator, self.cache.inventory.nodes[name].allocatable))


def _alike(path: Path, count: int) -> Iterator[Path]:
    return ((*path[:-1], f"{path[-1]}/{number:06}") for number in range(count))
