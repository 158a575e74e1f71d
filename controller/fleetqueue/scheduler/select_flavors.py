"""Chooses among the flavors that bind on workers.

`plan` is for dispatchers other than best-fit, which choose workers once the quota is reserved.
"""

from collections.abc import Mapping, Sequence

from fleetqueue.api.models.queues import ClusterQueueSpec
from fleetqueue.scheduler import assign_quota, feasibility, flavor_binding
from fleetqueue.scheduler.diagnosis import diagnose, of_flavors
from fleetqueue.scheduler.framework import Framework, first_refusal
from fleetqueue.scheduler.plan import Plan, QueuedWorkload
from fleetqueue.scheduler.preemption import search
from fleetqueue.scheduler.status import UNDECIDED, Status
from fleetqueue.scheduler.workers import WorkerInfo


def plan(
    workload: QueuedWorkload, workers: Sequence[WorkerInfo], framework: Framework, now: float
) -> Plan | Status:
    local = framework.handle.local
    variants = flavor_binding.variants(workload, local, [worker.status for worker in workers])
    job = workload.requests.constraints
    eligible = {w for w in workers if not first_refusal(framework.filter, job, w.status)}
    usable, at_once, refusals = [], [], []
    for variant in variants:
        found = feasibility.never_fits(variant, workers)
        if suitable := {worker for worker in workers if worker.name not in found}:
            usable.append(variant)
            at_once += [variant] if suitable & eligible else []
        else:
            refusals.append(found)
    if len(variants) > 1 and any(worker.status.connected is None for worker in workers):
        return UNDECIDED
    outcomes = [(v, assign_quota.plan(v, local, now)) for v in at_once or usable]
    if funded := [(variant, outcome) for variant, outcome in outcomes if isinstance(outcome, Plan)]:
        spec = local.queue_config.cluster_queues[workload.queue].spec
        count = contenders([variant for variant, _ in funded], spec)
        return cheapest([outcome for _, outcome in funded[:count]], now)
    return why_not(
        [status for _, status in outcomes if isinstance(status, Status)], refusals, workers
    )


def contenders(variants: Sequence[QueuedWorkload], spec: ClusterQueueSpec) -> int:
    """How many of the first of these may be chosen, though an earlier one needs preemption."""
    rules = spec.flavor_fungibility
    if rules.when_can_preempt == "MayStopSearch":
        return 1
    if rules.preference == "PreemptionOverBorrowing":
        return sum(variant.preference[0] == variants[0].preference[0] for variant in variants)
    return len(variants)


def cheapest(plans: Sequence[Plan], now: float) -> Plan:
    return min(plans, key=lambda p: (bool(p.victims), search.cost(p.victims, now)))


def why_not(
    here: Sequence[Status], there: Sequence[Mapping[str, Status]], workers: Sequence[WorkerInfo]
) -> Status:
    """For each choice of flavors, either the manager's quota or every worker has refused it."""
    if not there:
        return of_flavors(here, "; ")
    by_worker = {}
    for name in (worker.name for worker in workers):
        causes = [refusals[name] for refusals in there if name in refusals]
        # That it lacks one flavor says nothing, if it has another.
        telling = [cause for cause in causes if cause.plugin != flavor_binding.PLUGIN]
        if causes:
            by_worker[name] = of_flavors(telling or causes)
    return of_flavors([*here, diagnose(by_worker)], "; ")
