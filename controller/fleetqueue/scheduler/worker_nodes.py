"""A worker's nodes as its manager knows them: from its summary, and the Workloads seen since.

Where the pods of a Workload that the summary lacks have gone is a guess. The worker is asked for a
new summary once a job waits, or is about to preempt, on the strength of one.
"""

import math
from collections import Counter
from collections.abc import Callable

from fleetqueue.api.models.nodes import NodeSummary
from fleetqueue.api.times import parse_time
from fleetqueue.nodes import summary
from fleetqueue.scheduler.assumed import Assumed
from fleetqueue.scheduler.node_capacity import Nodes
from fleetqueue.workload.info import WorkloadInfo


class WorkerNodes(Nodes):
    def __init__(self, published: NodeSummary, key_here: Callable[[str], str]) -> None:
        super().__init__(summary.load(published, key_here))
        self._fixed_flavors = published.fixed_flavors, published.fixed_for_cpu
        counts = Counter[int]()
        for group in published.groups:
            counts[group.node_class] += group.count
        self.when_empty = published.classes, counts, self._fixed_flavors
        """All that decides whether a job could ever fit."""
        self._asked_at: dict[str, float] = {}
        before = published.unlisted_before
        self._unlisted_before = parse_time(before) if before else -math.inf
        self._holders: set[str] = set()
        for key in list(self.cache.workloads):
            self._recount(key)

    def expect(self, key: str, holder: WorkloadInfo | None, assumed: Assumed | None) -> None:
        (self._holders.add if holder else self._holders.discard)(key)
        if holder is None:
            self._asked_at.pop(key, None)
        super().expect(key, holder, assumed)

    def succeed(self, earlier: "WorkerNodes") -> None:
        self._asked_at = earlier._asked_at

    def is_fixed(self, flavor: str, *, for_cpu: bool = False) -> bool:
        return flavor in self._fixed_flavors[for_cpu]

    def ask_about_guesses(self, now: float) -> bool:
        """True if it has guessed the nodes of further Workloads, which the worker could tell."""
        guessed = list(
            filter(self._is_a_new_guess, {*self._unbound_of, *self.reservations.guessed()})
        )
        self._asked_at.update(dict.fromkeys(guessed, now))
        return bool(guessed)

    def _awaited_since(self, key: str, now: float) -> float:
        is_coming = key not in self._holders or self._is_a_new_guess(key)
        return now if is_coming else self._asked_at.get(key, -math.inf)

    def _is_a_new_guess(self, key: str) -> bool:
        if key not in self._holders or key in self._asked_at:
            return False
        fits = map(self.cache.now.fit, self._unbound_of.get(key, ()))
        return self.reservations.awaits_pods(key) or any(sum(f.nodes.values()) > 1 for f in fits)

    def _awaits_pods(self, holder: WorkloadInfo) -> bool:
        assert holder.reservation
        is_listed = holder.key in self.cache.workloads
        return not is_listed and holder.reservation.since >= self._unlisted_before

    def _is_unmarked(self, holder: WorkloadInfo) -> bool:
        return False

    def _counts_pods_of(self, key: str) -> bool:
        return key in self._holders

    def _bound(self, key: str) -> Counter[str]:
        return Counter()
