import pytest

from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.nodes import pools
from fleetqueue.nodes.allocation import Inventory
from fleetqueue.nodes.filters import NodeFilter, PodConstraints
from fleetqueue.nodes.model import HOSTNAME, NodeInfo, on_node, sizing_fields
from tests.scheduler.world import GPU, cohort, queue, queue_config
from tests.simulation import manifests
from tests.table import table


def node(*, ready="True", cordoned=False, **options):
    obj = manifests.node("n1", **options)
    obj["spec"]["unschedulable"] = cordoned
    obj["status"]["conditions"][0]["status"] = ready
    return NodeInfo.of(obj)


def taint(key, effect="NoSchedule"):
    return [{"key": key, "effect": effect}]


def requiring(*terms):
    return {"nodeSelectorTerms": [{"matchExpressions": [term]} for term in terms]}


def rule(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


NODES = {
    "a plain node": ({}, node(), True),
    "a cordoned one": ({}, node(cordoned=True), False),
    "one that is not ready": ({}, node(ready="Unknown"), False),
    "one that is being scaled down": (
        {},
        node(taints=taint("ToBeDeletedByClusterAutoscaler")),
        False,
    ),
    "an untolerated taint": ({}, node(taints=taint("spot")), False),
    "a taint that only discourages": ({}, node(taints=taint("spot", "PreferNoSchedule")), True),
    "a tolerated taint": (
        {"tolerations": [{"operator": "Exists"}]},
        node(taints=taint("spot")),
        True,
    ),
    "the taint of a resource that it requests": ({}, node(taints=taint(GPU)), True),
    "a selector for a label that it lacks": ({"nodeSelector": {"zone": "a"}}, node(), False),
    "another node's name": ({"nodeName": "n2"}, node(), False),
    "either of two terms": (
        requiring(rule("zone", "In", "b"), rule("memory", "Gt", "40")),
        node(labels={"zone": "a", "memory": "80"}),
        True,
    ),
    "NotIn, of a label that it lacks": (requiring(rule("zone", "NotIn", "a")), node(), True),
    "Exists, of a label that it lacks": (requiring(rule("zone", "Exists")), node(), False),
    "its name as a field": (
        {"nodeSelectorTerms": [{"matchFields": [rule("metadata.name", "In", "n1")]}]},
        node(),
        True,
    ),
}


@table("pod, info, takes_it", NODES)
def test_which_nodes_take_a_pod(pod, info, takes_it):
    inventory = Inventory()
    inventory.set("n1", info)
    wanted = NodeFilter.of(PodConstraints.model_validate(pod), [GPU], [ResourceFlavorSpec()])
    assert ("n1" in inventory.eligible(wanted, available=True)) == takes_it


@pytest.mark.parametrize("app, apart", [("train", True), ("other", False)])
def test_anti_affinity_to_its_own_kind_gives_each_pod_a_node(app, apart):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    pod = {"metadata": {"labels": {"app": "train"}}, "spec": {"affinity": affinity}}
    here, elsewhere = (on_node(sizing_fields(pod, space), {}, {}) for space in ("ml", "other"))
    assert (here != {"pods": 1}, here != elsewhere) == (apart, apart)


POOLS = {
    "as much quota as GPUs": ({"q": queue(16)}, {}, True),
    "more quota than GPUs": ({"q": queue(17)}, {}, False),
    "the queues count together": ({"q": queue(9), "r": queue(8)}, {}, False),
    "so does a cohort": ({"q": queue(16)}, {"cohorts": {"all": cohort(1)}}, False),
    "other quotas may be loose": ({"q": queue(16, pods=9999)}, {}, True),
    "a flavor with no node": (
        {"q": queue(1)},
        {"flavors": {"a100": {"nodeLabels": {"a": "b"}}}},
        False,
    ),
    "declared fixed": ({"q": queue(99)}, {"node_pools": {"a100": "Fixed"}}, True),
    "declared autoscaled": ({"q": queue(1)}, {"node_pools": {"a100": "Autoscaled"}}, False),
}


@table("queues, parts, fixed", POOLS)
def test_a_pool_of_two_nodes_one_of_them_cordoned(queues, parts, fixed):
    inventory = Inventory()
    inventory.set("n1", node())
    inventory.set("n2", node(cordoned=True))
    assert pools.is_fixed("a100", queue_config(queues, **parts), inventory) == fixed
