"""ClusterQueue and LocalQueue."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fleetqueue.api import quantity
from fleetqueue.api.models.common import (
    IMMUTABLE,
    Conditions,
    Count,
    Int32,
    LabelSelector,
    Model,
    Name,
    Opaque,
    Quantity,
    ResourceName,
    StopPolicy,
    checked_by,
    keyed_by,
    unique,
)


class ResourceQuota(Model):
    """The quota for one resource in one flavor."""

    name: ResourceName
    """The resource, such as cpu or nvidia.com/gpu."""
    nominal_quota: Quantity
    """How much belongs to this queue or cohort."""
    borrowing_limit: Quantity | None = None
    """How much more it may borrow from its cohort; unlimited if absent."""
    lending_limit: Quantity | None = None
    """How much of its own it lends to its cohort; all if absent."""


class FlavorQuotas(Model):
    """The quotas in one flavor."""

    name: Name
    """The ResourceFlavor."""
    resources: Annotated[list[ResourceQuota], keyed_by("name", min_length=1, max_length=64)]
    """One quota for each covered resource, in the same order."""


class ResourceGroup(Model):
    """Resources that a pod set takes from one and the same flavor."""

    model_config = checked_by(
        (
            "self.flavors.all(f, size(f.resources) == size(self.coveredResources))",
            "flavors must have the same number of resources as the coveredResources",
        )
    )

    covered_resources: Annotated[list[ResourceName], unique(min_length=1, max_length=64)]
    """The resources of this group."""
    flavors: Annotated[list[FlavorQuotas], keyed_by("name", min_length=1, max_length=64)]
    """The flavors that provide them, tried in order."""

    @model_validator(mode="after")
    def _flavors_list_the_covered_resources(self) -> Self:
        for index, flavor in enumerate(self.flavors):
            if [quota.name for quota in flavor.resources] != self.covered_resources:
                wanted = ", ".join(self.covered_resources)
                raise ValueError(f".flavors[{index}].resources: must list, in order: {wanted}")
        return self


class CheckRule(Model):
    """An admission check, and the flavors it applies to."""

    name: Annotated[str, Field(min_length=1, max_length=316)]
    """The AdmissionCheck."""
    on_flavors: Annotated[list[Name], unique(max_length=64)] | None = None
    """Apply it only to Workloads given one of these flavors; to all if empty."""


class ChecksStrategy(Model):
    """Checks that a Workload must pass after it has reserved quota."""

    admission_checks: Annotated[list[CheckRule], keyed_by("name", min_length=1, max_length=64)]
    """The checks. One MultiKueue check makes this a queue for the fleet."""


class FlavorFungibility(Model):
    """Whether to settle for a flavor that needs borrowing or preemption."""

    when_can_borrow: Literal["MayStopSearch", "TryNextFlavor"] = "MayStopSearch"
    """Whether to look further when a flavor fits by borrowing."""
    when_can_preempt: Literal["MayStopSearch", "TryNextFlavor"] = "TryNextFlavor"
    """Whether to look further when a flavor fits by preempting."""
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None
    """Which to choose when every flavor needs one or the other."""


class BorrowWithinCohort(Model):
    """Whether a Workload that must borrow may preempt in the cohort."""

    policy: Literal["Never", "LowerPriority"] = "Never"
    """Which Workloads it may preempt."""
    max_priority_threshold: Int32 | None = None
    """The highest priority that it may preempt."""


class Preemption(Model):
    """Which running Workloads may be stopped for a waiting one."""

    model_config = checked_by(
        (
            "self.?reclaimWithinCohort.orValue('Never') != 'Never'"
            " || self.?borrowWithinCohort.?policy.orValue('Never') == 'Never'",
            "borrowWithinCohort needs a reclaimWithinCohort other than Never",
        )
    )

    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    """Which Workloads of this queue."""
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    """Which Workloads of queues that have borrowed this queue's quota."""
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()


class FairSharing(Model):
    """The claim on shared quota, where the configuration turns fair sharing on."""

    weight: Quantity = 1
    """Its share, relative to its siblings. With 0 it borrows last and is preempted first."""


class QuotaSpec(Model):
    """What ClusterQueues and Cohorts have in common."""

    resource_groups: Annotated[list[ResourceGroup], Field(max_length=16)] | None = None
    """The quota. A resource or a flavor appears in one group only."""
    fair_sharing: FairSharing | None = None

    @property
    def flavors(self) -> list[FlavorQuotas]:
        return [flavor for group in self.resource_groups or () for flavor in group.flavors]

    def quotas(self) -> Iterator[tuple[str, ResourceQuota]]:
        """Yield each quota with its path in the spec."""
        for g, group in enumerate(self.resource_groups or ()):
            for f, flavor in enumerate(group.flavors):
                for r, quota in enumerate(flavor.resources):
                    yield f".resourceGroups[{g}].flavors[{f}].resources[{r}]", quota

    def refuse_limits(self, remedy: str) -> None:
        for path, quota in self.quotas():
            if quota.borrowing_limit is not None or quota.lending_limit is not None:
                limit = "lendingLimit" if quota.borrowing_limit is None else "borrowingLimit"
                raise ValueError(f"{path}.{limit}: {remedy} or remove the limit")

    @model_validator(mode="after")
    def _groups_do_not_overlap(self) -> Self:
        seen: set[tuple[str, str]] = set()
        for index, group in enumerate(self.resource_groups or ()):
            members = {("coveredResources", name) for name in group.covered_resources}
            members |= {("flavors", flavor.name) for flavor in group.flavors}
            for field, name in sorted(members & seen):
                path = f".resourceGroups[{index}].{field}"
                raise ValueError(f'{path}: "{name}" may be in one group only')
            seen |= members
        return self


class ClusterQueueSpec(QuotaSpec):
    """The quota, and the rules for handing it out."""

    cohort_name: Name | None = None
    """Queues of one cohort borrow each other's unused quota."""
    namespace_selector: LabelSelector | None = None
    """The namespaces that may use this queue: {} for all, none if absent."""
    queueing_strategy: Literal["StrictFIFO", "BestEffortFIFO"] = "BestEffortFIFO"
    """Under StrictFIFO, a Workload that does not fit blocks those behind it."""
    stop_policy: StopPolicy = "None"
    """Hold admits nothing new. HoldAndDrain also evicts what is running."""
    admission_checks_strategy: ChecksStrategy | None = None
    flavor_fungibility: FlavorFungibility = FlavorFungibility()
    preemption: Preemption = Preemption()
    admission_scope: Opaque | None = None
    """With admissionMode UsageBasedAdmissionFairSharing, LocalQueues that used less go first."""
    concurrent_admission_policy: Opaque | None = None
    """For concurrent admission, which is not supported. The Active condition says so."""

    @property
    def checks(self) -> list[CheckRule]:
        strategy = self.admission_checks_strategy
        return strategy.admission_checks if strategy else []

    @model_validator(mode="after")
    def _limits_make_sense(self) -> Self:
        for path, quota in self.quotas():
            if quantity.parse(quota.lending_limit or 0) > quantity.parse(quota.nominal_quota):
                raise ValueError(f"{path}.lendingLimit: must not be more than nominalQuota")
        if not self.cohort_name:
            self.refuse_limits("needs a cohort; set spec.cohortName")
        return self


class ResourceUsage(Model):
    """The use of one resource."""

    name: ResourceName
    """The resource."""
    total: Quantity | None = None
    """How much is in use."""
    borrowed: Quantity | None = None
    """How much of that is above a ClusterQueue's nominal quota."""


class FlavorUsage(Model):
    """The use of one flavor."""

    name: Name
    """The flavor."""
    resources: Annotated[list[ResourceUsage], keyed_by("name")]
    """Its resources."""


class QueueStatus(Model):
    """What the queue holds. Updated at most once a second."""

    conditions: Conditions | None = None
    """Active says whether the queue admits Workloads and, if not, why."""
    pending_workloads: Count | None = None
    """Workloads that wait for quota."""
    reserving_workloads: Count | None = None
    """Unfinished Workloads that hold quota."""
    admitted_workloads: Count | None = None
    """Those of them that have passed their checks."""
    flavors_reservation: Annotated[list[FlavorUsage], keyed_by("name")] | None = None
    """The quota that Workloads hold."""
    flavors_usage: Annotated[list[FlavorUsage], keyed_by("name")] | None = None
    """The quota that admitted Workloads hold."""
    fair_sharing: Opaque | None = None
    """With fair sharing on, a ClusterQueue's weightedShare: the lowest is served first. With
    admission fair sharing, what a LocalQueue has used lately."""


class ClusterQueue(Model):
    """A pool of quota, shared by the LocalQueues that point to it."""

    spec: ClusterQueueSpec
    status: QueueStatus | None = None


class LocalQueueSpec(Model):
    """Where the queue's jobs get their quota."""

    cluster_queue: Annotated[Name, IMMUTABLE]
    """The ClusterQueue. It cannot be changed."""
    stop_policy: StopPolicy = "None"
    """Hold admits nothing new. HoldAndDrain also evicts what is running."""
    fair_sharing: FairSharing | None = None


MAX_LISTED_FLAVORS = 64
_ListedFlavors = Annotated[list[FlavorUsage], keyed_by("name", max_length=MAX_LISTED_FLAVORS)]


class LocalQueueStatus(QueueStatus):
    """What the queue holds. Updated at most once a second."""

    flavors_reservation: _ListedFlavors | None = None
    """The quota that Workloads hold. Of more than 64 flavors, those in use are listed first."""
    flavors_usage: _ListedFlavors | None = None
    """The quota that admitted Workloads hold."""


class LocalQueue(Model):
    """A namespace's way into a ClusterQueue, named by a job's kueue.x-k8s.io/queue-name label."""

    spec: LocalQueueSpec
    status: LocalQueueStatus | None = None
