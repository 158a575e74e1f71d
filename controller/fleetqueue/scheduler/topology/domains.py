"""A cluster's nodes by topology domain, and how many pods of one shape each domain holds."""

from collections import Counter
from collections.abc import Mapping, Sequence

from fleetqueue.api.names import HOSTNAME_LABEL
from fleetqueue.nodes.allocation import Allocation, Inventory, PodShape
from fleetqueue.scheduler.topology.placement import Path


class Layout:
    """A path ends with its node: the hostname if that is a level, and else the node's name."""

    def __init__(self, inventory: Inventory, levels: Sequence[str]) -> None:
        self.levels, self.version = tuple(levels), inventory.version
        self.by_host = self.levels[-1:] == (HOSTNAME_LABEL,)
        # A worker's summary may leave labels out. All its nodes then seem to share one domain.
        self.unknown = frozenset(level for level in levels if level in inventory.unknown_labels)
        known = [level for level in levels if level not in self.unknown]
        wide = self.levels[:-1] if self.by_host else self.levels
        paths = {}
        for name, node in inventory.nodes.items():
            labels = node.labels
            if all(level in labels for level in known):
                last = labels.get(HOSTNAME_LABEL, name) if self.by_host else name
                paths[name] = (*[labels.get(level, "") for level in wide], last)
        self.paths: Mapping[str, Path] = dict(sorted(paths.items(), key=lambda item: item[1]))
        """In their order, by node. A node that lacks a level's label is in no domain."""
        named = self.by_host and HOSTNAME_LABEL not in self.unknown
        self.listed = (HOSTNAME_LABEL,) if named else tuple(x for x in wide if x in known)
        """The levels that an assignment lists."""
        self._members: dict[Path, list[str]] | None = None
        self._positions = [self.levels.index(level) for level in self.listed]

    def values(self, path: Path) -> Path:
        """What an assignment lists for the node with this path."""
        return tuple(path[position] for position in self._positions)

    def members(self, values: Path) -> Sequence[str]:
        """The nodes of a domain that an assignment lists."""
        if self._members is None:
            self._members = {}
            for name, path in self.paths.items():
                self._members.setdefault(self.values(path), []).append(name)
        return self._members.get(values, ())


class Tally:
    """It follows the Allocation's changes, so that one pod's change costs no pass over nodes."""

    def __init__(
        self, allocation: Allocation, layout: Layout, shape: PodShape, slices: Mapping[int, int]
    ) -> None:
        self._allocation, self.layout, self._shape = allocation, layout, shape
        depths = len(layout.levels) + (not layout.by_host)
        self._sizes = [slices.get(depth, 1) for depth in range(depths)]
        self.slots: dict[str, int] = {}
        """For each node that would take the pods, in the order of their paths."""
        self._version = 0
        self._start()

    def refresh(self) -> None:
        changed = self._allocation.changed_since(self._version)
        if changed is None:
            self._start()
            return
        self._version = self._allocation.version
        for name in changed:
            if name in self.slots:
                self._count(name)

    def most(self, within: int | None) -> int:
        """How many pods fit, in whole slices. `within` is the depth of a level to stay in."""
        if within is None:
            return self._total
        is_node = within == len(self._sizes) - 1
        most = max((self.slots if is_node else self._sums[within]).values(), default=0)
        return most - most % self._sizes[within]

    def in_domain(self, name: str, depth: int) -> int:
        """How many pods fit in the domain that this node has at a depth."""
        if depth == len(self._sizes) - 1:
            return self.slots[name]
        return self._sums[depth][self.layout.paths[name][: depth + 1]]

    def _start(self) -> None:
        allocation, paths, size = self._allocation, self.layout.paths, self._sizes[-1]
        needs, counts = (
            allocation.inventory.countable(self._shape.requests),
            allocation.eligible(self._shape),
        )
        self.needs, self._version = needs, allocation.version
        self.slots = {name: allocation.free(name).slots(needs) for name in paths if name in counts}
        below = [
            (paths[name], n // size * size * counts[name]) for name, n in self.slots.items() if n
        ]
        self._sums = [Counter[Path]() for _ in self._sizes[1:]]
        for depth, sums in reversed(list(enumerate(self._sums))):
            for path, pods in below:
                sums[path[: depth + 1]] += pods
            below = [(path, pods - pods % self._sizes[depth]) for path, pods in sums.items()]
        self._total = sum(pods for _, pods in below)

    def _count(self, name: str) -> None:
        before, after = self.slots[name], self._allocation.free(name).slots(self.needs)
        if before == after:
            return
        self.slots[name], path, size = after, self.layout.paths[name], self._sizes[-1]
        change = (after // size - before // size) * size * self._allocation.inventory.counts[name]
        for depth in reversed(range(len(self._sums))):
            sums, domain, size = self._sums[depth], path[: depth + 1], self._sizes[depth]
            before = sums[domain]
            sums[domain] = before + change
            change = ((before + change) // size - before // size) * size
        self._total += change
