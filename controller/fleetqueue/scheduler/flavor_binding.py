"""The flavor that a manager charges is the flavor of that name on the worker.

A flavor that no worker of the queue has stands for all of theirs.
"""

from collections.abc import Collection
from functools import lru_cache

from fleetqueue.api.objects import Json
from fleetqueue.nodes import filters
from fleetqueue.nodes.model import accelerators
from fleetqueue.scheduler.cache import ClusterState
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.status import Code, Status
from fleetqueue.scheduler.workers import Statuses, WorkerStatus
from fleetqueue.workload.binding import Binding, Bound

PLUGIN = "flavor"


def binding_of(admission: Json, workers: Collection[WorkerStatus] | Statuses) -> Binding:
    found = []
    for bound in _charged(admission):
        fr = bound.flavor, bound.resource
        for worker in workers:
            if worker.awaited or fr in (worker.flavors or ()):
                found.append(bound)
                break
    return tuple(found)


def refusal(binding: Binding, worker: WorkerStatus) -> Status | None:
    for bound in binding if worker.flavors is not None else ():
        if (bound.flavor, bound.resource) not in (worker.flavors or ()):
            return Status(Code.UNSCHEDULABLE, PLUGIN, f"has no flavor {bound.flavor}", never=True)
    return None


def mismatch(workload: QueuedWorkload, worker: WorkerStatus) -> Status | None:
    """As far as the worker's flavors tell, for a dispatcher that does not look at its queues."""
    if lacking := refusal(workload.binding, worker):
        return lacking
    pods = {pod_set.name: pod_set.pod for pod_set in workload.requests.pod_sets}
    for pod_set, resource, flavor in workload.binding:
        spec = (worker.flavors or {}).get((flavor, resource))
        if spec and (cause := filters.mismatch(pods[pod_set], flavor, spec)):
            return Status(Code.UNSCHEDULABLE, "quota", f"has no flavor for it: {cause}", never=True)
    return None


def variants(
    workload: QueuedWorkload, local: ClusterState, workers: Collection[WorkerStatus] | Statuses
) -> list[QueuedWorkload]:
    """The Workload in each choice of flavors that matters to the workers, the preferred first."""
    if workload.info.reservation:
        return [workload]
    choices = local.choices(workload.request.smallest)
    bindings = [binding_of(choice.admission, workers) for choice in choices.possible]
    if len(set(bindings)) <= 1:
        is_new = bindings and bindings[0] != workload.binding
        return [workload._replace(binding=bindings[0]) if is_new else workload]
    avoids_borrowing = choices.spec.flavor_fungibility.when_can_borrow == "TryNextFlavor"
    # Counted with its own assumed quota, a plan would rank lower for being chosen, and flip.
    with local.without(local.ignored_by(workload.request)):
        depths = [choices.queue.borrowing_depth(choice.usage) for choice in choices.possible]
    found = [
        workload._replace(
            requests=workload.requests.bound_to(_charged(choice.admission)),
            binding=binding,
            preference=(depths[position] * avoids_borrowing, position),
        )
        for position, (choice, binding) in enumerate(zip(choices.possible, bindings, strict=True))
    ]
    return sorted(found, key=lambda variant: variant.preference)


def _charged(admission: Json) -> Binding:
    found: Binding = ()
    for assignment in admission.get("podSetAssignments", ()):
        found += _bounds(assignment["name"], tuple((assignment.get("flavors") or {}).items()))
    return found


@lru_cache(maxsize=1024)
def _bounds(pod_set: str, flavors: tuple[tuple[str, str], ...]) -> Binding:
    """A flavor's accelerators speak for it, since a worker may group its resources differently."""
    found: list[Bound] = []
    for flavor in sorted({name for _, name in flavors}):
        resources = sorted(each for each, name in flavors if name == flavor)
        found += (Bound(pod_set, each, flavor) for each in accelerators(resources) or resources[:1])
    return tuple(found)
