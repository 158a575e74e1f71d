"""One attempt for one Workload: quota, a worker and victims, then reservations, then `permit`.

It takes nothing. The scheduler decides whose turn it is, and adopts the plan.
"""

from dataclasses import replace
from functools import partial

from fleetqueue.api.objects import split_key
from fleetqueue.scheduler import (
    assign_quota,
    flavor_binding,
    select_flavors,
    select_worker,
)
from fleetqueue.scheduler.backfill.guard import Backfill
from fleetqueue.scheduler.framework import Framework, first_refusal
from fleetqueue.scheduler.inflight import InFlight
from fleetqueue.scheduler.plan import (
    Mode,
    Plan,
    QueuedWorkload,
)
from fleetqueue.scheduler.queue import distinctions
from fleetqueue.scheduler.queue.pending import EquivalenceClass, PendingWorkloads
from fleetqueue.scheduler.requests import Requests, requests_of
from fleetqueue.scheduler.shortlist import QuotaIndex
from fleetqueue.scheduler.status import Code, Status, internal_error
from fleetqueue.scheduler.worker_nodes import WorkerNodes
from fleetqueue.scheduler.workers import Statuses, WorkerInfos
from fleetqueue.workload.binding import Binding
from fleetqueue.workload.info import WorkloadInfo


class Planner:
    def __init__(
        self,
        framework: Framework,
        pending: PendingWorkloads,
        workers: WorkerInfos,
        in_flight: InFlight,
        faults: dict[str, Exception],
    ) -> None:
        self._framework, self._handle = framework, framework.handle
        self._local, self._workloads = self._handle.local, self._handle.workloads
        self._pending, self._workers, self._in_flight = pending, workers, in_flight
        self._faults, self._index = faults, QuotaIndex(workers.journal)
        self.summaries_wanted: set[str] = set()
        self.backfill = Backfill(framework, pending, workers, self._find_capacity)
        framework.add(self.backfill)

    def queued(self, info: WorkloadInfo, requests: Requests, queue: str) -> QueuedWorkload:
        key, backed_off = info.key, self._in_flight.backed_off
        attempt = self._in_flight.all.get(key)
        binding: Binding = ()
        if info.reservation:
            listed = self._workers.listed(self._local.queue_config.workers_of(queue))
            binding = flavor_binding.binding_of(info.reservation.admission, Statuses(listed))
        return QueuedWorkload(
            info,
            requests,
            queue,
            (attempt and attempt.workers) or info.nominees,
            backed_off[key] if attempt else backed_off.get(key, {}),  # a time-out adds to it
            attempt is not None,
            attempt is not None and attempt.has_preempted,
            binding,
        )

    def requeued(self, info: WorkloadInfo) -> QueuedWorkload | None:
        """For a Workload in flight. None if the queues no longer allow an attempt."""
        config = self._local.queue_config
        if info.reservation:
            try:
                counted = requests_of(info.equivalence_key, split_key(info.key)[0], config)
            except ValueError:
                return None
            return self.queued(info, counted, info.reservation.cluster_queue)
        requests = self._framework.requests(info.local_queue, info.equivalence_key)
        if isinstance(requests, Status):
            return None
        plan = self._in_flight.all[info.key].plan
        if requests.slack and plan.assignment and plan.victims:
            # Its victims were chosen for this many pods. With more, they could evict it in turn.
            requests = requests.without(max(requests.pods - plan.assignment.pods, 0))
        return self.queued(info, requests, config.local_queues[info.local_queue].cluster_queue)

    def plan(self, workload: QueuedWorkload, now: float) -> Plan | Status:
        try:
            outcome = self._find_capacity(workload, now)
            if isinstance(outcome, Status):
                if self._workers.protections and self._might_preempt(workload.queue):
                    find = partial(self._find_capacity, workload, now)
                    outcome = self._workers.protections.with_time_to_preempt(outcome, find)
            elif self._pending.blocked:
                outcome = self.backfill.check(workload, outcome, now)
            if workload.queue in self._handle.dispatched_queues:
                self._check_guesses(workload.queue, outcome, now)
            if isinstance(outcome, Plan) and outcome.assignment and outcome.mode.reserves:
                return first_refusal(self._framework.permit, workload) or outcome
        except Exception as error:
            # Planning only asks questions, so nothing is left half changed for the others.
            self._faults[workload.info.key] = error
            return internal_error(error)
        return outcome

    def plan_first(self, eq_class: EquivalenceClass, now: float) -> Plan | Status:
        assert eq_class.requests is not None
        first = self._workloads[eq_class.ranks[0].key]
        return self.plan(self.queued(first, eq_class.requests, eq_class.cluster_queue), now)

    def probe(self, eq_class: EquivalenceClass, now: float, equivalence_key: str) -> Status | None:
        """How the first of a class would be refused at another size, and all larger with it."""
        info = replace(self._workloads[eq_class.ranks[0].key], equivalence_key=equivalence_key)
        requests = self._framework.requests(info.local_queue, equivalence_key)
        if isinstance(requests, Status):
            return None
        outcome = self.plan(self.queued(info, requests, eq_class.cluster_queue), now)
        if isinstance(outcome, Plan):
            return None
        about = eq_class.distinction, self._workers.values()
        return outcome if distinctions.holds_for_larger(info, outcome, *about) else None

    def _find_capacity(self, workload: QueuedWorkload, now: float) -> Plan | Status:
        names = self._local.queue_config.workers_of(workload.queue)
        if workload.queue in self._handle.dispatched_queues:
            workers = self._workers.listed(names)
            return select_worker.plan(workload, workers, self._index, self._framework, now)
        if names:
            return select_flavors.plan(workload, self._workers.listed(names), self._framework, now)
        return assign_quota.plan(workload, self._local, now)

    def _might_preempt(self, queue: str) -> bool:
        config = self._local.queue_config
        return bool(config.workers_of(queue)) or config.cluster_queues[queue].may_preempt

    def _check_guesses(self, queue: str, outcome: Plan | Status, now: float) -> None:
        if isinstance(outcome, Status):
            may_rest_on_one = outcome.code is Code.NO_CAPACITY and outcome.missing is None
        else:
            may_rest_on_one = outcome.mode is not Mode.START
        for name in self._local.queue_config.workers_of(queue) if may_rest_on_one else ():
            nodes = self._workers[name].cluster.nodes
            if isinstance(nodes, WorkerNodes) and nodes.ask_about_guesses(now):
                self.summaries_wanted.add(name)
