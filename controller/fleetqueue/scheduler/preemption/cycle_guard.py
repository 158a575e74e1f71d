"""Ends rounds of preemption that would go on for ever.

No Workload can evict its own preemptor, but three or more can take turns, each for a good reason:
one reclaims its quota, is replaced by a higher one of its queue that borrows, and so on. So one
that was preempted in turn spares its earlier victims, until a job leaves its queue or theirs.
"""

from collections import defaultdict
from collections.abc import Iterable

from fleetqueue.workload.info import WorkloadInfo


class CycleGuard:
    def __init__(self) -> None:
        self._spared: dict[str, dict[str, bool]] = {}  # by preemptor: whether each victim is
        self._in_queue: dict[str, set[tuple[str, str]]] = defaultdict(set)

    def note(self, preemptor: str, queue: str, victims: Iterable[WorkloadInfo]) -> None:
        for victim in victims:
            if victim.key in self._spared:
                self._spared[victim.key] = dict.fromkeys(self._spared[victim.key], True)
            if victim.reservation and victim.reservation.cluster_queue != queue:
                self._spared.setdefault(preemptor, {}).setdefault(victim.key, False)
                for name in (queue, victim.reservation.cluster_queue):
                    self._in_queue[name].add((preemptor, victim.key))

    def spared_by(self, preemptor: str) -> set[str]:
        return {victim for victim, spared in self._spared.get(preemptor, {}).items() if spared}

    def leave(self, info: WorkloadInfo) -> None:
        self._spared.pop(info.key, None)
        if info.reservation:
            for preemptor, victim in self._in_queue.pop(info.reservation.cluster_queue, ()):
                self._spared.get(preemptor, {}).pop(victim, None)
