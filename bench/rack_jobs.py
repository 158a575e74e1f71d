"""A cluster of racks, jobs that nearly fill it, and the check of the nodes that they were given."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count
from random import Random
from typing import NamedTuple

from e2e.support import manifests
from e2e.support.manifests import GPU, JOB, QUEUE_LABEL
from fleetqueue.api.names import HOSTNAME_LABEL, TOPOLOGY_PREFIX
from fleetqueue.api.objects import Json
from fleetqueue.api.quantity import format_amounts
from fleetqueue.api.resources import NODE

RACK_LABEL, POOL_LABEL = "example.com/rack", "example.com/pool"
NODES, RACKS, QUEUES = 640, 10, 30
GIB = 1 << 30
A_NODE = {GPU: 8, "cpu": 96_000, "memory": 1024 * GIB, "pods": 110}
FILLED = 0.85
RACK_OF = {f"node-{number:03}": f"rack-{number * RACKS // NODES}" for number in range(NODES)}


class RackJob(NamedTuple):
    name: str
    queue: str
    pods: int
    each: Mapping[str, int]
    rack: str
    """Either "required" or "preferred"."""

    def manifest(self, namespace: str) -> Json:
        spec = manifests.job_spec(pods=self.pods, completionMode="Indexed")
        template = spec["template"]
        template["spec"]["containers"][0]["resources"] = {"limits": format_amounts(self.each)}
        asked = {f"{TOPOLOGY_PREFIX}{self.rack}-topology": RACK_LABEL}
        template["metadata"] = {"annotations": asked, "labels": {"run": self.name}}
        metadata = {"labels": {QUEUE_LABEL: self.queue, "run": self.name}}
        return JOB.new(f"{namespace}/{self.name}", metadata=metadata, spec=spec)


def node(name: str) -> Json:
    labels = {POOL_LABEL: "gpu", RACK_LABEL: RACK_OF[name], HOSTNAME_LABEL: name}
    has, ready = format_amounts(A_NODE), [{"type": "Ready", "status": "True"}]
    status = {"capacity": has, "allocatable": has, "conditions": ready}
    return NODE.new(name, metadata={"labels": labels}, status=status)


def jobs(seed: int) -> list[RackJob]:
    """Hardly two request the same. Together they take `FILLED` of the GPUs."""
    random, made, left = Random(seed), list[RackJob](), FILLED * NODES * A_NODE[GPU]
    for number in count():
        gpus, pods = random.choice((1, 1, 1, 1, 2, 2, 4, 8)), random.randint(2, 8)
        if (left := left - gpus * pods) < 0:
            break
        cpu, memory = gpus * random.randrange(4000, 12_000), gpus * random.randrange(32, 128)
        queue, rack = f"q{random.randrange(QUEUES)}", random.choice(("required", "preferred"))
        each = {GPU: gpus, "cpu": cpu, "memory": memory * GIB}
        made.append(RackJob(f"job-{number}", queue, pods, each, rack))
    return made


def faults(admitted: Sequence[tuple[RackJob, Mapping[str, int]]]) -> list[str]:
    """Given, for each job, how many of its pods go to each node."""
    found, used = [], Counter[tuple[str, str]]()
    for job, nodes in admitted:
        if unknown := nodes.keys() - RACK_OF.keys():
            found.append(f"{job.name} has nodes that do not exist: {sorted(unknown)}")
        elif job.rack == "required" and racks(nodes) > 1:
            found.append(f"{job.name} requires one rack, and has {racks(nodes)}")
        if (placed := sum(nodes.values())) != job.pods:
            found.append(f"{job.name} has {job.pods} pods, and places for {placed}")
        for name, pods in nodes.items():
            used.update({(name, resource): units * pods for resource, units in job.each.items()})
    overfull = (key for key, units in used.items() if units > A_NODE[key[1]])
    return found + [f"{name} has too little {resource}" for name, resource in overfull]


def racks(nodes: Mapping[str, int]) -> int:
    return len({RACK_OF[name] for name in nodes})
