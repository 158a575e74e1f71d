"""Quota as a tree: ClusterQueues are the leaves and cohorts the branches.

Each node keeps part of its quota for itself and lends the rest to its parent. Its use comes out of
the kept part first; only what goes beyond that is charged to the parent.
"""

from collections import Counter
from collections.abc import Iterable

from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.objects import Quotas
from fleetqueue.workload.info import FlavorResource, Usage

MAX_SHARE = 2**63 - 1
# Kueue allows no weight between this and 0. So those of weight 0 come last, in order of their use.
_LEAST_WEIGHT = 1e-30


class QuotaNode:
    def __init__(self, name: str, quotas: Quotas, parent: "QuotaNode | None") -> None:
        self.name, self.quotas, self.parent = name, quotas, parent
        self.path: tuple[QuotaNode, ...] = (self, *parent.path) if parent else (self,)
        self._has_limits = bool(quotas.borrowing_limit or quotas.lending_limit)
        # These bound what is available. A node without limits has whatever its parent has.
        self._bounds = [n for n in reversed(self.path) if n._has_limits or n.parent is None]
        self.children: list[QuotaNode] = []
        self.queues: list[str] = []
        """The ClusterQueues at or below it."""
        self.quota: Usage = dict(quotas.nominal)
        """Its own, and what its children lend."""
        self.used: Usage = {}
        self._kept: Usage = {}
        self._ceiling: Usage = {}
        self._lendable: Counter[str] | None = None
        self._share: float | None = None
        self._top_share: float | None = None
        self._last_asked: tuple[QuotaNode, Usage, int, float] | None = None

    def settle(self) -> None:
        """Lend to the parent. Its children have done so."""
        if self.parent is None:
            return
        self.parent.children.append(self)
        self.parent.queues += self.queues
        for fr, limit in self.quotas.lending_limit.items():
            self._kept[fr] = max(self.quota[fr] - limit, 0)
        for fr, limit in self.quotas.borrowing_limit.items():
            self._ceiling[fr] = self.quota[fr] + limit
        for fr, units in self.quota.items():
            lent = units - self._kept.get(fr, 0)
            self.parent.quota[fr] = self.parent.quota.get(fr, 0) + lent

    def available(self, fr: FlavorResource) -> int:
        """How much more it could use now."""
        free = 0
        for node in self._bounds:
            used = node.used.get(fr, 0)
            if node.parent is None:
                free = node.quota.get(fr, 0) - used
            else:
                free += max(node._kept.get(fr, 0) - used, 0)
                free = min(free, node._ceiling[fr] - used) if fr in node._ceiling else free
            if free < 0:
                free = 0
        return free

    def capacity(self, fr: FlavorResource) -> int:
        """What it could use if nothing ran."""
        capacity = self._bounds[0].quota.get(fr, 0)
        for node in self._bounds[1:]:
            capacity += node._kept.get(fr, 0)
            capacity = min(capacity, node._ceiling.get(fr, capacity))
        return capacity

    def fits(self, usage: Usage) -> bool:
        for fr, units in usage.items():  # noqa: SIM110 - a generator would double the cost
            if units > self.available(fr):
                return False
        return True

    def fits_when_empty(self, usage: Usage) -> bool:
        for fr, units in usage.items():  # noqa: SIM110
            if units > self.capacity(fr):
                return False
        return True

    def charge(self, usage: Usage, sign: int = 1) -> None:
        for node in self.path:
            node._share = node._top_share = node._last_asked = None
        for fr, units in usage.items():
            change = sign * units
            for node in self.path:
                before = node.used.get(fr, 0)
                node.used[fr] = after = before + change
                if node._kept and (kept := node._kept.get(fr)):
                    change = max(after, kept) - max(before, kept)

    def borrows(self, frs: Iterable[FlavorResource]) -> bool:
        for fr in frs:  # noqa: SIM110
            if self.used.get(fr, 0) > self.quota.get(fr, 0):
                return True
        return False

    def path_borrows(self, frs: Iterable[FlavorResource]) -> bool:
        """True if it or a cohort above it does."""
        return self.borrows(frs) or (self.parent is not None and self.parent.path_borrows(frs))

    def borrowing_depth(self, usage: Usage) -> int:
        """How far up the tree this much more would have to be borrowed: 0 if not at all."""
        depth = 0
        for fr, units in usage.items():
            if self.used.get(fr, 0) + units <= self.quota.get(fr, 0):
                continue
            level = 0
            for node in self.path[:-1] if units else ():
                used = node.used.get(fr, 0)
                if used + units <= node.quota.get(fr, 0):
                    break
                if kept := node._kept.get(fr):
                    units -= max(kept - used, 0)
                level += 1
            if level > depth:
                depth = level
        return depth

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

    def share_with(self, leaf: "QuotaNode", usage: Usage, sign: int = 1) -> float:
        """Its share if a queue at or below it used this much more, or less."""
        last = self._last_asked
        if last and last[0] is leaf and last[1] is usage and last[2] == sign:
            return last[3]
        if self.parent is None:
            return 0
        used = dict(self.used)
        below = leaf.path[: len(leaf.path) - len(self.path)]
        for fr, units in usage.items():
            change = sign * units
            for node in below:
                if node._kept and (kept := node._kept.get(fr)):
                    before = node.used.get(fr, 0)
                    change = max(before + change, kept) - max(before, kept)
            used[fr] = used.get(fr, 0) + change
        self._last_asked = leaf, usage, sign, (share := self._share_of(used))
        return share

    def _share_of(self, used: Usage) -> float:
        if self.parent is None:
            return 0
        borrowed: dict[str, int] = {}
        for fr, units in used.items():
            if (excess := units - self.quota.get(fr, 0)) > 0:
                borrowed[fr[1]] = borrowed.get(fr[1], 0) + excess
        if not borrowed:
            return 0
        largest, lendable = 0.0, self.parent._lends()
        for resource, units in borrowed.items():
            if total := lendable[resource]:
                largest = max(largest, min(1000 * units, MAX_SHARE * total) / total)
        return largest / (self.quotas.weight or _LEAST_WEIGHT)

    def _lends(self) -> Counter[str]:
        """By resource, over all flavors."""
        if self._lendable is None:
            self._lendable = Counter()
            for fr in self.path[-1].quota:
                self._lendable[fr[1]] += self.capacity(fr)
        return self._lendable


class QuotaTree:
    """Who uses how much, and how much more each ClusterQueue could have."""

    def __init__(self) -> None:
        self.cohorts: dict[str, QuotaNode] = {}
        self._leaves: dict[str, QuotaNode] = {}

    def __getitem__(self, queue: str) -> QuotaNode:
        """A queue that does not exist has no quota, but may still be charged."""
        return self._leaves.get(queue) or self._leaves.setdefault(
            queue, QuotaNode(queue, Quotas(), None)
        )

    def reshape(self, queue_config: QueueConfig) -> None:
        """Build the tree anew. Use is carried over, also that of queues which no longer exist."""
        old, self._leaves, self.cohorts = self._leaves, {}, {}
        for name in queue_config.cohorts:
            self._cohort(name, queue_config)
        for name, queue in queue_config.cluster_queues.items():
            parent = self._cohort(queue.spec.cohort_name, queue_config)
            leaf = self._leaves[name] = QuotaNode(name, queue.quotas, parent)
            leaf.queues.append(name)
            leaf.settle()
        for cohort in reversed(self.cohorts.values()):  # each was made after its parent
            cohort.settle()
        for name, leaf in old.items():
            if any(leaf.used.values()):
                self[name].charge(leaf.used)

    def root(self, queue: str) -> QuotaNode:
        return self[queue].path[-1]

    def relatives(self, queue: str) -> list[str]:
        """The queues that share quota with this one, itself included."""
        return self.root(queue).queues

    def _cohort(self, name: str | None, queue_config: QueueConfig) -> QuotaNode | None:
        if name and name not in self.cohorts:
            # Nothing is admitted below a broken cohort, so it does not matter where it is cut.
            lineage = [name] if queue_config.cohort_fault(name) else queue_config.lineage(name)
            parent = None
            for each in reversed(lineage):
                quotas = (
                    queue_config.cohorts[each].quotas if each in queue_config.cohorts else Quotas()
                )
                parent = self.cohorts.setdefault(each, QuotaNode(each, quotas, parent))
        return self.cohorts[name] if name else None
