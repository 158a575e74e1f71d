"""StrictFIFO: a ClusterQueue whose first Workload does not fit is stalled, and nobody passes it."""

from collections import defaultdict

from fleetqueue.scheduler.plan import Waiting
from fleetqueue.scheduler.queue.equivalence import EquivalenceClass, Told
from fleetqueue.scheduler.queue.verdicts import Verdicts


class Stalls:
    def __init__(self, verdicts: Verdicts) -> None:
        self._verdicts = verdicts
        self._stalled: set[str] = set()
        self._to_tell: dict[str, set[EquivalenceClass]] = defaultdict(set)
        """By ClusterQueue, the classes that may need a new verdict when it next stalls."""

    def __contains__(self, queue: str) -> bool:
        return queue in self._stalled

    def clear(self) -> None:
        self._stalled.clear()
        self._to_tell.clear()

    def stall(self, first: EquivalenceClass, cause: Waiting | None, now: float) -> set[str]:
        """Returns the Workloads that had no verdict."""
        queue = first.cluster_queue
        behind = Waiting("Pending", f"Others are ahead of it in StrictFIFO ClusterQueue {queue}")
        others = self._to_tell[queue] - {first}
        self._stalled.add(queue)
        self._to_tell[queue] = {first}
        told = Told(behind, cause, first.ranks[0].key) if cause else Told(behind)
        news = self._verdicts.tell(first, told, now)
        return news.union(*(self._verdicts.tell(other, Told(behind), now) for other in others))

    def resume(self, queue: str) -> None:
        self._stalled.discard(queue)

    def observe(self, changed: EquivalenceClass) -> None:
        """Any class of its queue may now be first."""
        self.resume(changed.cluster_queue)
        to_tell = self._to_tell[changed.cluster_queue]
        (to_tell.add if changed.ranks else to_tell.discard)(changed)
