"""Reading a Workload, and the small summary of it that stays in memory."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fleetqueue.api import conditions, names, quantity
from fleetqueue.api.conditions import ADMITTED, EVICTED, FINISHED, State
from fleetqueue.api.objects import (
    Json,
    annotations_of,
    dig,
    is_deleting,
    join_key,
    namespace_of,
)

FlavorResource = tuple[str, str]
"""A flavor and a resource: the unit that quota is kept in."""
Usage = dict[FlavorResource, int]

PODS_READY = "PodsReady"
PODS_READY_TIMEOUT = "PodsReadyTimeout"
WAITING_FOR_PODS = "WaitingForPods"
WAITING_FOR_REPLACEMENTS = "WaitingForReplacementPods"
PODS_STUCK = "PodsStuckTerminating"
PODS_NOT_STARTED = State(False, "WaitForStart", "Not all pods are ready or succeeded")
OUT_OF_TIME = "MaximumExecutionTimeExceeded", "exceeding the maximum execution time"

_ELASTIC = f"{names.KUEUE_GROUP}/elastic-job"
_POD_SET_MARK = f"{names.KUEUE_GROUP}/podset-"
_TOPOLOGY_REQUESTS = {"required", "preferred", "unconstrained", "podSetSliceRequiredTopology"}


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
    """Its pods are. Known only where the configuration waits for that."""
    stuck: bool = False
    """It is stopping, but nobody can tell when its last pods will have gone."""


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
    """As JSON; only for a job that goes to a worker."""
    avoid: str = ""
    fenced: bool = False
    """It is a copy that must stop if its manager falls silent."""
    answer: State | None = field(default=None, compare=False)
    """For a copy: why it has no quota. The worker's own scheduler wrote that, so it is no news."""

    @property
    def key(self) -> str:
        return self.rank.key

    @property
    def priority(self) -> int:
        return -self.rank.negated_priority

    @property
    def workers(self) -> tuple[str, ...]:
        return (self.winner,) if self.winner else self.nominees


def local_queue_of(workload: Json) -> str:
    return join_key(namespace_of(workload), workload["spec"].get("queueName", ""))


def cluster_queue_of(workload: Json) -> str | None:
    """The ClusterQueue in which it has reserved quota."""
    name: str | None = dig(workload, "status", "admission", "clusterQueue")
    return name


def winner_of(workload: Json) -> str | None:
    name: str | None = dig(workload, "status", "clusterName")
    return name


def nominees_of(workload: Json) -> list[str]:
    return dig(workload, "status", "nominatedClusterNames") or []


def checks_of(workload: Json) -> list[Json]:
    return dig(workload, "status", "admissionChecks") or []


def is_active(workload: Json) -> bool:
    return workload["spec"].get("active", True) is True


def is_finished(workload: Json) -> bool:
    return conditions.is_true(workload, FINISHED)


def is_reserved(workload: Json) -> bool:
    return cluster_queue_of(workload) is not None


def is_stopping(workload: Json) -> bool:
    """Evicted, and still holding its quota."""
    return is_reserved(workload) and conditions.is_true(workload, EVICTED)


def is_stuck(workload: Json) -> bool:
    state = conditions.state_of(workload, WAITING_FOR_PODS)
    return state is not None and state.reason == PODS_STUCK


def is_out_of_time(workload: Json) -> bool:
    """True if it has been deactivated for its time limit, or is about to be."""
    marks = (conditions.DEACTIVATION_TARGET, conditions.EVICTED)
    reasons = {dig(conditions.find_true(workload, mark), "reason") for mark in marks}
    return not reasons.isdisjoint({OUT_OF_TIME[0], f"DeactivatedDueTo{OUT_OF_TIME[0]}"})


def may_run(workload: Json) -> bool:
    admitted = is_reserved(workload) and conditions.is_true(workload, ADMITTED)
    return admitted and _is_wanted(workload) and not is_stopping(workload)


def is_waiting(workload: Json) -> bool:
    delayed = dig(workload, "status", "requeueState", "requeueAt")
    podless = conditions.is_true(workload, WAITING_FOR_REPLACEMENTS)
    return _is_wanted(workload) and not (is_reserved(workload) or delayed or podless)


def unsupported_needs(workload: Json, job: Json | None = None) -> list[str]:
    """What it asks for that this cluster's queueing does not act on."""
    pod_sets = workload["spec"]["podSets"]
    marks = [key for p in pod_sets for key in _keys(dig(p, "template", "metadata", "annotations"))]
    requests = [key for p in pod_sets for key in _keys(p.get("topologyRequest"))]
    needs = {
        "topology-aware scheduling": not _TOPOLOGY_REQUESTS.isdisjoint(requests)
        or any(key.startswith(_POD_SET_MARK) and "topology" in key for key in marks),
        "quota for resourceClaims (DRA)": any(
            dig(p, "template", "spec", "resourceClaims") for p in pod_sets
        ),
        "elastic jobs": "true" in (annotations_of(o).get(_ELASTIC) for o in (workload, job or {})),
    }
    return [name for name, needed in needs.items() if needed]


def _keys(mapping: object) -> list[str]:
    return list(mapping) if isinstance(mapping, dict) else []


def attempt_of(workload: Json) -> str:
    """Names the present reservation, so that copies made for an earlier one can be told apart."""
    evictions = dig(workload, "status", "schedulingStats", "evictions") or ()
    return f"{workload['metadata']['uid']}/{sum(entry['count'] for entry in evictions)}"


def reclaimable_of(workload: Json) -> dict[str, int]:
    """How many pods of each pod set are done and need no replacement."""
    listed = dig(workload, "status", "reclaimablePods") or ()
    return {entry["name"]: max(entry["count"], 0) for entry in listed}


def pods_left(workload: Json) -> dict[str, int]:
    done, pod_sets = reclaimable_of(workload), workload["spec"]["podSets"]
    return {p["name"]: max(p["count"] - done.get(p["name"], 0), 0) for p in pod_sets}


def _is_wanted(workload: Json) -> bool:
    return (
        is_active(workload)
        and not is_finished(workload)
        and not is_deleting(workload)
        and not conditions.is_true(workload, conditions.DEACTIVATION_TARGET)
    )


def usage_of(admission: Json) -> Usage:
    usage: Usage = {}
    for assignment in admission["podSetAssignments"]:
        flavors = assignment.get("flavors") or {}
        for resource, amount in (assignment.get("resourceUsage") or {}).items():
            if resource in flavors:
                slot = flavors[resource], resource
                usage[slot] = usage.get(slot, 0) + quantity.parse_units(resource, amount)
    return usage


def _usage_left(workload: Json, admission: Json) -> Usage:
    sizes = {pod_set["name"]: pod_set["count"] for pod_set in workload["spec"]["podSets"]}
    left = pods_left(workload)
    usage: Usage = {}
    for assignment in admission["podSetAssignments"]:
        admitted = assignment.get("count") or sizes.get(assignment["name"]) or 1
        pods = min(left.get(assignment["name"], admitted), admitted)
        for slot, units in usage_of({"podSetAssignments": [assignment]}).items():
            usage[slot] = usage.get(slot, 0) + units * pods // admitted
    return usage


def reservation_of(workload: Json) -> QuotaReservation | None:
    admission = dig(workload, "status", "admission")
    if not admission or is_finished(workload):
        return None
    stuck = is_stuck(workload)
    return QuotaReservation(
        admission["clusterQueue"],
        _usage_left(workload, admission) if reclaimable_of(workload) else usage_of(admission),
        admitted=conditions.is_true(workload, ADMITTED),
        since=conditions.since(workload, conditions.QUOTA_RESERVED),
        stopping=stuck or is_stopping(workload) or not _is_wanted(workload),
        stuck=stuck,
        unready_checks=tuple(c["name"] for c in checks_of(workload) if c["state"] != "Ready"),
        ready=conditions.is_true(workload, PODS_READY),
    )
