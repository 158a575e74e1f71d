"""Quota as a tree: ClusterQueues are the leaves and cohorts the branches.

Each node keeps part of its quota for itself and lends the rest to its parent. Its use comes out of
the kept part first; only what goes beyond that is charged to the parent.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from fleetqueue.api import quantity
from fleetqueue.policy.catalog import Queue
from fleetqueue.policy.workloads import Slot, Usage


@dataclass(eq=False)
class _Node:
    parent: "_Node | None" = None
    queues: list[str] = field(default_factory=list)
    quota: Counter[Slot] = field(default_factory=Counter)
    kept: Counter[Slot] = field(default_factory=Counter)
    borrowing_limit: dict[Slot, int] = field(default_factory=dict)
    used: Counter[Slot] = field(default_factory=Counter)

    def room(self, slot: Slot, *, when_empty: bool) -> int:
        used = 0 if when_empty else self.used[slot]
        if self.parent is None:
            return self.quota[slot] - used
        room = max(self.kept[slot] - used, 0) + max(
            self.parent.room(slot, when_empty=when_empty), 0
        )
        if slot in self.borrowing_limit:
            return min(room, self.quota[slot] + self.borrowing_limit[slot] - used)
        return room

    def charge(self, slot: Slot, amount: int) -> None:
        before = max(self.used[slot] - self.kept[slot], 0)
        self.used[slot] += amount
        if self.parent is not None:
            self.parent.charge(slot, max(self.used[slot] - self.kept[slot], 0) - before)


class Ledger:
    """Who uses how much, and how much more each ClusterQueue could have."""

    def __init__(self) -> None:
        self._leaves: dict[str, _Node] = {}

    def reshape(self, queues: Mapping[str, Queue]) -> None:
        """Build the tree anew. Use is carried over, also that of queues which no longer exist."""
        old, self._leaves = self._leaves, {}
        cohorts: dict[str, _Node] = {}
        for name, queue in queues.items():
            cohort = queue.spec.cohort_name
            parent = cohorts.setdefault(cohort, _Node()) if cohort else None
            self._leaves[name] = _leaf(queue, parent)
            (parent or self._leaves[name]).queues.append(name)
        for name, leaf in old.items():
            if used := +leaf.used:
                self.charge(name, used)

    def charge(self, queue: str, usage: Usage, sign: int = 1) -> None:
        leaf = self._leaves.get(queue) or self._leaves.setdefault(queue, _Node())
        for slot, amount in usage.items():
            leaf.charge(slot, sign * amount)

    def available(self, queue: str, slot: Slot) -> int:
        return max(self._leaves[queue].room(slot, when_empty=False), 0)

    def capacity(self, queue: str, slot: Slot) -> int:
        """What would be available if nothing ran."""
        return self._leaves[queue].room(slot, when_empty=True)

    def unused_nominal(self, queue: str, slot: Slot) -> int:
        """Negative while the queue borrows."""
        leaf = self._leaves[queue]
        return leaf.quota[slot] - leaf.used[slot]

    def relatives(self, queue: str) -> list[str]:
        """The queues that share quota with this one, itself included."""
        node = self._leaves.get(queue) or _Node()
        while node.parent is not None:
            node = node.parent
        return node.queues


def _leaf(queue: Queue, parent: _Node | None) -> _Node:
    leaf = _Node(parent)
    for flavor in queue.spec.flavors:
        for entry in flavor.resources:
            slot = flavor.name, entry.name
            leaf.quota[slot] = lent = queue.nominal[slot]
            if entry.lending_limit is not None:
                lent = quantity.parse_units(entry.name, entry.lending_limit)
            if entry.borrowing_limit is not None:
                leaf.borrowing_limit[slot] = quantity.parse_units(entry.name, entry.borrowing_limit)
            leaf.kept[slot] = leaf.quota[slot] - lent
            if parent is not None:
                parent.quota[slot] += lent
    return leaf
