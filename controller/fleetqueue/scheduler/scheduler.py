"""Decides, in order, which Workloads get quota, which worker they go to, and whom they preempt.

It is told of every change and works only on what a change could affect. A plan's capacity is
assumed at once, here and on the worker, so the next decision need not wait for any write. Plans are
not stored. Victims that are already stopping cost nothing, so a restart makes the same plan again.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from functools import cache, partial

from fleetqueue.nodes.model import NodeInfo, PodInfo
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.usage_history import UsageHistory
from fleetqueue.scheduler import (
    feasibility,
    registry,
)
from fleetqueue.scheduler.backfill.outlook import Outlook
from fleetqueue.scheduler.backlog import Backlog
from fleetqueue.scheduler.cache import ClusterState
from fleetqueue.scheduler.framework import Framework, Handle
from fleetqueue.scheduler.inflight import InFlight, Trigger
from fleetqueue.scheduler.node_capacity import Nodes
from fleetqueue.scheduler.plan import (
    Explanation,
    Nomination,
    Plan,
    QueuedWorkload,
    Verdict,
    Waiting,
)
from fleetqueue.scheduler.planner import Planner
from fleetqueue.scheduler.preemption.candidates import Victim
from fleetqueue.scheduler.queue import distinctions
from fleetqueue.scheduler.queue.active import BATCH, ActiveQueue
from fleetqueue.scheduler.queue.pending import EquivalenceClass, PendingWorkloads
from fleetqueue.scheduler.queue.reviews import Reviews
from fleetqueue.scheduler.status import UNDECIDED, ClusterEvent, Code, Status
from fleetqueue.scheduler.worker_nodes import WorkerNodes
from fleetqueue.scheduler.workers import WorkerInfos, WorkerStatus
from fleetqueue.workload.info import WorkloadInfo

# A search for victims grows with the cluster, so a large one's pods are news less often.
NODES_A_SECOND = 2000


class Scheduler:
    def __init__(
        self,
        strategy: str | None = None,
        *,
        creates_queues: bool = False,
        usage_history: UsageHistory | None = None,
    ) -> None:
        """Without a strategy it hands out quota only, and leaves workers to another dispatcher."""
        self.local = ClusterState(usage_history)
        self.workers = WorkerInfos(creates_queues=creates_queues)
        self.faults: dict[str, Exception] = {}
        """What planning for each Workload has raised. The controller takes it for the log."""
        self._workloads: dict[str, WorkloadInfo] = {}
        self._handle = Handle(self.local, self._notify, self._activate, strategy, self._workloads)
        self._framework = Framework(self._handle, registry.PLUGINS)
        self._pending = PendingWorkloads(
            self._framework.examine, self.local.recent_use, self._workloads, self.faults
        )
        self.local.victim_filters = self._framework.victim_filter
        self._active = ActiveQueue(self._pending, self._framework)
        self._in_flight = InFlight(self.workers, self._framework)
        self._reviews = Reviews(self._in_flight, self._workloads)
        self.backlog = Backlog(self._pending, self._in_flight, self._framework)
        self._planner = Planner(
            self._framework, self._pending, self.workers, self._in_flight, self.faults
        )
        self._backfill = self._planner.backfill
        self.summaries_wanted = self._planner.summaries_wanted
        """The workers to ask where their newest pods are. The controller takes it."""
        self._protections = self.workers.protections
        self._protections.add(self.local.protected)
        self.outlook = Outlook(self._framework, self._pending, self._backfill)
        self._has_new_status = False
        self._nodes_due = 0.0

    def configure(self, config: QueueConfig) -> None:
        if config.topologies:
            self.own_nodes()  # with no node, no pod can be pinned
        self.local.configure(config)
        self._pending.configure(config)
        self._active.reset()
        for plugin in self._framework.plugins:
            plugin.configure(config, self._in_flight.all)
        queues = config.cluster_queues if self._handle.strategy else ()
        self._handle.dispatched_queues = {name for name in queues if config.multikueue_check(name)}
        for info in filter(self._needs_worker, self.local.holders.values() if queues else ()):
            self._in_flight.open(info.key)
        self._reviews.due.update(self._in_flight.all)

    def observe_status(self, name: str, status: WorkerStatus, config: QueueConfig | None) -> None:
        """Take a change to a worker or its queues. `config` is None if those may not be read."""
        self.workers[name].configure(status, config)
        self.workers.changed = self._has_new_status = True
        for plugin in self._framework.plugins:
            plugin.observe_status(name, status)

    def observe(self, key: str, new: WorkloadInfo | None) -> None:
        """Take a change to a Workload of this cluster."""
        old = self._workloads.get(key)
        if old == new:
            return
        self.local.observe(key, new)
        if old:
            self._pending.remove(old)
            if not (new and self._keeps_its_plan(old, new)):
                self._end_attempt(old)
            if not (new and (new.waiting or new.reservation)):
                self._in_flight.backed_off.pop(key, None)
                self.local.cycle_guard.leave(old)
        for observe in self._framework.observe:
            observe(old, new)
        if new is None:
            del self._workloads[key]
            return
        self._workloads[key] = new
        if new.reservation and not (old and old.reservation and old.rank == new.rank):
            self._offer_as_victim(new, new.reservation.cluster_queue)
        self._enqueue(new)

    def observe_node(self, name: str, node: NodeInfo | None) -> None:
        self.own_nodes().observe_node(name, node)

    def observe_pod(self, old: PodInfo | None, new: PodInfo | None) -> None:
        before, after = ((pod.footprint, pod.workload) if pod else None for pod in (old, new))
        if before != after:
            self.own_nodes().observe_pod(old, new)

    def observe_summary(self, name: str, nodes: WorkerNodes | None) -> None:
        """Take a worker's nodes, or None if it publishes no summary of them."""
        cluster = self.workers[name].cluster
        if nodes and isinstance(cluster.nodes, WorkerNodes):
            nodes.succeed(cluster.nodes)
        # What could ever fit is all that other dispatchers ask, and is news for parked classes.
        if not self._handle.strategy or (nodes and any(nodes.when_empty[-1])):
            before = cluster.nodes.when_empty if isinstance(cluster.nodes, WorkerNodes) else None
            self._has_new_status |= before != (nodes and nodes.when_empty)
        cluster.use_nodes(nodes)
        self.workers.changed = True

    def own_nodes(self) -> Nodes:
        if (nodes := self.local.nodes) is None:
            self.local.use_nodes(nodes := Nodes())
        return nodes

    def back_off(self, key: str, worker: str) -> None:
        """The worker has refused the Workload's copy or job."""
        if key in self._workloads:
            self._in_flight.back_off(key, worker)
            if (attempt := self._in_flight.all.get(key)) and attempt.workers == (worker,):
                attempt.deadline = math.inf
                self._reviews.due.add(key)

    def observe_refusal(self, key: str, worker: str, cause: str | None) -> None:
        """The worker will not create the Workload's job or, without a `cause`, now would."""
        if cause:
            self.workers[worker].refused_jobs[key] = cause
        else:
            self.workers[worker].refused_jobs.pop(key, None)
            self.workers.changed = True
        self._reviews.due.add(key)

    def preemptor_of(self, victim: str) -> tuple[str, str]:
        """The Workload whose plan counts on this victim, and its ClusterQueue. Empty if none."""
        for key, attempt in self._in_flight.watched.items():
            victims = attempt.plan.victims + attempt.plan.worker_victims
            if any(each.info.key == victim for each in victims):
                queue = self.local.queue_config.local_queues.get(self._workloads[key].local_queue)
                return key, queue.cluster_queue if queue else ""
        return "", ""

    def could_ever_take(self, key: str, name: str) -> bool:
        """Whether this worker, if it were empty, might admit a Workload that is placed now."""
        info, workers = self._workloads.get(key), self.workers
        return bool(
            info and feasibility.could_move_to(info, workers[name], workers, self._framework)
        )

    def reservation_refused(self, key: str, now: float) -> None:
        """The API server has definitely not stored the Workload's Grant."""
        if (info := self._workloads.get(key)) and self._in_flight.reservation_refused(info, now):
            for unreserve in self._framework.unreserve:
                unreserve(info)

    def evictions_ended(self, key: str, *, failed: bool) -> None:
        if attempt := self._in_flight.all.get(key):
            attempt.transition(Trigger.EVICTIONS_ENDED)
            if failed or attempt.review_due:
                attempt.review_due = False
                self._reviews.due.add(key)

    def verdict(self, key: str) -> Verdict | None:
        """None if there is nothing to say yet."""
        if attempt := self._in_flight.all.get(key):
            return attempt.verdict
        return self._pending.verdict(key) or self._if_no_worker_could_take(key)

    def explain(self, keys: Iterable[str], now: float) -> Iterator[tuple[str, Explanation | None]]:
        """Plans afresh for those that wait for capacity. The scheduler may run between items."""
        return self._pending.explain(keys, cache(partial(self._planner.plan_first, now=now)))

    def take_evictions(self) -> dict[str, list[Victim]]:
        """Victims by preemptor. Each preemptor stays PREEMPTING until `evictions_ended`."""
        evictions, self._in_flight.evictions = self._in_flight.evictions, {}
        return evictions

    def next_wake(self) -> float:
        """When to run again even if nothing changes; infinity for never."""
        deadlines = (attempt.wake_at for attempt in self._in_flight.watched.values())
        polls = (plugin.wake_at for plugin in self._framework.plugins)
        nodes = self._nodes_due if self._nodes_changed else math.inf
        due = self._pending.next_settling(), self.workers.next_retry, self._protections.next_end
        return min([*due, nodes, *deadlines, *polls])

    def run(self, now: float) -> Iterator[Collection[str]]:
        """Work until nothing more can be done, yielding the keys whose verdict has changed.

        The caller may drop the iterator between steps, to report changes, and then run again.
        """
        self._reviews.add_timed_out(now)
        self._has_new_status |= self.workers.allow_retries(now)
        if self._has_new_status:  # once, however many workers have changed
            yield self._take_new_status()
        self._notify_of_nodes(now)
        if self._protections and (ended := self._protections.end(now)):
            self.local.freed.update(ended.get(self.local.protected, ()))
            self.workers.changed = True
        more = True
        while more:
            self._notify_of_freed_capacity()
            for poll in self._framework.poll:
                poll(now)
            if (keys := self._pending.enqueue_some(BATCH, now)) is not None:
                yield keys
            elif key := self._reviews.pop():
                yield self._review(key, now)
            elif self._active.prepare():
                yield ()
            else:
                more, eq_class = self._active.pop()
                if eq_class:
                    yield self._schedule_one(eq_class, now)
                else:
                    yield () if more else self._pending.settle(now)

    def _take_new_status(self) -> Collection[str]:
        self._has_new_status = False
        self._reviews.due.update(self._in_flight.all)
        config = self.local.queue_config
        for queue in filter(config.multikueue_check, config.cluster_queues):
            self._pending.retry_all(queue)
        holders = () if self._handle.strategy else self.local.holders
        return list(filter(self._if_no_worker_could_take, holders))

    def _schedule_one(self, eq_class: EquivalenceClass, now: float) -> Collection[str]:
        """Try the first Workload of an equivalence class."""
        assert eq_class.requests is not None
        probe = partial(self._planner.probe, eq_class, now)
        if eq_class.is_compared and self._pending.reject_by_probe(eq_class, probe):
            return ()
        info, queue = self._workloads[eq_class.ranks[0].key], eq_class.cluster_queue
        workload = self._planner.queued(info, eq_class.requests, queue)
        if queue in self._pending.strict and self.local.has_assumed_ahead_of(info.rank, queue):
            return self._pending.reject(eq_class, UNDECIDED, now)
        outcome = self._implied_refusal(eq_class, info) or self._planner.plan(workload, now)
        if shorter := self._backfill.stand_in(eq_class, outcome, now):
            other = self._planner.queued(shorter, eq_class.requests, queue)
            if isinstance(plan := self._planner.plan(other, now), Plan):
                workload, info, outcome = other, shorter, plan
        if isinstance(outcome, Plan):
            if outcome.workers and self._pending.blocked.first(queue) is eq_class:
                self._in_flight.open(info.key).was_blocked = True
            self._pending.remove(info)
            self._adopt(workload, outcome, now)
            return (info.key,)
        workers = self.workers.values()
        distinction = distinctions.distinction(info, outcome, workers) or eq_class.distinction
        if distinction != eq_class.distinction:
            self._pending.remove(info)
            self._pending.add(info, distinction)
            return ()
        is_general = distinctions.holds_for_larger(info, outcome, distinction, workers)
        return self._pending.reject(eq_class, outcome, now, probe if is_general else None)

    def _implied_refusal(self, eq_class: EquivalenceClass, info: WorkloadInfo) -> Status | None:
        refusal, workers = self._pending.implied_refusal(eq_class), self.workers.values()
        if refusal is None or distinctions.distinction(info, refusal, workers):
            return None
        return refusal if distinctions.holds_for_larger(info, refusal, "", workers) else None

    def _review(self, key: str, now: float) -> Collection[str]:
        """Look again at a Workload that is in flight."""
        info, attempt = self._workloads[key], self._in_flight.all[key]
        is_over = info.reservation and not self._needs_worker(info)
        before, workload = attempt.verdict, None if is_over else self._planner.requeued(info)
        if workload and self._in_flight.stands(workload, now):
            return () if attempt.verdict == before else (key,)
        outcome = self._planner.plan(workload, now) if workload else UNDECIDED
        if workload and isinstance(outcome, Plan) and attempt.deadline <= now:
            attempt.deadline = math.inf
            self._in_flight.time_out(key, outcome)
            outcome = self._planner.plan(workload, now)
        if workload and isinstance(outcome, Plan):
            self._adopt(workload, outcome, now)
        elif workload and info.reservation and isinstance(outcome, Status):
            self._in_flight.drop_plan(info)
            attempt.verdict = self._without_a_worker(workload, outcome)
        else:
            self._end_attempt(info)
            if info.waiting:
                self._pending.add(info)
        return () if self.verdict(key) == before else (key,)

    def _adopt(self, workload: QueuedWorkload, plan: Plan, now: float) -> None:
        self._in_flight.adopt(workload, plan, now)
        for adopt in self._framework.adopt:
            adopt(workload)
        if plan.assignment and plan.mode.reserves:
            for reserve in self._framework.reserve:
                reserve(workload)

    def _end_attempt(self, info: WorkloadInfo) -> None:
        was_in_flight = info.key in self._in_flight.all
        self._in_flight.close(info)
        if was_in_flight and not info.reservation:
            for unreserve in self._framework.unreserve:
                unreserve(info)

    def _enqueue(self, info: WorkloadInfo) -> None:
        if info.key in self._in_flight.all or self._needs_worker(info):
            attempt = self._in_flight.open(info.key)
            if info.reservation:
                attempt.transition(Trigger.RESERVATION_STORED)
            self.workers.assign(info, attempt.workers)
            self._reviews.due.add(info.key)
        elif info.waiting:
            self._pending.add(info)
        elif info.reservation and info.winner and self._handle.strategy:
            self.workers.assign(info, (info.winner,))

    def _activate(self, queue: str) -> None:
        self._pending.retry_all(queue)

    def _notify(self, event: ClusterEvent, queues: Iterable[str]) -> None:
        self._active.wake(event, queues)
        self._reviews.add_those_that_want_capacity()

    @property
    def _nodes_changed(self) -> bool:
        return self.local.nodes is not None and self.local.nodes.changed

    def _notify_of_nodes(self, now: float) -> None:
        if not self._nodes_changed or now < self._nodes_due:
            return
        self.own_nodes().changed = False
        self._nodes_due = now + len(self.own_nodes().cache.inventory.nodes) / NODES_A_SECOND
        config = self.local.queue_config
        waiting = filter(self._pending.classes_in, config.cluster_queues)
        self._notify(ClusterEvent.NODES, (q for q in waiting if not config.multikueue_check(q)))

    def _notify_of_freed_capacity(self) -> None:
        if self.workers.progressed:
            self.workers.progressed = False
            self._reviews.add_those_that_want_capacity()
        if not ((self.local.freed or self.workers.changed) and self._active.takes_events()):
            return
        if self.local.freed:
            roots = set(map(self.local.quota.root, self.local.freed))
            self.local.freed.clear()
            self._notify(
                ClusterEvent.QUOTA_FREED, (queue for root in roots for queue in root.queues)
            )
        if self.workers.changed and self._handle.dispatched_queues:
            self._notify(ClusterEvent.WORKER_WORKLOADS, self._handle.dispatched_queues)
        self.workers.changed = False

    def _offer_as_victim(self, holder: WorkloadInfo, queue: str) -> None:
        """A holder that is new, or has a new priority, may be what a preemptor was missing."""
        assert holder.reservation
        config, usage = self.local.queue_config, holder.reservation.usage
        known = config.cluster_queues.get(queue)
        if config.has_reclaimers and self.local.quota[queue].path_borrows(usage):
            self.local.freed.add(queue)
        elif known and known.may_preempt:
            self._active.wake(ClusterEvent.QUOTA_FREED, (queue,))
            self._reviews.due.update(self.local.waiting_for_capacity(queue))
        self.workers.progressed |= queue in self._handle.dispatched_queues

    def _if_no_worker_could_take(self, key: str) -> Waiting | None:
        if self._handle.strategy or (info := self.local.holders.get(key)) is None:
            return None
        return feasibility.why_no_worker_could_take(info, self.workers, self._framework)

    def _without_a_worker(self, workload: QueuedWorkload, status: Status) -> Verdict:
        message = status.detailed or status.message
        other_checks = self.local.queue_config.cluster_queues[workload.queue].spec.checks[1:]
        # Giving the quota back would also throw away what its other checks have granted.
        if not message or (status.code is Code.NO_CAPACITY and other_checks):
            return Nomination((), message)
        return Waiting(status.reason, message, workload.requests.totals, never=status.never)

    def _keeps_its_plan(self, old: WorkloadInfo, new: WorkloadInfo) -> bool:
        """Storing a grant or a nomination changes the Workload, and must not undo it."""
        same = (old.uid, old.generation) == (new.uid, new.generation)
        same = same and old.equivalence_key == new.equivalence_key
        return self._needs_worker(new) or (same and old.waiting and new.waiting)

    def _needs_worker(self, info: WorkloadInfo) -> bool:
        """True if it holds quota in a queue that we dispatch for, and only a worker is missing."""
        reservation = info.reservation
        return (
            reservation is not None
            and reservation.cluster_queue in self._handle.dispatched_queues
            and not (reservation.stopping or reservation.admitted or info.winner)
            and all(map(self.local.queue_config.is_multikueue, reservation.unready_checks))
        )
