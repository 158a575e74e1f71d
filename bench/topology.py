"""Topology-aware placement on a large cluster. No API server is involved.

The nodes have 8 GPUs, in racks of 25 and blocks of 40 racks. Each runs 10 pods outside the queues,
and those of every other node take some of its GPUs. Times are CPU time of this process.
"""

import gc
import itertools
import statistics
import time
from collections.abc import Callable
from random import Random

from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.models.queues import LocalQueueSpec
from fleetqueue.api.names import HOSTNAME_LABEL
from fleetqueue.api.objects import Json
from fleetqueue.cli import COLLECTOR_THRESHOLD
from fleetqueue.nodes.model import NodeInfo, PodInfo
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.objects import Queue
from fleetqueue.scheduler import summary
from fleetqueue.scheduler.plan import Grant, Waiting
from fleetqueue.scheduler.scheduler import Scheduler

GPU = "nvidia.com/gpu"
SIZES = (500, 5_000)
ROUNDS = 9
PODS = 512
REQUESTS: dict[str, Json] = {
    "required block": {"required": "block"},
    "preferred rack": {"preferred": "rack"},
    "slices of 32 in racks": {"podSetSliceRequiredTopology": "rack", "podSetSliceSize": 32},
    "unconstrained": {"unconstrained": True},
}
_MINUTES = itertools.count(0, 60)  # so that no change is held back to be handled with later ones


def a_scheduler(nodes: int) -> Scheduler:
    quota = {"name": "h100", "resources": [{"name": GPU, "nominalQuota": 8 * nodes}]}
    spec = {"resourceGroups": [{"coveredResources": [GPU], "flavors": [quota]}]}
    scheduler, random = Scheduler(), Random(0)
    scheduler.configure(
        QueueConfig(
            cluster_queues={
                "q": Queue.of({"metadata": {}, "spec": spec | {"namespaceSelector": {}}})
            },
            local_queues={"ml/q": LocalQueueSpec(clusterQueue="q")},
            flavors={"h100": ResourceFlavorSpec(nodeLabels={"gpu": "h100"}, topologyName="dc")},
            topologies={"dc": ("block", "rack", HOSTNAME_LABEL)},
        )
    )
    size = {GPU: 8, "cpu": 96_000, "pods": 110}
    for number in range(nodes):
        name = f"node-{number}"
        labels = {"gpu": "h100", "block": f"b{number // 1000}", "rack": f"r{number // 25}"}
        scheduler.observe_node(name, NodeInfo(labels | {HOSTNAME_LABEL: name}, (), size, size))
        for index in range(10):
            gpus = {GPU: random.randint(1, 8)} if number % 2 and not index else {}
            scheduler.observe_pod(None, a_pod(f"{name}-{index}", name, gpus))
    return scheduler


def a_pod(name: str, node: str, gpus: dict[str, int]) -> PodInfo:
    return PodInfo(f"ml/{name}", name, "", "", node, None, {"cpu": 1000, "pods": 1} | gpus)


def submit(scheduler: Scheduler, name: str, request: Json, gpus: int = 2) -> None:
    template = {"spec": {"containers": [{"resources": {"limits": {GPU: gpus}}}]}}
    pod_set = {"name": "main", "count": PODS, "template": template, "topologyRequest": request}
    metadata = {"namespace": "ml", "name": name, "uid": name}
    metadata["creationTimestamp"] = "2026-01-01T00:00:00Z"
    workload = {"metadata": metadata, "spec": {"queueName": "q", "podSets": [pod_set]}}
    scheduler.observe(f"ml/{name}", summary.summarize(workload))


def timed(scheduler: Scheduler, change: Callable[..., None], *arguments: object) -> float:
    began = time.process_time()
    change(*arguments)
    for _ in scheduler.run(next(_MINUTES)):
        pass
    return 1000 * (time.process_time() - began)


def measure(nodes: int) -> dict[str, float]:
    scheduler, figures = a_scheduler(nodes), {}
    gc.collect()
    gc.freeze()

    def placing(request: Json) -> float:
        taken = timed(scheduler, submit, scheduler, "gang", request)
        assert isinstance(scheduler.verdict("ml/gang"), Grant)
        scheduler.observe("ml/gang", None)
        return taken

    def after_a_change() -> float:
        scheduler.observe_node("node-0", scheduler.own_nodes().cache.inventory.nodes["node-0"])
        return placing(REQUESTS["required block"])

    for name, request in REQUESTS.items():
        figures[f"Placing {PODS} pods, {name}"] = statistics.median(
            placing(request) for _ in range(ROUNDS)
        )
    figures["The same in a block, just after a node has changed"] = statistics.median(
        after_a_change() for _ in range(ROUNDS)
    )
    timed(scheduler, submit, scheduler, "waits", {"required": "rack"})
    assert isinstance(scheduler.verdict("ml/waits"), Waiting)
    pods = (a_pod(f"more-{number}", f"node-{number}", {}) for number in range(100))
    figures["One pod's change, while a gang waits"] = statistics.median(
        timed(scheduler, scheduler.observe_pod, None, pod) for pod in pods
    )
    return figures


def main() -> None:
    gc.set_threshold(COLLECTOR_THRESHOLD)
    small, large = map(measure, SIZES)
    print(f"| ms | {SIZES[0]:,} nodes | {SIZES[1]:,} nodes | Ratio |\n|---|---|---|---|")
    for name in small:
        print(
            f"| {name} | {small[name]:.3g} | {large[name]:.3g} | {large[name] / small[name]:.1f} |"
        )


if __name__ == "__main__":
    main()
