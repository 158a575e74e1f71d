"""The keys that change how Workloads are counted, ordered, evicted and kept."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from fleetqueue.api import device_selectors, quantity
from fleetqueue.api.config.section import Duration, Section, Unsupported

Strategy = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
_Seconds = Annotated[int, Field(ge=0, strict=True)]
_Factor = Annotated[
    Fraction, BeforeValidator(quantity.parse), WithJsonSchema({"type": ["string", "number"]})
]


class FairSharing(Section):
    preemption_strategies: Annotated[list[Strategy], Field(min_length=1, max_length=2)]
    """When a borrower may evict another: `LessThanOrEqualToFinalShare`, `LessThanInitialShare`,
    or both in that order."""

    @model_validator(mode="after")
    def _the_stricter_comes_first(self) -> Self:
        first, *rest = self.preemption_strategies
        if rest and (first, *rest) != ("LessThanOrEqualToFinalShare", "LessThanInitialShare"):
            raise ValueError(
                ".preemptionStrategies: list each once, LessThanOrEqualToFinalShare first"
            )
        return self


class AdmissionFairSharing(Section):
    usage_half_life_time: Duration = 0
    """After this long, past use counts half. With 0, none is counted."""
    usage_sampling_interval: Annotated[Duration, AfterValidator(lambda given: given or 300)] = 300
    """How often each LocalQueue's use is measured, and written to its status."""
    resource_weights: dict[str, Annotated[float, Field(ge=0, le=1e18)]] = Field(
        default_factory=dict
    )
    """What a core, a byte or a device of each resource counts. The default is 1."""


class Requeuing(Section):
    timestamp: Literal["Eviction", "Creation"] = "Eviction"
    """The time from which a job that timed out counts in its queue."""
    backoff_limit_count: _Seconds | None = None
    """How often it is queued again before it is deactivated. Unset, for ever."""
    backoff_base_seconds: _Seconds = 60
    """The delay after the first time-out. It doubles with each."""
    backoff_max_seconds: _Seconds = 3600
    """The longest delay."""


class WaitForPodsReady(Section):
    timeout: Annotated[Duration, Field(gt=0)] = 1800
    """How long after its admission all pods of a job must be ready."""
    recovery_timeout: Duration | None = None
    """How long a running job may lack a pod. Unset, as `timeout`; 0 means for ever."""
    block_admission: bool = False
    """Admit nothing while a job that holds quota is not ready."""
    requeuing_strategy: Requeuing = Requeuing()


class FeatureGates(Section):
    model_config = ConfigDict(extra="allow")

    disable_wait_for_pods_ready: bool = Field(default=False, alias="DisableWaitForPodsReady")
    """Let a job keep its quota although its pods are not ready. Other gates have no effect."""

    def unsupported(self) -> Iterator[str]:
        yield from self.model_extra or ()


class Transformation(Section):
    input: Annotated[str, Field(min_length=1)]
    """The resource that a pod requests."""
    strategy: Literal["Retain", "Replace"] = "Retain"
    """Whether the input is still charged."""
    multiply_by: str | None = None
    """Another resource of the pod, whose amount multiplies the outputs."""
    outputs: dict[str, _Factor] = Field(default_factory=dict)
    """What is charged for each unit of the input."""


class CelSelector(Section):
    expression: Annotated[str, AfterValidator(device_selectors.validated)]


class DeviceSelector(Section):
    cel: CelSelector


class CounterSource(Section):
    name: Annotated[str, Field(min_length=1)]
    """The counter in the devices' `consumesCounters`, such as `memory`."""
    driver: Annotated[str, Field(min_length=1)]
    """The DRA driver that publishes the devices."""
    device_selector: DeviceSelector
    """Has `cel.expression`, which is true for the devices that this source is about."""


class DeviceSource(Section):
    counter: CounterSource | None = None
    """Charge what a device [consumes of this counter](dra.md#partitioned-devices)."""
    capacity: Unsupported = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.counter is None) == (self.capacity is None):
            raise ValueError(".counter: set either this or capacity")
        return self


class DeviceClassMapping(Section):
    name: Annotated[str, Field(min_length=1, max_length=253)]
    """The resource that ClusterQueues give quota for, such as `nvidia.com/gpu`."""
    device_class_names: Annotated[list[str], Field(min_length=1)]
    """Each claimed device of these DeviceClasses costs one of it, unless there are `sources`."""
    sources: list[DeviceSource] = Field(default_factory=list)
    """What a device costs instead. Several are added up."""

    def unsupported(self) -> Iterator[str]:
        for index, source in enumerate(self.sources):
            yield from (f"sources[{index}].{key}" for key in source.unsupported())

    @model_validator(mode="after")
    def _counts_only_devices(self) -> Self:
        if self.name == "pods":
            raise ValueError(f'.name: "{self.name}" does not count devices; choose another')
        return self


class Resources(Section):
    exclude_resource_prefixes: list[str] = Field(default_factory=list)
    """Resources whose names start with one of these need no quota."""
    transformations: list[Transformation] = Field(default_factory=list)
    """Charge a resource as others, such as GPU slices as GPU memory."""
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    """Whether a job waits if it requests a resource that its ClusterQueue does not cover."""
    device_class_mappings: list[DeviceClassMapping] = Field(default_factory=list)
    """The quota that [DRA devices](dra.md) take. A job that claims any other class waits."""

    def unsupported(self) -> Iterator[str]:
        for index, mapping in enumerate(self.device_class_mappings):
            yield from (f"deviceClassMappings[{index}].{key}" for key in mapping.unsupported())

    @model_validator(mode="after")
    def _a_class_is_mapped_once(self) -> Self:
        seen: set[str] = set()
        by_counter: set[str] = set()  # Kueue takes one mapping for each counter of a class
        for index, mapping in enumerate(self.device_class_mappings):
            taken = seen - by_counter if mapping.sources else seen
            if twice := min(taken.intersection(mapping.device_class_names), default=None):
                field = f".deviceClassMappings[{index}].deviceClassNames"
                raise ValueError(f'{field}: "{twice}" is in an earlier mapping; list it once')
            seen.update(mapping.device_class_names)
            by_counter.update(mapping.device_class_names if mapping.sources else ())
        return self

    @model_validator(mode="after")
    def _inputs_are_distinct(self) -> Self:
        inputs = [rule.input for rule in self.transformations]
        for index, name in enumerate(inputs):
            if name in inputs[:index]:
                raise ValueError(f'.transformations[{index}].input: "{name}" may have one only')
        return self


class WorkloadRetention(Section):
    after_finished: Duration | None = None
    """Delete a finished Workload after this long. Its job stays."""
    after_deactivated_by_kueue: Duration | None = None
    """Delete a job this long after a check, a time limit or the back-off limit deactivated it."""


class Retention(Section):
    workloads: WorkloadRetention = WorkloadRetention()


class Queueing(Section):
    fair_sharing: FairSharing | None = None
    """If set, borrowed quota is shared by weight."""
    wait_for_pods_ready: WaitForPodsReady = WaitForPodsReady()
    feature_gates: FeatureGates = FeatureGates()
    resources: Resources = Resources()
    object_retention_policies: Retention = Retention()
    admission_fair_sharing: AdmissionFairSharing | None = None
    """If set, a ClusterQueue can serve first the [LocalQueue that has used
    least](quota.md#sharing-a-clusterqueue-by-usage)."""

    @property
    def pods_ready_rules(self) -> WaitForPodsReady | None:
        return None if self.feature_gates.disable_wait_for_pods_ready else self.wait_for_pods_ready
