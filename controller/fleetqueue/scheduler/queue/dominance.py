"""A class need not be tried while an earlier one that asks for no more is still waiting.

It could fit only if that one did, and that one goes first. So freed capacity costs attempts only
for the few classes that are smaller than all before them, however many sizes wait.
"""

from collections import defaultdict
from functools import lru_cache
from operator import le
from typing import Generic, NamedTuple, TypeVar

import orjson

from fleetqueue.scheduler.requests import MAX_REMEMBERED_CLASSES
from fleetqueue.workload import requests
from fleetqueue.workload.info import Rank

_C = TypeVar("_C")


class Size(NamedTuple):
    family: tuple[str, ...]
    """Only classes that are equal in this can be compared."""
    rank: Rank
    amounts: tuple[int, ...]
    limit: float
    """The time limit of its first Workload."""
    shortest: float
    """No Workload of the class has a shorter one."""


@lru_cache(maxsize=MAX_REMEMBERED_CLASSES)
def split(equivalence_key: str) -> tuple[str, tuple[int, ...]]:
    """The key without its numbers, and those numbers.

    They are taken container by container, so more is more under any cluster's defaults.
    """
    parsed, amounts = orjson.loads(equivalence_key), []
    for pod_set in parsed["podSets"]:
        pod, count = pod_set["pod"], pod_set["count"]
        amounts += [count, pod_set.pop("minCount", count)]
        pod_set["count"] = bool(count)
        for part in (pod, *pod["containers"], *pod.get("initContainers", ())):
            stated = part.get("resources") or {}
            asked = requests.amounts((stated.get("limits") or {}) | (stated.get("requests") or {}))
            part["resources"] = [(name, bool(asked[name])) for name in sorted(asked)]
            amounts += [asked[name] for name in sorted(asked)]
    return orjson.dumps(parsed).decode(), tuple(amounts)


class Dominance(Generic[_C]):
    """A forest of refused classes. Only its roots are to be tried."""

    def __init__(self) -> None:
        self._sizes: dict[_C, Size] = {}
        self._roots: dict[tuple[str, ...], dict[_C, Size]] = defaultdict(dict)
        self._parent: dict[_C, _C] = {}
        self._children: dict[_C, set[_C]] = defaultdict(set)

    def __contains__(self, eq_class: _C) -> bool:
        return eq_class in self._sizes

    def add(self, eq_class: _C, size: Size) -> None:
        """As a root. Its refusal must hold for any larger class too."""
        self._sizes[eq_class] = self._roots[size.family][eq_class] = size

    def park(self, eq_class: _C) -> bool:
        """Put a root below another that dominates it. False if there is none."""
        size = self._sizes[eq_class]
        roots, amounts = self._roots[size.family], size.amounts
        for root, its in reversed(roots.items()):  # the latest are the smallest
            if all(map(le, its.amounts, amounts)) and (
                its.limit <= size.shortest and its.rank < size.rank
            ):
                self._parent[eq_class] = root
                self._children[root].add(eq_class)
                roots.pop(eq_class, None)
                return True
        roots[eq_class] = size
        return False

    def remove(self, eq_class: _C) -> list[_C]:
        """Returns the classes below it that have become roots."""
        family = self._sizes.pop(eq_class).family
        self._roots[family].pop(eq_class, None)
        if parent := self._parent.pop(eq_class, None):
            self._children[parent].remove(eq_class)
        children = sorted(self._children.pop(eq_class, ()), key=lambda c: self._sizes[c].rank)
        for child in children:
            del self._parent[child]
        promoted = [child for child in children if not self.park(child)]
        if not self._roots[family]:
            del self._roots[family]
        return promoted
