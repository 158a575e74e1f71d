"""What the fleet view, the metrics and `doctor` say of GPUs, flavors and jobs that cannot run."""

import json

import pytest

from fleetqueue.api import names
from fleetqueue.api.objects import clone
from fleetqueue.api.resources import CLUSTER_QUEUE, NODE, POD, RESOURCE_FLAVOR
from fleetqueue.controllers.metrics.gpus import PAUSE
from fleetqueue.nodes import mismatches
from fleetqueue.visibility import columns
from fleetqueue.visibility.gpus import demand
from tests.scenarios.gpu_lab import GpuLab, groups, pod
from tests.scenarios.lab import Lab, merge, template
from tests.simulation import manifests
from tests.simulation.manifests import GPU
from tests.table import table

ONE_POOL = {"nodes": {"east": {"a100": 2}}, "teams": {"vision": {"a100": 16}}}


def usage(fleet, cluster, on="hub"):
    fleet.advance(3)
    [item] = fleet.time.run(fleet[on].operator.feed.gpu_usages.items(cluster))
    return item["status"]


def idle(fleet, cluster, part="flavors"):
    rows = usage(fleet, cluster)[part]
    return {r.get("name", r["flavor"]): {i["reason"]: i["gpus"] for i in r["idle"]} for r in rows}


def counts(row):
    return [row[field] for field in ("total", "reserved", "running", "other", "free")]


def outside_pod(fleet, node, **limits):
    spec = template(limits)["spec"] | {"nodeName": node}
    fleet["east"].create(POD.new(f"ml/outside-{node}", spec=spec))
    fleet.settle()


@pytest.fixture
def east():
    with GpuLab(**ONE_POOL) as fleet:
        yield fleet


def test_reserved_running_and_free_gpus_add_up_by_flavor_and_by_node(east):
    outside_pod(east, "east-a100-1", **{GPU: "5"})
    east.train("runs", "vision", 4)
    east["east"].kubelets.seconds_to_start = lambda pod: 500
    east.train("starts", "vision", 4)
    status = usage(east, "east")
    assert list(map(counts, status["flavors"])) == [[16, 8, 4, 5, 3]]
    assert list(map(counts, status["nodes"])) == [[8, 0, 0, 5, 3], [8, 8, 4, 0, 0]]
    assert usage(east, "this-cluster", on="east") == status
    assert not {"ml", "runs", "outside", "vision"} & set(
        json.dumps(status).replace("/", '"').split('"')
    )

    def on_worker(name):
        return east["east"].metric(f"fleetqueue_node_{name}", node="east-a100-2", flavor="a100")

    assert list(map(on_worker, ("gpus", "reserved_gpus", "running_gpus"))) == [8, 8, 4]
    east.advance(90)
    shown = ("gpu_quota", "gpus", "reserved_gpus", "free_gpus", "idle_gpus")
    assert [east.manager.metric(f"fleetqueue_worker_{n}") for n in shown] == [16, 16, 8, 3, 3]


def test_a_team_without_quota_of_a_type_leaves_it_idle_for_that_reason():
    with GpuLab() as fleet:
        assert idle(fleet, "west") == {"a100": {"NothingWaits": 8}, "h100": {"NothingWaits": 16}}
        for number in range(3):
            fleet.train(f"asr-{number}", "speech", 8)
        fleet.train("picky", "speech", 8, "a100")
        assert idle(fleet, "west") == {"a100": {}, "h100": {"NothingWaits": 16}}
        fleet.train("awkward", "speech", 5, pods=3)
        assert idle(fleet, "west")["h100"] == {"NothingWaits": 16}
        fleet.train("any", "speech", 8)
        assert idle(fleet, "west") == {"a100": {}, "h100": {"NoQuota": 16}}
        assert fleet.manager.metric("fleetqueue_worker_idle_gpus", reason="NoQuota") == 16


def test_a_long_backlog_is_read_in_steps_and_its_last_job_still_counts(monkeypatch):
    monkeypatch.setattr(demand, "WORKLOADS_A_STEP", 2)
    with GpuLab() as fleet:
        for number in range(4):
            fleet.train(f"asr-{number}", "speech", 8, "a100")
        fleet.train("zany", "speech", 8, "h100")
        assert idle(fleet, "west")["h100"] == {"NoQuota": 16}
        assert sum(family is PAUSE for family in fleet.manager.operator.metrics.collect()) == 2


def test_a_job_that_ends_during_a_scrape_counts_on_its_node_as_in_its_queue(east, monkeypatch):
    monkeypatch.setattr(demand, "WORKLOADS_A_STEP", 1)
    job = east.train("runs", "vision", 8)
    families = east["east"].operator.metrics.collect()
    assert any(family is PAUSE for family in families)
    job.complete()
    east.settle()
    assert not east["east"].pods("runs")
    gauges = {family.name: family.samples for family in families}
    idle_gpus = {s.labels["reason"]: s.value for s in gauges["fleetqueue_node_idle_gpus"]}
    assert idle_gpus == {"NothingWaits": 8}


@table(
    "taken, wanted, want",
    {
        "free GPUs lie on two nodes": ({GPU: "4"}, {GPU: "8"}, {"Fragmented": 8}),
        "not enough in all": ({GPU: "6"}, {GPU: "8"}, {"TooFew": 4}),
        "the CPUs are taken": ({"cpu": "62"}, {GPU: "1", "cpu": "4"}, {"NoCPU": 16}),
        "the memory is": ({"memory": "500Gi"}, {GPU: "1", "memory": "64Gi"}, {"NoMemory": 16}),
        "no node is that large": ({"cpu": "1"}, {GPU: "16"}, {"NothingWaits": 16}),
    },
)
def test_free_gpus_say_what_keeps_the_waiting_job_from_them(taken, wanted, want):
    undeclared = {"resources": {"quotaCheckStrategy": "IgnoreUndeclared"}}
    with GpuLab(**ONE_POOL, config=undeclared) as fleet:
        for node in ("east-a100-1", "east-a100-2"):
            outside_pod(fleet, node, **taken)
        fleet.advance(90)
        assert fleet.add("train", template=template(wanted)).runs_on == []
        assert idle(fleet, "east") == {"a100": want}


def test_empty_nodes_are_not_fragmented_for_a_job_that_needs_more_of_them(east):
    east.train("awkward", "vision", 5, pods=3)
    assert idle(east, "east") == {"a100": {"TooFew": 16}}


def test_each_node_says_what_keeps_it_out_of_use(east):
    worker = east["east"]
    worker.add_nodes("down", "sick", labels={"gpu": "a100"})
    worker.add_nodes("stray", labels={"gpu": "l4"})
    for name, status in {
        "down": {"conditions": []},
        "sick": {"allocatable": {"pods": "9"}},
    }.items():
        node = clone(worker.get(NODE, name))
        worker.server.update(NODE, node | {"status": node["status"] | status}, "/status")
    merge(worker, NODE, "east-a100-2", taints=[{"key": "repair", "effect": "NoSchedule"}])
    east.cordon("east-a100-1")
    east.train("waits", "vision", 8)
    assert idle(east, "east", "nodes") == {
        "down": {"NotReady": 8},
        "east-a100-1": {"Cordoned": 8},
        "east-a100-2": {"Tainted": 8},
        "sick": {"Unhealthy": 8},
        "stray": {"NoFlavor": 8},
    }


def test_gpus_that_are_kept_for_a_pod_without_a_node_and_those_of_a_drained_worker(east):
    gated = template({GPU: "6"}, schedulingGates=[{"name": "example.com/wait"}])
    east.add("gated", template=gated)
    assert idle(east, "east") == {"a100": {"Reserved": 6, "NothingWaits": 10}}
    east.drain("east")
    east.settle()
    assert idle(east, "east") == {"a100": {"Draining": 16}}


def test_a_worker_that_hides_its_nodes_still_shows_its_quota_and_says_why(east):
    east.link("east").forbidden.add(NODE)
    east.train("runs", "vision", 4)
    status = usage(east, "east")
    assert status["flavors"] == [{"flavor": "a100", "resource": GPU, "quota": 16, "reserved": 4}]
    assert "run `fleetqueue join` again" in status["reason"]
    east.link("east").cut()
    east.advance(20)
    assert usage(east, "east") == {"flavors": [], "nodes": [], "reason": "it cannot be reached"}


def test_viewers_share_one_reading_and_the_manager_keeps_nothing_of_it(east):
    usages = east.manager.operator.feed.gpu_usages
    [first] = east.time.run(usages.items("east"))
    east["east"].add_nodes("new", labels={"gpu": "a100"})
    assert east.time.run(usages.items("east")) == [first]
    assert len(usage(east, "east")["nodes"]) == 3
    east.advance(3)
    assert usages._readings == {}


def test_a_run_names_its_flavor_and_one_that_never_fits_differs_from_one_that_waits(east):
    for name, gpus in {"runs": 8, "too": 8, "waits": 8, "huge": 16}.items():
        east.train(name, "vision", gpus)
    shown = [c for c in columns.RUNS if c.name in ("State", "Flavor", "Position", "Reason")]
    cells = {name: columns.cells(shown, run, 0) for name, run in east.runs().items()}
    assert cells["runs"] == ["Running", "a100", "", ""]
    assert cells["waits"][:3] == ["Pending", "", "1"]
    assert cells["huge"][:3] == ["Pending", "", "never"]
    assert cells["huge"][3].startswith("It can never fit: ")


def test_a_flavor_that_stands_for_all_is_shown_beside_the_workers():
    with GpuLab({"east": {"h100": 1}}, {"vision": {"a100": 8}}) as fleet:
        fleet.add("train", template=pod(8))
        status = fleet.runs()["train"]["status"]
        assert (status["flavors"], status["workerFlavors"]) == (["a100"], ["h100"])


def test_a_queue_without_the_check_on_a_manager_without_nodes_is_named_until_it_has_some():
    with Lab({"east": 8}) as fleet:
        hub = fleet.manager
        hub.create(manifests.cluster_queue("robo", 8), manifests.local_queue("robo", "robo"))
        hub.kubelets.seconds_to_start = lambda pod: 500
        fleet.settle()
        fleet.add("train", queue="robo")
        said = 'ClusterQueue "robo" has no MultiKueue check'
        assert said in fleet.runs()["train"]["status"]["reason"]
        hub.add_nodes("own")
        fleet.settle()
        assert said not in fleet.runs()["train"]["status"].get("reason", "")


def test_flavors_that_match_no_node_or_no_worker_are_named():
    with GpuLab() as fleet:

        def found():
            fleet.settle()
            local = {name: each.operator._local for name, each in fleet.clusters.items()}
            configs = {name: each.queue_config.current for name, each in local.items()}
            nodes = local["west"].nodes.summaries.values()
            messages = [*mismatches.flavors_without_nodes(configs["west"], nodes)]
            messages += mismatches.flavors_without_workers(configs.pop("hub"), configs)
            return [message.partition(";")[0] for message in messages]

        assert found() == []
        merge(fleet["west"], RESOURCE_FLAVOR, "h100", nodeLabels={"gpu": "H100"})
        assert found() == [f'ResourceFlavor "h100" has quota, but no node has gpu=H100 and {GPU}']
        fleet["west"].annotate(RESOURCE_FLAVOR, "h100", names.NODES_ANNOTATION, "Autoscaled")
        assert found() == []
        merge(fleet["west"], CLUSTER_QUEUE, "gpus", resourceGroups=groups({"a100": 8}))
        assert found() == [
            'ResourceFlavor "h100" is on no worker, so it stands for any of their flavors'
        ]


@table("flavors, named", {"by name": (("a100",), ["west"]), "any": (("a100", "any"), [])})
def test_a_worker_that_has_none_of_the_managers_flavors_is_named(flavors, named):
    teams = {"vision": dict.fromkeys(flavors, 8)}
    with GpuLab({"east": {"a100": 1}, "west": {"h100": 1}}, teams) as fleet:
        fleet.settle()
        configs = {n: c.operator._local.queue_config.current for n, c in fleet.clusters.items()}
        hub = configs.pop("hub")
        found = [n for n in configs if list(mismatches.worker_without_flavors(hub, configs, n))]
        assert found == named


def test_kubectl_shows_each_workers_gpus_by_flavor():
    with GpuLab() as fleet:
        fleet.train("train", "vision", 4, "h100")
        shown = {"metadata": {"name": "west"}, "status": usage(fleet, "west")}
        assert columns.cells(columns.GPU_USAGES, shown, 0) == [
            *("west", "a100=8,h100=16", "a100=0,h100=4", "a100=0,h100=4", "a100=8,h100=12", "")
        ]
