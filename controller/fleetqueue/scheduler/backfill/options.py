"""The ways in which a waiting Workload could run, whatever else runs now."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.scheduler import flavor_binding, select_worker
from fleetqueue.scheduler.cache import ClusterState
from fleetqueue.scheduler.flavor_assigner import Choices
from fleetqueue.scheduler.framework import Framework
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.plugins import cluster_affinity, failed_start
from fleetqueue.scheduler.preemption.min_run_time import ROUNDING_SECONDS
from fleetqueue.scheduler.requests import QuotaRequest
from fleetqueue.scheduler.status import Status
from fleetqueue.scheduler.workers import WorkerInfo
from fleetqueue.workload.info import Usage, WorkloadInfo

LOCAL = ""
"""The name of the scheduler's own cluster."""
_WEAKEST_FIRST = ("Never", "LowerPriority", "LowerOrNewerEqualPriority")


class Need(NamedTuple):
    """What a Workload would take of one cluster, in one choice of flavors."""

    cluster: str
    queue: str
    usage: Usage
    groups: Sequence[PodGroup]
    checked: Sequence[PodGroup]
    """Those of its pods that must fit, because no autoscaler would add a node for them."""


class Option(NamedTuple):
    needs: Sequence[Need]
    """Of this cluster, and then of the worker if that can be read."""
    worker: str | None = None
    is_prompt: bool = True
    """False if the job does not start when it gets these, so that its limit does not run yet."""


class Contender(NamedTuple):
    info: WorkloadInfo
    queue: str
    options: Sequence[Option]
    """The preferred first."""
    preempts: str
    """Its policy towards the other Workloads of its ClusterQueue."""
    is_strict: bool
    """True if its queue has promised that no later job delays it."""
    min_run_time: float = 0
    """The longest that a job of its queue may be protected from it, here or on a worker."""

    @property
    def limit(self) -> float:
        return self.info.limit if all(each.is_prompt for each in self.options) else math.inf


def contender(
    workload: QueuedWorkload,
    workers: Mapping[str, WorkerInfo],
    framework: Framework,
    *,
    smallest: bool,
) -> Contender:
    """With partial admission it waits for its `smallest` size, but may take any."""
    queue = framework.handle.local.queue_config.cluster_queues[workload.queue]
    found = list(_options(workload, workers, framework, smallest))
    # Each cluster preempts only for its own quota, so it is sure only of what all of them would do.
    there = {(need.cluster, need.queue) for option in found for need in option.needs[1:]}
    queues = [workers[name].cluster.queue_config.cluster_queues[q] for name, q in there]
    policies = [each.spec.preemption.within_cluster_queue for each in (queue, *queues)]
    if not failed_start.may_preempt(workload.requests.constraints):
        policies.append("Never")
    policy = min(policies, key=_WEAKEST_FIRST.index)
    protected = max(each.min_run_time for each in (queue, *queues))
    protected += ROUNDING_SECONDS if protected else 0
    return Contender(workload.info, workload.queue, found, policy, queue.backfills, protected)


def _options(
    workload: QueuedWorkload, known: Mapping[str, WorkerInfo], framework: Framework, smallest: bool
) -> Iterator[Option]:
    local = framework.handle.local
    config = local.queue_config
    checks = [rule.name for rule in config.cluster_queues[workload.queue].spec.checks]
    if workload.queue not in framework.handle.dispatched_queues:
        for need in _needs(LOCAL, local, workload.request, smallest):
            yield Option((need,), None, not checks)
        return
    workers = [known[name] for name in config.workers_of(workload.queue)]
    variants = flavor_binding.variants(workload, local, [worker.status for worker in workers])
    workers.sort(
        key=lambda w: not cluster_affinity.prefers(workload.requests.constraints, w.status)
    )
    charges = [(each, _needs(LOCAL, local, each.request, smallest)) for each in variants]
    for worker in workers:
        for variant, here in charges:
            target = select_worker.target_on(worker, variant, framework)
            if isinstance(target, Status) or any(
                isinstance(required(variant, worker, target), Status)
                for required in framework.required_victims
            ):
                continue
            if target is None:
                yield from (Option((need,), worker.name, False) for need in here)
                continue
            request = QuotaRequest(target.requests, target.queue, workload.info.rank)
            theirs = worker.cluster.queue_config.cluster_queues[target.queue].spec.checks
            is_prompt = len(checks) == 1 and not theirs
            for there in _needs(worker.name, worker.cluster, request, smallest):
                yield from (Option((need, there), worker.name, is_prompt) for need in here)


def _needs(name: str, cluster: ClusterState, request: QuotaRequest, smallest: bool) -> list[Need]:
    least, nodes = cluster.attainable(request.smallest), cluster.nodes
    if isinstance(least, Status):
        return []
    if request.slack and not smallest:
        whole = cluster.choices(request)
        flavors = ({fr[0] for fr in choice.usage} for choice in least)
        least = [whole.choice(_flavors_among(whole, names)) for names in flavors]
    return [
        Need(name, request.queue, c.usage, nodes.groups(c), nodes.checked(c))
        if nodes
        else Need(name, request.queue, c.usage, (), ())
        for c in least
    ]


def _flavors_among(choices: Choices, names: set[str]) -> tuple[str, ...]:
    return tuple(max(p.options, key=lambda o: o.flavor in names).flavor for p in choices.parts)
