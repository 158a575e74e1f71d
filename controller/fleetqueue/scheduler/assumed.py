"""Capacity that is set aside for a Workload whose reservation is not stored yet."""

from typing import NamedTuple

from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.workload.info import Rank


class Assumed(NamedTuple):
    assignment: Assignment
    rank: Rank
    firm: bool
    """False while the capacity has yet to be freed. A Workload that ranks higher may take it."""
    victims: frozenset[str] = frozenset()
    contested: bool = False
    """True if it is taken from other queues, whose Workloads would take it back if rank decided."""
    cleared: bool = False
    """True if its victims have gone, and it waits only for other pods to be bound."""
    starving_in: str = ""
    """For a copy in a worker's queue: the manager's ClusterQueue, whose jobs wait too."""
    leads_until: float = 0
    """Until then, or until its worker admits it, no copy that could take its nodes is sent."""

    @property
    def queue(self) -> str:
        return self.assignment.queue

    @property
    def yields_to_all(self) -> bool:
        """True if it yields to higher ranks of other queues too, and not only of its own."""
        # Priority means nothing across queues where a queue takes its own quota or its share.
        # A mere hold always yields, or two could each keep the other from ever having enough.
        has_preempted = self.victims or self.cleared
        return not has_preempted or (self.assignment.borrows > 0 and not self.contested)

    def keeps_nodes_from(self, queue: str, *, has_preempted: bool) -> bool:
        """Whether a Workload of this ClusterQueue must leave alone the nodes that it waits for."""
        if self.firm or self.starving_in not in ("", queue):
            return False
        # One that has preempted does not give way to a mere hold, which might need its quota.
        return bool(self.victims) or not has_preempted
