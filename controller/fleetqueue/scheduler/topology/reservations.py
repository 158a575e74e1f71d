"""Keeps the places of pinned pods on their nodes, while the pods themselves are not there.

A pod that is gated, or is being created again, then finds its place free. Once it is bound it
counts like any other pod.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from fleetqueue.api.names import HOSTNAME_LABEL
from fleetqueue.api.objects import Json
from fleetqueue.api.topology_assignment import TopologyAssignment, assignments_in
from fleetqueue.nodes.allocation import Allocation, PodRequests, PodShape
from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.scheduler.topology.placement import Path
from fleetqueue.scheduler.topology.placer import Placer, Spots

_Assignments = Mapping[str, TopologyAssignment]
_Charges = Counter[tuple[str, PodRequests]]
"""How many pods of each size are counted on each node."""


@dataclass(slots=True)
class _Places:
    """Of one pod set in one domain."""

    pods: int
    nodes: Counter[str]
    """A domain of several nodes leaves the choice to kube-scheduler, so this is then a guess."""


class _Pinned(NamedTuple):
    group: PodGroup
    assignment: TopologyAssignment
    domains: dict[Path, _Places]


class Reservations:
    def __init__(self, placer: Placer) -> None:
        self._placer, self._cache = placer, placer.cache
        self._pinned: dict[str, dict[str, _Pinned]] = {}
        self._not_by_host: set[str] = set()
        self._charged: dict[str, _Charges] = {}
        self._without_nodes: set[str] = set()

    def awaits_pods(self, key: str) -> bool:
        return key in self._charged

    @property
    def has_unfilled_places(self) -> bool:
        return bool(self._charged)

    def unfilled(self, key: str) -> Iterator[tuple[str, dict[str, int]]]:
        """What is kept on each node for pods that are not there yet."""
        for (node, needs), pods in self._charged.get(key, _Charges()).items():
            yield node, {resource: units * pods for resource, units in needs}

    def take_without_nodes(self) -> set[str]:
        """The Workloads with places in a domain that had no node when they were last counted."""
        keys, self._without_nodes = self._without_nodes, set()
        return keys

    def guessed(self) -> Iterator[str]:
        """The Workloads whose places are kept on nodes that their pods may not have got."""
        return iter(self._charged.keys() & self._not_by_host)

    @contextmanager
    def without_guesses(
        self, keys: Collection[str]
    ) -> Iterator[Counter[tuple[PodShape, tuple[str, ...]]]]:
        """Takes their missing pods off the nodes, and gives them by the nodes that they may get."""
        charged, pods = {key: self._charged[key] for key in keys}, Counter[Any]()
        for key, charges in charged.items():
            groups = {group.shape.requests: group for group in self.groups(key)}
            for (node, needs), count in charges.items():
                layout = self._placer.layout(groups[needs])
                path = layout.paths.get(node)
                members = layout.members(layout.values(path)) if path else (node,)
                pods[groups[needs].shape, tuple(members)] += count
        try:
            for key in charged:
                self._charge(key, _Charges())
            yield pods
        finally:
            for key, charges in charged.items():
                self._charge(key, charges)

    def pin_held(self, key: str, groups: Sequence[PodGroup], admission: Json) -> bool:
        """For a stored admission. `count` must follow. True if the Workload had other places."""
        given = assignments_in(admission) if any(group.topology for group in groups) else {}
        groups = [group for group in groups if group.topology and group.pod_set in given]
        if any(given[g.pod_set].levels != self._placer.layout(g).listed for g in groups):
            # A large worker's summary has no hostnames, so its choice is worked out again.
            given = self.assignments(key) or self._foreseen(key, groups, self._placer.place)
        return self._pin(key, groups, given)

    def pin_assumed(self, key: str, groups: Sequence[PodGroup], given: _Assignments) -> None:
        """For a plan. One that only waits has no domains, and keeps some that will come free."""
        groups = [group for group in groups if group.topology]
        self._pin(key, groups, given or self._foreseen(key, groups, self._placer.anywhere))

    def _foreseen(
        self,
        key: str,
        groups: Sequence[PodGroup],
        place: Callable[[Allocation, Sequence[PodGroup]], Spots | None],
    ) -> dict[str, TopologyAssignment]:
        if groups:
            self.count(key, hidden=True)
            if spots := place(self._cache.now, groups) or place(self._cache.idle, groups):
                return self._placer.assignments(groups, spots)
        return {}

    def _pin(self, key: str, groups: Sequence[PodGroup], given: _Assignments) -> bool:
        old = self._pinned.pop(key, {})
        self._not_by_host.discard(key)
        for group in groups:
            if assignment := given.get(group.pod_set):
                if assignment.levels != (HOSTNAME_LABEL,):
                    self._not_by_host.add(key)
                kept = old.get(group.pod_set)
                is_same = kept is not None and kept.assignment == assignment
                domains = kept.domains if kept and is_same else _places(assignment)
                self._pinned.setdefault(key, {})[group.pod_set] = _Pinned(
                    group, assignment, domains
                )
        return bool(old) and old != self._pinned.get(key)

    def groups(self, key: str) -> list[PodGroup]:
        return [each.group for each in self._pinned.get(key, {}).values()]

    def assignments(self, key: str) -> dict[str, TopologyAssignment]:
        return {name: each.assignment for name, each in self._pinned.get(key, {}).items()}

    def count(self, key: str, *, hidden: bool = False) -> None:
        """Brings the Workload's charges up to date with its bound pods."""
        if key not in self._pinned and key not in self._charged:
            return
        charges = _Charges()
        for pinned in () if hidden else self._pinned.get(key, {}).values():
            own = self._cache.workloads.get(key, {}).values()
            bound = Counter(pod.node for pod in own if pod.pod_set == pinned.group.pod_set)
            for node, pods in self._unfilled(key, pinned, bound, charges):
                charges[node, pinned.group.shape.requests] += pods
        self._charge(key, charges)

    @contextmanager
    def holding(self, key: str, groups: Sequence[PodGroup], spots: Spots) -> Iterator[None]:
        """Keeps further places for a Workload, until its new assignment is stored."""
        charges, other = _Charges(), f"{key}/replacement"
        for group in groups:
            for spot in spots.get(group.pod_set, ()):
                charges[spot.node, group.shape.requests] += spot.pods
        self._charge(other, charges)
        try:
            yield
        finally:
            self._charge(other, _Charges())

    def _unfilled(
        self, key: str, pinned: _Pinned, bound: Counter[str], so_far: _Charges
    ) -> list[tuple[str, int]]:
        layout = self._placer.layout(pinned.group)
        filled: dict[Path, Counter[str]] = {}
        for node, pods in bound.items():
            if path := layout.paths.get(node):
                filled.setdefault(layout.values(path), Counter())[node] = pods
        # A pod that lingers on a node that has been replaced fills no place.
        in_place = (
            min(there.total(), places.pods)
            for values, there in filled.items()
            if (places := pinned.domains.get(values))
        )
        if sum(in_place) >= pinned.group.size:
            return []  # any pods that it lacks have succeeded
        found = []
        for values, places in pinned.domains.items():
            there = filled.get(values) or Counter()
            if (missing := places.pods - there.total()) <= 0:
                places.nodes = there
                continue
            if not places.nodes:
                self._charge(key, so_far)  # so that the guess is not misled by an earlier one
                places.nodes = there + self._guess(pinned.group, layout.members(values), missing)
                self._without_nodes |= set() if places.nodes else {key}
            for node, pods in (places.nodes - there).items():
                if taken := min(pods, missing):
                    found.append((node, taken))
                    missing -= taken
        return found

    def _guess(self, group: PodGroup, members: Sequence[str], pods: int) -> Counter[str]:
        """The fullest nodes that have room; for the rest, those on which others must make room."""
        cache, counts = self._cache, self._cache.inventory.counts
        if len(members) == 1 and counts[members[0]] == 1:
            return Counter({members[0]: pods})
        fit, guess = cache.now.fit(group.shape), Counter[str]()
        room = {
            name: [each.free(name).slots(fit.needs) for each in (cache.now, cache.idle)]
            for name in members
            if name in fit.nodes
        }
        for which in (0, 1):
            for name in sorted(room, key=lambda name: room[name][0] * (-1 if which else 1)):
                while taken := min(room[name][which] - guess[name], pods):
                    alone = name if counts[name] == 1 else cache.split(name)
                    room[alone] = room[name]
                    guess[alone] += taken
                    pods -= taken
        return guess

    def _charge(self, key: str, charges: _Charges) -> None:
        change = Counter(charges)
        change.subtract(self._charged.pop(key, ()))
        for (node, needs), pods in change.items():
            if pods:
                self._cache.now.charge(node, dict(needs), pods)
        if charges:
            self._charged[key] = Counter(charges)


def _places(assignment: TopologyAssignment) -> dict[Path, _Places]:
    places: dict[Path, _Places] = {}
    for values, pods in assignment.domains:
        places.setdefault(values, _Places(0, Counter())).pods += pods
    return places
