"""The preemption candidates: whom a Workload may preempt, and with which reason."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from fleetqueue.api.config.queueing import Strategy
from fleetqueue.api.models.queues import Preemption
from fleetqueue.queues.quota_tree import QuotaNode
from fleetqueue.scheduler.cache import ClusterState
from fleetqueue.scheduler.requests import QuotaRequest
from fleetqueue.workload.info import Rank, Usage, WorkloadInfo

OWN_QUEUE = "InClusterQueue"
RECLAIM = "InCohortReclamation"
WHILE_BORROWING = "InCohortReclaimWhileBorrowing"
FAIR_SHARING = "InCohortFairSharing"


class Victim(NamedTuple):
    info: WorkloadInfo
    reason: str
    """The reason of its Preempted condition."""
    going: bool = False
    """True if it is stopping or already targeted, so that it costs this preemptor nothing."""
    level: int = 0
    """How far above the preemptor's queue the two have a cohort in common, if that matters."""


def key_of(victim: Victim) -> str:
    return victim.info.key


def outranks(preemptor: Rank, holder: Rank, policy: str) -> bool:
    if policy == "LowerPriority":
        return holder.negated_priority > preemptor.negated_priority
    return policy == "Any" or (policy == "LowerOrNewerEqualPriority" and holder > preemptor)


def outranked(
    cluster: ClusterState, queue: str, preemptor: Rank, policy: str
) -> Iterator[WorkloadInfo]:
    for holder in cluster.lowest_first(queue):
        if not outranks(preemptor, holder.rank, policy):
            return
        yield holder


def has_none(cluster: ClusterState, request: QuotaRequest) -> bool:
    """True if no Workload could be a candidate, as is usual. It looks at no node."""
    policy = cluster.queue_config.cluster_queues[request.queue].spec.preemption
    if policy.reclaim_within_cohort != "Never" and cluster.quota[request.queue].parent:
        return False
    own = outranked(cluster, request.queue, request.rank, policy.within_cluster_queue)
    return not (any(own) or cluster.stopping_near(request.queue))


class Candidates:
    """For one request in given flavors. The answers follow the cluster as victims are set aside."""

    def __init__(
        self,
        cluster: ClusterState,
        request: QuotaRequest,
        usage: Usage,
        short_on_nodes: Collection[str],
    ) -> None:
        self.cluster, self.queue = cluster, cluster.quota[request.queue]
        self.request, self._rank, self._usage = request, request.rank, usage
        self._policy: Preemption = cluster.queue_config.cluster_queues[
            request.queue
        ].spec.preemption
        self._contested = {
            s: units for s, units in usage.items() if units > self.queue.available(s)
        }
        # Quota is of no use while a borrower has the nodes.
        self._contested |= {fr: units for fr, units in usage.items() if fr[1] in short_on_nodes}
        self._spared = cluster.cycle_guard.spared_by(request.rank.key)
        fair = cluster.queue_config.settings.fair_sharing
        self._strategies: Sequence[Strategy] = fair.preemption_strategies if fair else ()
        self.stopping = [
            Victim(holder, "Stopping", going=True)
            for holder in cluster.stopping_near(request.queue)
        ]
        self.own = [
            Victim(holder, OWN_QUEUE, holder.key in self._targeted)
            for holder in outranked(
                cluster, request.queue, request.rank, self._policy.within_cluster_queue
            )
            if holder.reservation and not holder.reservation.stopping
            if holder.key not in cluster.protected
        ]

    def borrowing_queues(self) -> list[QuotaNode]:
        """The queues that borrow what is short, as does each cohort on the way."""
        if self._policy.reclaim_within_cohort == "Never":
            return []
        path, found = self.queue.path, []
        leaving = [victim.info.key for victim in self.stopping + self.own]
        with self.cluster.without([*leaving, *(self._targeted if self._strategies else ())]):
            depth = self.queue.borrowing_depth(self._contested if self._strategies else self._usage)
            shares = [n.share_with(self.queue, self._usage) for n in path if self._strategies]
        for level, cohort in enumerate(path[1:], 1):
            branches = [child for child in cohort.children if child is not path[level - 1]]
            if self._strategies and depth:
                branches = [child for child in branches if child.share > shares[level - 1]]
            elif level <= depth and self._policy.borrow_within_cohort.policy == "Never":
                continue
            while branches:
                if (node := branches.pop()).borrows(self._contested):
                    branches += node.children
                    found += [] if node.children or not node.queues else [node]
        return found

    def victims_in(self, borrower: QuotaNode) -> list[Victim]:
        level, policy = self._level_of(borrower), self._policy.reclaim_within_cohort
        return [
            Victim(holder, self._reason_for(holder), holder.key in self._targeted, level)
            for holder in outranked(self.cluster, borrower.name, self._rank, policy)
            if holder.reservation
            and not (holder.reservation.stopping or holder.key in self._spared)
            and holder.key not in self.cluster.protected
            and not self._contested.keys().isdisjoint(holder.reservation.usage)
        ]

    def is_still_borrowing(self, victim: Victim) -> bool:
        """A victim is safe once its queue, or a cohort that we are not in, stops borrowing."""
        if not victim.level:
            return True
        frs = self._contested.keys() & _usage_of(victim)
        return all(node.borrows(frs) for node in self._branch_of(victim))

    def fair_sharing(self, order: Callable[[Victim], Any]) -> Iterator[Victim]:
        """Always from the queue with the highest share. The caller takes each before the next."""
        queues = [self.queue, *self.borrowing_queues()]
        if len(queues) == 1 and not self._could_free_enough([*self.stopping, *self.own]):
            return
        yield from self.stopping
        stacks: dict[QuotaNode, list[Victim]] = {}

        def stack(queue: QuotaNode) -> list[Victim]:
            if queue not in stacks:
                listed = self.own if queue is self.queue else self.victims_in(queue)
                stacks[queue] = sorted(listed, key=order)
            return stacks[queue]

        # Shares are compared as they will be once the victims of other preemptors have gone.
        for queue in self._losing(queues) if self._targeted else ():
            listed = stack(queue)
            stacks[queue] = [each for each in listed if not each.going]
            yield from (each for each in listed if each.going)
        for strategy in self._strategies:
            untried = list(queues)
            while victim := self._next_by_share(untried, stack, order, strategy):
                yield victim

    def is_fair(self, taken: Sequence[Victim]) -> bool:
        """Whether none of them could evict us in turn for the same reason."""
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

    def _could_free_enough(self, victims: Sequence[Victim]) -> bool:
        """As far as quota goes. It is a sum, so it costs less than a dry run."""
        usages = list(map(_usage_of, victims))
        return bool(usages) and all(
            self.queue.available(fr) + sum(usage.get(fr, 0) for usage in usages) >= units
            for fr, units in self._contested.items()
        )

    def _losing(self, queues: list[QuotaNode]) -> list[QuotaNode]:
        holders = filter(None, map(self.cluster.holders.get, self._targeted))
        names = {holder.reservation.cluster_queue for holder in holders if holder.reservation}
        return [queue for queue in queues if queue.name in names]

    def _next_by_share(
        self,
        untried: list[QuotaNode],
        stack: Callable[[QuotaNode], list[Victim]],
        order: Callable[[Victim], Any],
        strategy: Strategy,
    ) -> Victim | None:
        """Queues that have nobody to give are taken off the list."""
        ours = {node: node.share_with(self.queue, self._usage) for node in self.queue.path}
        shares = {q: [ours.get(node, node.share) for node in q.path[::-1]] for q in untried}
        untried.sort(key=shares.__getitem__)
        entitled = self._is_within_quota()
        while untried:
            queue, tied = untried[-1], untried[-2:-1]
            if tied and shares[tied[0]] == shares[queue]:
                tied = [each for each in untried if shares[each] == shares[queue]]
                queue = min(tied, key=lambda each: list(map(order, stack(each)[:1])))
            branch = [node for node in queue.path if node not in ours]
            share = -1.0
            if branch and not entitled:
                share = ours[self.queue.path[self._level_of(queue) - 1]]
            if not branch or share < branch[-1].share:
                final = share > 0 and strategy == "LessThanOrEqualToFinalShare"
                for victim in filter(self.is_still_borrowing, stack(queue)):
                    if not final or share <= branch[-1].share_with(queue, _usage_of(victim), -1):
                        stack(queue).remove(victim)
                        return victim
            untried.remove(queue)
        return None

    def _is_within_quota(self) -> bool:
        return not self.queue.borrowing_depth(self._contested)

    def _reason_for(self, holder: WorkloadInfo) -> str:
        if self._strategies:
            return FAIR_SHARING
        borrowing = self._policy.borrow_within_cohort
        threshold = borrowing.max_priority_threshold
        low = threshold is None or holder.priority <= threshold
        allowed = low and outranks(self._rank, holder.rank, borrowing.policy)
        return WHILE_BORROWING if allowed else RECLAIM

    def _level_of(self, borrower: QuotaNode) -> int:
        return next(level for level, node in enumerate(self.queue.path) if node in borrower.path)

    def _branch_of(self, victim: Victim) -> tuple[QuotaNode, ...]:
        """Its queue, and the cohorts above it that we are not in."""
        assert victim.info.reservation
        path = self.cluster.quota[victim.info.reservation.cluster_queue].path
        return path[: victim.level - len(self.queue.path)]

    @cached_property
    def _targeted(self) -> set[str]:
        return self.cluster.targeted()


def _usage_of(victim: Victim) -> Usage:
    return victim.info.reservation.usage if victim.info.reservation else {}
