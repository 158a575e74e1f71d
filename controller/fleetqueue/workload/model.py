"""Reading a Workload, and the small summary of it that stays in memory."""

import sys
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from fleetqueue.api import conditions, names, quantity
from fleetqueue.api.conditions import ADMITTED, EVICTED, FINISHED, State
from fleetqueue.api.objects import (
    Json,
    annotations_of,
    controller_of,
    dig,
    is_deleting,
    join_key,
    key_of,
    labels_of,
    namespace_of,
)
from fleetqueue.api.times import parse_time
from fleetqueue.workload import fencing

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
_POD_FIELDS = ("nodeSelector", "tolerations", "overhead", "resources", "runtimeClassName")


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
    shape: str
    """All that admission looks at, as JSON. Workloads of one shape share the string."""
    waiting: bool
    reservation: QuotaReservation | None
    winner: str | None
    nominees: tuple[str, ...]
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


def summarize(workload: Json, *, keeps_place: bool = False) -> WorkloadInfo:
    """`keeps_place` is for a Workload whose pods did not become ready in time."""
    metadata = workload["metadata"]
    return WorkloadInfo(
        uid=metadata["uid"],
        generation=metadata.get("generation", 0),
        local_queue=sys.intern(local_queue_of(workload)),
        rank=_rank(workload, keeps_place),
        shape=sys.intern(shape_of(workload)),
        waiting=is_waiting(workload),
        reservation=_reservation(workload),
        winner=winner_of(workload),
        nominees=tuple(nominees_of(workload)),
        job_labels=sys.intern(annotations_of(workload).get(names.JOB_LABELS_ANNOTATION, "")),
        fenced=fencing.fence_of(workload) is not None,
        avoid=annotations_of(workload).get(names.AVOID_ANNOTATION, ""),
        answer=_answer(workload),
    )


def _answer(workload: Json) -> State | None:
    if names.ORIGIN_LABEL not in labels_of(workload) or is_reserved(workload):
        return None
    return conditions.state_of(workload, conditions.QUOTA_RESERVED)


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


def _pods_left(workload: Json) -> dict[str, int]:
    done, pod_sets = reclaimable_of(workload), workload["spec"]["podSets"]
    return {p["name"]: max(p["count"] - done.get(p["name"], 0), 0) for p in pod_sets}


def shape_of(workload: Json) -> str:
    annotations, counts = annotations_of(workload), _pods_left(workload)
    shape = {
        "delegated": names.DELEGATED_ANNOTATION in annotations,
        "copy": names.ORIGIN_LABEL in labels_of(workload),
        "fence": fencing.policy_of(workload) == fencing.FENCE,
        "kind": dig(controller_of(workload), "kind"),
        "wishes": {key: annotations[key] for key in names.WISH_ANNOTATIONS if key in annotations},
        "podSets": [
            {"name": pod_set["name"], "count": counts[pod_set["name"]], "pod": _pod_shape(pod_set)}
            | ({"minCount": pod_set["minCount"]} if pod_set.get("minCount") else {})
            for pod_set in workload["spec"]["podSets"]
        ],
    }
    return orjson.dumps(shape, option=orjson.OPT_SORT_KEYS).decode()


def _pod_shape(pod_set: Json) -> Json:
    # The template is not validated by the API server, so nothing here may assume its form.
    pod = dig(pod_set, "template", "spec")
    shape = {key: dig(pod, key) for key in _POD_FIELDS}
    shape["nodeSelectorTerms"] = dig(
        pod,
        *("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"),
        "nodeSelectorTerms",
    )
    for key in ("containers", "initContainers"):
        if isinstance(containers := dig(pod, key), list):
            shape[key] = [
                {"resources": dig(c, "resources"), "restartPolicy": dig(c, "restartPolicy")}
                for c in containers
            ]
    return {key: value for key, value in shape.items() if value}


def _is_wanted(workload: Json) -> bool:
    return (
        is_active(workload)
        and not is_finished(workload)
        and not is_deleting(workload)
        and not conditions.is_true(workload, conditions.DEACTIVATION_TARGET)
    )


def _rank(workload: Json, keeps_place: bool) -> Rank:
    try:
        time, version = annotations_of(workload)[names.SUBMITTED_ANNOTATION].split("/")
        queued_at, sequence = parse_time(time), int(version)
    except (KeyError, ValueError):
        queued_at, sequence = parse_time(workload["metadata"]["creationTimestamp"]), 0
    eviction = conditions.find_true(workload, EVICTED)
    setbacks = ("AdmissionCheck",) if keeps_place else ("AdmissionCheck", PODS_READY_TIMEOUT)
    if eviction and eviction["reason"] in setbacks:
        queued_at = conditions.since(workload, EVICTED)
    return Rank(-workload["spec"].get("priority", 0), queued_at, sequence, key_of(workload))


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
    left = _pods_left(workload)
    usage: Usage = {}
    for assignment in admission["podSetAssignments"]:
        admitted = assignment.get("count") or sizes.get(assignment["name"]) or 1
        pods = min(left.get(assignment["name"], admitted), admitted)
        for slot, units in usage_of({"podSetAssignments": [assignment]}).items():
            usage[slot] = usage.get(slot, 0) + units * pods // admitted
    return usage


def _reservation(workload: Json) -> QuotaReservation | None:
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
