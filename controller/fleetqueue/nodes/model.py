"""What is kept in memory of a Node and of a Pod."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import orjson

from fleetqueue.api import names, quantity
from fleetqueue.api.conditions import is_true
from fleetqueue.api.models.common import LabelSelector
from fleetqueue.api.objects import (
    Json,
    annotations_of,
    dig,
    join_key,
    key_of,
    labels_of,
    namespace_of,
)
from fleetqueue.api.times import parse_time
from fleetqueue.nodes.pinning import Pinning
from fleetqueue.workload import requests

HOSTNAME = names.HOSTNAME_LABEL
EXCLUSIVE = "exclusive:"
"""The prefix of what each node has one of, such as a host port. It is counted as a resource."""
CORDONED, NOT_READY = "cordoned", "not ready"
LIVE_PODS = "status.phase!=Succeeded,status.phase!=Failed"
"""A field selector."""

# Kubernetes and the cluster autoscaler add and remove these as the node's state changes.
_STATE_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "ToBeDeletedBy")
_JOB_NAME_LABELS = (
    *("job-name", "batch.kubernetes.io/job-name"),
    *("jobset.sigs.k8s.io/jobset-name", "training.kubeflow.org/job-name"),
)

Resources = Mapping[str, int]
"""In the units of quota."""


def is_accelerator(resource: str) -> bool:
    return "/" in resource


def accelerators(resources: Iterable[str]) -> list[str]:
    """Its GPUs if there are any, since a network card is an extended resource too."""
    extended = list(filter(is_accelerator, resources))
    return [name for name in extended if "gpu" in name] or extended


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class NodeInfo(NamedTuple):
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    """Those that keep pods away, apart from those that show the node's state."""
    allocatable: Resources
    capacity: Resources
    """It includes unhealthy devices, and what the system keeps for itself."""
    unavailable: str = ""
    """Why it takes no new pods for now, to follow "is"."""

    @property
    def when_healthy(self) -> Resources:
        devices = {name: units for name, units in self.capacity.items() if is_accelerator(name)}
        return {**self.allocatable, **devices}

    @classmethod
    def of(cls, node: Json) -> "NodeInfo":
        listed = dig(node, "spec", "taints") or ()
        taints = [Taint(t["key"], t.get("value", ""), t["effect"]) for t in listed]
        taints = [taint for taint in taints if taint.effect != "PreferNoSchedule"]
        states = [f"tainted {t.key}" for t in taints if t.key.startswith(_STATE_TAINTS)]
        if not is_true(node, "Ready"):
            states.insert(0, NOT_READY)
        if dig(node, "spec", "unschedulable"):
            states.insert(0, CORDONED)
        allocatable = _units(dig(node, "status", "allocatable"))
        return cls(
            {sys.intern(key): sys.intern(value) for key, value in labels_of(node).items()},
            tuple(taint for taint in taints if not taint.key.startswith(_STATE_TAINTS)),
            allocatable,
            allocatable | _units(dig(node, "status", "capacity")),
            next(iter(states), ""),
        )


class ElasticGate(NamedTuple):
    version: str
    """The pod's resource version, which guards a patch."""
    others: tuple[str, ...]
    selector: Mapping[str, str]

    @classmethod
    def of(cls, pod: Json) -> "ElasticGate | None":
        gates = [gate["name"] for gate in pod["spec"].get("schedulingGates") or ()]
        others = tuple(gate for gate in gates if gate != names.ELASTIC_GATE)
        if len(others) == len(gates):
            return None
        return cls(
            pod["metadata"]["resourceVersion"], others, pod["spec"].get("nodeSelector") or {}
        )


class PodInfo(NamedTuple):
    key: str
    uid: str
    workload: str
    """The key of the Workload whose quota it uses; empty if there is none, or it has ended."""
    pod_set: str
    node: str
    killed_at: float | None
    """The end of its grace period, if it is terminating."""
    requests: Resources
    """What it takes of its node; nothing once it has ended. Equal pods share the mapping."""
    yields: bool = False
    """True outside the queues with a negative priority. kube-scheduler preempts it for a job."""
    running: bool = False
    pinning: Pinning | None = None
    chain: str = ""
    """For an elastic job: the key of its first Workload. `workload` is then the current one."""
    elastic_gate: ElasticGate | None = None

    @property
    def footprint(self) -> tuple[str, Resources] | None:
        return (
            (self.node, self.requests) if self.node and self.requests and not self.yields else None
        )

    @classmethod
    def of(cls, pod: Json) -> "PodInfo":
        pod_set = labels_of(pod).get(names.POD_SET_LABEL, "")
        name = pod_set and annotations_of(pod).get(names.WORKLOAD_ANNOTATION)
        ended = dig(pod, "status", "phase") in ("Succeeded", "Failed")
        deleted = pod["metadata"].get("deletionTimestamp")
        # Only a finalizer keeps such a pod, and it can no longer be bound.
        ended |= bool(deleted) and not pod["spec"].get("nodeName")
        first = pod_set and not ended and annotations_of(pod).get(names.SLICE_NAME_ANNOTATION)
        return cls(
            key_of(pod),
            pod["metadata"]["uid"],
            join_key(namespace_of(pod), name) if name and not ended else "",
            pod_set,
            sys.intern(pod["spec"].get("nodeName", "")),
            parse_time(deleted) if deleted else None,
            {} if ended else _requests(orjson.dumps(sizing_fields(pod, namespace_of(pod)))),
            not name and pod["spec"].get("priority", 0) < 0,
            dig(pod, "status", "phase") == "Running",
            Pinning.of(pod) if name else None,
            join_key(namespace_of(pod), first) if first else "",
            ElasticGate.of(pod) if first else None,
        )


def sizing_fields(pod: Json, namespace: str, job: str | None = None) -> Json:
    """The parts of a pod or a template that say how much it takes of a node.

    For a template, `job` is the name that its controller will label the pods with.
    """
    # The API server does not validate a Workload's template, so nothing here may assume its form.
    if not isinstance(spec := dig(pod, "spec"), dict):
        return {}
    fields = {key: spec[key] for key in ("overhead", "resources") if spec.get(key)}
    for key in ("containers", "initContainers"):
        if (containers := spec.get(key)) and isinstance(containers, list):
            fields[key] = [
                {"resources": dig(c, "resources"), "restartPolicy": dig(c, "restartPolicy")}
                for c in containers
            ]
    exclusive = set(_host_ports(spec))
    if "affinity" in spec:
        exclusive.update(_anti_affinities(pod, namespace, job))
    return fields | {"exclusive": sorted(exclusive)} if exclusive else fields


def on_node(fields: Json, defaults: requests.Amounts, overhead: requests.Amounts) -> Resources:
    """What a pod with these `sizing_fields` takes of its node."""
    exclusive = {EXCLUSIVE + name: 1 for name in fields.get("exclusive", ())}
    return requests.pod_requests(fields, defaults, overhead) | exclusive | {"pods": 1}


@lru_cache(maxsize=4096)
def _requests(fields: bytes) -> Resources:
    return on_node(orjson.loads(fields), {}, {})


def _host_ports(spec: Json) -> Iterator[str]:
    field = "containerPort" if spec.get("hostNetwork") else "hostPort"
    for container in _items(spec.get("containers")):
        for port in _items(container.get("ports")):
            if port.get(field) and not port.get("hostIP"):
                yield f"{port.get('protocol', 'TCP')}-{port[field]}"


def _anti_affinities(pod: Json, namespace: str, job: str | None) -> Iterator[str]:
    """The rules by which it shares no node with its like. Other pod affinity is not counted."""
    rules = dig(pod, "spec", "affinity", "podAntiAffinity")
    for term in _items(dig(rules, "requiredDuringSchedulingIgnoredDuringExecution")):
        if term.keys() == {"topologyKey", "labelSelector"} and term["topologyKey"] == HOSTNAME:
            try:
                selector = LabelSelector.model_validate(term["labelSelector"])
            except ValueError:
                continue  # the API server will refuse the pod, and say why
            if selector.matches(dict.fromkeys(_JOB_NAME_LABELS, job or "") | labels_of(pod)):
                yield hashlib.sha256(f"{namespace} {selector}".encode()).hexdigest()[:12]


def _items(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _units(quantities: Json | None) -> dict[str, int]:
    amounts = {name: quantity.parse_units(name, n) for name, n in (quantities or {}).items()}
    return {name: units for name, units in amounts.items() if units > 0}
