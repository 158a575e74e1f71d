"""When a refused class is parked behind a smaller one, and when it is tried again.

`dominance.py` keeps the forest. This decides what enters it, from refusals and verdicts.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping

from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.queue.dominance import Dominance
from fleetqueue.scheduler.queue.equivalence import EquivalenceClass
from fleetqueue.scheduler.queue.verdicts import FOR_CAPACITY, Verdicts
from fleetqueue.scheduler.status import BACKFILL, Code, Status
from fleetqueue.workload.info import WorkloadInfo

Probe = Callable[[str], Status | None]
"""Tries a Workload under another equivalence key. Its refusal holds for larger ones too."""


class Parking:
    def __init__(
        self,
        verdicts: Verdicts,
        workloads: Mapping[str, WorkloadInfo],
        activate: Callable[[EquivalenceClass], None],
    ) -> None:
        """`activate` is called for a class that is parked no longer."""
        self._verdicts, self._workloads, self._activate = verdicts, workloads, activate
        self._config, self._forest = QueueConfig(), Dominance()
        self.unparked_in: dict[str, set[EquivalenceClass]] = defaultdict(set)
        """By ClusterQueue. A class joins when it is activated."""

    def configure(self, config: QueueConfig) -> None:
        self._config = config
        self._forest.clear()
        self.unparked_in.clear()

    def add(self, eq_class: EquivalenceClass, refusal: Status, probe: Probe) -> None:
        """For a class whose refusal holds for any larger class too."""
        forest = self._forest
        if eq_class.is_compared and not forest.accepts(eq_class, refusal):
            self.remove(eq_class)
        if not eq_class.is_compared:
            queue = self._config.cluster_queues[eq_class.cluster_queue]
            preempted = queue.may_preempt or self._config.has_reclaimers
            first, same_gpus = self._workloads[eq_class.ranks[0].key], refusal.plugin == BACKFILL
            forest.add(eq_class, first, may_be_victim=preempted, same_gpus=same_gpus)
            if refusal.code is Code.NO_CAPACITY:
                forest.note_could_fit(eq_class)
        if not forest.is_shrunk(eq_class) and (self.park(eq_class) or refusal.missing is not None):
            return  # a hint spares those of its family that lack the same quota
        if key := forest.smaller_key(eq_class):
            if (smaller := probe(key)) and forest.accepts(eq_class, smaller):
                eq_class.status = _also_woken_for(refusal, smaller)
            else:
                key = eq_class.equivalence_key
            for promoted in forest.resize(eq_class, key):
                self._activate(promoted)

    def implied_refusal(self, eq_class: EquivalenceClass) -> Status | None:
        """It cannot fit now if a smaller class cannot, and it can in time if a larger one can.

        So most of a varied backlog needs no attempt after a start, or after a change of the queues.
        """
        root = None if eq_class.is_compared else self._forest.root_if_between(eq_class)
        if root and root.status and root.status.code is Code.NO_CAPACITY and not root.active:
            return root.status._replace(message=FOR_CAPACITY, detailed="", cause="")
        return None

    def forget_largest(self) -> None:
        """What could fit in time changes with the nodes, so it is kept only during one pass."""
        self._forest.largest.clear()

    def remove(self, eq_class: EquivalenceClass) -> None:
        """Its last refusal no longer speaks for it, or for those that were parked behind it."""
        if eq_class.is_compared:
            for promoted in self._forest.remove(eq_class):
                self._activate(promoted)

    def park(self, eq_class: EquivalenceClass) -> bool:
        """False if it must be tried itself."""
        may_wait = eq_class.is_compared and self._verdicts.is_unconcerned(eq_class)
        if is_parked := may_wait and self._forest.park(eq_class):
            eq_class.active = False
            self.unparked_in[eq_class.cluster_queue].discard(eq_class)
        return is_parked

    def stands_for_smaller(self, eq_class: EquivalenceClass) -> bool:
        """True for a root that was last refused at a smaller size too."""
        return eq_class.is_compared and self._forest.is_shrunk(eq_class)

    def still_refused(self, root: EquivalenceClass, probe: Probe) -> Status | None:
        """Its last refusal, if that still holds at the smaller size."""
        # Its own refusal counts if it is stored, or if another of the class may stand in for it.
        if not root.status or len(root.ranks) > 1 or not self._verdicts.is_unconcerned(root):
            return None
        smaller = probe(key) if (key := self._forest.smaller_key(root)) else None
        if smaller and smaller.code is root.status.code and self._forest.accepts(root, smaller):
            return _also_woken_for(root.status, smaller)
        return None


def _also_woken_for(status: Status, smaller: Status) -> Status:
    return status._replace(missing=smaller.missing, events=status.events | smaller.events)
