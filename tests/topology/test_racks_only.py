"""A Topology that ends in the rack leaves each pod's node to kube-scheduler."""

import random

import pytest

from fleetqueue.api import config, resources
from fleetqueue.nodes.model import NodeInfo
from fleetqueue.sandbox.replay import clusters
from fleetqueue.sandbox.replay.engine import Replay
from fleetqueue.sandbox.replay.trace import Job
from tests.scheduler.world import GPU, PREEMPTS, queue

SETTINGS = config.parse(b"")


def replayed(jobs, racks, size, *, packs=False):
    room = {GPU: 8, "pods": 110}
    nodes = {
        f"n{n}": NodeInfo({"gpu": "a100", "rack": f"r{n // size}"}, (), room, room)
        for n in range(racks * size)
    }
    flavor = {"nodeLabels": {"gpu": "a100"}, "topologyName": "dc"}
    objects = [
        resources.TOPOLOGY.new("dc", spec={"levels": [{"nodeLabel": "rack"}]}),
        resources.RESOURCE_FLAVOR.new("a100", spec=flavor),
        resources.CLUSTER_QUEUE.new("q", spec=queue(8 * len(nodes), preemption=PREEMPTS)),
        resources.LOCAL_QUEUE.new("ml/q", spec={"clusterQueue": "q"}),
    ]
    spec = clusters.ClusterSpec("one", clusters.config_of(objects, SETTINGS), nodes, {})
    replay = Replay(jobs, [spec], SETTINGS, packs=packs)
    for _ in replay.steps():
        pass
    assert all(each.started for each in replay.outcomes.values())
    return replay


def without_nodes(replay):
    return max(sample.not_running for sample in replay.samples)


@pytest.mark.parametrize("racks", [1, 2])
@pytest.mark.parametrize("packs", [False, True])
def test_a_whole_node_is_not_promised_while_earlier_pods_may_spread_over_its_rack(racks, packs):
    small = Job(1000, 600, 2, "small")._replace(pods=2)
    replay = replayed([small, Job(1000, 600, 8, "whole")._replace(pods=1)], racks, 2, packs=packs)
    assert without_nodes(replay) == 0
    whole = list(replay.outcomes.values())[1]
    assert whole.started == (1000 if packs or racks > 1 else 1600)


@pytest.mark.parametrize("seed", range(4))
def test_no_admitted_pod_is_left_without_a_node(seed):
    draw, jobs, time = random.Random(seed), [], 1000
    for number in range(40):
        time += draw.choice([0, 0, 0, 300])
        pods, each = draw.choice([(1, 1), (2, 1), (1, 2), (1, 4), (3, 2), (3, 4), (1, 8), (2, 8)])
        job = Job(time, draw.choice([300, 600, 900]), pods * each, f"job-{number}")
        jobs.append(job._replace(pods=pods, priority=draw.choice([0, 0, 1])))
    assert without_nodes(replayed(jobs, 3, draw.choice([2, 3]), packs=seed % 2)) == 0
