"""Whom a Workload may preempt, and on what grounds."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from fleetqueue.api.config.queueing import Strategy
from fleetqueue.api.models.queues import Preemption
from fleetqueue.queues.quota_tree import Node
from fleetqueue.scheduler.cache import Demand, Site
from fleetqueue.workload.model import Rank, Usage, WorkloadInfo

OWN_QUEUE = "InClusterQueue"
RECLAIM = "InCohortReclamation"
WHILE_BORROWING = "InCohortReclaimWhileBorrowing"
FAIR_SHARING = "InCohortFairSharing"


class Victim(NamedTuple):
    info: WorkloadInfo
    reason: str
    """Of its Preempted condition."""
    going: bool = False
    """It is stopping, or another preemptor has chosen it, so it costs this one nothing."""
    level: int = 0
    """How far above the preemptor's queue the two have a cohort in common, if that matters."""


def outranks(preemptor: Rank, holder: Rank, policy: str) -> bool:
    if policy == "LowerPriority":
        return holder.negated_priority > preemptor.negated_priority
    return policy == "Any" or (policy == "LowerOrNewerEqualPriority" and holder > preemptor)


def outranked(site: Site, queue: str, preemptor: Rank, policy: str) -> Iterator[WorkloadInfo]:
    for holder in site.last_first(queue):
        if not outranks(preemptor, holder.rank, policy):
            return
        yield holder


class Grounds:
    """For one demand in given flavors. Answers follow the site as victims are set aside."""

    def __init__(self, site: Site, demand: Demand, usage: Usage) -> None:
        self.site, self.queue = site, site.ledger[demand.queue]
        self._rank, self._usage = demand.rank, usage
        self._policy: Preemption = site.queue_config.cluster_queues[demand.queue].spec.preemption
        self._contested = {s: units for s, units in usage.items() if units > self.queue.room(s)}
        self._spared = site.feuds.spared_by(demand.rank.key)
        fair = site.queue_config.settings.fair_sharing
        self._strategies: Sequence[Strategy] = fair.preemption_strategies if fair else ()
        self.stopping = [
            Victim(holder, "Stopping", going=True) for holder in site.stopping_near(demand.queue)
        ]
        self.own = [
            Victim(holder, OWN_QUEUE, holder.key in self._doomed)
            for holder in outranked(
                site, demand.queue, demand.rank, self._policy.within_cluster_queue
            )
            if holder.reservation and not holder.reservation.stopping
        ]

    def rival_queues(self) -> list[Node]:
        """Those that borrow what is short, as does each cohort between them and us."""
        if self._policy.reclaim_within_cohort == "Never":
            return []
        path, found = self.queue.path, []
        with self.site.without(victim.info.key for victim in self.stopping + self.own):
            height = self.queue.height(self._contested if self._strategies else self._usage)
            shares = [n.share_with(self.queue, self._usage) for n in path if self._strategies]
        for level, cohort in enumerate(path[1:], 1):
            branches = [child for child in cohort.children if child is not path[level - 1]]
            if self._strategies and height:
                branches = [child for child in branches if child.share > shares[level - 1]]
            elif level <= height and self._policy.borrow_within_cohort.policy == "Never":
                continue
            while branches:
                if (node := branches.pop()).borrows(self._contested):
                    branches += node.children
                    found += [] if node.children or not node.queues else [node]
        return found

    def victims_in(self, rival: Node) -> list[Victim]:
        level, policy = self._level_of(rival), self._policy.reclaim_within_cohort
        return [
            Victim(holder, self._reason_for(holder), holder.key in self._doomed, level)
            for holder in outranked(self.site, rival.name, self._rank, policy)
            if holder.reservation
            and not (holder.reservation.stopping or holder.key in self._spared)
            and not self._contested.keys().isdisjoint(holder.reservation.usage)
        ]

    def is_exposed(self, victim: Victim) -> bool:
        """A rival is safe as soon as its queue, or a cohort that we are not in, stops borrowing."""
        if not victim.level:
            return True
        slots = self._contested.keys() & _usage_of(victim)
        return all(node.borrows(slots) for node in self._branch_of(victim))

    def by_shares(self, order: Callable[[Victim], Any]) -> Iterator[Victim]:
        """Always from the queue with the highest share. The caller takes each before the next."""
        queues = [self.queue, *self.rival_queues()]
        yield from self.stopping
        stacks: dict[Node, list[Victim]] = {}

        def stack(queue: Node) -> list[Victim]:
            if queue not in stacks:
                listed = self.own if queue is self.queue else self.victims_in(queue)
                stacks[queue] = sorted(listed, key=order)
            return stacks[queue]

        for strategy in self._strategies:
            untried = list(queues)
            while victim := self._next_by_share(untried, stack, strategy):
                yield victim

    def is_fair(self, taken: Sequence[Victim]) -> bool:
        """Whether none of them could come back and evict us on the same grounds."""
        if self._is_within_quota():
            return True
        for victim in (victim for victim in taken if victim.level):
            branch = self._branch_of(victim)
            ours = self.queue.path[victim.level - 1].share_with(self.queue, self._usage)
            leaf, top = branch[0], branch[-1]
            if ours >= top.share_with(leaf, _usage_of(victim)):
                return False
            if ours > top.share and "LessThanInitialShare" not in self._strategies:
                return False
        return True

    def _next_by_share(
        self, untried: list[Node], stack: Callable[[Node], list[Victim]], strategy: Strategy
    ) -> Victim | None:
        """Queues that have nobody to give are taken off the list."""
        ours = {node: node.share_with(self.queue, self._usage) for node in self.queue.path}
        untried.sort(key=lambda queue: [ours.get(node, node.share) for node in queue.path[::-1]])
        entitled = self._is_within_quota()
        while untried:
            queue = untried[-1]
            branch = [node for node in queue.path if node not in ours]
            share = -1.0
            if branch and not entitled:
                share = ours[self.queue.path[self._level_of(queue) - 1]]
            if not branch or share < branch[-1].share:
                final = share > 0 and strategy == "LessThanOrEqualToFinalShare"
                for victim in filter(self.is_exposed, stack(queue)):
                    if not final or share <= branch[-1].share_with(queue, _usage_of(victim), -1):
                        stack(queue).remove(victim)
                        return victim
            untried.pop()
        return None

    def _is_within_quota(self) -> bool:
        return not self.queue.height(self._contested)

    def _reason_for(self, holder: WorkloadInfo) -> str:
        if self._strategies:
            return FAIR_SHARING
        borrowing = self._policy.borrow_within_cohort
        threshold = borrowing.max_priority_threshold
        low = threshold is None or holder.priority <= threshold
        allowed = low and outranks(self._rank, holder.rank, borrowing.policy)
        return WHILE_BORROWING if allowed else RECLAIM

    def _level_of(self, rival: Node) -> int:
        return next(level for level, node in enumerate(self.queue.path) if node in rival.path)

    def _branch_of(self, victim: Victim) -> tuple[Node, ...]:
        """Its queue, and the cohorts above it that we are not in."""
        assert victim.info.reservation
        path = self.site.ledger[victim.info.reservation.cluster_queue].path
        return path[: victim.level - len(self.queue.path)]

    @cached_property
    def _doomed(self) -> set[str]:
        return self.site.doomed()


def _usage_of(victim: Victim) -> Usage:
    return victim.info.reservation.usage if victim.info.reservation else {}
