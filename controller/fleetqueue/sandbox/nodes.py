"""One node of a sandbox, and its Node object."""

import time

from pydantic import BaseModel

from fleetqueue.api import quantity
from fleetqueue.api.objects import Json
from fleetqueue.api.resources import NODE
from fleetqueue.api.times import format_time
from fleetqueue.sandbox.layout import UNTYPED_LABEL, NodeKind, Nodes

GPU = "nvidia.com/gpu"
MAX_PODS = 250


class Node(BaseModel, frozen=True):
    name: str
    labels: dict[str, str]
    taints: list[Json]
    resources: dict[str, int]
    """In the units of quota."""
    flavor: str
    """The ResourceFlavor that the default queues have for it."""
    flavor_labels: dict[str, str]

    @classmethod
    def of(cls, name: str, spec: Nodes) -> "Node":
        flavor = spec.gpu_type or ("gpu" if spec.gpus else "cpu")
        selects = {"gpu" if spec.gpu_type else UNTYPED_LABEL: flavor}
        standard = {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name}
        return cls(
            name=name,
            labels=standard | ({"rack": spec.rack} if spec.rack else {}) | spec.labels | selects,
            taints=[taint.model_dump() for taint in spec.taints],
            resources={"cpu": spec.cpu * 1000, "memory": spec.memory, GPU: spec.gpus},
            flavor=flavor,
            flavor_labels=selects,
        )

    def manifest(self, kind: NodeKind) -> Json:
        capacity = {name: quantity.format_units(name, n) for name, n in self.resources.items() if n}
        capacity |= {"pods": str(MAX_PODS), "ephemeral-storage": "1Ti"}
        status: Json = {"capacity": capacity, "allocatable": capacity}
        if kind == "simulated":
            now = format_time(time.time())
            ready = {"type": "Ready", "status": "True", "reason": "Simulated"}
            status["conditions"] = [ready | {"lastHeartbeatTime": now, "lastTransitionTime": now}]
            status["nodeInfo"] = {"kubeletVersion": "simulated"}
        metadata, spec = {"labels": self.labels}, {"taints": self.taints}
        return NODE.new(self.name, metadata=metadata, spec=spec, status=status)
