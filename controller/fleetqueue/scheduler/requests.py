"""What an equivalence class of Workloads requests: resources, and nodes of some kind."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import starmap
from typing import Annotated, Any, NamedTuple
from weakref import WeakValueDictionary

import orjson
from pydantic import AfterValidator, ValidationError

from fleetqueue.api import names
from fleetqueue.api.documents import first_fault
from fleetqueue.api.models.common import Model
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.models.topology import TopologyRequest
from fleetqueue.api.objects import Json, join_key
from fleetqueue.api.quantity import format_amounts
from fleetqueue.nodes import devices
from fleetqueue.nodes.allocation import PodShape
from fleetqueue.nodes.filters import NodeFilter, PodConstraints
from fleetqueue.nodes.model import Resources, accelerators, on_node
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.objects import RuntimeClass
from fleetqueue.workload import claims, limit_ranges, requests
from fleetqueue.workload.binding import Binding, Bound
from fleetqueue.workload.info import Rank

MAX_REMEMBERED_CLASSES = 4096
_NO_RUNTIME_CLASS, _NOTHING_CLAIMED = RuntimeClass(), Counter[str]()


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


class _Pod(PodConstraints):
    containers: list[_Container]
    init_containers: tuple[_Container, ...] = ()
    resources: _Resources | None = None
    overhead: _Quantities | None = None
    runtime_class_name: str = ""

    @property
    def named_resources(self) -> set[str]:
        """Those that its containers request, even if none of them."""
        stated = filter(None, (container.resources for container in self.containers))
        return {name for each in stated for name in (*(each.requests or ()), *(each.limits or ()))}


@dataclass(frozen=True)
class PodSetRequests:
    name: str
    count: int
    min_count: int
    each: Mapping[str, int]
    """For one pod, in quota units."""
    pod: _Pod
    on_node: Resources
    """What one pod takes of its node, which the configuration's exclusions do not change."""
    flavors: Mapping[str, str]
    """The flavor that each of these resources must get."""
    topology: TopologyRequest | None = None
    claimed: Counter[str] = field(default_factory=Counter)
    """The part of `each` that is for its `resourceClaims`."""
    _shapes: dict[frozenset[str], PodShape] = field(default_factory=dict, compare=False)

    @cached_property
    def total(self) -> Mapping[str, int]:
        return {resource: units * self.count for resource, units in self.each.items()}

    def shape_in(self, flavors: Iterable[str], specs: Mapping[str, ResourceFlavorSpec]) -> PodShape:
        if (key := frozenset(flavors)) not in self._shapes:
            known = (specs[name] for name in sorted(key) if name in specs)
            needs = tuple(sorted(self.on_node.items()))
            self._shapes[key] = PodShape(needs, NodeFilter.of(self.pod, self.on_node, known))
        return self._shapes[key]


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
    """Why the API server would refuse its pods, or their devices cannot be charged."""
    memo: dict[Any, Any] = field(default_factory=dict)
    """For what is derived from these requests under the queues that counted them."""

    @property
    def pods(self) -> int:
        return sum(pod_set.count for pod_set in self.pod_sets)

    @property
    def grows(self) -> bool:
        """True for the further pods of an elastic job."""
        return names.GROWS_ON_ANNOTATION in self.constraints.annotations

    @cached_property
    def names_a_level(self) -> bool:
        """True if some pod set requires or prefers a level of a topology."""
        return any(each.topology and each.topology.level for each in self.pod_sets)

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

    def bound_to(self, binding: Binding) -> "Requests":
        """The same, but only in these flavors, whichever it was bound to."""
        if not (binding or any(pod_set.flavors for pod_set in self.pod_sets)):
            return self
        if binding not in self.memo:
            pod_sets = [
                replace(p, flavors={b.resource: b.flavor for b in binding if b.pod_set == p.name})
                for p in self.pod_sets
            ]
            self.memo[binding] = replace(self, pod_sets=pod_sets, memo={})
        bound: Requests = self.memo[binding]
        return bound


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
        return self.without(self.slack) if self.requests.slack else self

    def without(self, pods: int) -> "QuotaRequest":
        return self._replace(requests=self.requests.without(pods)) if pods else self


class _Counted:
    """The latest Requests, and all that are still in use: a backlog may be of any length."""

    def __init__(self) -> None:
        self.latest = deque[Requests](maxlen=MAX_REMEMBERED_CLASSES)
        self.by_key = WeakValueDictionary[tuple[str, str], Requests]()


def requests_of(equivalence_key: str, namespace: str, queue_config: QueueConfig) -> Requests:
    """Raises ValueError, with the field's path, for a template that cannot be counted."""
    key = equivalence_key, namespace if namespace in queue_config.particular_namespaces else ""
    memo = queue_config.memo
    counted: _Counted = memo.get(_Counted) or memo.setdefault(_Counted, _Counted())
    if (found := counted.by_key.get(key)) is None:
        found = counted.by_key[key] = _count(equivalence_key, namespace, queue_config)
        counted.latest.append(found)
    return found


def _topology_request(pod_set: Json, index: int) -> TopologyRequest | None:
    try:
        return (
            TopologyRequest.model_validate(pod_set["topology"]) if "topology" in pod_set else None
        )
    except ValidationError as error:
        raise ValueError(first_fault(error, f"spec.podSets[{index}].topologyRequest")) from None


@lru_cache(maxsize=32)  # the manager and each kind of worker count a job one after another
def _read(equivalence_key: str) -> tuple[Json, list[tuple[_Pod, TopologyRequest | None]]]:
    parsed, checked = orjson.loads(equivalence_key), []
    for index, pod_set in enumerate(parsed["podSets"]):
        try:
            pod = _Pod.model_validate(pod_set["pod"])
        except ValidationError as error:
            raise ValueError(first_fault(error, f"spec.podSets[{index}].template.spec")) from None
        checked.append((pod, _topology_request(pod_set, index)))
    return parsed, checked


def _count(equivalence_key: str, namespace: str, queue_config: QueueConfig) -> Requests:
    parsed, checked = _read(equivalence_key)
    pod_sets, violation, rules = [], None, queue_config.settings.resources
    ranges = queue_config.limit_ranges_in.get(namespace, [])
    defaults = limit_ranges.container_defaults(ranges)
    for pod_set, (stated, asked) in zip(parsed["podSets"], checked, strict=True):
        name, count, fields = pod_set["name"], pod_set["count"], pod_set["pod"]
        runtime = queue_config.runtime_classes.get(stated.runtime_class_name, _NO_RUNTIME_CLASS)
        each = requests.pod_requests(fields, defaults, runtime.overhead, rules)
        taken, claimed = on_node(fields, defaults, runtime.overhead), _NOTHING_CLAIMED
        if count and not violation and (found := limit_ranges.violation(fields, ranges)):
            violation = f'Pod set "{name}" could make no pod: {found}'
        listed = list(starmap(claims.Claim, fields.get("claims", ())))
        if listed or queue_config.device_classes:
            known, published = queue_config.claim_templates, queue_config.devices
            try:
                each = claims.renamed(each, queue_config.device_classes.values(), rules)
                claimed = claims.charge(listed, namespace, known, rules, published)
                each += claimed
                if queue_config.knows_its_devices and not parsed["delegated"]:
                    claims.check_selectors(listed, namespace, known, published)
            except claims.Uncountable as cause:
                violation = violation or (f'Pod set "{name}" {cause}' if count else None)
            templates = (known.get(join_key(namespace, claim.template)) for claim in listed)
            taken = {**taken, **devices.claimed(templates)}
        least, each = min(pod_set.get("minCount", count), count), dict(sorted(each.items()))
        pod = _with_scheduling(stated, runtime.scheduling)
        pod_sets.append(PodSetRequests(name, count, least, each, pod, taken, {}, asked, claimed))
    constraints = Constraints(*parsed["constraints"])
    counted = Requests(pod_sets, parsed["delegated"], parsed["copy"], constraints, violation)
    bound = [Bound(*each) for each in parsed.get("flavors", ())]
    # On a worker that lacks it, the manager's flavor stands for all of the worker's.
    if (flavor := constraints.annotations.get(names.FLAVOR_ANNOTATION, "")) in queue_config.flavors:
        bound += [Bound(p.name, gpu, flavor) for p in pod_sets for gpu in accelerators(p.each)]
    return counted.bound_to(tuple(bound))


def _with_scheduling(pod: _Pod, scheduling: Json) -> _Pod:
    if not scheduling:
        return pod
    added = PodConstraints.model_validate(scheduling)
    selector, tolerations = (
        added.node_selector | pod.node_selector,
        added.tolerations + pod.tolerations,
    )
    return pod.model_copy(update={"node_selector": selector, "tolerations": tolerations})
