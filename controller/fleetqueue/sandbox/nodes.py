"""The Node objects of a sandbox."""

import time

from fleetqueue.api.objects import Json
from fleetqueue.api.resources import NODE
from fleetqueue.api.times import format_time

GPUS = 8
CAPACITY = {"cpu": "64", "memory": "512Gi", "nvidia.com/gpu": str(GPUS), "pods": "250"}
LABELS = {"example.com/accelerator": "gpu", "kubernetes.io/os": "linux"}


def node(cluster: str) -> Json:
    name, now = f"{cluster}-simulated", format_time(time.time())
    ready = {"type": "Ready", "status": "True", "reason": "Simulated"}
    return NODE.new(
        name,
        metadata={"labels": LABELS | {"kubernetes.io/hostname": name}},
        status={
            "capacity": CAPACITY,
            "allocatable": CAPACITY,
            "conditions": [ready | {"lastHeartbeatTime": now, "lastTransitionTime": now}],
            "nodeInfo": {"kubeletVersion": "simulated"},
        },
    )
