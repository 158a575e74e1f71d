"""The small summary of a Workload that stays in memory. `scheduler.summary` makes it."""

import math
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from fleetqueue.api import names, quantity
from fleetqueue.api.conditions import ADMITTED, QUOTA_RESERVED, State
from fleetqueue.api.objects import Json
from fleetqueue.workload.model import PODS_READY, AnyWorkload

FlavorResource = tuple[str, str]
"""A flavor and a resource: the unit that quota is kept in."""
Usage = dict[FlavorResource, int]


@lru_cache(maxsize=4096)
def flavor_resource(flavor: str, resource: str) -> FlavorResource:
    """Always the same tuple, which a dict finds without comparing strings."""
    return flavor, resource


class Rank(NamedTuple):
    """Sorts Workloads in the order that they are served."""

    negated_priority: int
    queued_at: float
    sequence: int
    key: str


@dataclass(frozen=True, slots=True)
class QuotaReservation:
    """The quota that an unfinished Workload holds."""

    cluster_queue: str
    usage: Usage
    admitted: bool
    since: float = 0
    stopping: bool = False
    unready_checks: tuple[str, ...] = ()
    ready: bool = False
    """True once every pod is ready. Known only where the configuration waits for that."""
    stuck: bool = False
    """True if it is stopping, but nobody can tell when its last pods will have gone."""
    admission: Json = field(default_factory=dict)
    admitted_at: float = 0

    @property
    def is_pinned(self) -> bool:
        """True if it has been given topology domains."""
        listed = self.admission.get("podSetAssignments", ())
        return any("topologyAssignment" in each for each in listed)


class Role(Enum):
    CURRENT = auto()
    """The job runs, waits or has ended on it."""
    GROWTH = auto()
    """It waits to replace the current one."""
    REPLACED = auto()


class Slice(NamedTuple):
    """Of one of an elastic job's Workloads."""

    role: Role
    chain: str
    """The key of the first."""
    replaces: str
    takes_over: bool
    """True if it has been admitted, and its predecessor has yet to be finished."""
    admitted: bool
    finished: bool
    origin_uid: str
    job_uid: str | None
    job: str
    created: str
    left: dict[str, int]


@dataclass(frozen=True, slots=True)
class WorkloadInfo:
    uid: str
    generation: int
    local_queue: str
    rank: Rank
    equivalence_key: str
    """All that admission looks at, as JSON. Equivalent Workloads share the string."""
    waiting: bool
    reservation: QuotaReservation | None
    winner: str | None
    nominees: tuple[str, ...]
    kind: str = ""
    """The kind of its job."""
    job_labels: str = ""
    """The labels of its job as JSON, if that goes to a worker."""
    avoid: str = ""
    fenced: bool = False
    """True for a copy that must stop if its manager falls silent."""
    submission: str = ""
    restored: bool = False
    finished: bool = False
    limit: float = math.inf
    """From its admission until its capacity is surely free again."""
    stop_seconds: int = 0
    """The part of that which it may take to stop."""
    serves: bool = False
    """True if it never ends by itself, like a Deployment."""
    min_run_time: float = 0
    """For a copy: that of its ClusterQueue on the manager."""
    answer: State | None = field(default=None, compare=False)
    """For a copy: why it has no quota. The worker's own scheduler wrote that, so it is no news."""
    slice: Slice | None = None

    @property
    def key(self) -> str:
        return self.rank.key

    @property
    def end(self) -> float:
        """By when it has left, if it is admitted."""
        return self.reservation.admitted_at + self.limit if self.reservation else math.inf

    @property
    def priority(self) -> int:
        return -self.rank.negated_priority

    @property
    def may_have_predecessors(self) -> bool:
        """False if it names no job to come after. This spares parsing its equivalence key."""
        return names.AFTER_ANNOTATION in self.equivalence_key

    @property
    def workers(self) -> tuple[str, ...]:
        return (self.winner,) if self.winner else self.nominees


def usage_of(admission: Json) -> Usage:
    usage: Usage = {}
    for assignment in admission["podSetAssignments"]:
        flavors = assignment.get("flavors") or {}
        for resource, amount in (assignment.get("resourceUsage") or {}).items():
            if resource in flavors:
                fr = flavor_resource(flavors[resource], resource)
                usage[fr] = usage.get(fr, 0) + quantity.parse_units(resource, amount)
    return usage


def reservation_of(workload: AnyWorkload) -> QuotaReservation | None:
    admission = workload.admission
    if not admission or workload.is_finished:
        return None
    admitted = workload.is_true(ADMITTED)
    stuck, is_whole = workload.is_stuck, not (workload.reclaimable_pods or workload.has_shrunk)
    return QuotaReservation(
        admission["clusterQueue"],
        usage_of(admission) if is_whole else _usage_left(workload, admission),
        admitted=admitted,
        since=workload.since(QUOTA_RESERVED),
        stopping=stuck or workload.is_stopping or not workload.is_wanted,
        stuck=stuck,
        admission=admission,
        admitted_at=workload.running_since if admitted else 0,
        unready_checks=tuple(c["name"] for c in workload.checks if c["state"] != "Ready"),
        ready=workload.is_true(PODS_READY),
    )


def _usage_left(workload: AnyWorkload, admission: Json) -> Usage:
    sizes, left = workload.sizes, workload.pods_left
    usage: Usage = {}
    for assignment in admission["podSetAssignments"]:
        admitted = assignment.get("count") or sizes.get(assignment["name"]) or 1
        pods = min(left.get(assignment["name"], admitted), admitted)
        for fr, units in usage_of({"podSetAssignments": [assignment]}).items():
            usage[fr] = usage.get(fr, 0) + units * pods // admitted
    return usage
