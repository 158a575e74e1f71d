"""Keeps later jobs from delaying the first job of each queue that lacks capacity.

A job is planned as if there were no reservation. Only if it fits, and an earlier job waits, are the
reservations worked out; it is then planned again without the flavors, workers and nodes they keep.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial

from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.backfill import conflicts, options, reservation
from fleetqueue.scheduler.backfill.conflicts import Conflicts, Standing
from fleetqueue.scheduler.backfill.options import LOCAL, Contender
from fleetqueue.scheduler.backfill.passers import RESERVE_AFTER_SECONDS
from fleetqueue.scheduler.backfill.projection import Live
from fleetqueue.scheduler.backfill.reservation import (
    MAX_SHARED,
    Clusters,
    Nearest,
    Reservation,
)
from fleetqueue.scheduler.cache import ClusterState
from fleetqueue.scheduler.flavor_assigner import Choice
from fleetqueue.scheduler.framework import Framework, Plugin
from fleetqueue.scheduler.plan import Mode, Plan, QueuedWorkload
from fleetqueue.scheduler.preemption.candidates import OWN_QUEUE
from fleetqueue.scheduler.queue.pending import EquivalenceClass, PendingWorkloads
from fleetqueue.scheduler.requests import QuotaRequest
from fleetqueue.scheduler.status import ANY_EVENT, BACKFILL, UNDECIDED, ClusterEvent, Code, Status
from fleetqueue.scheduler.workers import WorkerInfos, WorkerStatus
from fleetqueue.workload.info import FlavorResource, Rank, Usage, WorkloadInfo

# How far into an equivalence class a job with a shorter limit is looked for.
MAX_LOOKED_AT = 1000
# Looking for those who have passed a job grows with the cluster, so a large one does it less often.
HOLDERS_A_SECOND = 1000
FEW_HOLDERS = 200

REFUSAL = Status(
    Code.NO_CAPACITY,
    BACKFILL,
    "What is free is kept for an earlier job; only a job whose time limit is short enough may pass",
    ANY_EVENT,
)

_Planner = Callable[[QueuedWorkload, float], Plan | Status]


class Reserved:
    """A Capacity that one job lacks in some flavors, while it is planned for the second time."""

    name = "unreserved capacity"

    def __init__(self, closed: Collection[frozenset[FlavorResource]]) -> None:
        self._closed = closed

    def fits(self, request: QuotaRequest, choice: Choice) -> bool:
        return frozenset(choice.usage) not in self._closed

    def assume(self, key: str, queue: str, usage: Usage) -> None:
        """The reservations were worked out before."""

    def forget(self, key: str, queue: str, usage: Usage) -> None:
        """Likewise."""


class Backfill(Plugin):
    """The scheduler calls `check` and `stand_in`. All else reaches it as it does any plugin."""

    def __init__(
        self, framework: Framework, pending: PendingWorkloads, workers: WorkerInfos, plan: _Planner
    ) -> None:
        super().__init__(framework.handle)
        self._framework, self._local = framework, framework.handle.local
        self._pending, self._workers, self._plan = pending, workers, plan
        self._limited: set[str] = set()
        """The Workloads of this cluster that have a time limit."""
        self.successors: dict[str, WorkloadInfo] = {}
        """The waiting Workloads that name jobs to come after."""
        self._state: object = None
        self._clusters: Clusters = self.projections(0)
        self._made: dict[tuple[str, ...], Reservation | None] = {}
        self._nearest: dict[str, tuple[float, Nearest]] = {}
        self._held_up: dict[tuple[str, Rank], set[str]] = defaultdict(set)
        """For the first job of a queue: the queues whose jobs wait because of it."""
        self._in_the_way: Sequence[Reservation] = ()

    def observe(self, old: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        if new and new.limit < math.inf and not new.finished:
            self._limited.add(new.key)
        elif old and self._limited:
            self._limited.discard(old.key)
        if new and new.waiting and new.may_have_predecessors:
            self.successors[new.key] = new
        elif old:
            self.successors.pop(old.key, None)
        if self._held_up and old and new and new.reservation and new.limit != old.limit:
            self.wake_at = 0

    def configure(self, config: QueueConfig, in_flight: Container[str]) -> None:
        self._state, self._nearest = None, {}

    def observe_status(self, name: str, status: WorkerStatus) -> None:
        self._state, self._nearest = None, {}

    def adopt(self, workload: QueuedWorkload) -> None:
        """No reservation of a later job could stop this one, which may have undone it."""
        for _, head in () if workload.in_flight else self._held_up:
            if workload.info.rank < head:
                self.wake_at = 0

    def check(self, workload: QueuedWorkload, plan: Plan, now: float) -> Plan | Status:
        """The plan, one that delays no earlier job, or else why there is none."""
        # One that has preempted would leave its victims evicted for nothing.
        if workload.has_preempted or not (heads := self._heads_before(workload, plan, now)):
            return plan
        if any(self._awaits_a_worker(head, workload, plan) for head in heads):
            return UNDECIDED
        own = [workload.info.key] if workload.in_flight else []
        with ExitStack() as stack:
            for cluster in (self._local, *(w.cluster for w in self._workers.values() if own)):
                stack.enter_context(cluster.without(own))
            self._catch_up(now, own)
            ahead = self._reservations(heads, now)
            outcome, self._in_the_way = self._around(workload, plan, ahead, now)
        for each in self._in_the_way if outcome is REFUSAL else ():
            self._held_up[each.head.queue, each.head.info.rank].add(workload.queue)
            self.wake_at = min(self.wake_at, each.next_change(workload.info.limit, now))
        return outcome

    def stand_in(
        self, eq_class: EquivalenceClass, outcome: Plan | Status, now: float
    ) -> WorkloadInfo | None:
        """If `check` has refused the first of a class: the next of it that could pass."""
        queue = eq_class.cluster_queue
        if outcome is not REFUSAL or self._local.queue_config.is_strict(queue):
            return None
        later = [self.handle.workloads[rank.key] for rank in eq_class.ranks[1:MAX_LOOKED_AT]]
        shortest = min((info.limit for info in later), default=math.inf)
        for each in self._in_the_way:
            self.wake_at = min(self.wake_at, each.next_change(shortest, now))
        return reservation.first_to_pass(later, queue, self._in_the_way, now)

    def poll(self, now: float) -> None:
        """Retry the jobs that waited for one which has started, left or lost its place."""
        if not self._held_up:
            return
        is_due, first = now >= self.wake_at, self._pending.blocked.first
        for queue, rank in list(self._held_up):
            if is_due or (head := first(queue)) is None or head.ranks[0] != rank:
                self.handle.notify(ClusterEvent.QUOTA_FREED, self._held_up.pop((queue, rank)))
        if not self._held_up:
            self.wake_at = math.inf

    def projections(self, now: float) -> Callable[[str], Live]:
        @cache
        def of(name: str) -> Live:
            state = self.state_of(name)
            return Live(state, self._local, self.handle.workloads, self._workers, now)

        return of

    def contender(self, workload: QueuedWorkload, *, smallest: bool) -> Contender:
        return options.contender(workload, self._workers, self._framework, smallest=smallest)

    def _heads_before(
        self, workload: QueuedWorkload, plan: Plan, now: float
    ) -> list[EquivalenceClass]:
        """The first jobs of queues that could have a reservation which binds this one, in order."""
        blocked, info, config = self._pending.blocked, workload.info, self._local.queue_config
        own = blocked.first(workload.queue)
        # A job that goes first because its LocalQueue has used less passes nobody.
        if own and self._pending.place(own) >= config.place_by_usage(
            workload.queue, self._local.recent_use(info.local_queue), info.rank
        ):
            own = None
        heads = []
        # Another queue can lose only nodes and workers to it, and the quota that it borrows.
        takes_more = plan.workers or self._local.nodes
        if takes_more or (plan.assignment and plan.assignment.borrows):
            root = self._local.quota.root
            heads = [
                head
                for head in blocked.leading(MAX_SHARED)
                if head.cluster_queue != workload.queue and head.ranks[0] < info.rank
                if takes_more or root(head.cluster_queue) is root(workload.queue)
            ]
        if own:
            heads = sorted([*heads, own], key=lambda head: head.ranks[0])
        if not heads:
            return []
        has_limits = (
            self._limited
            or self._local.protected
            or any(w.cluster.ends or w.cluster.protected for w in self._workers.values())
        )
        return [
            head
            for head in heads
            if has_limits
            or now >= head.ranks[0].queued_at + RESERVE_AFTER_SECONDS
            or config.cluster_queues[head.cluster_queue].backfills
        ]

    def _awaits_a_worker(self, head: EquivalenceClass, later: QueuedWorkload, plan: Plan) -> bool:
        """True if the later job takes quota that a worker yet to answer may show to be reserved."""
        queue, root = head.cluster_queue, self._local.quota.root
        if not plan.assignment:
            return False
        borrows = plan.assignment.borrows and root(queue) is root(later.queue)
        names = (
            self._local.queue_config.workers_of(queue) if queue == later.queue or borrows else ()
        )
        return any(self._workers[name].status.connected is None for name in names)

    def _catch_up(self, now: float, without: Sequence[str]) -> None:
        clusters = self._local, *(worker.cluster for worker in self._workers.values())
        versions = [
            (each.version, each.nodes and (each.nodes.version, each.nodes.cache.inventory.version))
            for each in clusters
        ]
        if (state := (now, without, versions, self._pending.blocked.version)) != self._state:
            self._state, self._clusters = state, self.projections(now)
            self._made.clear()
            self._nearest = {key: each for key, each in self._nearest.items() if each[0] > now}

    def _reservations(self, heads: Sequence[EquivalenceClass], now: float) -> list[Reservation]:
        found: list[Reservation] = []
        for head in heads:
            if (
                key := (head.ranks[0].key, *(each.head.info.key for each in found))
            ) not in self._made:
                self._made[key] = made = self._reserve(head, found.copy(), now)
                if made and head.status and head.status.preempts_at:
                    made.awaits_victims = True
            if made := self._made[key]:
                found.append(made)
        return found

    def _reserve(
        self, first: EquivalenceClass, earlier: Sequence[Reservation], now: float
    ) -> Reservation | None:
        assert first.requests
        info = self.handle.workloads[first.ranks[0].key]
        workload = QueuedWorkload(info, first.requests, first.cluster_queue)
        head = self.contender(workload, smallest=True)
        if made := reservation.soonest(head, self._clusters, earlier, now):
            if made.start > now:
                return made
            # Either its turn is about to come, or it waits for something that no end will change.
            plan = self._plan(workload, now)
            if (
                isinstance(plan, Plan)
                and self._around(workload, plan, earlier, now)[0] is not REFUSAL
            ):
                return made
            if not head.is_strict:
                return None
        if made is None and first.status and first.status.preempts_at:
            # It will preempt in a way that no reservation foresees. Each job that took its place
            # meanwhile would be protected anew.
            head = head._replace(is_strict=True)
        find = partial(self._find_nearest, head, earlier, now)
        return reservation.without_a_start(head, self._clusters, earlier, find)

    def _find_nearest(self, head: Contender, earlier: Sequence[Reservation], now: float) -> Nearest:
        if head.info.key in self._nearest:
            return self._nearest[head.info.key][1]
        found = reservation.nearest(head, self._clusters, earlier, now)
        if (holders := len(self._local.holders)) > FEW_HOLDERS:
            self._nearest[head.info.key] = min(now + holders / HOLDERS_A_SECOND, found.until), found
        return found

    def _around(
        self, workload: QueuedWorkload, plan: Plan, ahead: Sequence[Reservation], now: float
    ) -> tuple[Plan | Status, Sequence[Reservation]]:
        """With the reservations that were in its way."""
        if not ahead:
            return plan, ()
        job, found, seen = self.contender(workload, smallest=False), Conflicts(), set[Standing]()
        outcome: Plan | Status = plan
        # The way round may borrow or preempt where the first plan did not, and so meet others.
        while isinstance(outcome, Plan) and (standing := self._standing(outcome)) not in seen:
            seen.add(standing)
            if not (more := conflicts.find(job, standing, ahead, self._clusters, now)).reservations:
                break
            found.closed += more.closed
            found.avoided += more.avoided
            found.reservations += more.reservations
            outcome = self._plan_with(workload, job, found, now)
        return outcome, found.reservations

    def _standing(self, plan: Plan) -> Standing:
        victims = plan.victims + plan.worker_victims
        return Standing(
            bool(plan.assignment and plan.assignment.borrows),
            bool(victims),
            any(not (each.going or each.reason == OWN_QUEUE) for each in plan.victims),
            self._local.queue_config.settings.fair_sharing is not None,
            max((each.info.stop_seconds for each in victims), default=0),
        )

    def _plan_with(
        self, workload: QueuedWorkload, job: Contender, found: Conflicts, now: float
    ) -> Plan | Status:
        closed: dict[str, set[frozenset[FlavorResource]]] = defaultdict(set)
        for need in found.closed:
            closed[need.cluster].add(frozenset(need.usage))
        if not workload.info.reservation and all(
            any(frozenset(need.usage) in closed.get(need.cluster, ()) for need in option.needs)
            for option in job.options
        ):
            return REFUSAL
        with self._closing(closed), conflicts.avoiding(found.avoided, self._clusters(LOCAL)):
            outcome = self._plan(workload, now)
        # In a worker's queue it would be admitted to what is kept there.
        is_sound = isinstance(outcome, Plan) and outcome.mode is not Mode.QUEUE_ON_WORKER
        return outcome if is_sound else REFUSAL

    @contextmanager
    def _closing(self, closed: Mapping[str, set[frozenset[FlavorResource]]]) -> Iterator[None]:
        for name, flavors in closed.items():
            self.state_of(name).capacities.append(Reserved(flavors))
        try:
            yield
        finally:
            for name in closed:
                self.state_of(name).capacities.pop()

    def state_of(self, name: str) -> ClusterState:
        return self._local if name == LOCAL else self._workers[name].cluster
