"""In a fleet, a job is admitted when its pods fit on nodes. All of Kubernetes is simulated."""

import pytest

from fleetqueue.api import names
from fleetqueue.api.resources import (
    CLUSTER_QUEUE,
    NODE,
    NODE_SUMMARY,
    RESOURCE_FLAVOR,
)
from fleetqueue.scheduler.backfill.passers import RESERVE_AFTER_SECONDS
from tests.apiserver.kinds import JOB
from tests.scenarios.gpu_lab import GpuLab, group, groups
from tests.scenarios.lab import merge, preferring, template
from tests.scheduler.world import FAIR
from tests.simulation.manifests import GPU, pinned_to

pytestmark = pytest.mark.usefixtures("patient_watches")


@pytest.mark.parametrize("dispatcher", [names.BEST_FIT, names.ALL_AT_ONCE, names.INCREMENTAL])
def test_a_pod_that_is_larger_than_any_node_says_so_and_holds_nothing(dispatcher):
    with GpuLab(config={"multiKueue": {"dispatcherName": dispatcher}}) as lab:
        job = lab.train("huge", "vision", 16, "a100")
        assert (
            f"east has no node in flavor a100 with 16 {GPU} for one pod (the most is 8)" in job.why
        )
        assert (job.holds("Unschedulable"), job.holds("QuotaReserved")) == (True, False)
        assert lab.created() == []
        lab["east"].add_nodes("east-large", gpus=16, labels={"gpu": "a100"})
        lab.settle()
        assert (lab.nodes_of(job), job.state("Unschedulable")) == (["east-large"], None)


@pytest.mark.parametrize("dispatcher", [names.BEST_FIT, names.ALL_AT_ONCE])
def test_a_waiting_job_gives_its_quota_back_when_its_only_large_node_is_replaced(dispatcher):
    config = {"multiKueue": {"dispatcherName": dispatcher}}
    with GpuLab({"east": {"a100": 1}}, {"nlp": {"a100": 16}}, config=config) as lab:
        lab.cordon("east-a100-1")
        job = lab.train("whole", "nlp", 8)
        lab["east"].add_nodes("east-small-1", "east-small-2", gpus=4, labels={"gpu": "a100"})
        lab["east"].delete(NODE, "east-a100-1")
        lab.advance(10)
        assert (job.holds("Unschedulable"), job.holds("QuotaReserved")) == (True, False)
        assert "(the most is 4)" in job.why


@pytest.mark.parametrize("dispatcher", [names.BEST_FIT, names.ALL_AT_ONCE])
def test_a_job_goes_to_the_worker_that_has_a_whole_node_free(dispatcher):
    with GpuLab(config={"multiKueue": {"dispatcherName": dispatcher}}) as lab:
        for name in ("half-1", "half-2"):
            lab.train(name, "vision", 4, "a100", annotations=pinned_to("east"))
        job = lab.train("whole", "nlp", 8, "a100", annotations=preferring("east"))
        assert (lab.nodes_of(job), job.evictions) == (["west-a100-1"], 0)


def test_a_gang_starts_whole_or_not_at_all():
    with GpuLab() as lab:
        lab.cordon("east-a100-2")
        job = lab.train("gang", "vision", 8, "a100", pods=2)
        assert f"for 2 pod(s) of 8 {GPU} (1 node(s) cordoned)" in job.why
        assert (job.holds("Unschedulable"), job.holds("QuotaReserved")) == (False, False)
        lab.cordon("east-a100-2", False)
        assert lab.nodes_of(job) == ["east-a100-1", "east-a100-2"]


@pytest.mark.parametrize("settings", [{}, FAIR], ids=["classical", "fair"])
@pytest.mark.parametrize("seed", range(2))
def test_an_owner_reclaims_the_jobs_of_one_node(seed, settings):
    with GpuLab(seed=seed, config=settings) as lab:
        sweep = [lab.send(f"sweep-{n}", queue="vision", gpus=4) for n in range(12)]
        lab.settle()
        before = {job.name: lab.nodes_of(job) for job in sweep}
        assert sum(map(all, filter(None, before.values()))) == 10
        job = lab.train("mine", "nlp", 8, "h100")
        [node] = lab.nodes_of(job)
        assert [before[victim.name] for victim in sweep if victim.evictions] == [[node], [node]]


def test_an_owner_reclaims_a_node_though_quota_is_free():
    teams = {"vision": {"h100": 0}, "nlp": {"h100": 16}}
    with GpuLab({"west": {"h100": 2}}, teams) as lab:
        borrowers = [lab.train(f"half-{n}", "vision", 4) for n in range(2)]
        job = lab.train("mine", "nlp", 8)
        lab.advance(30)
        assert all(lab.nodes_of(job)) and lab.nodes_of(job)
        assert sorted(borrower.evictions for borrower in borrowers) == [0, 1]


def test_an_owner_reclaims_a_node_when_the_free_gpus_are_split_between_workers():
    nodes = {"west": {"h100": 1}, "east": {"h100": 1}}
    with GpuLab(nodes, {"vision": {"h100": 0}, "nlp": {"h100": 16}}) as lab:
        borrowers = [lab.train(name, "vision", 4, annotations=preferring(name)) for name in nodes]
        job = lab.train("mine", "nlp", 8)
        assert len(job.runs_on) == 1
        assert sorted(borrower.evictions for borrower in borrowers) == [0, 1]


@pytest.mark.parametrize("seed", range(3))
def test_a_preemptor_that_waits_for_another_keeps_what_it_has_freed(seed):
    nodes = {"west": {"h100": 2}, "east": {"h100": 1}}
    with GpuLab(nodes, {"vision": {"h100": 0}, "nlp": {"h100": 18}}, seed=seed) as lab:
        lab.cordon("west-h100-1")
        halves = [
            lab.train(f"half-{n}", "vision", 4, annotations=preferring("west")) for n in (1, 2)
        ]
        lab.cordon("west-h100-1", False)
        slow = lab.train("slow", "vision", 1, stops_in=10, annotations=pinned_to("west"))
        whole = lab.send("whole", queue="nlp", gpus=8, annotations=pinned_to("west"))
        lab.advance(1)
        second = lab.send("second", queue="nlp", gpus=8, annotations=pinned_to("west"))
        lab.advance(30)
        assert [len(list(filter(None, lab.nodes_of(job)))) for job in (whole, second)] == [1, 1]
        assert [job.evictions for job in (slow, *halves)] == [1, 1, 1]


def test_nobody_is_evicted_if_that_would_free_no_node():
    with GpuLab({"west": {"h100": 2}}, {"nlp": {"h100": 16}}) as lab:
        jobs = [
            lab.train(f"{priority}-{n}", "nlp", 4, priority=priority)
            for priority in ("top", "low")
            for n in range(2)
        ]
        assert lab.nodes_of(jobs[0]) != lab.nodes_of(jobs[1])
        job = lab.train("whole", "nlp", 8, priority="mid")
        lab.advance(20)
        assert (job.places, [each.evictions for each in jobs]) == ([], [0] * 4)


def test_a_job_does_not_wait_on_a_guess_of_where_other_pods_are():
    with GpuLab({"west": {"h100": 1}}, {"nlp": {"h100": 8}}) as lab:
        lab["west"].add_nodes("west-cpu-1", "west-cpu-2", "west-cpu-3", gpus=0, cpu=96)
        for cluster, queue in ((lab["west"], "gpus"), (lab.manager, "nlp")):
            cluster.create(RESOURCE_FLAVOR.new("cpus", spec={}))
            both = [*groups({"h100": 8}), group("cpus", {"cpu": 300})]
            merge(cluster, CLUSTER_QUEUE, queue, resourceGroups=both)
        lab.settle()
        # The manager guesses the GPU node, where it would fit most tightly.
        lab["west"].scheduler.avoided = {"west-h100-1"}
        etl = lab.add("etl", queue="nlp", template=template({"cpu": "32"}))
        assert lab.nodes_of(etl) != ["west-h100-1"]
        job = lab.add("train", queue="nlp", template=template({GPU: "8", "cpu": "48"}))
        assert lab.nodes_of(job) == ["west-h100-1"]


def test_nobody_is_evicted_on_such_a_guess():
    with GpuLab({"west": {"h100": 6}}, {"nlp": {"h100": 48}}) as lab:
        for number in range(2):
            lab.train(f"top-{number}", "nlp", 4, priority="top")
        low = lab.train("low", "nlp", 8, priority="low")
        gang = lab.train("gang", "nlp", 8, pods=5, priority="mid")
        lab.advance(20)
        assert (gang.places, low.evictions) == ([], 0)


def test_the_node_that_a_starving_job_waits_for_is_kept_from_other_teams_too():
    with GpuLab({"west": {"h100": 2}}, {"vision": {"h100": 6}, "nlp": {"h100": 10}}) as lab:
        old = [lab.train(f"old-{number}", "vision", 2) for number in range(2)]
        whole = lab.train("whole", "nlp", 8)
        long = [lab.train(f"long-{number}", "vision", 1) for number in range(2)]
        for job in old:
            job.complete()
        lab.advance(RESERVE_AFTER_SECONDS)
        ours, theirs = lab.train("ours", "nlp", 1), lab.train("theirs", "vision", 1)
        assert (ours.runs_on, theirs.runs_on) == ([], [])
        long[0].complete()
        assert [job.runs_on for job in (whole, ours, theirs)] == [["west"]] * 3


def test_a_pool_that_scales_from_zero_is_used_when_no_worker_has_room():
    with GpuLab({"cloud": {"a100": 0}, "west": {"a100": 1}}, {"nlp": {"a100": 99}}) as lab:
        merge(lab["cloud"], CLUSTER_QUEUE, "gpus", resourceGroups=groups({"a100": 64}))
        lab["cloud"].add_nodes("cloud-system", gpus=0)
        lab.settle()
        first, second = (lab.train(n, "nlp", 8, annotations=preferring("cloud")) for n in "ab")
        assert (first.runs_on, second.runs_on, lab.nodes_of(second)) == (
            ["west"],
            ["cloud"],
            [None],
        )


def test_a_job_that_fits_no_node_gives_its_quota_back_though_the_summary_is_hidden():
    with GpuLab({"east": {"a100": 2}}, {"nlp": {"a100": 16}}) as lab:
        lab.link("east").forbidden = {NODE_SUMMARY}
        lab.manager.kill_operator()
        lab.manager.start_operator()
        lab.settle()
        job = lab.train("huge", "nlp", 16)
        lab.wait_until(lambda: not job.holds("QuotaReserved"), 30, step=1)
        assert "(the most is 8)" in job.why


def test_jobs_on_a_worker_with_room_cause_no_write_of_its_summary():
    with GpuLab({"east": {"a100": 6}}, {"nlp": {"a100": 48}}) as lab:
        before = len(lab["east"].history(NODE_SUMMARY))
        jobs = [lab.train(f"job-{gpus}", "nlp", gpus) for gpus in (1, 4, 8)]
        for job in jobs:
            job.complete()
        lab.advance(90)
        assert len(lab["east"].history(NODE_SUMMARY)) == before > 0


def test_a_victim_that_returns_at_once_is_not_adopted_by_its_deleted_job():
    with GpuLab({"west": {"h100": 2}}, {"vision": {"h100": 0}, "nlp": {"h100": 16}}) as lab:
        borrowers = [lab.train(f"half-{n}", "vision", 4) for n in range(2)]
        link = lab["west"].link_to("west")

        def hide_deletion(change):
            if change.resource == JOB and change.new is None:
                for stream in link.streams:
                    if stream.resource == JOB:
                        link.stall(stream, 2)

        lab["west"].server.storage.listeners.append(hide_deletion)
        lab.train("mine", "nlp", 8)
        lab.advance(30)
        assert sorted((each.evictions, each.runs_on) for each in borrowers) == [
            (0, ["west"]),
            (1, ["west"]),
        ]
