"""The best-fit dispatcher: filters the workers, tries each in a dry run, scores them and picks one.

The manager's quota, the flavors, the worker and the victims are one decision.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from fleetqueue.api.models.queues import ClusterQueueSpec
from fleetqueue.api.quantity import format_units, ratio
from fleetqueue.scheduler import (
    assign_quota,
    awaited_nodes,
    flavor_binding,
    node_capacity,
    select_flavors,
)
from fleetqueue.scheduler.best_first import best_worker
from fleetqueue.scheduler.cache import ClusterState
from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.framework import Framework, first_refusal
from fleetqueue.scheduler.plan import Mode, Plan, QueuedWorkload
from fleetqueue.scheduler.plugins import cluster_affinity, failed_start
from fleetqueue.scheduler.preemption import search
from fleetqueue.scheduler.preemption.candidates import Victim, key_of
from fleetqueue.scheduler.preemption.search import OnWorker, Preemption
from fleetqueue.scheduler.requests import QuotaRequest
from fleetqueue.scheduler.shortlist import QuotaIndex
from fleetqueue.scheduler.status import UNDECIDED, Code, Status
from fleetqueue.scheduler.workers import Statuses, Target, WorkerInfo

# Trying this many costs less than ranking them first.
FEW_WORKERS = 2

_Targets = Mapping[WorkerInfo, Target | None]


class _Option(NamedTuple):
    worker: WorkerInfo
    target: Target | None
    plan: Plan
    workload: QueuedWorkload
    """In the flavors of this option."""


class _Trial(NamedTuple):
    """What has come of one choice of flavors."""

    workload: QueuedWorkload
    eligible: _Targets
    refusals: dict[str, Status]
    quota: Plan | Status | None
    """None if no worker is eligible."""
    options: list[_Option]


def plan(
    workload: QueuedWorkload,
    workers: Sequence[WorkerInfo],
    index: QuotaIndex,
    framework: Framework,
    now: float,
) -> Plan | Status:
    local = framework.handle.local
    variants = flavor_binding.variants(workload, local, Statuses(workers))
    is_new = not (workload.in_flight or workload.nominated or workload.info.reservation)
    may_rank = is_new and len(workers) > FEW_WORKERS and not workload.requests.slack
    if not may_rank or len(local.queue_config.cluster_queues[workload.queue].spec.checks) > 1:
        return _try_all(workload, variants, (), workers, framework, now)
    quotas = [assign_quota.plan(each, local, now) for each in variants]
    chosen = _start_on_the_best(variants, quotas, workers, index, framework, now)
    return chosen or _try_all(workload, variants, quotas, workers, framework, now)


def _start_on_the_best(
    variants: Sequence[QueuedWorkload],
    quotas: Sequence[Plan | Status],
    workers: Sequence[WorkerInfo],
    index: QuotaIndex,
    framework: Framework,
    now: float,
) -> Plan | None:
    """What `_try_all` would choose, if a worker is known to have the capacity now."""
    local, first = framework.handle.local, variants[0]
    spec = local.queue_config.cluster_queues[first.queue].spec
    ignored = local.ignored_by(first.request)
    plans = [(each, q) for each, q in zip(variants, quotas, strict=True) if isinstance(q, Plan)]
    funded = [each for each, _ in plans]
    funded = funded[: select_flavors.contenders(funded, spec)]
    unaided = [_unaided(quota) for _, quota in plans]

    def start(number: int, worker: WorkerInfo) -> tuple[Plan, list[float]] | None:
        workload = funded[number]
        target = target_on(worker, workload, framework)
        if not isinstance(target, Target) or worker.name in workload.backed_off:
            return None
        with local.without(ignored):
            outcome = _dry_run(workload, unaided[number], worker, target, framework, now)
        if not (isinstance(outcome, Plan) and outcome.mode is Mode.START):
            return None
        return outcome, _score(framework, _Option(worker, target, outcome, workload))

    return best_worker(funded, workers, index, framework, start) if funded else None


def _try_all(
    workload: QueuedWorkload,
    variants: Sequence[QueuedWorkload],
    quotas: Sequence[Plan | Status],
    workers: Sequence[WorkerInfo],
    framework: Framework,
    now: float,
) -> Plan | Status:
    """`quotas` has each variant's plan for the manager's quota, or is empty if none is made yet."""
    local = framework.handle.local
    trials = [_prepare(*each, workers, framework, now) for each in zip_longest(variants, quotas)]
    undecided = any(worker.status.connected is None for worker in workers)
    funded = [(trial, trial.quota) for trial in trials if isinstance(trial.quota, Plan)]
    if not funded:
        is_open = undecided and not any(trial.eligible for trial in trials)
        return UNDECIDED if is_open else _why_not(trials, workers)
    spec = local.queue_config.cluster_queues[workload.queue].spec
    if not workload.info.reservation and len(spec.checks) > 1:
        # Nothing is assumed or preempted on a worker until the other checks pass.
        return select_flavors.cheapest([quota for _, quota in funded], now)

    with local.without(local.ignored_by(workload.request)):
        for trial, quota in funded:
            _try_workers(trial, _unaided(quota), framework, now)
    options = _contending(trials, spec)
    if len(options) > 1:
        options.sort(key=partial(_score, framework), reverse=True)
    if undecided:  # a worker that has yet to answer may be free, so evict nobody and say nothing
        options = [option for option in options if option.plan.mode is Mode.START]
    if chosen := _choose(workload, options, now):
        until = chosen.postponed_until
        return chosen.postponed(until) if until < math.inf else chosen
    for trial, quota in funded:
        if (
            quota.mode is Mode.START
            and not undecided
            and (queued := _queue_on_worker(trial, quota))
        ):
            return queued
    return UNDECIDED if undecided else _why_not(trials, workers)


def _contending(trials: Sequence[_Trial], spec: ClusterQueueSpec) -> list[_Option]:
    if len(trials) == 1:
        return trials[0].options
    found = [trial for trial in trials if trial.options]
    contenders = select_flavors.contenders([trial.workload for trial in found], spec)
    return [option for trial in found[:contenders] for option in trial.options]


def target_on(
    worker: WorkerInfo, workload: QueuedWorkload, framework: Framework
) -> Target | Status | None:
    """A Status here is one that no eviction could cure. None if the worker's quota is unknown."""
    return (
        first_refusal(framework.filter, workload.requests.constraints, worker.status)
        or flavor_binding.refusal(workload.binding, worker.status)
        or worker.target(workload.info, workload.queue, workload.binding)
    )


def _prepare(
    workload: QueuedWorkload,
    quota: Plan | Status | None,
    workers: Sequence[WorkerInfo],
    framework: Framework,
    now: float,
) -> _Trial:
    eligible, refusals = {}, {}
    for worker in workers:
        if isinstance(found := target_on(worker, workload, framework), Status):
            refusals[worker.name] = found
        else:
            eligible[worker] = found
    if not eligible:
        quota = None
    elif workload.info.reservation:
        quota = Plan(Mode.START, None)
    elif quota is None:
        quota = assign_quota.plan(workload, framework.handle.local, now)
    return _Trial(workload, eligible, refusals, quota, [])


def _unaided(quota: Plan) -> Preemption | None:
    """No pod runs on the manager, so its plan is never postponed, and has all its victims."""
    return quota.assignment and Preemption(quota.assignment, quota.victims)


def _try_workers(trial: _Trial, quota: Preemption | None, framework: Framework, now: float) -> None:
    for worker, target in trial.eligible.items():
        outcome = _dry_run(trial.workload, quota, worker, target, framework, now)
        if isinstance(outcome, Plan):
            trial.options.append(_Option(worker, target, outcome, trial.workload))
        else:
            trial.refusals[worker.name] = outcome


def _why_not(trials: Sequence[_Trial], workers: Sequence[WorkerInfo]) -> Status:
    here = [trial.quota for trial in trials if isinstance(trial.quota, Status)]
    there = [trial.refusals for trial in trials if not isinstance(trial.quota, Status)]
    return select_flavors.why_not(here, there, workers)


def might_preempt(workload: QueuedWorkload, worker: WorkerInfo, target: Target | None) -> bool:
    """True if the worker might evict something as soon as it gets a copy."""
    if target:
        return worker.cluster.queue_config.cluster_queues[target.queue].may_preempt
    return any(h.priority < workload.info.priority for h in worker.cluster.holders.values())


def _score(framework: Framework, option: _Option) -> list[float]:
    worker, _, plan, workload = option
    assignment = plan.workers[worker.name]
    return [score(workload, worker, assignment) for score in framework.score]


def _dry_run(
    workload: QueuedWorkload,
    unaided: Preemption | Status | None,
    worker: WorkerInfo,
    target: Target | None,
    framework: Framework,
    now: float,
) -> Plan | Status:
    """What would have to happen for the job to run on this worker.

    `unaided` is the manager's quota without regard to any worker; None if that is reserved.
    """
    local, remote = framework.handle.local, worker.cluster
    required: tuple[Victim, ...] = ()
    for required_victims in framework.required_victims:
        if isinstance(found := required_victims(workload, worker, target), Status):
            return found
        required += tuple(found)
    request = QuotaRequest(target.requests, target.queue, workload.info.rank) if target else None
    leaving = list(map(key_of, required))
    ignored = leaving + remote.ignored_by(request) if request else leaving
    with local.without(leaving), remote.without(ignored):
        if required and unaided:
            unaided = assign_quota.find(local, workload.request, now)
        quota = (
            _local_quota(workload, unaided, local, worker, request, now) if unaided else (None, ())
        )
        if quota is None:
            return Status(Code.UNSCHEDULABLE, "quota", "cannot be cleared within the queue's quota")
        assignment, for_quota = quota
        with remote.without(map(key_of, for_quota)):
            there = assign_quota.find(remote, request, now) if request else None
            if isinstance(there, Status):
                assert request
                return _no_capacity(there, remote, request.queue)
            victims, worker_victims = required + for_quota, there.victims if there else ()
            placed = assign_quota.pinned(remote, there) if there else None
            until = _wait_for_nodes(workload, remote, there, victims, now) if there else math.inf
    if isinstance(until, Status):
        return until
    if victims and target is None and worker.ruled_out.is_on_trial(workload.info):
        message = "has refused it before, so nobody is evicted for another try"
        return Status(Code.UNSCHEDULABLE, "quota", message)
    if (victims or worker_victims) and not failed_start.may_preempt(workload.requests.constraints):
        message = "is full, and nobody is evicted for a job that two workers could not start"
        return Status(Code.UNSCHEDULABLE, "quota", message)
    mode = Mode.PREEMPT if victims else Mode.PREEMPT_ON_WORKER if worker_victims else Mode.START
    mode = Mode.HOLD if mode is Mode.START and until < math.inf else mode
    workers = {worker.name: placed}
    return Plan(mode, assignment, workers, victims, worker_victims, (), until)


def _wait_for_nodes(
    workload: QueuedWorkload,
    remote: ClusterState,
    there: Preemption,
    victims: Sequence[Victim],
    now: float,
) -> float | Status:
    """Until when the plan is postponed; infinity if it is not."""
    if (nodes := remote.nodes) is None:
        return math.inf
    if not all(victim.going for victim in victims):
        return nodes.settles_at(there.assignment, now) or math.inf
    if victims or there.victims:
        return math.inf
    kept = assign_quota.wait_if_kept(workload, nodes, there.assignment, now)
    if kept or workload.info.reservation:
        return kept or math.inf
    return nodes.may_overtake_until(there.assignment, now) or math.inf


def _local_quota(
    workload: QueuedWorkload,
    found: Preemption | Status,
    local: ClusterState,
    worker: WorkerInfo,
    there: QuotaRequest | None,
    now: float,
) -> tuple[Assignment | None, tuple[Victim, ...]] | None:
    # Best are victims that also free the worker. Failing that, the worker must preempt as well.
    # Once some victims have gone the quota may suffice, but the worker still needs the others.
    if (
        there
        and isinstance(found, Preemption)
        and local.queue_config.cluster_queues[workload.queue].may_preempt
        and (found.victims or workload.has_preempted or _lacks_nodes(worker, there, now))
    ):
        assigned = {key for keys in worker.assigned.values() for key in keys}
        on_worker = OnWorker(worker.cluster, there, assigned)
        both = assign_quota.find(local, workload.request, now, on_worker)
        found = both if isinstance(both, Preemption) else found
    return found if isinstance(found, Preemption) else None


def _lacks_nodes(worker: WorkerInfo, request: QuotaRequest, now: float) -> bool:
    """True if its nodes are taken by jobs that it will not preempt itself."""
    remote = worker.cluster
    if not remote.nodes:
        return False
    possible = remote.choices(request.smallest).possible
    if any(remote.nodes.fits(request, choice) for choice in possible):
        return False
    return isinstance(assign_quota.find(remote, request, now), Status)


def _no_capacity(status: Status, remote: ClusterState, queue: str) -> Status:
    if status.plugin == node_capacity.NAME:
        return status
    for fr, units in status.missing or ():
        needed, free = (format_units(fr[1], n) for n in (units, remote.quota[queue].available(fr)))
        message = f"needs {needed} {fr[1]} in flavor {fr[0]}"
        return Status(Code.NO_CAPACITY, status.plugin, message, detailed=f"{message}, {free} free")
    return Status(Code.NO_CAPACITY, status.plugin, "is full")


def _choose(workload: QueuedWorkload, best_first: Sequence[_Option], now: float) -> Plan | None:
    """The best worker with free capacity, or else the one where preemption costs least."""
    if not best_first:
        return None
    if workload.nominated:
        harmless = [
            (worker, plan)
            for worker, target, plan, _ in best_first
            if plan.mode is Mode.START and (target or not might_preempt(workload, worker, target))
        ]
        if awaiting := awaited_nodes.plan(workload, harmless, now):
            return awaiting
    _, target, best, _ = best_first[0]
    if target and best.mode is Mode.START and not workload.backed_off:
        return best
    fresh = [option for option in best_first if option.worker.name not in workload.backed_off]
    free = [option for option in fresh or best_first if option.plan.mode is Mode.START]
    if fresh and (known := [option for option in free if option.target]):
        return known[0].plan
    # A worker that seemed free and did not admit it is no better than one of unknown capacity.
    cheapest = partial(min, fresh or best_first, key=partial(_cost, now=now))
    chosen = _nominate_several(workload, free) if free else cheapest().plan
    if fresh:
        return chosen
    # Where capacity is unknown, asking again is worth it only after jobs have come or gone.
    fallbacks = (
        worker.name
        for worker, target, *_ in best_first
        if target or worker.turnover != workload.backed_off[worker.name]
    )
    others = (name for name in dict.fromkeys(fallbacks) if name not in chosen.workers)
    return chosen._replace(fallbacks=tuple(others))


def _cost(option: _Option, now: float) -> tuple[bool, search.Cost]:
    return option.target is None, search.cost(option.plan.victims + option.plan.worker_victims, now)


def _nominate_several(workload: QueuedWorkload, best_first: Sequence[_Option]) -> Plan:
    """Copies that might preempt go out one at a time, or each worker would evict for the job."""
    alike = (option for option in best_first if option.workload is best_first[0].workload)
    safe = [o for o in alike if not might_preempt(workload, o.worker, o.target)]
    workers = dict.fromkeys(option.worker.name for option in safe or best_first[:1])
    return best_first[0].plan._replace(workers=workers)


def _queue_on_worker(trial: _Trial, quota: Plan) -> Plan | None:
    """Of the full workers whose own jobs would always be first, the one nearest to fitting it."""
    workload, refusals = trial.workload, trial.refusals

    def nearness(worker: WorkerInfo, target: Target) -> tuple[bool, bool, float]:
        queue, usage = worker.cluster.quota[target.queue], target.when_empty.usage
        shares = (ratio(queue.available(fr), units) for fr, units in usage.items() if units)
        preferred = cluster_affinity.prefers(workload.requests.constraints, worker.status)
        return worker.name in workload.nominated, preferred, min(shares, default=1)

    contested = [
        (worker, target)
        for worker, target in trial.eligible.items()
        if worker.name in refusals and refusals[worker.name].code is Code.NO_CAPACITY
        if target and worker.has_own_backlog(target.queue)
        if not worker.cluster.has_assumed_ahead_of(workload.info.rank)
    ]
    if not contested:
        return None
    worker, target = max(contested, key=lambda pair: nearness(*pair))
    return Plan(Mode.QUEUE_ON_WORKER, quota.assignment, {worker.name: target.when_empty})
