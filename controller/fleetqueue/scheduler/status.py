"""Why a Workload cannot be admitted, and which events may change that answer."""

from collections.abc import Collection
from enum import StrEnum, auto
from typing import NamedTuple

from fleetqueue.workload.info import FlavorResource


class Code(StrEnum):
    NO_CAPACITY = auto()
    """It would fit if other Workloads ended."""
    UNSCHEDULABLE = auto()
    """Something other than free capacity is missing."""
    WAIT = auto()
    """The cause may pass by itself. A worker that is already nominated stays so meanwhile."""


class ClusterEvent(StrEnum):
    """A change that may help a refused Workload. A change to the queues always retries it."""

    WORKER_STATUS = auto()
    """A worker or its queues have changed. That can alter any answer, so it too retries all."""
    QUOTA_FREED = auto()
    """Quota on this cluster has been freed, or could now be freed by preemption."""
    WORKER_WORKLOADS = auto()
    """A Workload has taken or released quota on a worker."""
    PODS_READY = auto()
    NODES = auto()
    """A node of this cluster has changed, or a pod has come to one or left it."""


ANY_EVENT = frozenset(ClusterEvent)
_ANY_BUT_NODES = ANY_EVENT - {ClusterEvent.NODES}


class Status(NamedTuple):
    code: Code
    plugin: str
    message: str
    """Empty if there is nothing to tell the user yet. About a worker, it follows its name.

    It is stored on every Workload of an equivalence class, so it has no figure that often changes.
    """
    events: frozenset[ClusterEvent] = _ANY_BUT_NODES
    reason: str = "Pending"
    """The reason of the QuotaReserved condition."""
    detailed: str = ""
    """The message with current figures. Only the fleet view shows that."""
    missing: Collection[tuple[FlavorResource, int]] | None = None
    """Amounts of quota that are not available. It cannot fit until one of them is."""
    cause: str = ""
    """If no flavor suits the Workload: the message without its introduction."""
    avoided_by: frozenset[str] = frozenset()
    """The selectors that refuse the job for its labels. Others of its class may still fit."""
    by_other_jobs: bool = False
    """True if other Workloads are the cause, as with NO_CAPACITY, and would be for a larger one."""
    never: bool = False
    """True if waiting cannot help: the job, the queues or the nodes must be changed."""
    preempts_at: float | None = None
    """When its victims will have had their minimum run time, if it waits only for that."""

    @property
    def is_transient(self) -> bool:
        """True if it comes and goes as other Workloads start and end."""
        return self.code is Code.NO_CAPACITY or self.by_other_jobs


UNDECIDED = Status(Code.WAIT, "", "")
BACKFILL = "backfill"
"""The `plugin` of a refusal for the sake of a reservation."""


def internal_error(error: Exception) -> Status:
    cause = f"The scheduler failed on it ({type(error).__name__})"
    message = f"{cause}; the operator's log has the details"
    return Status(Code.UNSCHEDULABLE, "", message, reason="Inadmissible")
