"""Quota as a tree: ClusterQueues are the leaves and cohorts the branches.

Each node keeps part of its quota for itself and lends the rest to its parent. Its use comes out of
the kept part first; only what goes beyond that is charged to the parent.
"""

from collections import Counter
from collections.abc import Iterable

from fleetqueue.queues.config import QueueConfig, Terms
from fleetqueue.workload.model import FlavorResource, Usage

MAX_SHARE = 2**63 - 1
# Kueue allows no weight between this and 0. So those of weight 0 come last, in order of their use.
_LEAST_WEIGHT = 1e-30


class Node:
    def __init__(self, name: str, terms: Terms, parent: "Node | None") -> None:
        self.name, self.terms, self.parent = name, terms, parent
        self.path: tuple[Node, ...] = (self, *parent.path) if parent else (self,)
        self._has_limits = bool(terms.borrowing_limit or terms.lending_limit)
        # Those that bound its room. A node without limits has whatever its parent has.
        self._bounds = [n for n in reversed(self.path) if n._has_limits or n.parent is None]
        self.children: list[Node] = []
        self.queues: list[str] = []
        """The ClusterQueues at or below it."""
        self.quota: Usage = dict(terms.nominal)
        """Its own, and what its children lend."""
        self.used: Usage = {}
        self._kept: Usage = {}
        self._ceiling: Usage = {}
        self._lendable: Counter[str] | None = None
        self._share: float | None = None
        self._top_share: float | None = None

    def settle(self) -> None:
        """Lend to the parent. Its children have done so."""
        if self.parent is None:
            return
        self.parent.children.append(self)
        self.parent.queues += self.queues
        for slot, limit in self.terms.lending_limit.items():
            self._kept[slot] = max(self.quota[slot] - limit, 0)
        for slot, limit in self.terms.borrowing_limit.items():
            self._ceiling[slot] = self.quota[slot] + limit
        for slot, units in self.quota.items():
            lent = units - self._kept.get(slot, 0)
            self.parent.quota[slot] = self.parent.quota.get(slot, 0) + lent

    def room(self, slot: FlavorResource) -> int:
        """How much more it could use now."""
        room = 0
        for node in self._bounds:
            used = node.used.get(slot, 0)
            if node.parent is None:
                room = node.quota.get(slot, 0) - used
            else:
                room += max(node._kept.get(slot, 0) - used, 0)
                room = min(room, node._ceiling[slot] - used) if slot in node._ceiling else room
            if room < 0:
                room = 0
        return room

    def capacity(self, slot: FlavorResource) -> int:
        """What it could use if nothing ran."""
        if self.parent is None:
            return self.quota.get(slot, 0)
        capacity = self._kept.get(slot, 0) + self.parent.capacity(slot)
        return min(capacity, self._ceiling.get(slot, capacity))

    def fits(self, usage: Usage) -> bool:
        return all(units <= self.room(slot) for slot, units in usage.items())

    def charge(self, usage: Usage, sign: int = 1) -> None:
        for slot, units in usage.items():
            change = sign * units
            for node in self.path:
                before = node.used.get(slot, 0)
                node.used[slot] = after = before + change
                node._share = node._top_share = None
                if kept := node._kept.get(slot):
                    change = max(after, kept) - max(before, kept)

    def borrows(self, slots: Iterable[FlavorResource]) -> bool:
        return any(self.used.get(slot, 0) > self.quota.get(slot, 0) for slot in slots)

    def height(self, usage: Usage) -> int:
        """How far up the tree this much more would have to be borrowed: 0 if not at all."""
        height = 0
        for slot, units in usage.items():
            if self.used.get(slot, 0) + units <= self.quota.get(slot, 0):
                continue
            level = 0
            for node in self.path[:-1] if units else ():
                used = node.used.get(slot, 0)
                if used + units <= node.quota.get(slot, 0):
                    break
                units -= max(node._kept.get(slot, 0) - used, 0)
                level += 1
            height = max(height, level)
        return height

    @property
    def share(self) -> float:
        """The largest part of a lendable resource that it borrows, per mille, over its weight."""
        if self._share is None:
            self._share = self._share_of(self.used)
        return self._share

    @property
    def top_share(self) -> float:
        """The highest among its children."""
        if self._top_share is None:
            self._top_share = max((child.share for child in self.children), default=0)
        return self._top_share

    def share_with(self, leaf: "Node", usage: Usage, sign: int = 1) -> float:
        """Its share if a queue at or below it used this much more, or less."""
        used = dict(self.used)
        below = leaf.path[: len(leaf.path) - len(self.path)]
        for slot, units in usage.items():
            change = sign * units
            for node in below:
                if kept := node._kept.get(slot):
                    before = node.used.get(slot, 0)
                    change = max(before + change, kept) - max(before, kept)
            used[slot] = used.get(slot, 0) + change
        return self._share_of(used)

    def _share_of(self, used: Usage) -> float:
        if self.parent is None:
            return 0
        borrowed: dict[str, int] = {}
        for slot, units in used.items():
            if (excess := units - self.quota.get(slot, 0)) > 0:
                borrowed[slot[1]] = borrowed.get(slot[1], 0) + excess
        largest, lendable = 0.0, self.parent._lends()
        for resource, units in borrowed.items():
            if total := lendable[resource]:
                largest = max(largest, min(1000 * units, MAX_SHARE * total) / total)
        return largest / (self.terms.weight or _LEAST_WEIGHT)

    def _lends(self) -> Counter[str]:
        """By resource, over all flavors."""
        if self._lendable is None:
            self._lendable = Counter()
            for slot in self.path[-1].quota:
                self._lendable[slot[1]] += self.capacity(slot)
        return self._lendable


class Ledger:
    """Who uses how much, and how much more each ClusterQueue could have."""

    def __init__(self) -> None:
        self.cohorts: dict[str, Node] = {}
        self._leaves: dict[str, Node] = {}

    def __getitem__(self, queue: str) -> Node:
        """A queue that does not exist has no quota, but may still be charged."""
        return self._leaves.get(queue) or self._leaves.setdefault(queue, Node(queue, Terms(), None))

    def reshape(self, queue_config: QueueConfig) -> None:
        """Build the tree anew. Use is carried over, also that of queues which no longer exist."""
        old, self._leaves, self.cohorts = self._leaves, {}, {}
        for name in queue_config.cohorts:
            self._cohort(name, queue_config)
        for name, queue in queue_config.cluster_queues.items():
            parent = self._cohort(queue.spec.cohort_name, queue_config)
            leaf = self._leaves[name] = Node(name, queue.terms, parent)
            leaf.queues.append(name)
            leaf.settle()
        for cohort in reversed(self.cohorts.values()):  # each was made after its parent
            cohort.settle()
        for name, leaf in old.items():
            if any(leaf.used.values()):
                self[name].charge(leaf.used)

    def available(self, queue: str, slot: FlavorResource) -> int:
        return self[queue].room(slot)

    def capacity(self, queue: str, slot: FlavorResource) -> int:
        return self[queue].capacity(slot)

    def unused_nominal(self, queue: str, slot: FlavorResource) -> int:
        """Negative while the queue borrows."""
        leaf = self[queue]
        return leaf.quota.get(slot, 0) - leaf.used.get(slot, 0)

    def root(self, queue: str) -> Node:
        return self[queue].path[-1]

    def relatives(self, queue: str) -> list[str]:
        """The queues that share quota with this one, itself included."""
        return self.root(queue).queues

    def _cohort(self, name: str | None, queue_config: QueueConfig) -> Node | None:
        if name and name not in self.cohorts:
            # Nothing is admitted below a broken cohort, so it does not matter where it is cut.
            lineage = [name] if queue_config.cohort_fault(name) else queue_config.lineage(name)
            parent = None
            for each in reversed(lineage):
                terms = (
                    queue_config.cohorts[each].terms if each in queue_config.cohorts else Terms()
                )
                parent = self.cohorts.setdefault(each, Node(each, terms, parent))
        return self.cohorts[name] if name else None
