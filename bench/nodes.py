"""What nodes and pods cost a worker and its manager: `python -m bench.nodes`.

The caches and the scheduler are the operator's own. The nodes and pods are made up, and no API
server is involved.
"""

import gc
import random
import resource
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import orjson

from fleetqueue.api.models.nodes import NodeSummary
from fleetqueue.api.objects import Json
from fleetqueue.api.resources import NODE, POD
from fleetqueue.kube.store import Store
from fleetqueue.nodes import summary
from fleetqueue.nodes.model import NodeInfo, PodInfo
from fleetqueue.scheduler.plan import Grant
from fleetqueue.scheduler.worker_nodes import WorkerNodes
from tests.scheduler.world import GPU, PREEMPTS, World, queue

SIZES = (500, 5000)
PODS_A_NODE = 10
LABELS_A_NODE = 60
GANG = 512


def node(number: int) -> Json:
    labels = {f"feature.node.kubernetes.io/cpu-{n}": "true" for n in range(LABELS_A_NODE)}
    labels |= {"kubernetes.io/hostname": f"node-{number}", "rack": f"rack-{number // 16}"}
    has = {GPU: "8", "cpu": "96", "memory": "1Ti", "pods": "110"}
    status = {"allocatable": has, "conditions": [{"type": "Ready", "status": "True"}]}
    return _stored(NODE.new(f"node-{number}", metadata={"labels": labels}, status=status))


def pod(name: str, number: int, requests: Json, workload: str = "") -> Json:
    env = [{"name": f"SETTING_{n}", "value": "x" * 60} for n in range(30)]
    spec = {
        "nodeName": f"node-{number}",
        "containers": [{"env": env, "resources": {"limits": requests}}],
    }
    marks = {
        "labels": {"kueue.x-k8s.io/podset": "main"},
        "annotations": {"kueue.x-k8s.io/workload": workload},
    }
    return _stored(POD.new(f"ml/{name}", metadata=marks if workload else {}, spec=spec))


def services(number: int) -> Iterator[Json]:
    """The pods outside the queues on one node. Some hold a few GPUs."""
    for n in range(PODS_A_NODE):
        requests = {"cpu": f"{random.randint(1, 40) * 50}m", "memory": f"{random.randint(1, 16)}Gi"}
        requests |= {GPU: random.choice([0, 0, 0, 1, 3])} if n == 0 else {}
        yield pod(f"service-{number}-{n}", number, requests)


def _stored(obj: Json) -> Json:
    obj["metadata"] |= {"uid": f"{random.getrandbits(144):x}", "resourceVersion": "1"}
    return orjson.loads(orjson.dumps(obj))


def milliseconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return (time.process_time() - began) * 1000


def measure(size: int) -> dict[str, str]:
    random.seed(size)
    world = World(
        queue(8 * size, preemption=PREEMPTS),
        settings={"resources": {"excludeResourcePrefixes": ["cpu"]}},
    )
    scheduler = world.scheduler
    nodes = Store(NODE, NodeInfo.of, keeps_objects=False)
    pods = Store(POD, PodInfo.of, lambda each: each.workload, keeps_objects=False)
    nodes.listeners.append(lambda name, _, new: scheduler.observe_node(name, new))
    pods.listeners.append(lambda _, old, new: scheduler.observe_pod(old, new))
    for number in range(size):
        nodes.observe("ADDED", node(number))
        for service in services(number):
            pods.observe("ADDED", service)
    world.run()
    gc.collect()

    def gang(name: str, gpus: int, count: int, priority: int = 0) -> None:
        world.submit(name, gpus, priority, sets=[{"count": count}])

    figures = {"first gang, ms": milliseconds(partial(gang, "first", 4, GANG))}
    assert isinstance(world.verdict("first"), Grant)
    figures["a gang of another shape beside it, ms"] = milliseconds(
        partial(gang, "second", 2, GANG)
    )
    world.finish("first").finish("second")
    gang("waits", 8, size * 9 // 10)
    assert not isinstance(world.verdict("waits"), Grant)

    def churn() -> None:
        for visitor in visitors:
            for event in ("ADDED", "DELETED"):
                pods.observe(event, visitor)
                world.run(seconds=60)  # so that each change is news

    visitors = [pod(f"visitor-{n}", n % size, {"cpu": "1"}) for n in range(500)]
    figures["one pod's change while a job waits, ms"] = milliseconds(churn) / 1000
    world.finish("waits")
    cache, content = scheduler.own_nodes().cache, {}

    def publish() -> None:
        content.update(summary.summarize(cache, classes, {}, (), world.now))

    classes = summary.classify(cache.inventory, ())
    figures["sorting nodes into classes, ms"] = milliseconds(
        partial(summary.classify, cache.inventory, ())
    )
    figures["making a summary, ms"] = milliseconds(publish)
    figures["the summary, KiB"] = len(text := orjson.dumps(content)) / 1024
    WorkerNodes(NodeSummary.model_validate_json(text), str)
    tracemalloc.start()
    kept = (published := NodeSummary.model_validate_json(text)), WorkerNodes(published, str)
    figures["the manager's memory for it, KiB"] = tracemalloc.get_traced_memory()[0] / 1024
    tracemalloc.stop()
    del kept
    for number in range(size):
        for half in ("a", "b"):
            name = f"job-{number}{half}"
            pods.observe("ADDED", pod(name, number, {GPU: 2}, name))
            world.running(name, 2, random.randint(0, 3))
    world.run()
    figures["choosing victims for 16 whole nodes, ms"] = milliseconds(
        partial(gang, "top", 8, 16, 9)
    )
    assert len(world.evictions["top"]) == 32
    figures["the worker's peak memory, MiB"] = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    )
    return {name: f"{value:,.2f}" for name, value in figures.items()}


def main() -> None:
    columns = [measure(size) for size in SIZES]
    print(f"{'nodes':44}", *(f"{size:>10,}" for size in SIZES))
    for name in columns[0]:
        print(f"{name:44}", *(f"{column[name]:>10}" for column in columns))


if __name__ == "__main__":
    main()
