"""Moves the places that a Workload has on failed nodes, and leaves all its other pods alone.

A new place takes over the ranks of the old one. It stays in the required domain, and in the
domain of what is left of its slice.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleetqueue.api.topology_assignment import Domain, TopologyAssignment
from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.nodes.model import PodInfo
from fleetqueue.scheduler.topology.placement import Path, Request
from fleetqueue.scheduler.topology.placer import Draft, Placer, Spot, Spots, Unit, units


class Damage(NamedTuple):
    """What has become of one pod set's places."""

    group: PodGroup
    ranks: list[Path | None]
    """The node of each rank; None if that place is lost."""
    failed: frozenset[str]
    """The hostnames on which places are lost."""
    spare: int
    """The places that are sound, and hold no pod."""
    running: int

    @property
    def lacks_places(self) -> bool:
        """False if the pods that it has lost need no successors, as when they have succeeded."""
        return bool(self.failed) and self.group.size - self.running > self.spare


class Replacement(NamedTuple):
    assignments: dict[str, TopologyAssignment]
    added: Spots


def survey(
    placer: Placer, group: PodGroup, assignment: TopologyAssignment, pods: Sequence[PodInfo]
) -> Damage | None:
    """None unless it is pinned to hosts. A node that takes no new pods keeps those that it has."""
    layout, nodes = placer.layout(group), placer.cache.inventory.nodes
    if not layout.by_host or assignment.levels != layout.listed:
        return None
    on_node = Counter(p.node for p in pods if p.pod_set == group.pod_set and p.killed_at is None)
    wanted, ranks, failed, spare, running = group.shape.filter, list[Path | None](), set(), 0, 0
    for values, count in assignment.domains:
        name = next(iter(layout.members(values)), "")
        kept = min(on_node[name], count) if name else 0
        on_node[name] -= kept
        running += kept
        node = nodes.get(name)
        is_sound = node and not (node.unavailable or wanted.untolerated(node.taints))
        if node and is_sound and wanted.selects(name, node):
            spare, kept = spare + count - kept, count
        ranks += [layout.paths.get(name)] * kept + [None] * (count - kept)
        failed |= set(values) if kept < count else set()
    return Damage(group, ranks, frozenset(failed), spare, running)


def find(placer: Placer, damages: Sequence[Damage]) -> Replacement | None:
    """None if some place that is needed cannot be replaced."""
    draft, found = Draft(placer.cache.now), Replacement({}, {})
    by_name = {damage.group.pod_set: damage for damage in damages}
    for unit in units([damage.group for damage in damages]):
        members = [by_name[group.pod_set] for group in unit if group]
        peers = [path for damage in members for path in damage.ranks if path]
        for damage in (damage for damage in members if damage.lacks_places):
            mender = _Mender(placer, draft, damage, peers)
            if not mender.mend():
                return None
            peers += [spot.path for spot in mender.added]
            runs = itertools.groupby(path[-1:] for path in mender.ranks if path)
            domains = tuple(Domain(host, len(list(run))) for host, run in runs)
            name, levels = damage.group.pod_set, placer.layout(damage.group).listed
            found.assignments[name] = TopologyAssignment(levels, domains)
            found.added[name] = mender.added
    return found


class _Mender:
    def __init__(self, placer: Placer, draft: Draft, damage: Damage, peers: Sequence[Path]) -> None:
        self.ranks, self.added = list(damage.ranks), list[Spot]()
        self._placer, self._draft, self._peers = placer, draft, peers
        self._unit = Unit(damage.group)
        self._request = self._unit.request

    def mend(self) -> bool:
        request, every = self._request, range(len(self.ranks))
        if not self._peers:
            return self._place(every, replace(request, pods=len(every)), ())
        stays = request.required and request.level is not None
        within = self._peers[0][: (request.level or 0) + 1] if stays else ()
        return self._mend(every, request.slices, within)

    def _mend(self, ranks: range, slices: Mapping[int, int], within: Path) -> bool:
        lost = [rank for rank in ranks if self.ranks[rank] is None]
        if not (lost and slices):
            return not lost or self._place(lost, Request(len(lost), self._request.lowest), within)
        depth = min(slices)
        inner = {deeper: size for deeper, size in slices.items() if deeper > depth}
        for start in range(0, len(ranks), slices[depth]):
            one = ranks[start : start + slices[depth]]
            if left := next(filter(None, (self.ranks[rank] for rank in one)), None):
                is_mended = self._mend(one, inner, left[: depth + 1])
            else:
                whole = Request(len(one), self._request.lowest, depth, True, inner)
                is_mended = self._place(one, whole, within)
            if not is_mended:
                return False
        return True

    def _place(self, ranks: Sequence[int], request: Request, within: Path) -> bool:
        for domain in self._nearest_first(ranks[0], within):
            if found := self._placer.place_unit(self._draft, self._unit, request, domain):
                [spots] = found.values()
                self.added += spots
                paths = (spot.path for spot in spots for _ in range(spot.pods))
                for rank, path in zip(ranks, paths, strict=True):
                    self.ranks[rank] = path
                return True
        return False

    def _nearest_first(self, rank: int, within: Path) -> Iterator[Path]:
        around = itertools.chain(reversed(self.ranks[:rank]), self.ranks[rank:], self._peers)
        near = next((path for path in around if path and path[: len(within)] == within), None)
        if near and self._request.level is not None:
            yield from (near[:length] for length in range(len(near) - 1, len(within), -1))
        yield within
