"""Workload. The operator handles it as plain JSON; this model is its schema."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from fleetqueue.api.models.common import (
    ATOMIC,
    Conditions,
    Count,
    Int32,
    Model,
    Name,
    Opaque,
    Quantity,
    ShortName,
    Time,
    Tolerations,
    checked_by,
    keyed_by,
)
from fleetqueue.api.models.multikueue import MAX_CLUSTERS, ClusterName

MAX_POD_SETS = 18


class PodSet(Model):
    """A group of identical pods."""

    model_config = checked_by(
        ("!has(self.minCount) || self.minCount <= self.count", "minCount must not exceed count")
    )

    name: ShortName = "main"
    """Unique within the Workload."""
    count: Count = 1
    """How many pods run at once."""
    min_count: Annotated[Int32, Field(ge=1)] | None = None
    """The fewest pods that would do. With it, fewer than count may be admitted."""
    template: Annotated[Opaque, Field(json_schema_extra=ATOMIC)]
    """The pod template, as in a Job."""
    topology_request: Opaque | None = None
    """How close together the pods must be, from the template's topology annotations."""


class PriorityClassRef(Model):
    """Where the priority came from."""

    model_config = checked_by(
        (
            "(self.group == 'scheduling.k8s.io') == (self.kind == 'PriorityClass')",
            "the kind does not belong to the group",
        )
    )

    group: Literal["kueue.x-k8s.io", "scheduling.k8s.io"]
    """The class's API group."""
    kind: Literal["WorkloadPriorityClass", "PriorityClass"]
    """Its kind."""
    name: Name
    """Its name."""


class WorkloadSpec(Model):
    """What the job needs."""

    model_config = checked_by(
        ("!has(self.priorityClassRef) || has(self.priority)", "priorityClassRef needs a priority")
    )

    pod_sets: Annotated[list[PodSet], keyed_by("name", min_length=1, max_length=MAX_POD_SETS)]
    """The job's pods. They cannot change while the Workload holds quota."""
    queue_name: Name | None = None
    """The LocalQueue. It cannot change while the Workload holds quota."""
    priority: Int32 | None = None
    """Higher values are admitted first."""
    priority_class_ref: PriorityClassRef | None = None
    priority_class_name: Annotated[str, Field(max_length=253)] | None = None
    """How v1beta1 spells priorityClassRef.name."""
    priority_class_source: (
        Literal["kueue.x-k8s.io/workloadpriorityclass", "scheduling.k8s.io/priorityclass", ""]
        | None
    ) = None
    """How v1beta1 spells the group and kind of priorityClassRef."""
    active: bool = True
    """False stops the job and keeps it out of the queue."""
    maximum_execution_time_seconds: Annotated[Int32, Field(ge=1)] | None = None
    """Deactivate the Workload once it has been admitted for this long in total."""
    preemption_gates: list[Opaque] | None = None
    """Stock Kueue's preemption gates. They are stored and not acted on."""


class PodSetAssignment(Model):
    """The quota given to one pod set."""

    name: ShortName = "main"
    """The pod set."""
    flavors: dict[str, str] | None = None
    """The flavor of each resource."""
    resource_usage: dict[str, Quantity] | None = None
    """What all its pods together are charged."""
    count: Count | None = None
    """The number of pods admitted."""
    topology_assignment: Opaque | None = None
    """How many pods go to each topology domain, in the order of their ranks."""
    delayed_topology_request: Literal["Pending", "Ready"] | None = None
    """Pending while the domains are yet to be chosen, on a worker or on new nodes; then Ready."""


class Admission(Model):
    """The quota that the Workload holds."""

    model_config = ConfigDict(json_schema_extra=ATOMIC)

    cluster_queue: Name
    """The ClusterQueue that gave it."""
    pod_set_assignments: Annotated[
        list[PodSetAssignment], keyed_by("name", max_length=MAX_POD_SETS)
    ]
    """One for each pod set."""


class PodSetUpdate(Model):
    """What a check adds to one pod set when the job starts."""

    name: ShortName
    """The pod set."""
    labels: dict[str, str] | None = None
    """Labels to add."""
    annotations: dict[str, str] | None = None
    """Annotations to add."""
    node_selector: dict[str, str] | None = None
    """Node selector terms to add."""
    tolerations: Tolerations | None = None
    """Tolerations to add."""


class CheckState(Model):
    """The answer of one admission check."""

    name: Annotated[str, Field(max_length=316)]
    """The AdmissionCheck."""
    state: Literal["Pending", "Ready", "Retry", "Rejected"]
    """Retry evicts and requeues the Workload; Rejected deactivates it."""
    message: Annotated[str, Field(max_length=32768)]
    """Why, for people."""
    last_transition_time: Time
    """When the state last changed."""
    requeue_after_seconds: Count | None = None
    """With Retry, how long to keep the Workload out of the queue."""
    retry_count: Count | None = None
    """How often this check has asked for a retry."""
    pod_set_updates: Annotated[list[PodSetUpdate], Field(max_length=MAX_POD_SETS)] | None = None
    """With Ready, what to add to the pods."""


class RequeueState(Model):
    """A delay before the Workload returns to its queue."""

    count: Count | None = None
    """How often it has been delayed."""
    requeue_at: Time | None = None
    """When it returns."""


class PodSetRequest(Model):
    """What one waiting pod set would be charged."""

    name: ShortName
    """The pod set."""
    resources: dict[str, Quantity] | None = None
    """The total for all its pods."""


class EvictionCount(Model):
    """How often the Workload was evicted for one reason."""

    reason: Annotated[str, Field(max_length=316)]
    """The reason of the Evicted condition."""
    underlying_cause: Annotated[str, Field(max_length=316)]
    """The cause behind a deactivation, if any."""
    count: Count
    """The number of evictions."""


class SchedulingStats(Model):
    """The Workload's history."""

    evictions: Annotated[list[EvictionCount], keyed_by("reason", "underlyingCause")] | None = None
    """Its evictions, by reason."""


class ReclaimablePods(Model):
    """The pods of one pod set that have finished and will not be replaced."""

    name: ShortName
    """The pod set."""
    count: Count
    """How many."""


class WorkloadStatus(Model):
    """Where the job stands."""

    model_config = checked_by(
        (
            "!has(oldSelf.clusterName) || !has(self.clusterName)"
            " || oldSelf.clusterName == self.clusterName",
            "clusterName is immutable once set",
        ),
        (
            "!has(self.clusterName) || !has(self.nominatedClusterNames)"
            " || size(self.nominatedClusterNames) == 0",
            "clusterName and nominatedClusterNames are mutually exclusive",
        ),
        (
            "!has(oldSelf.admission) || !has(self.admission)"
            " || oldSelf.admission.clusterQueue == self.admission.clusterQueue",
            "admission.clusterQueue is immutable while the Workload holds quota",
        ),
    )

    conditions: Conditions | None = None
    """QuotaReserved (while False, why it waits), Admitted, Evicted, Requeued and Finished."""
    admission: Admission | None = None
    admission_checks: Annotated[list[CheckState], keyed_by("name", max_length=64)] | None = None
    """The checks of its ClusterQueue."""
    nominated_cluster_names: Annotated[list[ClusterName], Field(max_length=MAX_CLUSTERS)] | None = (
        None
    )
    """The workers that are offered the job."""
    cluster_name: ClusterName | None = None
    """The worker that has the job, until it has stopped there."""
    requeue_state: RequeueState | None = None
    resource_requests: Annotated[list[PodSetRequest], keyed_by("name")] | None = None
    """What a waiting Workload would be charged."""
    accumulated_past_execution_time_seconds: Int32 | None = None
    """The time it ran for before its evictions."""
    accumulated_past_exexcution_time_seconds: Int32 | None = None
    """How v1beta1 spells accumulatedPastExecutionTimeSeconds."""
    scheduling_stats: SchedulingStats | None = None
    reclaimable_pods: Annotated[list[ReclaimablePods], keyed_by("name")] | None = None
    """Pods whose quota is no longer needed."""
    preemption_gates: list[Opaque] | None = None
    """Written by stock Kueue."""
    unhealthy_nodes: list[Opaque] | None = None
    """Failed nodes of its topology assignment that are yet to be replaced."""
    attempts: list[Opaque] | None = None
    """Each admission and how it ended, as in its Run. Kueue has no such field."""


class Workload(Model):
    """A job's place in a queue, and the record of its quota, checks and worker."""

    model_config = checked_by(
        (
            "!has(self.status) || !has(self.status.admission)"
            " || size(self.spec.podSets) == size(self.status.admission.podSetAssignments)",
            "podSetAssignments must have the same number of podSets as the spec",
        )
    )

    spec: WorkloadSpec
    status: WorkloadStatus | None = None
