"""Topology-aware scheduling in the simulation. The nodes and kube-scheduler are simulated."""

import random
from collections import Counter

import pytest

from fleetqueue.api import names
from fleetqueue.api.resources import (
    CLUSTER_QUEUE,
    NODE_SUMMARY,
    RESOURCE_FLAVOR,
    TOPOLOGY,
    WORKLOAD,
)
from fleetqueue.scheduler.backfill.passers import RESERVE_AFTER_SECONDS
from tests.scenarios.lab import PREEMPTS, active, checks, merge, preferring, template
from tests.scenarios.racks import HOST, IN_A_RACK, Racks, domains, east
from tests.simulation.manifests import (
    CHECK,
    FLAVOR,
    GPU,
    cluster_queue,
    local_queue,
    resource_groups,
)

pytestmark = pytest.mark.usefixtures("patient_watches")


def test_a_job_gets_the_tightest_rack_and_the_next_waits_for_one():
    with Racks(east(a=3, b=2, c=1)) as lab:
        first, second = lab.train("first", 2), lab.train("second", 2)
        assert (lab.nodes_of(first), domains(first)) == (["b1", "b2"], [("b1", 1), ("b2", 1)])
        assert lab.nodes_of(second) == ["a1", "a2"]
        lifted = {"name": names.TOPOLOGY_GATE, "is_group": "false"}
        assert lab["east"].metric("kueue_pod_scheduling_gate_removal_seconds_count", **lifted) == 4
        third = lab.train("third", 2)
        assert (
            f"has no nodes free in flavor a100 for 2 pod(s) of 8 {GPU} within one rack" in third.why
        )
        first.complete()
        assert lab.nodes_of(third) == ["b1", "b2"]


def test_jobs_that_arrive_together_are_given_different_nodes():
    with Racks(east(a=2, b=2)) as lab:
        merge(lab["east"], CLUSTER_QUEUE, "gpus", resourceGroups=resource_groups(99))
        jobs = [lab.send(f"job-{number}", on="east", pods=3, gpus=2) for number in range(6)]
        lab.settle()
        taken = Counter(node for job in jobs for node in lab.nodes_of(job))
        assert taken.keys() == {"a1", "a2", "b1", "b2"} and taken.total() == 15
        assert sum(job.evictions for job in jobs) == 0


def test_a_job_that_no_rack_could_hold_says_so_and_one_that_only_prefers_it_runs():
    with Racks(east(a=2, b=2)) as lab:
        job = lab.train("required", 3)
        assert f"for only 2 of 3 pod(s) of 8 {GPU} within one rack" in job.why
        assert job.holds("Unschedulable")
        other = lab.train("preferred", 3, asks={"preferred_topology": "rack"})
        assert lab.nodes_of(other) == ["a1", "a2", "b1"]


def test_small_jobs_are_packed_so_that_whole_nodes_stay_free():
    with Racks(east(a=2, b=2)) as lab:
        small = [lab.train(f"small-{number}", 1, 2, asks={}) for number in range(8)]
        assert {node for job in small for node in lab.nodes_of(job)} == {"a1", "a2"}
        assert lab.nodes_of(lab.train("large", 2)) == ["b1", "b2"]


def test_without_a_hostname_level_pods_are_tied_to_a_rack_in_which_they_fit_on_nodes():
    with Racks(east(a=2, b=2), levels=["rack"]) as lab:
        for node in ("a1", "a2"):
            lab.train(f"half-{node}", 1, 4, node=node)
        job = lab.train("whole", 1)
        assert domains(job) == [("b", 1)]
        assert lab["east"].pods("whole")[0]["spec"]["nodeSelector"] == {"gpu": "a", "rack": "b"}


def test_a_pod_that_is_created_again_finds_its_place_kept_also_after_a_restart():
    with Racks(east(a=2)) as lab:
        merge(lab["east"], CLUSTER_QUEUE, "gpus", resourceGroups=resource_groups(99))
        job, waiting = lab.train("job", 2), lab.train("waiting", 1)
        lab["east"].scheduler.objects_to = lambda pod: "it is slow today"
        lab.end_pods("job", "Failed", count=1)
        lab.settle()
        lab["east"].kill_operator()
        lab["east"].start_operator()
        lab.settle()
        assert "" in lab.nodes_of(job) and not waiting.holds("QuotaReserved")


def test_the_place_of_a_pod_that_has_succeeded_goes_to_the_next_job():
    with Racks(east(a=2)) as lab:
        job, waiting = lab.train("job", 2), lab.train("waiting", 1)
        lab.end_pods("job", count=1)
        lab.settle()
        assert sorted(lab.nodes_of(job) + lab.nodes_of(waiting)) == ["a1", "a2"]


def test_preemption_clears_one_rack_and_the_victims_lose_their_gates():
    with Racks(east(a=2, b=2, c=2)) as lab:
        sizes = {"a1": [4, 4], "a2": [8], "b1": [8], "b2": [8], "c1": [8], "c2": [2, 2, 4]}
        low = {
            (node, n): lab.train(f"low-{node}-{n}", 1, gpus, node=node, priority="low")
            for node, listed in sizes.items()
            for n, gpus in enumerate(listed)
        }
        job = lab.train("urgent", 2, priority="high")
        assert lab.nodes_of(job) == ["b1", "b2"]
        assert [place for place, victim in low.items() if victim.evictions] == [
            ("b1", 0),
            ("b2", 0),
        ]
        assert "schedulingGates" not in low["b1", 0].job()["spec"]["template"]["spec"]


def test_nobody_is_evicted_if_that_would_free_no_rack():
    with Racks(east(a=2, b=2)) as lab:
        low = [lab.train(f"low-{n}", 1, node=n, priority="low") for n in ("a1", "b1")]
        for node in ("a2", "b2"):
            lab.train(f"top-{node}", 1, node=node, priority="top")
        job = lab.train("urgent", 2, priority="high")
        assert ([victim.evictions for victim in low], job.holds("QuotaReserved")) == ([0, 0], False)


def test_a_queue_needs_its_topology_which_outlasts_a_deletion_while_a_flavor_names_it():
    with Racks(east(a=1)) as lab:
        cluster = lab["east"]
        lab.settle()
        cluster.delete(TOPOLOGY, "dc")
        lab.settle()
        assert active(cluster, CLUSTER_QUEUE, "gpus").holds
        merge(cluster, RESOURCE_FLAVOR, FLAVOR, topologyName="other")
        lab.settle()
        assert cluster.get(TOPOLOGY, "dc") is None
        assert active(cluster, CLUSTER_QUEUE, "gpus").reason == "TopologyNotFound"


@pytest.mark.parametrize("width", [1, 30], ids=["small", "too large to list its nodes"])
def test_the_manager_picks_the_worker_on_which_the_job_is_tightest(width):
    fleet = {"east": dict.fromkeys("abc", width), "west": {"x": 2 * width, "y": 2 * width}}
    with Racks(fleet) as lab:
        lab.settle()
        asks = {"preferred_topology": "rack"}
        jobs = [lab.train(name, 2 * width, on="hub", asks=asks) for name in ("one", "two", "three")]
        assert [job.runs_on for job in jobs] == [["west"], ["west"], ["east"]]
        assert jobs[0].assignment["delayedTopologyRequest"] == "Ready"
        assert "topologyAssignment" not in jobs[0].assignment
        omitted = lab["west"].get(NODE_SUMMARY, "cluster").get("omittedLabels", ())
        assert (HOST in omitted) == (width > 1)


def test_in_a_burst_the_manager_counts_the_racks_that_it_has_promised():
    with Racks({"east": {"a": 30, "b": 29, "c": 29}, "west": {"x": 30, "y": 30}}) as lab:
        lab.settle()
        made = template({GPU: "8"})
        made["metadata"] = {"annotations": {f"{names.TOPOLOGY_PREFIX}required-topology": "rack"}}
        jobs = [
            lab.send(f"job-{n}", pods=30, template=made, annotations=preferring("east"))
            for n in range(3)
        ]
        lab.settle()
        assert sorted(job.runs_on for job in jobs) == [["east"], ["west"], ["west"]]
        assert len(lab.created(WORKLOAD)) == 3


def test_a_job_that_requires_a_rack_avoids_a_worker_without_a_topology():
    with Racks({"east": {"a": 1, "b": 1}, "west": {"x": 2}}) as lab:
        lab["west"].edit(RESOURCE_FLAVOR, FLAVOR, lambda obj: obj["spec"].pop("topologyName"))
        lab.settle()
        job = lab.train("job", 2, on="hub")
        assert "east has nodes in flavor a100 for only 1 of 2 pod(s)" in job.why
        assert "west has no flavor for it: flavor a100 has no Topology" in job.why


def test_a_preemption_across_the_fleet_clears_one_rack():
    with Racks(east(a=2, b=2), on_manager=PREEMPTS) as lab:
        low = [lab.train(f"low-{n}", 1, on="hub", priority="low") for n in range(4)]
        before = {job.name: lab.nodes_of(job) for job in low}
        job = lab.train("urgent", 2, on="hub", priority="high")
        freed = sorted(before[victim.name][0] for victim in low if victim.evictions)
        assert lab.nodes_of(job) == freed and freed in (["a1", "a2"], ["b1", "b2"])


ASKS = (
    IN_A_RACK,
    {"required_topology": "rack", "slice_required_topology": "rack", "slice_size": "1"},
    {"preferred_topology": "rack"},
    {"slice_required_topology": "rack", "slice_size": "2"},
    {},
)


@pytest.mark.parametrize("seed", [0, 3])
def test_through_random_events_running_jobs_have_their_topology_and_no_place_leaks(seed):
    draw, levels = random.Random(seed), ["rack", HOST][: 2 - (seed % 4 == 3)]
    with Racks(east(a=3, b=2, c=2), levels, seed=seed) as lab:
        cluster, jobs = lab["east"], {}
        merge(cluster, CLUSTER_QUEUE, "gpus", resourceGroups=resource_groups(999))
        for number in range(14):
            running = [job for job in jobs if job.runs_on]
            event = draw.choice(["submit"] * 4 + ["complete", "fail", "lose", "restart"])
            if event == "submit" or not running:
                asks, size = draw.choice(ASKS), (draw.choice([2, 4]), draw.choice([2, 4, 8]))
                options = {"on": draw.choice(["hub", "east"]), "backoffLimit": 99}
                priority = draw.choice(["low", "high"])
                jobs[lab.train(f"j{number}", *size, asks=asks, priority=priority, **options)] = asks
            elif event == "complete":
                draw.choice(running).complete()
            elif event == "fail":
                lab.end_pods(draw.choice(running).name, "Failed", count=1)
            elif event == "lose" and HOST in levels:
                lab.lose(node := draw.choice(lab.nodes_of(draw.choice(running))))
                cluster.add_nodes(f"{node}x", labels={"gpu": "a", "rack": node[0]})
            else:
                cluster.kill_operator()
                cluster.start_operator()
                lab.advance(20)
            lab.settle()
            for job, asks in jobs.items():
                racks = Counter(node[:1] for node in lab.nodes_of(job))
                assert "" not in racks, f"a pod of {job.name} has no node"
                assert len(racks) <= 1 or "required_topology" not in asks
                assert all(pods % int(asks.get("slice_size", 1)) == 0 for pods in racks.values())
        for job in jobs:
            job.delete()
        lab.settle()
        assert len(set(lab.nodes_of(lab.train("all", 7, asks={})))) == 7


def starve(lab, *gpus_in_use):
    """The job "large" has long waited for a rack of two nodes, and only later jobs are left."""
    merge(lab["east"], CLUSTER_QUEUE, "gpus", resourceGroups=resource_groups(999))
    nodes = "a1", "a2", "b1", "b2"
    earlier = {node: lab.train(f"old-{node}", 1, 1, node=node) for node in nodes}
    large, running = lab.train("large", 2, on="hub"), []
    for node, gpus in zip(nodes, gpus_in_use, strict=True):
        earlier[node].complete()
        running.append(lab.train(f"on-{node}", 1, gpus, node=node))
    lab.advance(RESERVE_AFTER_SECONDS)
    return large, running


def test_a_starving_job_gets_whichever_rack_comes_free_first():
    with Racks(east(a=2, b=2)) as lab:
        large, running = starve(lab, 8, 8, 2, 2)
        later = lab.train("later", 1, 1, on="hub")
        assert later.runs_on == []
        for job in running[2:]:
            job.complete()
        assert lab.nodes_of(large) == ["b1", "b2"]


@pytest.mark.parametrize("in_use, runs_on", [((2, 2, 8, 8), []), ((8, 8, 2, 2), ["east"])])
def test_only_the_rack_of_the_oldest_jobs_is_kept_from_other_teams(in_use, runs_on):
    with Racks(east(a=2, b=2)) as lab:
        lab.manager.create(
            cluster_queue("other", 8, **checks(CHECK)), local_queue("other", "other")
        )
        lab["east"].create(local_queue("other", "gpus"))
        starve(lab, *in_use)
        assert lab.train("theirs", 1, 1, on="hub", queue="other").runs_on == runs_on


def test_free_nodes_in_different_racks_are_kept_for_a_starving_job():
    with Racks(east(a=2, b=2, c=2, d=2)) as lab:
        for node in ("c1", "d1"):
            lab.train(f"on-{node}", 1, node=node)
        starve(lab, 8, 2, 8, 2)
        lab.end_pods("on-a2")
        assert lab.train("later", 1, 1, on="hub").runs_on == []


def test_a_request_of_zero_is_enough_to_choose_a_flavor_with_a_topology():
    with Racks(east(a=1)) as lab:
        job = lab.train("job", 2, 0)
        assert domains(job) == [("a1", 2)]
