"""The Workload, as a typed view over its JSON. A copy on a worker is a type of its own."""

from enum import StrEnum
from math import inf
from typing import Any, Self

from fleetqueue.api import conditions, names, objects
from fleetqueue.api.conditions import ADMITTED, DEACTIVATION_TARGET, EVICTED, FINISHED, State
from fleetqueue.api.objects import Json, dig
from fleetqueue.api.times import parse_time
from fleetqueue.api.topology_assignment import TopologyAssignment, assignments_in, is_delayed
from fleetqueue.api.versions import spelling

UNSCHEDULABLE = "Unschedulable"
"""The condition of a Workload that no wait will help."""
PODS_READY = "PodsReady"
PODS_READY_TIMEOUT = "PodsReadyTimeout"
PODS_PENDING = "PodsPending"
"""Present only while it has something to say about why a pod of an admitted job does not run."""
START_FAILED = "StartFailed"
WAITING_FOR_NODES = "WaitingForNodes"
"""Present only while it holds quota, and is not admitted until nodes have been added for it."""
WAITING_FOR_PODS = "WaitingForPods"
WAITING_FOR_REPLACEMENTS = "WaitingForReplacementPods"
ON_HOLD = "OnHold"
"""Why a Workload whose owner is scaled to zero has no quota."""
PODS_STUCK = "PodsStuckTerminating"
FENCED = "Fenced"
"""On a copy, this says that its worker will fence it; on the manager, that the winner said so."""
PODS_NOT_STARTED = State(False, "WaitForStart", "Not all pods are ready or succeeded")
OUT_OF_TIME = "MaximumExecutionTimeExceeded", "exceeding the maximum execution time"

REQUEUE, FENCE, WAIT = ON_WORKER_LOST = ("Requeue", "Fence", "Wait")

FIXED_WHILE_RESERVED = ("podSets", "queueName", "maximumExecutionTimeSeconds")

SLICE_REPLACED = "WorkloadSliceReplaced"

GROUP_UID = "pod-group"
"""A pod group outlives any of its Pods. Its Workload has its name, which tells it from others."""


def first_workload_of(pod: Json) -> str | None:
    """The name of the Workload that a pod runs for. For an elastic job, that is its first slice."""
    marks = objects.annotations_of(pod)
    return marks.get(names.SLICE_NAME_ANNOTATION) or marks.get(names.WORKLOAD_ANNOTATION)


class Phase(StrEnum):
    PENDING = "Pending"
    RESERVED = "QuotaReserved"
    """It has quota, and waits for an admission check, such as MultiKueue's."""
    ADMITTED = "Admitted"
    STOPPING = "Stopping"
    """It has been evicted, and keeps its quota until its job has stopped."""
    FINISHED = "Finished"


class AnyWorkload:
    """What can be read from either type. It is never changed in place, except by `StatusUpdate`."""

    __slots__ = ("_obj",)

    def __init__(self, obj: Json) -> None:
        self._obj = obj

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._obj == other._obj

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._obj})"

    @property
    def stored(self) -> Json:
        """The JSON to write."""
        return self._obj

    # Metadata

    @property
    def metadata(self) -> Json:
        metadata: Json = self._obj["metadata"]
        return metadata

    @property
    def key(self) -> str:
        return objects.key_of(self._obj)

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def namespace(self) -> str:
        return objects.namespace_of(self._obj)

    @property
    def uid(self) -> str:
        return str(self.metadata["uid"])

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.get("labels") or {}

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.get("annotations") or {}

    @property
    def has_finalizer(self) -> bool:
        return names.IN_USE_FINALIZER in objects.finalizers_of(self._obj)

    @property
    def is_deleting(self) -> bool:
        return objects.is_deleting(self._obj)

    @property
    def is_copy(self) -> bool:
        """True if a manager has sent it."""
        return names.ORIGIN_LABEL in self.labels

    @property
    def owners(self) -> list[Json]:
        return self.metadata.get("ownerReferences") or []

    @property
    def reference(self) -> Json:
        """An owner reference to it."""
        typed = {"apiVersion": self._obj["apiVersion"], "kind": self._obj["kind"]}
        return typed | {"name": self.name, "uid": self.uid}

    @property
    def controller(self) -> Json | None:
        """The owner reference to its job."""
        return objects.controller_of(self._obj)

    @property
    def owner_uid(self) -> str | None:
        """The job that it belongs to, or belonged to before it was orphaned."""
        if self.owners and names.GROUP_WORKLOAD_ANNOTATION in self.annotations:
            return GROUP_UID
        return dig(self.controller, "uid") or self.labels.get(names.JOB_UID_LABEL)

    @property
    def on_worker_lost(self) -> str | None:
        """A value that is not understood counts as Wait, which neither stops nor repeats a job."""
        value = self.annotations.get(names.ON_WORKER_LOST_ANNOTATION)
        return value if value is None or value in ON_WORKER_LOST else WAIT

    @property
    def fence_seconds(self) -> int | None:
        """How long after the manager falls silent the worker is to stop the job."""
        text = self.annotations.get(names.FENCE_ANNOTATION, "")
        return int(text) if text.isdecimal() else None

    # The slices of an elastic job

    @property
    def is_slice(self) -> bool:
        return names.SLICE_NAME_ANNOTATION in self.annotations

    @property
    def slice_name(self) -> str:
        """The name of its job's first Workload."""
        return self.annotations.get(names.SLICE_NAME_ANNOTATION, self.name)

    @property
    def origin_uid(self) -> str:
        """The UID of its job's first Workload."""
        return self.annotations.get(names.FIRST_SLICE_UID_ANNOTATION) or self.uid

    @property
    def replaces(self) -> str | None:
        """The key of the slice before it."""
        key = self.annotations.get(names.REPLACEMENT_ANNOTATION)
        return None if key == self.key else key

    @property
    def is_replaced(self) -> bool:
        end = self.true_state(FINISHED)
        return end is not None and end.reason == SLICE_REPLACED

    @property
    def started_with(self) -> int | None:
        """How many pods its job had when it was started, if that has grown since."""
        text = self.annotations.get(names.STARTED_WITH_ANNOTATION, "")
        return int(text) if text.isdecimal() and len(text) < 10 else None

    @property
    def running_since(self) -> float:
        """When it was admitted or, if its job has grown since, when that was."""
        admitted, text = self.since(ADMITTED), self.annotations.get(names.STARTED_AT_ANNOTATION, "")
        return min(int(text), admitted) if text.isdecimal() and len(text) < 12 else admitted

    @property
    def has_shrunk(self) -> bool:
        assignments = dig(self.admission, "podSetAssignments") or ()
        sizes = self.sizes if assignments else {}
        return any(each.get("count", 0) > sizes.get(each["name"], inf) for each in assignments)

    def has_pod(self, pod: Json) -> bool:
        """A pod names the Workload that it was started on, which may have been replaced since."""
        return first_workload_of(pod) == self.slice_name

    # Spec

    @property
    def spec(self) -> Json:
        spec: Json = self._obj["spec"]
        return spec

    @property
    def pod_sets(self) -> list[Json]:
        pod_sets: list[Json] = self.spec["podSets"]
        return pod_sets

    @property
    def sizes(self) -> dict[str, int]:
        """How many pods each pod set asks for."""
        return {pod_set["name"]: pod_set["count"] for pod_set in self.pod_sets}

    @property
    def local_queue(self) -> str:
        """The key of its LocalQueue."""
        return objects.join_key(self.namespace, self.spec.get("queueName", ""))

    @property
    def priority(self) -> int:
        return int(self.spec.get("priority", 0))

    @property
    def is_active(self) -> bool:
        return self.spec.get("active", True) is True

    # Status

    @property
    def status(self) -> Json:
        return self._obj.get("status") or {}

    def is_true(self, condition: str) -> bool:
        return conditions.is_true(self._obj, condition)

    def state_of(self, condition: str) -> State | None:
        return conditions.state_of(self._obj, condition)

    def true_state(self, condition: str) -> State | None:
        """What the condition says, if it is true."""
        state = conditions.state_of(self._obj, condition)
        return state if state and state.holds else None

    def since(self, condition: str) -> float:
        return conditions.since(self._obj, condition)

    @property
    def admission(self) -> Json | None:
        return self.status.get("admission")

    @property
    def cluster_queue(self) -> str | None:
        """The ClusterQueue in which it has reserved quota."""
        admission = self.admission
        return admission.get("clusterQueue") if admission else None

    @property
    def checks(self) -> list[Json]:
        return self.status.get("admissionChecks") or []

    @property
    def winner(self) -> str | None:
        """The worker that runs its job."""
        return self.status.get("clusterName")

    @property
    def nominees(self) -> list[str]:
        return self.status.get("nominatedClusterNames") or []

    @property
    def reclaimable_pods(self) -> dict[str, int]:
        """How many pods of each pod set are done and need no replacement."""
        listed = self.status.get("reclaimablePods") or ()
        return {entry["name"]: max(entry["count"], 0) for entry in listed}

    @property
    def pods_left(self) -> dict[str, int]:
        done = self.reclaimable_pods
        return {name: max(size - done.get(name, 0), 0) for name, size in self.sizes.items()}

    @property
    def admitted_sizes(self) -> dict[str, int]:
        """The sizes of the pod sets that were admitted in part."""
        asked = {p["name"]: p["count"] for p in self.pod_sets if p.get("minCount")}
        assignments = dig(self.admission, "podSetAssignments") if asked else None
        return {
            each["name"]: each["count"]
            for each in assignments or ()
            if 0 < each.get("count", 0) < asked.get(each["name"], 0)
        }

    @property
    def topology_assignments(self) -> dict[str, TopologyAssignment]:
        return assignments_in(self.admission or {})

    @property
    def awaits_topology(self) -> bool:
        """True if this cluster has yet to choose its domains."""
        return not self.winner and is_delayed(self.admission or {})

    # What these add up to

    @property
    def phase(self) -> Phase:
        if self.is_finished:
            return Phase.FINISHED
        if not self.is_reserved:
            return Phase.PENDING
        if self.is_true(EVICTED):
            return Phase.STOPPING
        return Phase.ADMITTED if self.is_true(ADMITTED) else Phase.RESERVED

    @property
    def is_finished(self) -> bool:
        return self.is_true(FINISHED)

    @property
    def is_reserved(self) -> bool:
        """True if it has a quota reservation. A finished Workload keeps it, as a record."""
        return self.cluster_queue is not None

    @property
    def is_stopping(self) -> bool:
        return self.is_reserved and self.is_true(EVICTED)

    @property
    def can_be_evicted(self) -> bool:
        return self.phase in (Phase.RESERVED, Phase.ADMITTED)

    @property
    def is_stuck(self) -> bool:
        """True if it waits for pods that are past their grace period."""
        state = self.state_of(WAITING_FOR_PODS)
        return state is not None and state.reason == PODS_STUCK

    @property
    def is_out_of_time(self) -> bool:
        """True if it has been deactivated for its time limit, or is about to be."""
        states = filter(None, map(self.true_state, (DEACTIVATION_TARGET, EVICTED)))
        return any(s.reason.removeprefix("DeactivatedDueTo") == OUT_OF_TIME[0] for s in states)

    @property
    def is_wanted(self) -> bool:
        """False once it is finished, deleted, deactivated or about to be deactivated."""
        ended = self.is_deleting or self.is_finished or self.is_true(DEACTIVATION_TARGET)
        return self.is_active and not ended

    @property
    def may_run(self) -> bool:
        return self.phase is Phase.ADMITTED and self.is_wanted

    @property
    def is_waiting(self) -> bool:
        """True if it is in its queue: pending, and neither in back-off nor without pods."""
        if self.is_reserved or dig(self._obj, "status", "requeueState", "requeueAt"):
            return False
        return self.is_wanted and not (self.is_true(WAITING_FOR_REPLACEMENTS) or self.is_on_hold)

    @property
    def is_on_hold(self) -> bool:
        state = self.state_of(conditions.QUOTA_RESERVED)
        return state is not None and state.reason == ON_HOLD

    # Changed versions

    def with_metadata(self, **fields: Any) -> Self:
        return type(self)(objects.with_metadata(self._obj, **fields))

    def with_annotations(self, more: dict[str, str]) -> Self:
        return self.with_metadata(annotations=self.annotations | more)

    def without_finalizer(self) -> Self:
        return type(self)(objects.without_finalizer(self._obj, names.IN_USE_FINALIZER))

    def with_spec(self, **fields: Any) -> Self:
        """A field that is None is removed."""
        spec = {key: value for key, value in (self.spec | fields).items() if value is not None}
        return type(self)(self._obj | {"spec": spec})

    def with_status(self, status: Json) -> Self:
        return type(self)(self._obj | {"status": status})


class Workload(AnyWorkload):
    """A Workload of this cluster. It is read in either version's spelling, and stored in both."""

    __slots__ = ()

    def __init__(self, obj: Json) -> None:
        self._obj = spelling.current(obj)

    @property
    def stored(self) -> Json:
        return spelling.both(self._obj)

    @property
    def attempt(self) -> str:
        """Names the present reservation, so that a copy for an earlier one can be told apart."""
        return f"{self.origin_uid}/{self.evictions}"

    @property
    def submission(self) -> str:
        """Names its job in the workers' records."""
        return self.annotations.get(names.SUBMISSION_ANNOTATION, self.origin_uid).partition("/")[0]

    @property
    def is_restored(self) -> bool:
        """True if a backup tool has created its job, under a new UID."""
        stamp = self.annotations.get(names.SUBMISSION_ANNOTATION, "")
        return stamp.split("/")[3:] == [names.RESTORED]

    @property
    def submitted_at(self) -> float:
        """When its job was created."""
        try:
            return parse_time(self.annotations[names.SUBMITTED_ANNOTATION].partition("/")[0])
        except (KeyError, ValueError):
            return parse_time(self.metadata["creationTimestamp"])

    @property
    def evictions(self) -> int:
        counted = dig(self._obj, "status", "schedulingStats", "evictions") or ()
        return sum(entry["count"] for entry in counted)

    @property
    def users_job(self) -> Json | None:
        """Enough of it to put an Event on. A copy has none: its user looks at the manager."""
        owner = self.controller
        if owner is None or self.is_copy:
            return None
        metadata = {"name": owner["name"], "namespace": self.namespace, "uid": owner["uid"]}
        # An Event's name comes from its content and this, so each reservation gets its own.
        metadata["generation"] = self.attempt
        return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "metadata": metadata}


class WorkloadCopy(AnyWorkload):
    """A manager's copy on a worker, which may run Kueue. It is stored as it was read."""

    __slots__ = ()

    @property
    def attempt(self) -> str | None:
        """The `attempt` of the Workload that it was made for. Kueue's copies name none."""
        return self.annotations.get(names.ATTEMPT_ANNOTATION)

    @property
    def submission(self) -> str:
        """That of the Workload that it was made for. Empty for Kueue's copies."""
        stamp = self.annotations.get(names.SUBMISSION_ANNOTATION, self.attempt or "")
        return stamp.partition("/")[0]

    def with_priority_of(self, workload: Workload) -> Self:
        spec = workload.stored["spec"]
        fields = "priority", "priorityClassRef", *spelling.OLD_PRIORITY_FIELDS
        return self.with_spec(**{field: spec.get(field) for field in fields})
