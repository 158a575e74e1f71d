"""The active queue: which equivalence class is tried next, and which need not be tried at all."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from fleetqueue.queues.quota_tree import QuotaNode
from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.framework import Framework
from fleetqueue.scheduler.queue import hints
from fleetqueue.scheduler.queue.ordering import Head, QueueOrder
from fleetqueue.scheduler.queue.pending import EquivalenceClass, PendingWorkloads
from fleetqueue.scheduler.requests import QuotaRequest
from fleetqueue.scheduler.status import ClusterEvent, Code

# How many queues or classes one step looks over.
BATCH = 32


class ActiveQueue:
    def __init__(self, pending: PendingWorkloads, framework: Framework) -> None:
        self._local, self._pending = framework.handle.local, pending
        self._order = QueueOrder()
        self._heads: dict[str, EquivalenceClass] = {}
        self._to_wake: set[str] = set()
        self._borrowers: set[str] = set()
        self._events: dict[str, set[ClusterEvent]] = defaultdict(set)
        """What has happened to each queue in those two."""
        self._nodes_seen: dict[str, int] = {}
        self._pops_owed = 0
        self._is_borrowers_turn = False

    def reset(self) -> None:
        """Call it after a change of the queues, which activates every class."""
        self._order = QueueOrder(fair=self._local.queue_config.settings.fair_sharing is not None)
        self._local.keep_quota()

    def takes_events(self) -> bool:
        """False while jobs end faster than queues are looked over; else none would be admitted."""
        if len(self._to_wake) > BATCH:
            self._pops_owed = BATCH
        return not self._pops_owed

    def wake(self, event: ClusterEvent, queues: Iterable[str]) -> None:
        for queue in queues:
            self._to_wake.add(queue)
            self._events[queue].add(event)

    def prepare(self) -> bool:
        """Find the head of each queue that has changed. True if that takes a further step."""
        for _ in range(BATCH):
            if self._to_wake:
                self._wake(self._to_wake.pop())
            elif self._pending.changed:
                self._update_head(self._pending.changed.popitem()[0])
            else:
                return False
        return True

    def pop(self) -> tuple[bool, EquivalenceClass | None]:
        """Whether there may be more to do, and the class to try if it may still fit."""
        first = self._order.first()
        self._is_borrowers_turn = bool(self._borrowers) and not (first and self._is_owner(first))
        if self._is_borrowers_turn:
            self._to_wake, self._borrowers = self._borrowers, set()
            return True, None
        owed = self._pops_owed
        self._pops_owed = max(owed - 1, 0) if first else 0
        if first is None:
            return owed > 0, None
        queue = first.queue.name
        self._pending.changed[queue] = None
        eq_class = self._heads.pop(queue)
        eq_class.active = queue in self._pending.strict or self._may_fit(eq_class)
        return True, eq_class if eq_class.active else None

    def _wake(self, name: str) -> None:
        """Queues that could only borrow wait until the owners are served: often nothing is left."""
        local, pending = self._local, self._pending
        if local.nodes and self._nodes_seen.get(name) != local.nodes.cache.inventory.version:
            self._nodes_seen[name] = local.nodes.cache.inventory.version
            # With other nodes, a class that is parked may never fit, and must be told so.
            if not local.queue_config.multikueue_check(name):
                pending.retry_all(name, lambda status: ClusterEvent.NODES in status.events)
        queue, is_strict = local.quota[name], name in pending.strict
        classes = pending.classes_in(name) if is_strict else pending.unparked_in(name)
        at_once = self._is_borrowers_turn or queue.parent is None
        if classes and not (at_once or any(_may_own(queue, each) for each in classes)):
            self._borrowers.add(name)
            return
        events = self._events.pop(name, ())

        def is_helped(eq_class: EquivalenceClass) -> bool:
            status = eq_class.status
            concerned = status is None or eq_class.active or not status.events.isdisjoint(events)
            return concerned and self._may_fit(eq_class)

        self._pending.wake(name, is_helped)

    def _is_owner(self, head: Head) -> bool:
        """True if no borrower could come before it."""
        queue, usage = head.queue, head.usage
        cohorts = queue.path[1:] if self._local.queue_config.settings.fair_sharing else ()
        return not (head.borrows or any(cohort.share_with(queue, usage) for cohort in cohorts))

    def _next_in(self, queue: str) -> EquivalenceClass | None:
        while (eq_class := self._pending.peek(queue)) and not self._may_fit(eq_class):
            if queue in self._pending.strict:
                break
            eq_class.active = False
        return eq_class

    def _may_fit(self, eq_class: EquivalenceClass) -> bool:
        status = eq_class.status
        if status is None or status.missing is None:
            return True
        queue, rank = eq_class.cluster_queue, eq_class.ranks[0]
        return hints.may_fit(self._local, queue, rank, status.missing)

    def _update_head(self, name: str) -> None:
        queue, eq_class = self._local.quota[name], self._next_in(name)
        if name in self._local.kept.owners:
            self._keep_quota(name)
        if eq_class is None:
            self._heads.pop(name, None)
            return self._order.enter(queue, None)
        head = self._head_of(eq_class)
        policy = self._local.queue_config.cluster_queues[name].spec.preemption
        if head.borrows and policy.reclaim_within_cohort != "Never":
            eq_class, head = self._before_lending(eq_class, head)
        self._heads[name] = eq_class
        return self._order.enter(queue, head)

    def _keep_quota(self, name: str) -> None:
        local, choices = self._local, []
        first = self._pending.first_in(name)
        if first and first.requests and (not first.status or first.status.code is Code.NO_CAPACITY):
            request = QuotaRequest(first.requests, name, first.ranks[0])
            choices = local.choices(request.smallest).possible
        if local.kept.keep(name, choices):
            others = (other for other in local.quota.relatives(name) if other != name)
            self.wake(ClusterEvent.QUOTA_FREED, others)

    def _before_lending(
        self, first: EquivalenceClass, borrower: Head
    ) -> tuple[EquivalenceClass, Head]:
        """Quota that a later class would reclaim at once is not lent, which spares an eviction."""
        name = first.cluster_queue
        for later in () if name in self._pending.strict else self._pending.peek_further(name)[1:]:
            owner = self._head_of(later)
            if owner.usage and owner.borrows < borrower.borrows and self._may_fit(later):
                both = Counter(owner.usage) + Counter(borrower.usage)
                if owner.queue.fits(both):
                    return later, owner
                # It may not pass the first. That one goes after all owners, before all borrowers.
                return first, owner._replace(borrows=owner.borrows + 0.5, rank=borrower.rank)
        return first, borrower

    def _head_of(self, eq_class: EquivalenceClass) -> Head:
        assert eq_class.requests is not None
        local, name, rank = self._local, eq_class.cluster_queue, eq_class.ranks[0]
        if (queue := local.quota[name]).parent is None:
            return Head(queue, {}, 0, rank)
        request = QuotaRequest(eq_class.requests, name, rank)
        possible = local.choices(request.smallest).possible
        found = local.assign(request) if len(possible) > 1 or eq_class.requests.slack else None
        usage = (
            found.usage if isinstance(found, Assignment) else possible[0].usage if possible else {}
        )
        if not (local.queue_config.cluster_queues[name].may_preempt or queue.fits(usage)):
            usage = {}  # it takes nothing, and must not delay those behind it that would
        return Head(queue, usage, queue.borrowing_depth(usage), rank)


def _may_own(queue: QuotaNode, eq_class: EquivalenceClass) -> bool:
    """True if it might now fit without borrowing."""
    if eq_class.status is None or eq_class.status.missing is None:
        return True
    quota, used = queue.quota, queue.used
    return any(used.get(fr, 0) + n <= quota.get(fr, 0) for fr, n in eq_class.status.missing)
