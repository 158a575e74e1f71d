"""What goes into the admission step, what comes out, and what a Workload is then told."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from fleetqueue.api.objects import Json
from fleetqueue.scheduler.cache import Demand
from fleetqueue.scheduler.flavor_assigner import Fit
from fleetqueue.scheduler.needs import Needs
from fleetqueue.scheduler.preemption.candidates import Victim
from fleetqueue.scheduler.queue.hints import Obstacles
from fleetqueue.workload.model import WorkloadInfo


@dataclass(frozen=True)
class Entrant:
    info: WorkloadInfo
    needs: Needs
    queue: str
    overtaken: bool = False
    """So many have passed it that it may now hold room until there is enough."""
    current: Collection[str] = ()
    """The workers that it has been nominated to."""
    shunned: Mapping[str, int] = field(default_factory=dict)
    """The workers that seemed to have room and did not take it, with their turnover then."""

    @property
    def demand(self) -> Demand:
        # A job that goes to a worker is cut down there, if at all.
        return Demand(self.needs, self.queue, self.info.rank, self.needs.delegated)


class Mode(Enum):
    START = auto()
    """There is room, or no telling: reserve quota and send the copy."""
    DISPLACE = auto()
    """Send the copy to a worker that will evict for it."""
    QUEUE_THERE = auto()
    """Send the copy to wait in a worker's queue, whose own jobs would otherwise always be first."""
    EVICT = auto()
    """Evict here, and wait for the victims to stop."""
    HOLD = auto()
    """Keep later jobs out of the room until enough of it is free."""

    @property
    def goes_ahead(self) -> bool:
        return self not in (Mode.EVICT, Mode.HOLD)


@dataclass(frozen=True)
class Plan:
    mode: Mode
    fit: Fit | None
    """Its quota here; None if it holds that already."""
    rooms: Mapping[str, Fit | None] = field(default_factory=dict)
    """The candidate workers, with its room on each where that is known."""
    victims: tuple[Victim, ...] = ()
    displaced: tuple[Victim, ...] = ()
    """Those that the worker is expected to evict."""
    passed_over: tuple[str, ...] = ()
    """Workers that could take it but have let it down, and that it cannot be raced to."""


class Waiting(NamedTuple):
    """The reason and message of QuotaReserved=False. A Workload that holds quota gives it back."""

    reason: str
    message: str
    requests: list[Json] | None = None
    workers: tuple[str, ...] = ()
    """Where room is being made for it."""


def scheduler_fault(error: Exception) -> Waiting:
    cause = f"The scheduler failed on it ({type(error).__name__})"
    return Waiting("Inadmissible", f"{cause}; the operator's log has the details")


@dataclass(frozen=True)
class Blocked:
    waiting: Waiting | None
    """None while a worker has yet to answer, which may change everything."""
    closer: Waiting | None = None
    """The same with today's figures, for the first in line."""
    could_fit: bool = False
    personal: bool = False
    """The cause is this job's labels, so the next of its shape may fare better."""
    obstacles: Obstacles | None = None
    """Set if this cluster's quota is the cause."""


@dataclass(frozen=True)
class Grant:
    fit: Fit
    workers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Offer:
    """For a Workload that holds quota: the workers to send it to, or why there are none."""

    workers: tuple[str, ...]
    message: str = ""


Verdict = Grant | Offer | Waiting
