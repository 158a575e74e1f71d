"""Whether pods fit on nodes, all of them or none, beside pods that have no node yet."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter

from fleetqueue.nodes.allocation import Allocation, Fit, Free, PodShape

# Pods of several shapes are a bin-packing problem. Past these, only greedy placements are tried.
MAX_SEARCHED_PODS = 32
MAX_SEARCH_STEPS = 2000
MAX_ORDERS = 6

Pods = Mapping[PodShape, int]
Confined = Mapping[tuple[PodShape, tuple[str, ...]], int]
"""Pods by their shape and the only nodes that they may go to."""
_Counted = tuple[Fit, int]


def fits(allocation: Allocation, pods: Pods, unbound: Pods) -> bool:
    """The `unbound` pods go first, as tightly as they can. Those that find no node take none."""
    wanted = _counted(allocation, pods)
    if any(fit.slots < count for fit, count in wanted):
        return False
    earlier = _competing(_counted(allocation, unbound), wanted)
    if all(_has_slots_to_spare(each, [*earlier, *wanted]) for each in wanted):
        return True
    draft = _Draft(allocation)
    for fit, count in _largest_first(earlier):
        draft.place(fit, count, tightly=True)
    orders = itertools.islice(itertools.permutations(_largest_first(wanted)), MAX_ORDERS)
    for order, tightly in itertools.product(orders, (True, False) if wanted[1:] else (True,)):
        trial = draft.copy()
        if all(trial.place(fit, count, tightly=tightly) for fit, count in order):
            return True
    one_by_one = [fit for fit, n in _largest_first(wanted) for _ in range(min(n, 999))]
    is_small = len(wanted) > 1 and len(one_by_one) <= MAX_SEARCHED_PODS
    return is_small and draft.search(one_by_one, iter(range(MAX_SEARCH_STEPS)))


def may_collide(allocation: Allocation, pods: Pods, unbound: Pods) -> bool:
    """True if kube-scheduler could place some of all these pods so that others have no room.

    Pods of one shape cannot be in each other's way, and nor can any on a single node.
    """
    return _may_collide(allocation, _counted(allocation, pods), _counted(allocation, unbound))


def may_collide_in_domains(
    allocation: Allocation, pods: tuple[Pods, Confined], unbound: tuple[Pods, Confined]
) -> bool:
    """Like `may_collide`, where some pods are pinned to topology domains."""
    wanted, others = (
        [*_counted(allocation, anywhere), *_confined(allocation, pinned)]
        for anywhere, pinned in (pods, unbound)
    )
    return _may_collide(allocation, wanted, others)


def _confined(allocation: Allocation, pods: Confined) -> Iterator[_Counted]:
    for (shape, names), count in pods.items():
        fit = allocation.fit(shape)
        nodes = {name: fit.nodes[name] for name in names if name in fit.nodes}
        slots = sum(allocation.free(name).slots(fit.needs) * n for name, n in nodes.items())
        yield Fit(fit.needs, nodes, slots, fit.version), count


def _may_collide(
    allocation: Allocation, wanted: Sequence[_Counted], unbound: Sequence[_Counted]
) -> bool:
    if not (earlier := _competing(unbound, wanted)):
        return False
    everyone = [*earlier, *wanted]
    if all(sum(fit.nodes.values()) == 1 for fit, _ in everyone):
        draft = _Draft(allocation)
        return not all(draft.place(fit, count, tightly=True) for fit, count in everyone)
    return not all(
        _has_slots_to_spare(lot, everyone) or _survives(allocation, lot, everyone)
        for lot in everyone
    )


def takes_room_of(allocation: Allocation, pods: Pods, shape: PodShape) -> bool:
    """True if they could leave some node with room for fewer pods of this shape."""
    fit, others = allocation.fit(shape), _counted(allocation, pods)
    return not _survives(allocation, (fit, fit.slots), others)


def competes(one: Fit, other: Fit) -> bool:
    return not one.nodes.keys().isdisjoint(other.nodes.keys())


def _counted(allocation: Allocation, pods: Pods) -> list[_Counted]:
    return [(allocation.fit(shape), count) for shape, count in pods.items() if count]


def _competing(others: Sequence[_Counted], wanted: Sequence[_Counted]) -> list[_Counted]:
    return [other for other in others if any(competes(other[0], fit) for fit, _ in wanted)]


def _largest_first(lots: Sequence[_Counted]) -> list[_Counted]:
    return sorted(lots, key=lambda lot: lot[0].slots)


def _has_slots_to_spare(lot: _Counted, everyone: Sequence[_Counted]) -> bool:
    """True if it fits wherever the others go. This looks at no node."""
    fit, count = lot
    needs = dict(fit.needs)
    lost = sum(
        number * max(-(-units // needs[name]) for name, units in other.needs if name in needs)
        for other, number in (each for each in everyone if each is not lot)
        if competes(fit, other)
    )
    return fit.slots - lost >= count


def _survives(allocation: Allocation, lot: _Counted, everyone: Sequence[_Counted]) -> bool:
    """True if it fits even with each node as full of the others as they could make it."""
    (fit, missing), others = lot, [each for each in everyone if each is not lot]
    for name, nodes in fit.nodes.items():
        left = free = allocation.free(name)
        for other, count in others:
            if name in other.nodes:
                left = left.less(other.needs, min(count, free.slots(other.needs)))
        if (missing := missing - left.slots(fit.needs) * nodes) <= 0:
            return True
    return False


class _Draft:
    """Placements that are only tried. The nodes behind one name split up as they come to differ."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._changed: dict[str, list[tuple[Free, int]]] = {}

    def copy(self) -> "_Draft":
        other = _Draft(self._allocation)
        other._changed = dict(self._changed)
        return other

    def place(self, fit: Fit, count: int, *, tightly: bool) -> bool:
        with_room = sorted(self._with_room(fit), key=itemgetter(0), reverse=not tightly)
        for slots, name, free, nodes in with_room:
            filled = min(count // slots, nodes)
            self._take(name, free, filled, free.less(fit.needs, slots))
            count -= filled * slots
            if count and filled < nodes:
                self._take(name, free, 1, free.less(fit.needs, count))
                count = 0
            if not count:
                return True
        return False

    def search(self, pods: Sequence[Fit], steps: Iterator[int]) -> bool:
        if not pods:
            return True
        fit, tried = pods[0], set()
        for _, name, free, _ in self._with_room(fit):
            if next(steps, None) is None:
                return False
            likeness = frozenset(free.items()), tuple(name in other.nodes for other in pods)
            if likeness not in tried:
                tried.add(likeness)
                trial = self.copy()
                trial._take(name, free, 1, free.less(fit.needs))
                if trial.search(pods[1:], steps):
                    return True
        return False

    def _parts(self, name: str) -> list[tuple[Free, int]]:
        allocation = self._allocation
        return self._changed.get(name) or [
            (allocation.free(name), allocation.inventory.counts[name])
        ]

    def _with_room(self, fit: Fit) -> Iterator[tuple[int, str, Free, int]]:
        for name in fit.nodes:
            for free, nodes in self._parts(name):
                if slots := free.slots(fit.needs):
                    yield slots, name, free, nodes

    def _take(self, name: str, before: Free, nodes: int, after: Free) -> None:
        if nodes:
            parts = ((free, n - nodes * (free is before)) for free, n in self._parts(name))
            self._changed[name] = [*(part for part in parts if part[1]), (after, nodes)]
