"""The flavors and the ClusterQueue that `join` derives, as nodes come and go."""

import pytest

from fleetqueue.admin import derive, doctor
from fleetqueue.admin.changes import Changes
from fleetqueue.api import names
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.objects import clone, key_of
from fleetqueue.api.quantity import parse_units
from fleetqueue.api.resources import (
    CLUSTER_QUEUE,
    CONFIG_MAP,
    LEASE,
    LOCAL_QUEUE,
    MULTIKUEUE_CONFIG,
    NAMESPACE,
    NODE,
    RESOURCE_FLAVOR,
)
from fleetqueue.kube.client import Client, Settings
from fleetqueue.nodes import gpus
from fleetqueue.queues.config import QueueConfig
from tests.scenarios.lab import Lab, merge
from tests.simulation import manifests
from tests.simulation.manifests import GPU
from tests.simulation.network import Connection
from tests.table import table

pytestmark = pytest.mark.usefixtures("patient_watches")

QUEUE = names.DERIVED_QUEUE
A100, H100 = {"gpu": "a100"}, {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}


class NewWorker(Lab):
    """The worker "east" has two nodes with A100s, and no queue."""

    def __init__(self):
        super().__init__(
            {"east": 0}, config={"fleetqueue": {"placement": {"createNamespaces": True}}}
        )
        self.east = east = self["east"]
        east.delete(LOCAL_QUEUE, "ml/team")
        east.delete(CLUSTER_QUEUE, "gpus")
        east.delete(RESOURCE_FLAVOR, manifests.FLAVOR)
        east.delete(NAMESPACE, "ml")
        east.add_nodes("a", "b", labels=A100)

    def join(self, scaling="", **on_manager):
        said, flavors = [], {n: ResourceFlavorSpec(nodeLabels=v) for n, v in on_manager.items()}
        client = Client(Settings(), "", transport=Connection(self.link("east")))
        there = Changes(client, "worker", False, said.append)
        said += self.time.run(derive.derive(there, QueueConfig(flavors=flavors), scaling))
        self.settle()
        return said

    def gpus(self, after=5):
        self.advance(after)
        [group] = self.east.get(CLUSTER_QUEUE, QUEUE)["spec"]["resourceGroups"]
        index = group["coveredResources"].index(GPU)
        return {
            f["name"]: parse_units(GPU, f["resources"][index]["nominalQuota"])
            for f in group["flavors"]
        }

    def report(self, node, **status):
        stored = clone(self.east.get(NODE, node))
        self.east.server.update(NODE, stored | {"status": stored["status"] | status}, "/status")


@pytest.fixture
def fleet():
    with NewWorker() as opened:
        yield opened


@table(
    "labels, name",
    {
        "NVIDIA's feature discovery": ({"nvidia.com/gpu.product": "Tesla-T4"}, "t4"),
        "GKE": ({"cloud.google.com/gke-accelerator": "nvidia-tesla-a100"}, "a100"),
        "the administrator's own label first": (H100 | {"gpu": "H100"}, "h100"),
        "but not one that names no type": (H100 | {"gpu": "true"}, "h100-80gb-hbm3"),
    },
)
def test_a_flavor_is_named_for_the_gpu_type(labels, name):
    assert gpus.type_of(labels)[0] == name


def test_join_says_what_it_made_and_a_team_on_the_manager_alone_runs_there(fleet):
    fleet.east.add_nodes("h", labels=H100)
    fleet.east.add_nodes("small", gpus=0, cpu=4)
    fleet.east.add_nodes("control", gpus=0, taints=[{"key": "control", "effect": "NoSchedule"}])
    assert fleet.join(a100={}) == [
        'worker: ResourceFlavor "cpu" created',
        'worker: ResourceFlavor "a100" created',
        'worker: ResourceFlavor "h100-80gb-hbm3" created',
        'worker: ClusterQueue "all-nodes" created',
        "  cpu: 1 node: 4 cpu, 512Gi memory; the manager has no flavor of this name",
        "  a100: 2 nodes with gpu=a100: 16 nvidia.com/gpu, 128 cpu, 1Ti memory",
        "  h100-80gb-hbm3: 1 node with nvidia.com/gpu.product=NVIDIA-H100-80GB-HBM3: "
        "8 nvidia.com/gpu, 64 cpu, 512Gi memory; the manager has no flavor of this name",
    ]
    assert fleet.add("train", gpus=8).runs_on == ["east"]
    assert fleet.east.get(LOCAL_QUEUE, "ml/team")["spec"]["clusterQueue"] == QUEUE
    last = fleet.history.last_write(but=LEASE)
    fleet.join()
    fleet.advance(1300)
    assert fleet.history.last_write(but=LEASE) == last


def test_a_dry_run_does_not_miss_the_queue_that_it_would_derive(fleet):
    fleet.settle()
    hub, east = (each.operator._local.queue_config for each in (fleet.manager, fleet.east))

    def problems(**how):
        return " ".join(doctor.queue_problems(hub, east, "east", **how))

    assert problems(creates=True, derives=True) == ""
    assert problems(creates=False, derives=True).startswith('namespace "ml" is missing')
    assert problems(creates=True, derives=False).startswith("it has no ClusterQueue")


def test_the_managers_name_is_taken_where_its_labels_fit(fleet):
    fleet.east.add_nodes("h", labels=H100)
    fleet.join(hopper=H100, elsewhere={"gpu": "l4"})
    fleet.east.add_nodes("h2", labels=H100)
    assert fleet.gpus() == {"a100": 16, "hopper": 16}


def test_a_flavor_may_have_the_managers_name_and_another_clouds_label(fleet):
    said = fleet.join(a100={"cloud.google.com/gke-accelerator": "nvidia-tesla-a100"})
    assert said[-1] == "  a100: 2 nodes with gpu=a100: 16 nvidia.com/gpu, 128 cpu, 1Ti memory"


def test_a_node_of_unknown_type_gets_no_flavor_that_would_select_the_others(fleet):
    fleet.east.add_nodes("odd")
    assert 'node "odd" has no quota: its GPU type is unknown; label it gpu=TYPE' in fleet.join()
    assert fleet.gpus() == {"a100": 16}


def test_a_pool_that_returns_from_zero_before_its_labels_gets_no_such_flavor_either(fleet):
    fleet.join("Autoscaled")
    for node in "ab":
        fleet.east.delete(NODE, node)
    fleet.east.add_nodes("new")
    assert fleet.gpus() == {"a100": 8000}


def test_gpus_are_not_shown_in_the_flavor_of_the_nodes_without_any(fleet):
    fleet.east.add_nodes("odd")
    fleet.east.add_nodes("small", gpus=0)
    fleet.join()
    [usage] = fleet.time.run(fleet.manager.operator.feed.gpu_usages.items("east"))
    shown = {n["name"]: (n["flavor"], n["idle"][0]["reason"]) for n in usage["status"]["nodes"]}
    assert shown["odd"] == ("", "NoFlavor")


def test_a_flavor_tolerates_the_gpu_taint_and_follows_the_others(fleet):
    team = {"key": "team", "value": "nlp", "effect": "NoSchedule"}
    fleet.east.add_nodes(
        "h", labels={"gpu": "h"}, taints=[{"key": GPU, "effect": "NoSchedule"}, team]
    )
    fleet.join()
    spec = fleet.east.get(RESOURCE_FLAVOR, "h")["spec"]
    assert (spec["nodeTaints"], [each["key"] for each in spec["tolerations"]]) == ([team], [GPU])
    merge(fleet.east, NODE, "h", taints=[])
    fleet.settle()
    assert fleet.east.get(RESOURCE_FLAVOR, "h")["spec"] == {"nodeLabels": {"gpu": "h"}}


def test_quota_grows_at_once_and_shrinks_only_for_a_node_that_stays_away(fleet):
    fleet.join()
    fleet.east.add_nodes("h", labels={"gpu": "h100"})
    assert fleet.gpus() == {"a100": 16, "h100": 8}
    merge(fleet.east, NODE, "a", unschedulable=True)
    fleet.report(
        "b", conditions=[{"type": "Ready", "status": "Unknown"}], allocatable={"cpu": "64"}
    )
    assert fleet.gpus(after=2000) == {"a100": 16, "h100": 8}
    fleet.east.delete(NODE, "h")
    assert fleet.gpus(after=500) == {"a100": 16, "h100": 8}
    assert fleet.gpus(after=200) == {"a100": 16, "h100": 0}


def test_quota_that_a_job_holds_goes_only_after_the_job(fleet):
    fleet.join()
    job = fleet.add("train", gpus=6, pods=2)
    fleet.report("b", capacity={"cpu": "64"}, allocatable={"cpu": "64"})
    assert (fleet.gpus(after=700), job.evictions) == ({"a100": 12}, 0)
    job.complete()
    assert fleet.gpus(after=700) == {"a100": 8}


@table("sign", {"the cluster autoscaler": "status", "Karpenter": "label", "--nodes": "flag"})
def test_an_autoscaled_pool_is_not_capped_and_survives_scaling_to_zero(fleet, sign):
    if sign == "status":
        fleet.east.create(CONFIG_MAP.new(derive.AUTOSCALER_STATUS))
    if sign == "label":
        fleet.east.add_nodes("c", labels=A100 | {"karpenter.sh/nodepool": "gpus"})
    assert (
        "autoscaled, with quota for 1000 nodes" in fleet.join("Autoscaled" * (sign == "flag"))[-1]
    )
    for node in fleet.east.list(NODE):
        fleet.east.delete(NODE, key_of(node))
    assert fleet.gpus(after=700) == {"a100": 8000}


def test_an_autoscaled_pool_is_capped_on_request(fleet):
    fleet.east.create(CONFIG_MAP.new(derive.AUTOSCALER_STATUS))
    fleet.join()
    fleet.join("Fixed")
    fleet.join()
    assert fleet.gpus() == {"a100": 16}


def test_a_worker_with_a_hand_written_queue_is_left_alone(fleet):
    fleet.east.create(manifests.cluster_queue("mine", 4))
    assert fleet.join() == [
        'worker: ClusterQueue "mine" is hand-written, so the queues are unchanged'
    ]
    assert list(map(key_of, fleet.east.list(CLUSTER_QUEUE))) == ["mine"]


def test_edits_by_hand_stay_and_the_other_flavors_still_follow(fleet):
    def halve(queue):
        queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][2]["nominalQuota"] = 8

    fleet.east.add_nodes("h", labels={"gpu": "h100"})
    fleet.join()
    fleet.east.edit(CLUSTER_QUEUE, QUEUE, halve)
    merge(fleet.east, RESOURCE_FLAVOR, "h100", tolerations=[{"key": "spot", "operator": "Exists"}])
    fleet.east.add_nodes("c", labels=A100)
    fleet.east.add_nodes("h2", labels={"gpu": "h100"})
    fleet.join()
    assert fleet.gpus() == {"a100": 8, "h100": 16}
    assert fleet.east.get(RESOURCE_FLAVOR, "h100")["spec"]["tolerations"][0]["key"] == "spot"


def test_what_a_later_hand_written_queue_has_is_not_given_twice(fleet):
    fleet.join()
    mine = manifests.cluster_queue("mine", 6)
    mine["spec"]["resourceGroups"][0]["flavors"][0]["name"] = "a100"
    fleet.east.create(mine)
    assert fleet.gpus(after=700) == {"a100": 10}


def test_automated_quota_counts_a_worker_that_has_no_local_queue_yet(fleet):
    fleet.join()
    merge(fleet.manager, MULTIKUEUE_CONFIG, manifests.CHECK, quotaManagement="Automated")
    fleet.settle()
    [group] = fleet.manager.get(CLUSTER_QUEUE, "team")["spec"]["resourceGroups"]
    assert group["flavors"][0]["resources"][0]["nominalQuota"] == "16"
