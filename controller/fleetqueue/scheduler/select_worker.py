"""The best-fit dispatcher: filters the workers, tries each in a dry run, scores them and picks one.

The manager's quota, the worker and the victims are one decision.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fleetqueue.api.quantity import format_units, ratio
from fleetqueue.scheduler import assign_quota
from fleetqueue.scheduler.cache import ClusterState
from fleetqueue.scheduler.diagnosis import diagnose
from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.framework import Framework, first_refusal
from fleetqueue.scheduler.plan import Mode, Plan, QueuedWorkload
from fleetqueue.scheduler.plugins import cluster_affinity
from fleetqueue.scheduler.preemption import search
from fleetqueue.scheduler.preemption.candidates import Victim
from fleetqueue.scheduler.preemption.search import OnWorker, Preemption
from fleetqueue.scheduler.requests import QuotaRequest
from fleetqueue.scheduler.status import UNDECIDED, Code, Status
from fleetqueue.scheduler.workers import Target, WorkerInfo

_Targets = Mapping[WorkerInfo, Target | None]


class _Option(NamedTuple):
    worker: WorkerInfo
    target: Target | None
    plan: Plan


def plan(
    workload: QueuedWorkload, workers: Sequence[WorkerInfo], framework: Framework, now: float
) -> Plan | Status:
    local = framework.handle.local
    targets = {worker: target_on(worker, workload, framework) for worker in workers}
    refusals = {w.name: found for w, found in targets.items() if isinstance(found, Status)}
    eligible = {w: found for w, found in targets.items() if not isinstance(found, Status)}
    undecided = any(worker.status.connected is None for worker in workers)
    if not eligible:
        return UNDECIDED if undecided else diagnose(refusals)

    reserved = workload.info.reservation is not None
    quota = Plan(Mode.START, None) if reserved else assign_quota.plan(workload, local, now)
    if isinstance(quota, Status):
        return quota
    if not reserved and len(local.queue_config.cluster_queues[workload.queue].spec.checks) > 1:
        return quota  # nothing is assumed or preempted on a worker until the other checks pass
    if quota.mode is Mode.HOLD:
        return _hold(workload, quota.assignment, eligible) or quota

    options = []
    with local.without(local.ignored_by(workload.request)):
        for worker, target in eligible.items():
            outcome = _dry_run(workload, worker, target, framework, now)
            if isinstance(outcome, Plan):
                options.append(_Option(worker, target, outcome))
            else:
                refusals[worker.name] = outcome
    options.sort(key=partial(_score, workload, framework), reverse=True)
    if undecided:  # a worker that has yet to answer may be free, so evict nobody and say nothing
        free = [option for option in options if option.plan.mode is Mode.START]
        return _choose(workload, free, now) or UNDECIDED
    full = {
        worker: target
        for worker, target in eligible.items()
        if worker.name in refusals and refusals[worker.name].code is Code.NO_CAPACITY
    }
    return (
        _choose(workload, options, now)
        or (quota.mode is Mode.START and _queue_on_worker(workload, quota.assignment, full))
        or (workload.may_hold and _hold(workload, quota.assignment, full))
        or diagnose({worker.name: refusals[worker.name] for worker in workers})
    )


def target_on(
    worker: WorkerInfo, workload: QueuedWorkload, framework: Framework
) -> Target | Status | None:
    """A Status here is one that no eviction could cure. None if the worker's quota is unknown."""
    refusal = first_refusal(framework.filter, workload.requests.constraints, worker.status)
    return refusal or worker.target(workload.info, workload.queue)


def might_preempt(workload: QueuedWorkload, worker: WorkerInfo, target: Target | None) -> bool:
    """True if the worker might evict something as soon as it gets a copy."""
    if target:
        return worker.cluster.queue_config.cluster_queues[target.queue].may_preempt
    return any(h.priority < workload.info.priority for h in worker.cluster.holders.values())


def _score(workload: QueuedWorkload, framework: Framework, option: _Option) -> list[float]:
    assignment = option.plan.workers[option.worker.name]
    return [score(workload, option.worker, assignment) for score in framework.score]


def _dry_run(
    workload: QueuedWorkload,
    worker: WorkerInfo,
    target: Target | None,
    framework: Framework,
    now: float,
) -> Plan | Status:
    """What would have to happen for the job to run on this worker."""
    local, remote = framework.handle.local, worker.cluster
    required: tuple[Victim, ...] = ()
    for required_victims in framework.required_victims:
        if isinstance(found := required_victims(workload, worker, target), Status):
            return found
        required += tuple(found)
    request = QuotaRequest(target.requests, target.queue, workload.info.rank) if target else None
    ignored = [*_keys(required), *(remote.ignored_by(request) if request else ())]
    with local.without(_keys(required)), remote.without(ignored):
        quota = _local_quota(workload, local, worker, request, now)
        if quota is None:
            return Status(Code.UNSCHEDULABLE, "quota", "cannot be cleared within the queue's quota")
        assignment, for_quota = quota
        with remote.without(_keys(for_quota)):
            there = assign_quota.find(remote, request, now) if request else None
            if isinstance(there, Status):
                assert request
                return _no_capacity(there, remote, request.queue)
    victims, worker_victims = required + for_quota, there.victims if there else ()
    if victims and target is None and worker.ruled_out.is_on_trial(workload.info):
        message = "has refused it before, so nobody is evicted for another try"
        return Status(Code.UNSCHEDULABLE, "quota", message)
    mode = Mode.PREEMPT if victims else Mode.PREEMPT_ON_WORKER if worker_victims else Mode.START
    workers = {worker.name: there.assignment if there else None}
    return Plan(mode, assignment, workers, victims, worker_victims)


def _local_quota(
    workload: QueuedWorkload,
    local: ClusterState,
    worker: WorkerInfo,
    there: QuotaRequest | None,
    now: float,
) -> tuple[Assignment | None, tuple[Victim, ...]] | None:
    if workload.info.reservation:
        return None, ()
    # Best are victims that also free the worker. Failing that, the worker must preempt as well.
    found = assign_quota.find(local, workload.request, now)
    if there and isinstance(found, Preemption) and found.victims:
        assigned = {key for keys in worker.assigned.values() for key in keys}
        on_worker = OnWorker(worker.cluster, there, assigned)
        both = assign_quota.find(local, workload.request, now, on_worker)
        found = both if isinstance(both, Preemption) else found
    return found if isinstance(found, Preemption) else None


def _no_capacity(status: Status, remote: ClusterState, queue: str) -> Status:
    for fr, units in status.missing or ():
        needed, free = (format_units(fr[1], n) for n in (units, remote.quota[queue].available(fr)))
        message = f"needs {needed} {fr[1]}"
        return Status(Code.NO_CAPACITY, status.plugin, message, detailed=f"{message}, {free} free")
    return Status(Code.NO_CAPACITY, status.plugin, "is full")


def _keys(victims: Sequence[Victim]) -> list[str]:
    return [victim.info.key for victim in victims]


def _choose(workload: QueuedWorkload, best_first: Sequence[_Option], now: float) -> Plan | None:
    """The best worker with free capacity, or else the one where preemption costs least."""
    if not best_first:
        return None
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
        for worker, target, _ in best_first
        if target or worker.turnover != workload.backed_off[worker.name]
    )
    return replace(chosen, fallbacks=tuple(n for n in fallbacks if n not in chosen.workers))


def _cost(option: _Option, now: float) -> tuple[bool, search.Cost]:
    return option.target is None, search.cost(option.plan.victims + option.plan.worker_victims, now)


def _nominate_several(workload: QueuedWorkload, best_first: Sequence[_Option]) -> Plan:
    """Copies that might preempt go out one at a time, or each worker would evict for the job."""
    safe = [o for o in best_first if not might_preempt(workload, o.worker, o.target)]
    workers = dict.fromkeys(option.worker.name for option in safe or best_first[:1])
    return replace(best_first[0].plan, workers=workers)


def _queue_on_worker(
    workload: QueuedWorkload, assignment: Assignment | None, full: _Targets
) -> Plan | None:
    contested = {
        w: target for w, target in full.items() if target and w.has_own_backlog(target.queue)
    }
    held = _hold(workload, assignment, contested)
    return replace(held, mode=Mode.QUEUE_ON_WORKER) if held else None


def _hold(workload: QueuedWorkload, assignment: Assignment | None, among: _Targets) -> Plan | None:
    """Hold the worker that is nearest to fitting it, of those that no earlier job waits for."""

    def nearness(worker: WorkerInfo, target: Target) -> tuple[bool, bool, float]:
        queue, usage = worker.cluster.quota[target.queue], target.when_empty.usage
        shares = (ratio(queue.available(fr), units) for fr, units in usage.items() if units)
        preferred = cluster_affinity.prefers(workload.requests.constraints, worker.status)
        return worker.name in workload.nominated, preferred, min(shares, default=1)

    unheld = [
        (worker, target)
        for worker, target in among.items()
        if target and not worker.cluster.has_assumed_ahead_of(workload.info.rank)
    ]
    if not unheld:
        return None
    worker, target = max(unheld, key=lambda pair: nearness(*pair))
    return Plan(Mode.HOLD, assignment, {worker.name: target.when_empty})
