"""A Workload keeps its finalizer while it is the only record of an attempt, but not its quota."""

from collections.abc import Sequence

from fleetqueue.api.actions import Action, Update
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.workload.model import Workload
from fleetqueue.workload.status import StatusUpdate


def is_removed_by(actions: Sequence[Action], workload: Workload) -> bool:
    return workload.has_finalizer and any(
        isinstance(action, Update)
        and WORKLOAD.describes(action.obj)
        and key_of(action.obj) == workload.key  # and not another slice of its job
        and not Workload(action.obj).has_finalizer
        for action in actions
    )


def while_kept(workload: Workload, now: float) -> list[Action]:
    """A Workload that is being deleted would otherwise give its quota back only by going."""
    update = StatusUpdate(workload, now)
    if workload.is_reserved and not workload.is_finished:
        update.finish("OwnerNotFound", "The job was deleted or taken out of its queue")
    return [*update.write()]
