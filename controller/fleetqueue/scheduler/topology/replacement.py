"""Moves the places that a Workload has on failed nodes, and leaves all its other pods alone.

A new place takes over the ranks of the old one. It stays in the required domain, and in the
domain of what is left of its slice.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleetqueue.api.topology_assignment import Domain, TopologyAssignment
from fleetqueue.scheduler.topology.damage import Damage
from fleetqueue.scheduler.topology.placement import Path, Request
from fleetqueue.scheduler.topology.placer import Draft, Placer, Spot, Spots, Unit, units


class Replacement(NamedTuple):
    assignments: dict[str, TopologyAssignment]
    added: Spots


def find(
    placer: Placer, damages: Sequence[Damage], *, is_unused: bool = False
) -> Replacement | None:
    """None if some place that is needed cannot be replaced.

    While no pod has been given a place, the ranks are dealt again, so that neighbours stay near.
    """
    draft, found = Draft(placer.cache.now), Replacement({}, {})
    by_name = {damage.group.pod_set: damage for damage in damages}
    for unit in units([damage.group for damage in damages]):
        members = [by_name[group.pod_set] for group in unit if group]
        peers = [path for damage in members for path in damage.ranks if path]
        for damage in (damage for damage in members if damage.needed):
            mender = _Mender(placer, draft, damage, peers)
            if not mender.mend():
                return None
            peers += [spot.path for spot in mender.added]
            paths = mender.ranks
            if is_unused and len(members) == 1 and all(paths):
                paths = [*sorted(filter(None, paths))]
            hosts = (
                path[-1] if path else host for path, host in zip(paths, damage.hosts, strict=True)
            )
            domains = tuple(Domain((h,), len(list(run))) for h, run in itertools.groupby(hosts))
            name, levels = damage.group.pod_set, placer.layout(damage.group).listed
            found.assignments[name] = TopologyAssignment(levels, domains)
            found.added[name] = mender.added
    return found


class _Mender:
    def __init__(self, placer: Placer, draft: Draft, damage: Damage, peers: Sequence[Path]) -> None:
        self.ranks, self.added = list(damage.ranks), list[Spot]()
        self._placer, self._draft, self._peers = placer, draft, peers
        self._unit, self._needed = Unit(damage.group), set(damage.needed)
        self._request = self._unit.request

    def mend(self) -> bool:
        request, every = self._request, range(len(self.ranks))
        if not self._peers:
            return self._place(sorted(self._needed), replace(request, pods=len(self._needed)), ())
        stays = request.required and request.level is not None
        within = self._peers[0][: (request.level or 0) + 1] if stays else ()
        return self._mend(every, request.slices, within)

    def _mend(self, ranks: range, slices: Mapping[int, int], within: Path) -> bool:
        lost = [rank for rank in ranks if rank in self._needed]
        if not (lost and slices):
            return not lost or self._place(lost, Request(len(lost), self._request.lowest), within)
        depth = min(slices)
        inner = {deeper: size for deeper, size in slices.items() if deeper > depth}
        for start in range(0, len(ranks), slices[depth]):
            one = ranks[start : start + slices[depth]]
            if left := next(filter(None, (self.ranks[rank] for rank in one)), None):
                is_mended = self._mend(one, inner, left[: depth + 1])
            else:
                lost = [rank for rank in one if rank in self._needed]
                whole = Request(len(lost), self._request.lowest, depth, True, inner)
                is_mended = not lost or self._place(lost, whole, within)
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
