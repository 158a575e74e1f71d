"""Workloads that have left the queue with a plan, until that plan has come true.

    PREEMPTING --> WAITING_FOR_CAPACITY --> ASSUMED --> NOMINATED <--> WORKER_PREEMPTING
                                               |
                                               +--> BACKING_OFF

A Workload enters where its plan says, and a new plan can move it to any of the first four. It
leaves when it is admitted, or goes back to the queue.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum, auto

from fleetqueue.scheduler import ruled_out, select_worker
from fleetqueue.scheduler.assumed import Assumed
from fleetqueue.scheduler.framework import Framework
from fleetqueue.scheduler.plan import (
    Grant,
    Mode,
    Nomination,
    Plan,
    QueuedWorkload,
    Verdict,
    Waiting,
)
from fleetqueue.scheduler.preemption.candidates import Victim, key_of
from fleetqueue.scheduler.status import Status
from fleetqueue.scheduler.workers import Target, WorkerInfo, WorkerInfos
from fleetqueue.workload.info import WorkloadInfo

# How long a worker that seems to have capacity is given to admit a copy, before the next is tried.
ADMISSION_TIMEOUT = 5.0
# Once every worker has timed out, and each might preempt, they take turns at this pace.
FALLBACK_TIMEOUT = 60.0
# How long quota goes to others after the API server has refused to store a reservation.
WRITE_BACKOFF = 10.0

_NO_PLAN = Plan(Mode.HOLD, None)


class State(StrEnum):
    UNPLANNED = auto()
    """It has reserved quota, and no worker has been chosen."""
    PREEMPTING = auto()
    """The evictions of its victims are being written. It is not planned again meanwhile."""
    WAITING_FOR_CAPACITY = auto()
    """Capacity is kept for it while its victims stop, or while other pods are bound."""
    ASSUMED = auto()
    """Its reservation is being written. That is never taken back, for the write may yet land."""
    BACKING_OFF = auto()
    """That write was refused."""
    NOMINATED = auto()
    """Its workers have until the deadline to admit a copy."""
    WORKER_PREEMPTING = auto()
    """Its worker is stopping victims for it, or has yet to connect. The deadline does not run."""


class Trigger(StrEnum):
    PLANNED_PREEMPTION = auto()
    PLANNED_WAIT = auto()
    PLANNED_RESERVATION = auto()
    PLANNED_NOMINATION = auto()
    PLAN_DROPPED = auto()
    EVICTIONS_ENDED = auto()
    RESERVATION_STORED = auto()
    RESERVATION_REFUSED = auto()
    WORKER_BUSY = auto()
    WORKER_READY = auto()


_PLANNABLE = frozenset(State) - {State.PREEMPTING, State.ASSUMED}
_TRANSITIONS = {
    (state, trigger): after
    for trigger, before, after in (
        (Trigger.PLANNED_PREEMPTION, _PLANNABLE, State.PREEMPTING),
        (Trigger.PLANNED_WAIT, _PLANNABLE, State.WAITING_FOR_CAPACITY),
        (Trigger.PLANNED_RESERVATION, _PLANNABLE, State.ASSUMED),
        (Trigger.PLANNED_NOMINATION, _PLANNABLE, State.NOMINATED),
        (Trigger.PLAN_DROPPED, _PLANNABLE, State.UNPLANNED),
        (Trigger.EVICTIONS_ENDED, {State.PREEMPTING}, State.WAITING_FOR_CAPACITY),
        (Trigger.RESERVATION_STORED, {State.ASSUMED}, State.NOMINATED),
        (Trigger.RESERVATION_STORED, {State.BACKING_OFF}, State.UNPLANNED),
        (Trigger.RESERVATION_REFUSED, {State.ASSUMED}, State.BACKING_OFF),
        (Trigger.WORKER_BUSY, {State.NOMINATED}, State.WORKER_PREEMPTING),
        (Trigger.WORKER_READY, {State.WORKER_PREEMPTING}, State.NOMINATED),
    )
    for state in before
}


@dataclass(slots=True)
class Attempt:
    state: State = State.UNPLANNED
    plan: Plan = _NO_PLAN
    workers: tuple[str, ...] = ()
    """The workers in its plan."""
    verdict: Verdict | None = None
    deadline: float = math.inf
    admissions: dict[str, int] = field(default_factory=dict)
    """How many copies each of its workers had admitted when the deadline was set."""
    contested: bool = False
    has_preempted: bool = False
    was_blocked: bool = False
    """True if it was its queue's first job to lack capacity, which may have been kept for it."""
    leads_until: float = 0
    review_due: bool = False
    """True if something has changed while it was PREEMPTING."""
    rule_out_at: dict[str, float] = field(default_factory=dict)
    """When each worker of unknown quota that has refused the copy is ruled out."""

    def transition(self, trigger: Trigger) -> bool:
        """False if the trigger means nothing in this state, as when an answer comes late."""
        after = _TRANSITIONS.get((self.state, trigger))
        self.state = after or self.state
        return after is not None

    @property
    def wants_capacity(self) -> bool:
        """False if it only waits for a write or an answer, so that freed capacity is no news."""
        if self.plan.mode is not Mode.START or self.state is State.WORKER_PREEMPTING:
            return True
        return bool(self.plan.workers) and (self.deadline == math.inf or bool(self.plan.fallbacks))

    @property
    def wake_at(self) -> float:
        if self.state in (State.PREEMPTING, State.WORKER_PREEMPTING):
            return math.inf
        plan = self.plan
        return min(self.deadline, plan.postponed_until, plan.review_at, *self.rule_out_at.values())


class InFlight:
    """The attempts, and the capacity that is assumed for them here and on the workers."""

    def __init__(self, workers: WorkerInfos, framework: Framework) -> None:
        self.all: dict[str, Attempt] = {}
        self.watched: dict[str, Attempt] = {}
        """All but plain grants, which wait for nothing except their write."""
        self.evictions: dict[str, list[Victim]] = {}
        self.backed_off: dict[str, dict[str, int]] = defaultdict(dict)
        self._local, self._workers, self._framework = framework.handle.local, workers, framework

    def open(self, key: str) -> Attempt:
        self.watched[key] = attempt = self.all.get(key) or self.all.setdefault(key, Attempt())
        return attempt

    def close(self, info: WorkloadInfo) -> None:
        key = info.key
        if attempt := self.all.pop(key, None):
            self._local.assume(key, None)
            for name in attempt.workers:
                self._workers.assume(name, key, None)
            self.watched.pop(key, None)
            self.evictions.pop(key, None)
        self._workers.assign(info, ())

    def adopt(self, workload: QueuedWorkload, plan: Plan, now: float) -> None:
        key = workload.info.key
        attempt = self.open(key)
        if plan.mode is Mode.START and plan.assignment and not plan.workers:
            del self.watched[key]
        earlier = attempt.workers
        if earlier and plan.workers.keys() == set(earlier):  # a new order would cost a write
            plan = plan._replace(workers={name: plan.workers[name] for name in earlier})
        if attempt.was_blocked or attempt.has_preempted:
            until = attempt.leads_until or now + ADMISSION_TIMEOUT
            attempt.leads_until = until if plan.mode is Mode.START else 0
        self._assume(workload.info, attempt, plan)
        attempt.verdict = _verdict_for(plan, workload)
        untried = plan.workers and plan.workers.keys() - self.backed_off.get(key, ())
        if not (untried or plan.fallbacks) or plan.mode not in (Mode.START, Mode.PREEMPT_ON_WORKER):
            attempt.deadline = math.inf
        elif attempt.workers != earlier or attempt.deadline == math.inf:
            self._set_deadline(attempt, now + (ADMISSION_TIMEOUT if untried else FALLBACK_TIMEOUT))
        if plan.victims and (running := list(filter(_is_running, plan.victims))):
            attempt.transition(Trigger.PLANNED_PREEMPTION)
            self.evictions[key], attempt.has_preempted = running, True
            self._local.cycle_guard.note(key, workload.queue, (victim.info for victim in running))
        elif not plan.mode.reserves:
            attempt.transition(Trigger.PLANNED_WAIT)
        elif plan.assignment:
            attempt.transition(Trigger.PLANNED_RESERVATION)
        else:
            attempt.transition(Trigger.PLANNED_NOMINATION)

    def drop_plan(self, info: WorkloadInfo) -> None:
        """Give up the plan, and the capacity that was assumed for it."""
        if attempt := self.all.get(info.key):
            attempt.transition(Trigger.PLAN_DROPPED)
            self._assume(info, attempt, _NO_PLAN)
            self.watched[info.key] = attempt
            attempt.deadline, attempt.rule_out_at = math.inf, {}
            self.evictions.pop(info.key, None)

    def reservation_refused(self, info: WorkloadInfo, now: float) -> bool:
        """True if its quota now goes to others."""
        attempt = self.all.get(info.key)
        if attempt is None or attempt.state is not State.ASSUMED:
            return False
        if attempt.has_preempted:
            return False  # its victims would start again, only to be evicted for the next try
        queue = attempt.plan.assignment.queue if attempt.plan.assignment else ""
        if self._local.queue_config.is_strict(queue):
            return False  # nobody may pass it
        self.drop_plan(info)
        attempt.transition(Trigger.RESERVATION_REFUSED)
        attempt.verdict, attempt.deadline = None, now + WRITE_BACKOFF
        return True

    def stands(self, workload: QueuedWorkload, now: float) -> bool:
        """Follow the plan's progress. True to leave it as it is, and not plan again."""
        info, attempt = workload.info, self.all[workload.info.key]
        self._rule_out_workers(workload, attempt, now)
        if attempt.verdict is None and info.reservation and info.nominees:  # as after a restart
            self.adopt(workload, Plan(Mode.START, None, dict.fromkeys(info.nominees)), now)
        match attempt.state:
            case State.ASSUMED:
                if attempt.deadline <= now:
                    attempt.deadline = now + ADMISSION_TIMEOUT
                return True
            case State.BACKING_OFF:
                return now < attempt.deadline
            case State.NOMINATED | State.WORKER_PREEMPTING if attempt.workers:
                return self._nomination_stands(workload, attempt, now)
        return False

    def back_off(self, key: str, worker: str) -> None:
        self.backed_off[key][worker] = self._workers[worker].turnover

    def time_out(self, key: str, still_possible: Plan) -> None:
        """The deadline has passed. A worker is at fault only if it still seems to fit the job."""
        workers = self.all[key].workers
        # A copy that has its quota there is waiting for that worker's checks, and may stay.
        if not any(key in self._workers[name].cluster.holders for name in workers):
            for name in still_possible.fallbacks:
                del self.backed_off[key][name]
        for name in set(workers).intersection(still_possible.workers):
            if still_possible.mode in (Mode.START, Mode.PREEMPT_ON_WORKER):
                self.back_off(key, name)
                self._workers[name].slow = key not in self._workers[name].cluster.holders

    def _nomination_stands(self, workload: QueuedWorkload, attempt: Attempt, now: float) -> bool:
        listed, busy = self._local.queue_config.workers_of(workload.queue), False
        for name in attempt.workers:
            worker = self._workers[name]
            target = select_worker.target_on(worker, workload, self._framework)
            if worker.status.connected is None:
                busy = True  # for all we know yet
            elif worker.name not in listed or isinstance(target, Status):
                return False
            else:
                busy |= _is_preempting(attempt, workload, worker, target)
        changed = attempt.transition(Trigger.WORKER_BUSY if busy else Trigger.WORKER_READY)
        if (changed and not busy) or self._is_only_queued(workload.info, attempt, now):
            self._set_deadline(attempt, now + ADMISSION_TIMEOUT)
        attempt.verdict = Nomination(attempt.workers)
        return busy or (now < attempt.deadline < math.inf and not attempt.plan.fallbacks)

    def _rule_out_workers(self, workload: QueuedWorkload, attempt: Attempt, now: float) -> None:
        """Rule out the workers of unknown quota or nodes that will evidently never admit it."""
        info, earlier, attempt.rule_out_at = workload.info, attempt.rule_out_at, {}
        for name in attempt.workers if info.reservation else ():
            worker = self._workers[name]
            answer = worker.final_answer(info.key)
            target = answer and select_worker.target_on(worker, workload, self._framework)
            if answer is None or (target and not worker.has_no_node_for(info.key)):
                continue
            due = earlier.get(worker.name, now + ruled_out.ANSWER_SECONDS)
            if now < due:
                attempt.rule_out_at[worker.name] = due
            else:
                self._workers.rule_out(worker, info, answer, now)
                self._workers.changed = True

    def _set_deadline(self, attempt: Attempt, deadline: float) -> None:
        attempt.deadline = deadline
        attempt.admissions = {name: self._workers[name].admissions for name in attempt.workers}

    def _is_only_queued(self, info: WorkloadInfo, attempt: Attempt, now: float) -> bool:
        """In a burst, moving a copy that is only waiting its turn would add to the load."""
        return attempt.deadline <= now and any(
            self._workers[name].is_working_towards(info, then)
            for name, then in attempt.admissions.items()
        )

    def _assume(self, info: WorkloadInfo, attempt: Attempt, plan: Plan) -> None:
        left, attempt.plan, attempt.workers = attempt.workers, plan, tuple(plan.workers)
        here, firm = plan.assignment, plan.mode.reserves
        if (firm or plan is _NO_PLAN) and not (left or plan.workers):  # by far the commonest
            attempt.contested = False
            self._local.assume(info.key, here and Assumed(here, info.rank, firm))
            return
        cleared = attempt.has_preempted and plan.postponed_until < math.inf
        victims = frozenset(map(key_of, plan.victims + plan.worker_victims))
        attempt.contested = bool(victims or cleared) and (
            attempt.contested or _takes_from_others(plan)
        )
        starving_in = _starving_in(info, plan)
        assumed = here and Assumed(
            here, info.rank, firm, victims, attempt.contested, cleared, starving_in
        )
        self._local.assume(info.key, assumed)
        # A worker may have one queue for all teams, where an older victim would pass it again.
        rank = info.rank._replace(queued_at=-math.inf) if attempt.contested else info.rank
        for name in {*left, *plan.workers}:
            there = plan.workers.get(name)
            starts = plan.mode is Mode.START
            assumed = there and Assumed(
                there, rank, starts, victims, False, cleared, starving_in, attempt.leads_until
            )
            self._workers.assume(name, info.key, assumed)
        self._workers.assign(info, attempt.workers)


def _is_running(victim: Victim) -> bool:
    return bool(victim.info.reservation and not victim.info.reservation.stopping)


def _starving_in(info: WorkloadInfo, plan: Plan) -> str:
    if plan.mode is not Mode.QUEUE_ON_WORKER:
        return ""
    if plan.assignment:
        return plan.assignment.queue
    return info.reservation.cluster_queue if info.reservation else ""


def _takes_from_others(plan: Plan) -> bool:
    queue = plan.assignment and plan.assignment.queue
    reservations = filter(None, (victim.info.reservation for victim in plan.victims))
    return any(reservation.cluster_queue != queue for reservation in reservations)


def _verdict_for(plan: Plan, workload: QueuedWorkload) -> Verdict:
    workers = tuple(plan.workers)
    if plan.mode.reserves:
        return Grant(plan.assignment, workers) if plan.assignment else Nomination(workers)
    where = f" on {workers[0]}" if workers else ""
    if plan.mode is Mode.PREEMPT:
        count = f"{len(plan.victims)} workload(s){where}"
        preempts = workload.has_preempted or not all(victim.going for victim in plan.victims)
        message = (
            f"Pending the preemption of {count}" if preempts else f"It waits for {count} to stop"
        )
    else:
        message = f"It waits for the pods of earlier jobs to get their nodes{where}"
    if workload.info.reservation:
        return Nomination((), message)
    return Waiting("Pending", message, workload.requests.totals, workers)


def _is_preempting(
    attempt: Attempt, workload: QueuedWorkload, worker: WorkerInfo, target: Target | None
) -> bool:
    """True if the worker is stopping jobs that it may have evicted for this copy."""
    key, cluster = workload.info.key, worker.cluster
    if key in cluster.holders or not select_worker.might_preempt(workload, worker, target):
        return False
    expected = {victim.info.key for victim in attempt.plan.worker_victims}
    return any(
        holder.reservation
        and holder.reservation.stopping
        and (holder.key in expected or holder.priority < workload.info.priority)
        for holder in (cluster.stopping_near(target.queue) if target else cluster.holders.values())
    )
