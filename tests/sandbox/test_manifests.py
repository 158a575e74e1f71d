import base64
from pathlib import Path

import pytest
import yaml

from fleetqueue.admin.changes import is_joined
from fleetqueue.api import quantity
from fleetqueue.sandbox import layout, manifests
from fleetqueue.sandbox.plan import make_plan

LAB = manifests.examples() / "lab"


def workers_of(described):
    settings = {"config": {}, "extra_crds": [], "audit": False, "bare": False}
    plan = make_plan(described, "simulated", tools=Path(), node_tools=None, **settings)
    return [plan.clusters[name] for name in plan.workers]


def of_kind(objects, kind):
    return [obj for obj in objects if obj["kind"] == kind]


def quotas(objects):
    [queue] = of_kind(objects, "ClusterQueue")
    return {
        flavor["name"]: {q["name"]: quantity.parse(q["nominalQuota"]) for q in flavor["resources"]}
        for flavor in queue["spec"]["resourceGroups"][0]["flavors"]
    }


def test_the_manager_gets_a_connection_and_quota_for_every_worker():
    workers = workers_of(layout.plain(3))
    access = {worker.name: f"to {worker.name}".encode() for worker in workers}
    objects = manifests.connections(workers, access)

    secrets = {s["metadata"]["name"]: s["data"]["kubeconfig"] for s in of_kind(objects, "Secret")}
    assert access == {
        cluster["metadata"]["name"]: base64.b64decode(
            secrets[cluster["spec"]["clusterSource"]["kubeConfig"]["location"]]
        )
        for cluster in of_kind(objects, "MultiKueueCluster")
    }
    assert of_kind(objects, "MultiKueueConfig")[0]["spec"]["clusters"] == list(access)
    assert all(map(is_joined, objects))
    queues = manifests.for_manager([node for worker in workers for node in worker.nodes])
    assert quotas(queues) == {"gpu": {"cpu": 192, "memory": 1536 * 2**30, "nvidia.com/gpu": 24}}


def test_a_plain_worker_has_the_queues_of_the_example():
    [worker] = workers_of(layout.plain(1))
    ours, example = manifests.for_worker(worker.nodes), manifests.load("fleet/worker.yaml")
    assert quotas(ours) == quotas(example)
    assert of_kind(ours, "ResourceFlavor") == of_kind(example, "ResourceFlavor")


def mixed():
    nodes = [{"gpuType": "h100", "count": 2}, {}, {"gpus": 0, "cpu": 4}, {"gpuType": "h100"}]
    [worker] = workers_of(layout.Layout(workers=[{"name": "east", "nodes": nodes}]))
    return worker.nodes, manifests.for_worker(worker.nodes)


def lab(number):
    worker = workers_of(layout.read(LAB / "layout.yaml", "simulated"))[number]
    return worker.nodes, list(yaml.safe_load_all(worker.queues.read_bytes()))


@pytest.mark.parametrize("nodes, objects", [mixed(), lab(0), lab(1)])
def test_each_flavors_quota_is_what_the_nodes_that_it_selects_have(nodes, objects):
    machines, selected = [node.manifest("simulated") for node in nodes], 0
    for flavor in of_kind(objects, "ResourceFlavor"):
        labels = flavor["spec"]["nodeLabels"].items()
        pool = [
            m["status"]["allocatable"]
            for m in machines
            if labels <= m["metadata"]["labels"].items()
        ]
        quota = quotas(objects)[flavor["metadata"]["name"]]
        assert quota == {name: sum(quantity.parse(p.get(name, 0)) for p in pool) for name in quota}
        selected += len(pool)
    assert selected == len(nodes)


def test_a_job_that_needs_no_gpu_tries_the_nodes_without_any_first():
    assert list(quotas(mixed()[1])) == ["cpu", "h100", "gpu"]


@pytest.mark.parametrize("queues_for", [manifests.for_worker, manifests.for_manager])
def test_a_flavor_has_the_taints_that_all_its_nodes_have(queues_for):
    spot, infra = ({"key": key, "value": "", "effect": "NoSchedule"} for key in ("spot", "infra"))
    nodes = [
        {"gpus": 0, "taints": [spot, infra]},
        {"gpus": 0, "taints": [infra]},
        {"gpuType": "h100", "taints": [spot]},
        {"gpuType": "h100"},
    ]
    [worker] = workers_of(layout.Layout(workers=[{"name": "east", "nodes": nodes}]))
    flavors = of_kind(queues_for(worker.nodes), "ResourceFlavor")
    taints = {flavor["metadata"]["name"]: flavor["spec"].get("nodeTaints") for flavor in flavors}
    assert taints == {"cpu": [infra], "h100": None}
