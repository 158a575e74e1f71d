"""What one scheduling attempt is given, what it decides, and what the Workload is then told."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from fleetqueue.api.objects import Json
from fleetqueue.scheduler.flavor_assigner import Assignment
from fleetqueue.scheduler.preemption.candidates import Victim
from fleetqueue.scheduler.requests import QuotaRequest, Requests
from fleetqueue.workload.binding import Binding
from fleetqueue.workload.info import WorkloadInfo


class QueuedWorkload(NamedTuple):
    info: WorkloadInfo
    requests: Requests
    queue: str
    nominated: Collection[str] = ()
    backed_off: Mapping[str, int] = {}
    """The workers that seemed to have capacity and did not admit it, with their turnover then."""
    in_flight: bool = False
    """True if it already has a plan, which is being reviewed."""
    has_preempted: bool = False
    binding: Binding = ()
    """The flavors that it must get on a worker."""
    preference: tuple[int, int] = (0, 0)
    """How the queue ranks this choice of flavors: by borrowing, and then by its order."""

    @property
    def request(self) -> QuotaRequest:
        # Partial admission of a job that goes to a worker is that worker's business.
        return QuotaRequest(self.requests, self.queue, self.info.rank, self.requests.delegated)


class Mode(Enum):
    START = auto()
    """Capacity is free, or unknown: reserve quota and send the copy."""
    PREEMPT_ON_WORKER = auto()
    """Send the copy to a worker that will preempt for it."""
    QUEUE_ON_WORKER = auto()
    """Send the copy to wait in a worker's queue, whose own jobs would otherwise always be first."""
    PREEMPT = auto()
    """Evict Workloads of this cluster, and wait for them to stop."""
    HOLD = auto()
    """Keep its capacity until the pods of earlier jobs have their nodes."""

    @cached_property
    def reserves(self) -> bool:
        """True if quota is reserved now, with no wait for capacity."""
        return self not in (Mode.PREEMPT, Mode.HOLD)


class Plan(NamedTuple):
    mode: Mode
    assignment: Assignment | None
    """Its quota on this cluster; None if it has reserved that already."""
    workers: Mapping[str, Assignment | None] = {}
    """The workers to nominate, with its quota on each where that is known."""
    victims: tuple[Victim, ...] = ()
    worker_victims: tuple[Victim, ...] = ()
    """The Workloads that the worker is expected to preempt."""
    fallbacks: tuple[str, ...] = ()
    """Workers in back-off that are to be tried in turn, because each might preempt for it."""
    postponed_until: float = math.inf
    """If finite, it depends on where other pods are bound, and is a HOLD until they are."""
    review_at: float = math.inf
    """When to plan again, even if nothing has changed."""

    def postponed(self, until: float) -> "Plan":
        going = tuple(victim for victim in self.victims if victim.going)
        return self._replace(mode=Mode.HOLD, victims=going, postponed_until=until)


@dataclass(frozen=True)
class Grant:
    """Reserve this quota, and nominate these workers."""

    assignment: Assignment
    workers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Nomination:
    """For a Workload that has reserved quota: the workers to nominate, or why there are none."""

    workers: tuple[str, ...]
    message: str = ""


class Waiting(NamedTuple):
    """Set QuotaReserved=False. A Workload that has reserved quota gives it back."""

    reason: str
    message: str
    requests: list[Json] | None = None
    workers: tuple[str, ...] = ()
    """The workers on which capacity is being freed for it."""
    never: bool = False


Verdict = Grant | Nomination | Waiting


class Explanation(NamedTuple):
    """Why a Workload waits."""

    stored: str
    """The message of its verdict."""
    current: str
    """With the cause and the figures of this moment."""
