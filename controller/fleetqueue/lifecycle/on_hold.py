"""A StatefulSet at zero replicas keeps its Workload, with any hold or priority set on it."""

from collections.abc import Sequence

from fleetqueue.api.actions import Action
from fleetqueue.lifecycle import remaining_pods
from fleetqueue.multikueue import dispatch
from fleetqueue.nodes.model import PodInfo
from fleetqueue.workload.model import ON_HOLD, Workload
from fleetqueue.workload.status import StatusUpdate

_MESSAGE = "Its StatefulSet is scaled to zero"


def decide(
    workload: Workload, fleet: dispatch.Fleet, pods: Sequence[PodInfo], now: float
) -> list[Action]:
    """Gives the quota back once the pods have gone, and keeps the Workload out of its queue."""
    update = StatusUpdate(workload, now)
    if workload.is_reserved:
        if not workload.is_stopping:
            update.evict("ScaledToZero", _MESSAGE)
            return [*update.write()]
        if (waiting := dispatch.await_stop(workload, fleet, now)) is not None:
            return waiting
        if pods:
            wake = remaining_pods.report(update, pods)
            return [*update.write(), *wake]
        update.release()
    update.await_replacements(False)
    update.wait(ON_HOLD, _MESSAGE)
    return [*update.write()]


def lift(update: StatusUpdate) -> None:
    """For a Workload whose owner is not at zero."""
    if update.workload.is_on_hold:
        update.wait("Pending", "Its StatefulSet has replicas again")
