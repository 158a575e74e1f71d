"""One cluster's quota, who holds it, and who has a claim on it. The same for home and workers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fleetqueue.policy import flavors
from fleetqueue.policy.catalog import Catalog
from fleetqueue.policy.flavors import Fit, Misfit
from fleetqueue.policy.needs import Needs
from fleetqueue.policy.quota import Ledger
from fleetqueue.policy.workloads import Rank, Usage, WorkloadInfo


@dataclass(frozen=True)
class Claim:
    """Room set aside for a Workload whose reservation the cache does not show yet."""

    fit: Fit
    rank: Rank
    firm: bool
    """If not, the room has yet to be freed, and a Workload that ranks higher may take it."""
    victims: frozenset[str] = frozenset()

    @property
    def queue(self) -> str:
        return str(self.fit.admission["clusterQueue"])


@dataclass(frozen=True)
class Demand:
    """What one Workload asks of one ClusterQueue."""

    needs: Needs
    queue: str
    rank: Rank


class Site:
    def __init__(self) -> None:
        self.catalog = Catalog()
        self.ledger = Ledger()
        self.holders: dict[str, WorkloadInfo] = {}
        self.freed: set[str] = set()
        """ClusterQueues whose use has fallen, until the owner clears it."""
        self._holders_in: dict[str, dict[str, WorkloadInfo]] = defaultdict(dict)
        self._claims: dict[str, Claim] = {}
        self._yielding: dict[str, Claim] = {}
        self._set_aside: set[str] = set()

    def configure(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.ledger.reshape(catalog.cluster_queues)

    def observe(self, key: str, info: WorkloadInfo | None) -> None:
        with self._recharging(key):
            if (old := self.holders.pop(key, None)) and old.holding:
                del self._holders_in[old.holding.cluster_queue][key]
            if info and info.holding:
                self.holders[key] = self._holders_in[info.holding.cluster_queue][key] = info

    def claim(self, key: str, claim: Claim | None) -> None:
        with self._recharging(key):
            self._claims.pop(key, None)
            self._yielding.pop(key, None)
            if claim:
                self._claims[key] = claim
                if not claim.firm:
                    self._yielding[key] = claim

    def assign(self, demand: Demand, *, when_empty: bool = False) -> Fit | Misfit:
        return flavors.assign(
            demand.needs, demand.queue, self.catalog, self.ledger, when_empty=when_empty
        )

    def holders_near(self, queue: str) -> list[WorkloadInfo]:
        """Those whose quota this queue could use."""
        return [
            holder
            for relative in self.ledger.relatives(queue)
            for key, holder in self._holders_in.get(relative, {}).items()
            if key not in self._set_aside
        ]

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
        # Priority means nothing across queues where a queue is taking back its own quota. A mere
        # hold always yields, or two of them could each keep the other from ever having enough.
        return [
            demand.rank.key,
            *(
                key
                for key, claim in self._yielding.items()
                if key not in self.holders
                and demand.rank < claim.rank
                and (claim.fit.borrows or claim.queue == demand.queue or not claim.victims)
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
        self.ledger.charge(*charge, sign=-1)
        return True

    def bring_back(self, key: str) -> None:
        if key in self._set_aside and (charge := self._charge_of(key)):
            self._set_aside.remove(key)
            self.ledger.charge(*charge)

    def _charge_of(self, key: str) -> tuple[str, Usage] | None:
        if (holder := self.holders.get(key)) and holder.holding:
            return holder.holding.cluster_queue, holder.holding.usage
        claim = self._claims.get(key)
        return (claim.queue, claim.fit.usage) if claim else None

    @contextmanager
    def _recharging(self, key: str) -> Iterator[None]:
        before = self._charge_of(key)
        yield
        if (after := self._charge_of(key)) != before:
            if after:
                self.ledger.charge(*after)
            if before:
                self.ledger.charge(*before, sign=-1)
                self.freed.add(before[0])
