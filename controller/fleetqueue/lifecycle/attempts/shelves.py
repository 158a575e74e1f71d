"""Which stored logs go when they are too old or too many."""

import bisect
from collections import Counter

from fleetqueue.api import quantity
from fleetqueue.api.config import Logs
from fleetqueue.lifecycle.attempts.bundles import Bundle, Shelf


class Shelves:
    """A question costs by the number of shelves, and not by that of bundles."""

    def __init__(self, settings: Logs) -> None:
        self._keep_for = settings.keep_for
        self._each, self._all = map(
            quantity.parse, (settings.max_size_per_worker, settings.max_size)
        )
        self._bundles: dict[Shelf, list[Bundle]] = {}  # the oldest first
        self._sizes = Counter[Shelf]()

    def add(self, bundle: Bundle) -> None:
        bisect.insort(self._bundles.setdefault(bundle.shelf, []), bundle)
        self._sizes[bundle.shelf] += bundle.size

    def remove(self, bundle: Bundle) -> None:
        self._bundles[bundle.shelf].remove(bundle)
        self._sizes[bundle.shelf] -= bundle.size
        if not self._bundles[bundle.shelf]:
            del self._bundles[bundle.shelf], self._sizes[bundle.shelf]

    @property
    def next_expiry(self) -> float | None:
        return oldest.created + self._keep_for if (oldest := self._oldest) else None

    @property
    def _oldest(self) -> Bundle | None:
        return min((own[0] for own in self._bundles.values()), default=None)

    def surplus(self, now: float) -> Bundle | None:
        """The next to go: an expired one, or the oldest of the namespace that has most."""
        if (oldest := self._oldest) is None or now >= oldest.created + self._keep_for:
            return oldest
        by_cluster, by_namespace = Counter[str](), Counter[str]()
        for shelf, size in self._sizes.items():
            by_cluster[shelf.cluster] += size
        [(fullest, most)] = by_cluster.most_common(1)
        if most <= self._each and by_cluster.total() <= self._all:
            return None
        over = [shelf for shelf in self._sizes if most <= self._each or shelf.cluster == fullest]
        for shelf in over:
            by_namespace[shelf.namespace] += self._sizes[shelf]
        shelf = max(over, key=lambda s: (by_namespace[s.namespace], self._sizes[s], s.succeeded))
        return self._bundles[shelf][0]
