"""A class need not be tried while an earlier one that asks for no more is still waiting.

It could fit only if that one did, and that one goes first. So it is parked below that one, and
freed capacity costs attempts only for the roots of this forest, however many sizes wait.

Jobs that differ in CPU and memory would leave many roots. So a root is also tried with the least
CPU and memory that any asks for. If even that is refused, the root stands for that smaller size.
"""

from collections import defaultdict
from collections.abc import Iterable
from operator import le
from typing import NamedTuple

from fleetqueue.scheduler.queue import sizes
from fleetqueue.scheduler.queue.equivalence import EquivalenceClass
from fleetqueue.scheduler.status import BACKFILL, Status
from fleetqueue.workload.info import WorkloadInfo

# Trying this many roots of a family costs less than trying each at two sizes.
FEW_ROOTS = 6
MOST_LARGEST = 64


class _Size(NamedTuple):
    family: tuple[str, ...]
    """Only classes that are equal in this can be compared."""
    first: WorkloadInfo
    may_be_victim: bool
    """If so, a lower priority may start where this one may not, and be preempted in time."""
    same_gpus: bool
    key: str
    """The equivalence key that was refused: its own, or a smaller one."""
    amounts: sizes.Amounts


class Dominance:
    def __init__(self) -> None:
        self._sizes: dict[EquivalenceClass, _Size] = {}
        self._roots: dict[tuple[str, ...], dict[EquivalenceClass, _Size]] = defaultdict(dict)
        self._parent: dict[EquivalenceClass, EquivalenceClass] = {}
        self._children: dict[EquivalenceClass, set[EquivalenceClass]] = defaultdict(set)
        self.largest: dict[tuple[str, ...], list[sizes.Amounts]] = {}
        """By family, sizes that lack nothing but capacity."""

    def clear(self) -> None:
        for eq_class in self._sizes:
            eq_class.is_compared = False
        for each in (self._sizes, self._roots, self._parent, self._children, self.largest):
            each.clear()

    def add(
        self,
        eq_class: EquivalenceClass,
        first: WorkloadInfo,
        *,
        may_be_victim: bool,
        same_gpus: bool,
    ) -> None:
        """As a root. Its refusal must hold for any larger class, or any with the `same_gpus`."""
        key, eq_class.is_compared = eq_class.equivalence_key, True
        kind, amounts = sizes.split(key, same_gpus=same_gpus)
        family = eq_class.local_queue, eq_class.distinction, kind
        size = _Size(family, first, may_be_victim, same_gpus, key, amounts)
        self._sizes[eq_class] = self._roots[family][eq_class] = size

    def park(self, eq_class: EquivalenceClass) -> bool:
        """Put it below a root that dominates it. False if there is none, and it is a root."""
        size = self._sizes[eq_class]
        roots = self._roots[size.family]
        if root := _dominating(roots, eq_class, size.amounts):
            self._parent[eq_class] = root
            self._children[root].add(eq_class)
            roots.pop(eq_class, None)
        else:
            roots[eq_class] = size
        return root is not None

    def note_could_fit(self, eq_class: EquivalenceClass) -> None:
        size = self._sizes[eq_class]
        known = self.largest.get(size.family, [])
        if not (size.same_gpus or _is_within(size.amounts, known)):
            others = (each for each in known if not all(map(le, each, size.amounts)))
            self.largest[size.family] = [size.amounts, *others][:MOST_LARGEST]

    def root_if_between(self, eq_class: EquivalenceClass) -> EquivalenceClass | None:
        """A root that dominates this class, if the class is no larger than one that could fit."""
        kind, amounts = sizes.split(eq_class.equivalence_key, same_gpus=False)
        family = eq_class.local_queue, eq_class.distinction, kind
        if not _is_within(amounts, self.largest.get(family, ())):
            return None
        return _dominating(self._roots.get(family, {}), eq_class, amounts)

    def remove(self, eq_class: EquivalenceClass) -> list[EquivalenceClass]:
        """Returns the classes below it that have become roots."""
        family, eq_class.is_compared = self._sizes.pop(eq_class).family, False
        self._roots[family].pop(eq_class, None)
        if parent := self._parent.pop(eq_class, None):
            self._children[parent].remove(eq_class)
        promoted = self._repark_children(eq_class)
        if not self._roots[family]:
            del self._roots[family]
        return promoted

    def accepts(self, eq_class: EquivalenceClass, refusal: Status) -> bool:
        """False if this refusal does not hold for all that may be parked below the class.

        More GPUs can keep a pod off a reserved node, and so let it start where fewer would not.
        """
        return refusal.plugin != BACKFILL or self._sizes[eq_class].same_gpus

    def is_shrunk(self, root: EquivalenceClass) -> bool:
        return self._sizes[root].key != root.equivalence_key

    def smaller_key(self, root: EquivalenceClass) -> str | None:
        """The size at which it is worth trying a root too, if any."""
        size = self._sizes[root]
        if self.is_shrunk(root):
            return size.key
        if len(roots := self._roots[size.family]) <= FEW_ROOTS:
            return None
        least = tuple(map(min, *(each.amounts for each in roots.values())))
        smaller = sizes.shrunk(size.key, least)
        return smaller if sizes.split(smaller)[1] != size.amounts else None

    def resize(self, root: EquivalenceClass, key: str) -> list[EquivalenceClass]:
        """It has been refused at this size. Returns the classes that have become roots."""
        before = self._sizes[root]
        size = before._replace(key=key, amounts=sizes.split(key)[1])
        self._sizes[root] = self._roots[size.family][root] = size
        has_grown = not all(map(le, size.amounts, before.amounts))
        return self._repark_children(root) if has_grown else []

    def _repark_children(self, parent: EquivalenceClass) -> list[EquivalenceClass]:
        children = sorted(self._children.pop(parent, ()), key=lambda each: each.ranks[0])
        for child in children:
            del self._parent[child]
        return [child for child in children if not self.park(child)]


def _is_within(amounts: sizes.Amounts, bounds: Iterable[sizes.Amounts]) -> bool:
    return any(all(map(le, amounts, bound)) for bound in bounds)


def _dominating(
    roots: dict[EquivalenceClass, _Size], eq_class: EquivalenceClass, amounts: sizes.Amounts
) -> EquivalenceClass | None:
    for root, its in reversed(roots.items()):  # the latest are the smallest
        if all(map(le, its.amounts, amounts)) and _goes_first(its, eq_class):
            return root
    return None


def _goes_first(root: _Size, later: EquivalenceClass) -> bool:
    """False if some Workload of the later class might pass a reservation that holds up the root."""
    first = root.first
    return (
        first.rank < later.ranks[0]
        and first.limit <= later.shortest
        and first.stop_seconds <= later.quickest_stop
        and not (root.may_be_victim and later.ranks[-1].negated_priority > -first.priority)
    )
