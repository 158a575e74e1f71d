"""Admission and victims on small random clusters, compared with trying every placement."""

import itertools
import os
import random
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import pytest

from fleetqueue.api.models.nodes import NodeSummary
from fleetqueue.nodes import summary
from fleetqueue.nodes.model import NodeInfo, PodInfo, Taint
from fleetqueue.scheduler.plan import Grant
from fleetqueue.scheduler.worker_nodes import WorkerNodes
from tests.scheduler.world import GPU, PREEMPTS, World, queue

PRIORITY, QUOTA = 3, 999
SEEDS = int(os.environ.get("NODE_SEEDS", 150))


class Machine(NamedTuple):
    gpus: int
    cpu: int
    zone: str
    tainted: bool
    cordoned: bool


class Pod(NamedTuple):
    gpus: int
    cpu: int
    zone: str | None = None
    tolerant: bool = False
    host_port: bool = False


class Case:
    def __init__(self, seed):
        draw = self._random = random.Random(seed)
        self.machines = [
            Machine(
                draw.choice([4, 8, 8]),
                draw.choice([8, 16]),
                draw.choice("xy"),
                draw.random() < 0.15,
                draw.random() < 0.1,
            )
            for _ in range(draw.randint(2, 4))
        ]
        self.running = {}
        """By name: a priority, or None outside the queues, and the pods with their nodes."""
        for number in range(draw.randint(2, 7)):
            self._start(f"old-{number}", draw.choice([None, 0, 1, 1, 2, 2, 5]))
        self.pod_sets = [
            (self._pod(), draw.randint(1, 2)) for _ in range(draw.choice([1, 1, 2, 3]))
        ]
        self.pods = [pod for pod, count in self.pod_sets for _ in range(count)]

    def fits(self, without=(), *, empty=False):
        kept = (pods for name, (_, pods) in self.running.items() if name not in without)
        placed = [] if empty else [each for pods in kept for each in pods]
        allowed = [
            [n for n, machine in enumerate(self.machines) if _may_use(pod, machine, empty)]
            for pod in self.pods
        ]
        return any(
            self._holds([*placed, *zip(self.pods, nodes, strict=True)])
            for nodes in itertools.product(*allowed)
        )

    def _holds(self, placed):
        used = Counter()
        for pod, node in placed:
            used.update({(node, 0): pod.gpus, (node, 1): pod.cpu, (node, 2): pod.host_port})
        return all(n <= (*self.machines[node][:2], 1)[kind] for (node, kind), n in used.items())

    def _start(self, name, priority):
        pod, placed = self._pod(), []
        for _ in range(self._random.randint(1, 2)):
            others = [each for _, pods in self.running.values() for each in pods]
            nodes = [
                n for n in range(len(self.machines)) if self._holds([*others, *placed, (pod, n)])
            ]
            placed += [(pod, self._random.choice(nodes))] if nodes else []
        if placed:
            self.running[name] = priority, placed

    def _pod(self):
        draw = self._random
        size = draw.choice([1, 2, 2, 3, 4, 4, 5]), draw.choice([1, 2, 4, 6])
        return Pod(
            *size, draw.choice([None] * 4 + ["x"]), draw.random() < 0.5, draw.random() < 0.15
        )


def _may_use(pod, machine, even_cordoned):
    in_service = even_cordoned or not machine.cordoned
    return in_service and pod.zone in (None, machine.zone) and pod.tolerant >= machine.tainted


def template(pod):
    container = {"resources": {"limits": {GPU: pod.gpus, "cpu": pod.cpu}}}
    container["ports"] = [{"hostPort": 29500}] * pod.host_port
    spec = {
        "containers": [container],
        "tolerations": [{"key": "spot", "operator": "Exists"}] * pod.tolerant,
    }
    return {"spec": spec | ({"nodeSelector": {"zone": pod.zone}} if pod.zone else {})}


def bound(name, number, pod, node, *, queued):
    marks = {
        "labels": {"kueue.x-k8s.io/podset": "main"},
        "annotations": {"kueue.x-k8s.io/workload": name},
    }
    metadata = {
        "namespace": "ml",
        "name": f"{name}-{number}",
        "uid": "",
        **(marks if queued else {}),
    }
    return PodInfo.of(
        {"metadata": metadata, "spec": template(pod)["spec"] | {"nodeName": f"n{node}"}}
    )


SETTINGS = {"resources": {"excludeResourcePrefixes": ["cpu"]}}


def single_cluster(case):
    world = World(
        queue(QUOTA, preemption=PREEMPTS), settings=SETTINGS, node_pools={"a100": "Fixed"}
    )
    for number, machine in enumerate(case.machines):
        has = {GPU: machine.gpus, "cpu": machine.cpu * 1000, "pods": 110}
        taints = (Taint("spot", "", "NoSchedule"),) * machine.tainted
        node = NodeInfo({"zone": machine.zone}, taints, has, has, "cordoned" * machine.cordoned)
        world.scheduler.observe_node(f"n{number}", node)
    for name, (priority, pods) in case.running.items():
        for number, (pod, node) in enumerate(pods):
            info = bound(name, number, pod, node, queued=priority is not None)
            world.scheduler.observe_pod(None, info)
        if priority is not None:
            world.running(name, sum(pod.gpus for pod, _ in pods), priority, age=60)
    return world


def manager(case):
    """It knows the same cluster only by its summary, and does the preempting."""
    worker = single_cluster(case)
    cache, holders = worker.scheduler.local.nodes.cache, worker.scheduler.local.holders
    content = summary.summarize(cache, summary.classify(cache.inventory, ()), holders, holders, 0)
    published = NodeSummary.model_validate(content | {"fixedFlavors": ["a100"]})
    world = World(queue(QUOTA, preemption=PREEMPTS), {"east": None}, settings=SETTINGS)
    queues = worker.queue_config.cluster_queues | World(queue(QUOTA)).queue_config.cluster_queues
    world.worker("east", queue_config=replace(worker.queue_config, cluster_queues=queues))
    world.scheduler.observe_summary("east", WorkerNodes(published, str))
    for info in holders.values():
        world.running(
            info.key[3:], info.reservation.usage["a100", GPU], info.priority, "east", age=60
        )
    return world


def check(case, world):
    """Returns what became of the job."""
    sets = [
        {"name": f"set-{number}", "count": count, "template": template(pod)}
        for number, (pod, count) in enumerate(case.pod_sets)
    ]
    verdict = world.submit("new", 0, PRIORITY, sets=sets).verdict("new")
    victims = world.evictions.get("new", [])
    assert isinstance(verdict, Grant) == case.fits()
    if isinstance(verdict, Grant):
        return "admitted"
    assert verdict.never == (not case.fits(empty=True))
    priorities = {
        name: p for name, (p, _) in case.running.items() if p is not None and p < PRIORITY
    }
    assert bool(victims) == case.fits(priorities)
    if not victims:
        return "never fits" if verdict.never else "waits"
    assert set(victims) <= priorities.keys() and case.fits(victims)
    assert not any(case.fits(set(victims) - {spared}) for spared in victims)
    top = max(priorities[name] for name in victims)
    assert not case.fits([name for name, priority in priorities.items() if priority < top])
    return "preempts"


@pytest.mark.parametrize("make", [single_cluster, manager])
def test_admission_and_victims_agree_with_trying_every_placement(make):
    outcomes = Counter()
    for seed in range(SEEDS):
        case = Case(seed)
        try:
            outcomes[check(case, make(case))] += 1
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    assert len(outcomes) == 4 and min(outcomes.values()) >= SEEDS // 20, outcomes
