"""What an equivalence class of Workloads requests: resources, and nodes of some kind."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import orjson
from pydantic import AfterValidator, Field, ValidationError

from fleetqueue.api.documents import first_fault
from fleetqueue.api.models.common import Model
from fleetqueue.api.models.flavors import ResourceFlavorSpec, Taint
from fleetqueue.api.objects import Json
from fleetqueue.api.quantity import format_amounts
from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload import limit_ranges, requests
from fleetqueue.workload.info import Rank

MAX_REMEMBERED_CLASSES = 4096


def _countable(quantities: dict[str, Any]) -> dict[str, Any]:
    if "pods" in requests.amounts(quantities):
        raise ValueError("pods: is charged for every pod and cannot be requested; remove it")
    return quantities


_Quantities = Annotated[dict[str, Any], AfterValidator(_countable)]


class _Resources(Model):
    requests: _Quantities | None = None
    limits: _Quantities | None = None


class _Container(Model):
    resources: _Resources | None = None


class _Toleration(Model):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        matches = self.key in ("", taint.key) and self.effect in ("", taint.effect)
        return matches and (self.operator == "Exists" or self.value == (taint.value or ""))


class _NodeTest(Model):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] = Field(default_factory=list)

    def allows(self, value: str) -> bool:
        if self.operator in ("Gt", "Lt"):
            try:
                excess = int(value) - int(self.values[0])
            except (ValueError, IndexError):
                return False
            return excess > 0 if self.operator == "Gt" else excess < 0
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        return self.operator == "Exists"


class _NodeTerm(Model):
    match_expressions: list[_NodeTest] = Field(default_factory=list)


class _Pod(Model):
    containers: list[_Container]
    init_containers: list[_Container] = Field(default_factory=list)
    resources: _Resources | None = None
    overhead: _Quantities | None = None
    runtime_class_name: str = ""
    node_selector: dict[str, str] = Field(default_factory=dict)
    node_selector_terms: list[_NodeTerm] = Field(default_factory=list)
    tolerations: list[_Toleration] = Field(default_factory=list)


@dataclass(frozen=True)
class PodSetRequests:
    name: str
    count: int
    min_count: int
    each: Mapping[str, int]
    """For one pod, in quota units."""
    pod: _Pod

    @cached_property
    def total(self) -> Mapping[str, int]:
        return {resource: units * self.count for resource, units in self.each.items()}

    def mismatch_with(self, name: str, flavor: ResourceFlavorSpec) -> str | None:
        """Why its pods could not run on the flavor's nodes, if so."""
        added = (t.model_dump(exclude_none=True) for t in flavor.tolerations or ())
        tolerations = [*self.pod.tolerations, *map(_Toleration.model_validate, added)]
        for taint in flavor.node_taints or ():
            if taint.effect != "PreferNoSchedule" and not any(
                toleration.tolerates(taint) for toleration in tolerations
            ):
                return f"untolerated taint {taint.key} in flavor {name}"
        if not self._accepts(flavor.node_labels or {}):
            return f"flavor {name} doesn't match node affinity"
        return None

    def _accepts(self, labels: Mapping[str, str]) -> bool:
        # Nodes have more labels than their flavor lists, so tests of other keys may yet pass.
        selected = all(
            labels.get(key, want) == want for key, want in self.pod.node_selector.items()
        )
        return selected and any(
            all(t.allows(labels[t.key]) for t in term.match_expressions if t.key in labels)
            for term in self.pod.node_selector_terms or [_NodeTerm()]
        )


class Constraints(NamedTuple):
    """What limits a job's choice of workers, apart from its pods."""

    kind: str
    annotations: Mapping[str, str]
    """Those that plugins read."""


@dataclass(frozen=True, eq=False)
class Requests:
    pod_sets: list[PodSetRequests]
    delegated: bool
    """True if its job is to run on a worker."""
    copy: bool
    """True if a manager has sent it here."""
    constraints: Constraints
    violation: str | None = None
    """Why the API server would refuse its pods."""
    memo: dict[Any, Any] = field(default_factory=dict)
    """For what is derived from these requests under the queues that counted them."""

    @property
    def pods(self) -> int:
        return sum(pod_set.count for pod_set in self.pod_sets)

    @cached_property
    def totals(self) -> list[Json]:
        """As `status.resourceRequests` has them."""
        return [{"name": p.name, "resources": format_amounts(p.total)} for p in self.pod_sets]

    @cached_property
    def slack(self) -> int:
        """How many pods it could do without."""
        return sum(pod_set.count - pod_set.min_count for pod_set in self.pod_sets)

    def without(self, pods: int) -> "Requests":
        """Smaller by up to `slack` pods."""
        if pods and pods not in self.memo:
            pod_sets = [
                replace(
                    pod_set,
                    count=pod_set.count - (pod_set.count - pod_set.min_count) * pods // self.slack,
                )
                for pod_set in self.pod_sets
            ]
            self.memo[pods] = replace(self, pod_sets=pod_sets, memo={})
        smaller: Requests = self.memo[pods] if pods else self
        return smaller


class QuotaRequest(NamedTuple):
    """What one Workload asks of one ClusterQueue."""

    requests: Requests
    queue: str
    rank: Rank
    whole: bool = False
    """True if it gets quota for all its pods or none, even if it could do with fewer."""

    @property
    def slack(self) -> int:
        return 0 if self.whole else self.requests.slack

    @property
    def smallest(self) -> "QuotaRequest":
        return self.without(self.slack)

    def without(self, pods: int) -> "QuotaRequest":
        return self._replace(requests=self.requests.without(pods)) if pods else self


def requests_of(equivalence_key: str, namespace: str, queue_config: QueueConfig) -> Requests:
    """Raises ValueError, with the field's path, for a template that cannot be counted."""
    key = equivalence_key, namespace if namespace in queue_config.limit_ranges_in else ""
    if key not in queue_config.memo:
        if len(queue_config.memo) >= MAX_REMEMBERED_CLASSES:
            queue_config.memo.clear()
        queue_config.memo[key] = _count(equivalence_key, namespace, queue_config)
    requests: Requests = queue_config.memo[key]
    return requests


def _count(equivalence_key: str, namespace: str, queue_config: QueueConfig) -> Requests:
    parsed = orjson.loads(equivalence_key)
    pod_sets, violation = [], None
    ranges = queue_config.limit_ranges_in.get(namespace, [])
    for index, pod_set in enumerate(parsed["podSets"]):
        try:
            pod = _Pod.model_validate(pod_set["pod"])
        except ValidationError as error:
            raise ValueError(first_fault(error, f"spec.podSets[{index}].template.spec")) from None
        each = requests.pod_requests(
            pod_set["pod"],
            limit_ranges.container_defaults(ranges),
            queue_config.overheads.get(pod.runtime_class_name, {}),
            queue_config.settings.resources,
        )
        count = pod_set["count"]
        if count and not violation and (found := limit_ranges.violation(pod_set["pod"], ranges)):
            violation = f'Pod set "{pod_set["name"]}" could make no pod: {found}'
        least = min(pod_set.get("minCount", count), count)
        pod_sets.append(
            PodSetRequests(pod_set["name"], count, least, dict(sorted(each.items())), pod)
        )
    constraints = Constraints(*parsed["constraints"])
    return Requests(pod_sets, parsed["delegated"], parsed["copy"], constraints, violation)
