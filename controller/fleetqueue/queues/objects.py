"""What queueing needs of each stored queue, cohort, check, RuntimeClass and MultiKueueCluster."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from fleetqueue.api import conditions, min_run_time, names, quantity, unsupported
from fleetqueue.api.conditions import State
from fleetqueue.api.models.cohort import CohortSpec
from fleetqueue.api.models.multikueue import AdmissionCheckSpec, ClusterSource
from fleetqueue.api.models.queues import ClusterQueueSpec, QuotaSpec
from fleetqueue.api.objects import (
    Json,
    Resource,
    annotations_of,
    dig,
    is_deleting,
    key_of,
    labels_of,
)
from fleetqueue.workload.info import flavor_resource
from fleetqueue.workload.requests import Amounts, amounts

_MAX_WEIGHT = quantity.parse("1E")


@dataclass(frozen=True)
class Quotas:
    """The quota of a queue or a cohort, in units, by flavor and resource."""

    nominal: Mapping[tuple[str, str], int] = field(default_factory=dict)
    borrowing_limit: Mapping[tuple[str, str], int] = field(default_factory=dict)
    lending_limit: Mapping[tuple[str, str], int] = field(default_factory=dict)
    weight: float = 1

    @classmethod
    def of(cls, spec: QuotaSpec) -> "Quotas":
        def units(attribute: str) -> dict[tuple[str, str], int]:
            return {
                flavor_resource(flavor.name, quota.name): quantity.parse_units(quota.name, amount)
                for flavor in spec.flavors
                for quota in flavor.resources
                if (amount := getattr(quota, attribute)) is not None
            }

        weight = quantity.parse(spec.fair_sharing.weight if spec.fair_sharing else 1)
        limits = units("borrowing_limit"), units("lending_limit")
        return cls(units("nominal_quota"), *limits, float(min(weight, _MAX_WEIGHT)))


@dataclass(frozen=True)
class Cohort:
    spec: CohortSpec
    quotas: Quotas

    @classmethod
    def of(cls, obj: Json) -> "Cohort":
        spec = CohortSpec.model_validate(obj.get("spec", {}))
        return cls(spec, Quotas.of(spec))


@dataclass(frozen=True)
class Queue:
    spec: ClusterQueueSpec
    quotas: Quotas
    terminating: bool = False
    on_worker_lost: str | None = None
    notes: tuple[str, ...] = ()
    """On what it asks for in vain."""
    backfills: bool = False
    """True for a StrictFIFO queue whose later jobs may start if they do not delay the first."""
    min_run_time: float = 0
    """For so many seconds after its admission, none of its jobs is preempted."""

    @property
    def nominal(self) -> Mapping[tuple[str, str], int]:
        return self.quotas.nominal

    @cached_property
    def may_preempt(self) -> bool:
        policy = self.spec.preemption
        return {policy.within_cluster_queue, policy.reclaim_within_cohort} != {"Never"}

    @classmethod
    def of(cls, obj: Json) -> "Queue":
        policy = annotations_of(obj).get(names.ON_WORKER_LOST_ANNOTATION)
        spec = ClusterQueueSpec.model_validate(obj.get("spec", {}))
        backfills = annotations_of(obj).get(names.BACKFILL_ANNOTATION) == "true"
        backfills = backfills and spec.queueing_strategy == "StrictFIFO"
        notes = tuple(unsupported.messages(obj))
        if fault := min_run_time.fault(obj):  # the webhook is passed over while it is down
            notes += (f"Its jobs have no minimum run time, because {fault}",)
        seconds = min_run_time.seconds(obj)
        return cls(spec, Quotas.of(spec), is_deleting(obj), policy, notes, backfills, seconds)


@dataclass(frozen=True)
class Check:
    spec: AdmissionCheckSpec
    active: State | None

    @classmethod
    def of(cls, obj: Json) -> "Check":
        spec = AdmissionCheckSpec.model_validate(obj["spec"])
        return cls(spec, conditions.state_of(obj, conditions.ACTIVE))

    @property
    def is_multikueue(self) -> bool:
        return self.spec.controller_name == names.MULTIKUEUE_CONTROLLER

    @property
    def is_provisioning(self) -> bool:
        return self.spec.controller_name == names.PROVISIONING_CONTROLLER

    def parameters_of(self, kind: Resource) -> str | None:
        """The name of the object that configures it, if that is of this kind."""
        named = self.spec.parameters
        is_such = named and (named.api_group, named.kind) == (kind.group, kind.kind)
        return named.name if named and is_such else None

    @property
    def why_inactive(self) -> str:
        return f" ({self.active.message})" if self.active else ""


@dataclass(frozen=True)
class RuntimeClass:
    """What the API server adds to each pod of the class."""

    overhead: Amounts = field(default_factory=dict)
    scheduling: Json = field(default_factory=dict)

    @classmethod
    def of(cls, obj: Json) -> "RuntimeClass":
        return cls(amounts(dig(obj, "overhead", "podFixed")), obj.get("scheduling") or {})


@dataclass(frozen=True)
class MultiKueueCluster:
    """A MultiKueueCluster, without its status."""

    cluster_source: ClusterSource = field(default_factory=ClusterSource)
    labels: Mapping[str, str] = field(default_factory=dict)
    draining: bool = False
    weight: int = 0
    out_of_service: bool = False
    flavors: frozenset[tuple[str, str]] | None = None
    """The flavors and resources that the worker had quota for when it was last read."""

    @classmethod
    def of(cls, obj: Json) -> "MultiKueueCluster":
        state = annotations_of(obj).get(names.DRAIN_STATE_ANNOTATION)
        source = ClusterSource.model_validate(obj["spec"]["clusterSource"])
        labels = labels_of(obj) | {names.NAME_LABEL: key_of(obj)}
        draining = state in ("Draining", "DrainComplete")
        weight = weight_of(obj) or 0
        return cls(source, labels, draining, weight, is_out_of_service(obj), _flavors_of(obj))


def _flavors_of(cluster: Json) -> frozenset[tuple[str, str]] | None:
    text = annotations_of(cluster).get(names.FLAVORS_ANNOTATION)
    return None if text is None else frozenset(re.findall(r"([^\s=]+)=(\S+)", text))


def is_out_of_service(cluster: Json) -> bool:
    return annotations_of(cluster).get(names.OUT_OF_SERVICE_ANNOTATION) == "true"


def weight_of(cluster: Json) -> int | None:
    """None if the annotation is not a whole number."""
    text = annotations_of(cluster).get(names.WEIGHT_ANNOTATION, "0").strip()
    return int(text) if re.fullmatch("[-+]?[0-9]{1,9}", text) else None
