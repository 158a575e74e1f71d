"""What is free on each node, and how many pods of some shape that has room for.

An answer is remembered, and later brought up to date from the changes since. So one pod's change
costs no pass over the nodes.
"""

import sys
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from fleetqueue.nodes.filters import NodeFilter
from fleetqueue.nodes.model import EXCLUSIVE, NodeInfo, Resources

MAX_CHANGES = 4096
MAX_SHAPES = 4096
MAX_FILTERS = 128

PodRequests = tuple[tuple[str, int], ...]


class PodShape(NamedTuple):
    """All that decides where a pod fits."""

    requests: PodRequests
    filter: NodeFilter


class Free(dict[str, int]):
    """What a node has left. It is replaced, and never changed."""

    def __missing__(self, resource: str) -> int:
        return resource.startswith(EXCLUSIVE)

    def slots(self, needs: PodRequests) -> int:
        """How many such pods fit."""
        most = sys.maxsize
        for resource, units in needs:  # min() would double the cost of the commonest call
            if (slots := self[resource] // units) < most:
                most = slots
        return most if most > 0 else 0

    def less(self, needs: Collection[tuple[str, int]], times: int = 1) -> "Free":
        left = Free(self)
        for resource, units in needs:
            left[resource] -= units * times
        return left


@dataclass(slots=True)
class Fit:
    """Where pods of one shape could go."""

    needs: PodRequests
    nodes: Mapping[str, int]
    """The nodes that would take it if they had room, with how many nodes each name stands for."""
    slots: int
    version: int


class Inventory:
    """A cluster's nodes. In a worker's summary one entry stands for several that are alike."""

    def __init__(self) -> None:
        self.nodes: dict[str, NodeInfo] = {}
        self.counts: dict[str, int] = {}
        self.impaired: dict[str, str] = {}
        """What is wrong with each node that cannot be used in full."""
        self.unknown_labels: Collection[str] = ()
        self.version = 0
        self._eligible: dict[tuple[NodeFilter, bool], dict[str, int]] = {}
        self._resources: set[str] | None = None

    def set(self, name: str, node: NodeInfo | None, count: int = 1) -> None:
        self.nodes.pop(name, None)
        self.counts.pop(name, None)
        self.impaired.pop(name, None)
        if node:
            self.nodes[name], self.counts[name] = node, count
            if node.unavailable or node.when_healthy != node.allocatable:
                self.impaired[name] = node.unavailable or "with unhealthy devices"
        self.version += 1
        self._eligible.clear()
        self._resources = None

    def eligible(self, wanted: NodeFilter, *, available: bool) -> Mapping[str, int]:
        if (found := self._eligible.get((wanted, available))) is None:
            if len(self._eligible) >= MAX_FILTERS:
                self._eligible.clear()
            found = self._eligible[wanted, available] = {
                name: self.counts[name]
                for name, node in self.nodes.items()
                if not (available and node.unavailable)
                and wanted.selects(name, node, self.unknown_labels)
                and not wanted.untolerated(node.taints)
            }
        return found

    def countable(self, requests: PodRequests) -> PodRequests:
        """A resource that no node reports may be a scheduler extender's, or an uncounted class."""
        if self._resources is None:
            self._resources = {name for node in self.nodes.values() for name in node.capacity}
        return tuple(need for need in requests if "/" not in need[0] or need[0] in self._resources)


class Allocation:
    """The nodes of an Inventory, less what some set of pods takes."""

    def __init__(self, inventory: Inventory, *, available_only: bool = True) -> None:
        self.inventory, self._available_only = inventory, available_only
        self._free: dict[str, Free] = {}
        self._used: dict[str, dict[str, int]] = {}  # a pod may be seen before its node
        self._changes: deque[tuple[str, Free]] = deque(maxlen=MAX_CHANGES)
        self._fits: dict[PodShape, Fit] = {}
        self._version = 0
        self._inventory_version = inventory.version

    def free(self, name: str) -> Free:
        self._follow_inventory()
        if (free := self._free.get(name)) is None:
            node = self.inventory.nodes[name]
            whole = Free(node.allocatable if self._available_only else node.when_healthy)
            free = self._free[name] = whole.less(self.used(name).items())
        return free

    def used(self, name: str) -> Resources:
        return self._used.get(name, {})

    def charge(self, name: str, requests: Resources, sign: int = 1) -> None:
        used = self._used.setdefault(name, {})
        for resource, units in requests.items():
            used[resource] = used.get(resource, 0) + sign * units
            if not used[resource]:
                del used[resource]
        if not used:
            del self._used[name]
        if (old := self._free.get(name)) is not None:  # else no answer rests on this node
            new = self._free[name] = old.less(requests.items(), sign)
            for resource in requests:
                if resource.startswith(EXCLUSIVE) and new[resource] == 1:
                    del new[resource]
            self._changes.append((name, old))
            self._version += 1

    def eligible(self, shape: PodShape) -> Mapping[str, int]:
        return self.inventory.eligible(shape.filter, available=self._available_only)

    def fit(self, shape: PodShape) -> Fit:
        self._follow_inventory()
        fit = self._fits.get(shape)
        if fit is None or self._version - fit.version > min(len(self._changes), len(fit.nodes)):
            if len(self._fits) >= MAX_SHAPES:
                self._fits.clear()
            needs = self.inventory.countable(shape.requests)
            nodes = self.eligible(shape)
            slots = sum(self.free(name).slots(needs) * count for name, count in nodes.items())
            fit = self._fits[shape] = Fit(needs, nodes, slots, self._version)
        for name, old in self._before(fit.version).items() if fit.version < self._version else ():
            if (count := fit.nodes.get(name)) and (new := self._free[name]) != old:
                fit.slots += (new.slots(fit.needs) - old.slots(fit.needs)) * count
        fit.version = self._version
        return fit

    @property
    def version(self) -> int:
        return self._version

    def changed_since(self, version: int) -> set[str] | None:
        """The nodes whose use has changed. None if that is too long ago to say."""
        if self._version - version > len(self._changes):
            return None
        return {name for name, old in self._before(version).items() if self._free.get(name) != old}

    def _before(self, version: int) -> dict[str, Free]:
        """What was free then on the nodes that have been charged since, if only in a dry run."""
        return dict(islice(reversed(self._changes), self._version - version))

    def _follow_inventory(self) -> None:
        if self._inventory_version != self.inventory.version:
            self._inventory_version = self.inventory.version
            self._free.clear()
            self._fits.clear()
