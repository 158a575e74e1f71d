"""One cluster's quota, who holds it, and who has a claim on it. The same for home and workers."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.quota_tree import Ledger, Node
from fleetqueue.scheduler import flavor_assigner
from fleetqueue.scheduler.choices import Choices
from fleetqueue.scheduler.flavor_assigner import Fit, Misfit
from fleetqueue.scheduler.needs import Needs
from fleetqueue.scheduler.preemption.cycle_guard import Feuds
from fleetqueue.workload.model import Rank, Usage, WorkloadInfo


class Claim(NamedTuple):
    """Room set aside for a Workload whose reservation the cache does not show yet."""

    fit: Fit
    rank: Rank
    firm: bool
    """If not, the room has yet to be freed, and a Workload that ranks higher may take it."""
    victims: frozenset[str] = frozenset()
    contested: bool = False
    """It is taken from other queues, whose Workloads would take it back if rank decided."""

    @property
    def queue(self) -> str:
        return str(self.fit.admission["clusterQueue"])

    @property
    def yields_to_all(self) -> bool:
        """To higher ranks of other queues too, and not only of its own."""
        # Priority means nothing across queues where a queue takes its own quota or its share.
        # A mere hold always yields, or two could each keep the other from ever having enough.
        return not self.victims or (self.fit.borrows > 0 and not self.contested)


class Demand(NamedTuple):
    """What one Workload asks of one ClusterQueue."""

    needs: Needs
    queue: str
    rank: Rank
    whole: bool = False
    """It gets quota for all its pods or none, even if it could do with fewer."""

    @property
    def slack(self) -> int:
        return 0 if self.whole else self.needs.slack

    @property
    def smallest(self) -> "Demand":
        return self.without(self.slack)

    def without(self, pods: int) -> "Demand":
        return self._replace(needs=self.needs.without(pods)) if pods else self


class Site:
    def __init__(self) -> None:
        self.queue_config = QueueConfig()
        self.ledger = Ledger()
        self.feuds = Feuds()
        self.holders: dict[str, WorkloadInfo] = {}
        self.freed: set[str] = set()
        """ClusterQueues whose use has fallen, until the owner clears it."""
        self.out_of_reach: set[str] = set()
        """Holders that cannot be stopped now, so that preempting them would free nothing."""
        self._ranks: list[Rank] = []
        self._ranks_in: dict[str, list[Rank]] = defaultdict(list)
        self._stopping: dict[str, str] = {}  # with the queue of each
        self._last_yielding: dict[Node, Rank] | None = None
        self._claims: dict[str, Claim] = {}
        self._yielding: dict[str, Claim] = {}
        self._set_aside: set[str] = set()

    def configure(self, queue_config: QueueConfig) -> None:
        old, self.queue_config = self.queue_config, queue_config
        if queue_config.has_the_quota_of(old):  # a new namespace, say
            queue_config.memo.update(old.memo)
            return
        self.ledger.reshape(queue_config)
        self.feuds = Feuds()
        self._last_yielding = None

    def observe(self, key: str, info: WorkloadInfo | None) -> None:
        if key not in self.holders and not (info and info.reservation):
            return
        before = self._charge_of(key)
        if (old := self.holders.pop(key, None)) and old.reservation:
            for ranks in (self._ranks, self._ranks_in[old.reservation.cluster_queue]):
                del ranks[bisect.bisect_left(ranks, old.rank)]
        self._stopping.pop(key, None)
        if info and info.reservation:
            self.holders[key] = info
            for ranks in (self._ranks, self._ranks_in[info.reservation.cluster_queue]):
                bisect.insort(ranks, info.rank)
            if info.reservation.stuck:
                self.freed.add(info.reservation.cluster_queue)  # its preemptors must plan again
            elif info.reservation.stopping:
                self._stopping[key] = info.reservation.cluster_queue
        self._recharge(before, self._charge_of(key))

    def claim(self, key: str, claim: Claim | None) -> None:
        before = self._charge_of(key)
        self._claims.pop(key, None)
        if self._yielding.pop(key, None):
            self._last_yielding = None
        if claim:
            self._claims[key] = claim
            if not claim.firm:
                self._yielding[key], self._last_yielding = claim, None
        self._recharge(before, self._charge_of(key))

    def choices(self, demand: Demand) -> Choices:
        memo, queue = demand.needs.memo, self.ledger[demand.queue]
        choices: Choices | None = memo.get(demand.queue)
        if choices is None or choices.queue is not queue:
            choices = memo[demand.queue] = Choices(demand.needs, queue, self.queue_config)
        return choices

    def assign(self, demand: Demand, *, when_empty: bool = False) -> Fit | Misfit:
        return flavor_assigner.assign(self.choices(demand), when_empty=when_empty)

    def last_first(self, queue: str) -> Iterator[WorkloadInfo]:
        """Its holders that could be preempted, from the lowest rank up."""
        for rank in reversed(self._ranks_in.get(queue, ())):
            if rank.key not in self._set_aside and rank.key not in self.out_of_reach:
                yield self.holders[rank.key]

    def last_rank(self) -> Rank | None:
        return self._ranks[-1] if self._ranks else None

    def stopping_near(self, queue: str) -> list[WorkloadInfo]:
        """Those that are giving up quota which this queue could use."""
        root = self.ledger.root(queue)
        return [
            self.holders[key]
            for key, theirs in self._stopping.items()
            if self.ledger.root(theirs) is root
            and key not in self._set_aside
            and key not in self.out_of_reach
        ]

    def has_claim_yielding_to(self, queue: Node, rank: Rank) -> bool:
        """Whether `seen_by` would name a claim in this queue's tree."""
        if self._last_yielding is None:
            self._last_yielding = {}
            for claim in self._yielding.values():
                leaf = self.ledger[claim.queue]
                scope = leaf.path[-1] if claim.yields_to_all else leaf
                self._last_yielding[scope] = max(
                    claim.rank, self._last_yielding.get(scope, claim.rank)
                )
        last = self._last_yielding
        return bool(last) and rank < max(last.get(queue, rank), last.get(queue.path[-1], rank))

    def doomed(self) -> set[str]:
        """Those that a preemptor has chosen, whether or not they have been told yet."""
        return {key for claim in self._yielding.values() for key in claim.victims}

    def waiting_for_room(self, queue: str) -> list[str]:
        return [key for key, claim in self._yielding.items() if claim.queue == queue]

    def is_granted(self, key: str) -> bool:
        return key in self._claims and self._claims[key].firm

    def has_claim_ahead_of(self, rank: Rank, queue: str | None = None) -> bool:
        """Whether an earlier Workload is waiting for room here, or in this queue."""
        return any(
            claim.rank < rank and queue in (None, claim.queue) and key not in self.holders
            for key, claim in self._yielding.items()
        )

    def seen_by(self, demand: Demand) -> list[str]:
        """What a Workload need not count: itself, and the claims that yield to it."""
        if not self.has_claim_yielding_to(self.ledger[demand.queue], demand.rank):
            return [demand.rank.key]
        return [
            demand.rank.key,
            *(
                key
                for key, claim in self._yielding.items()
                if key not in self.holders
                and demand.rank < claim.rank
                and (claim.yields_to_all or claim.queue == demand.queue)
            ),
        ]

    @contextmanager
    def without(self, keys: Iterable[str]) -> Iterator[None]:
        """A dry run in which these hold and claim nothing."""
        taken = [key for key in keys if self.set_aside(key)]
        try:
            yield
        finally:
            for key in taken:
                self.bring_back(key)

    def set_aside(self, key: str) -> bool:
        if key in self._set_aside or (charge := self._charge_of(key)) is None:
            return False
        self._set_aside.add(key)
        self.ledger[charge[0]].charge(charge[1], -1)
        return True

    def bring_back(self, key: str) -> None:
        if key in self._set_aside and (charge := self._charge_of(key)):
            self._set_aside.remove(key)
            self.ledger[charge[0]].charge(charge[1])

    def _charge_of(self, key: str) -> tuple[str, Usage] | None:
        if (holder := self.holders.get(key)) and holder.reservation:
            return holder.reservation.cluster_queue, holder.reservation.usage
        claim = self._claims.get(key)
        return (claim.queue, claim.fit.usage) if claim else None

    def _recharge(self, before: tuple[str, Usage] | None, after: tuple[str, Usage] | None) -> None:
        if after and after != before:
            self.ledger[after[0]].charge(after[1])
        if before and after != before:
            self.ledger[before[0]].charge(before[1], -1)
            self.freed.add(before[0])
