"""The flavor that the manager charges is the flavor that runs."""

import pytest

from fleetqueue.api import names
from fleetqueue.api.resources import CLUSTER_QUEUE, MULTIKUEUE_CLUSTER, RESOURCE_FLAVOR
from tests.scenarios.gpu_lab import GpuLab, group, groups
from tests.scenarios.lab import merge, template
from tests.simulation.manifests import GPU

DISPATCHERS = [names.BEST_FIT, names.ALL_AT_ONCE, names.INCREMENTAL]


def lab_with(dispatcher, **options):
    return GpuLab(config={"multiKueue": {"dispatcherName": dispatcher}}, **options)


def charged(job):
    return job.assignment["flavors"][GPU]


@pytest.mark.parametrize("dispatcher", DISPATCHERS)
def test_a_team_gets_only_the_types_that_it_has_quota_for(dispatcher):
    with lab_with(dispatcher) as lab:
        refused = lab.train("refused", "speech", 8, "h100")
        assert (refused.holds("QuotaReserved"), refused.places) == (False, [])
        assert "flavor a100 doesn't match node affinity" in refused.why
        assert refused.holds("Unschedulable")

        jobs = [
            lab.train("picky", "vision", 8, "h100"),
            lab.train("older", "nlp", 8, "a100"),
            lab.train("anything", "speech", 8),
            lab.train("guaranteed", "nlp", 8, "h100"),
        ]
        assert list(map(charged, jobs)) == ["h100", "a100", "a100", "h100"]
        assert [lab.types_of(job) for job in jobs] == [{charged(job)} for job in jobs]


def test_the_next_flavor_is_charged_when_no_worker_has_room_in_the_first():
    with GpuLab() as lab:
        lab.add("theirs-1", on="east", queue="nlp", gpus=8, pods=2)
        lab.add("theirs-2", on="west", queue="nlp", gpus=8)
        job = lab.train("any", "vision", 8)
        assert (charged(job), lab.types_of(job)) == ("h100", {"h100"})
        waiting = lab.train("waits", "speech", 8)
        assert (
            f"east needs 8 {GPU} in flavor a100, 0 free" in lab.runs()["waits"]["status"]["reason"]
        )
        assert not waiting.holds("Unschedulable")


def test_a_flavor_that_no_worker_has_stands_for_all():
    with GpuLab(teams={"all": {"any-gpu": 40}}) as lab:
        lab.manager.create(RESOURCE_FLAVOR.new("any-gpu", spec={}))
        jobs = [lab.train(f"job-{number}", "all", 8) for number in range(5)]
        assert sorted(lab.types_of(job).pop() for job in jobs) == ["a100"] * 3 + ["h100"] * 2


@pytest.mark.parametrize("dispatcher", DISPATCHERS[:2])
def test_a_flavor_stays_bound_through_a_restart_while_its_only_worker_is_lost(dispatcher):
    with lab_with(dispatcher, teams={"nlp": {"h100": 16}}) as lab:
        lab.link("west").cut()
        lab.manager.kill_operator()
        lab.manager.start_operator()
        lab.advance(20)
        job = lab.train("train", "nlp", 8)
        assert job.places == []
        assert "has no flavor h100" in job.why
        lab.link("west").mend()
        lab.wait_until(lambda: job.runs_on and all(lab.nodes_of(job)), 30, step=1)
        assert lab.types_of(job) == {"h100"}


def test_a_worker_whose_queues_are_hidden_is_held_to_the_flavor_too():
    with GpuLab(nodes={"west": {"a100": 1, "h100": 1}}, teams={"nlp": {"h100": 8}}) as lab:
        lab.link("west").forbidden = {CLUSTER_QUEUE}
        lab.manager.kill_operator()
        lab.manager.start_operator()
        lab.settle()
        assert lab.types_of(lab.train("train", "nlp", 8)) == {"h100"}


def test_a_network_card_does_not_speak_for_the_gpus():
    card = "mellanox.com/roce"
    with GpuLab({"west": {"a100": 1, "h100": 1}}, {"nlp": {"h100": 8}}) as lab:
        merge(lab.manager, CLUSTER_QUEUE, "nlp", resourceGroups=[group("h100", {GPU: 8, card: 8})])
        lab["west"].create(RESOURCE_FLAVOR.new("net", spec={}))
        both = [*groups({"a100": 8, "h100": 8}), group("net", {card: 8})]
        merge(lab["west"], CLUSTER_QUEUE, "gpus", resourceGroups=both)
        lab.settle()
        job = lab.add("train", queue="nlp", template=template({GPU: "8", card: "1"}))
        [there] = job.workload("west")["status"]["admission"]["podSetAssignments"]
        assert there["flavors"] == {GPU: "h100", card: "net"}


@pytest.mark.parametrize("dispatcher", DISPATCHERS[:2])
def test_the_first_start_without_a_record_waits_for_a_slow_worker(dispatcher):
    nodes = {"east": {"a100": 1}, "west": {"h100": 1}}
    with lab_with(dispatcher, nodes=nodes, teams={"nlp": {"h100": 8}}) as lab:
        lab.manager.kill_operator()
        for name in nodes:
            lab.manager.edit(MULTIKUEUE_CLUSTER, name, lambda c: c["metadata"].pop("annotations"))
        lab.link("west").cut()
        lab.manager.start_operator()
        lab.advance(1)
        job = lab.send("train", queue="nlp", gpus=8)
        lab.advance(2)
        lab.link("west").mend()
        lab.advance(15)
        assert job.runs_on == ["west"]


def test_a_copy_that_waits_when_its_flavor_comes_to_bind_is_bound_too():
    nodes, teams = {"west": {"a100": 1, "h100": 1}}, {"nlp": {"h100": 8}}
    with lab_with(names.ALL_AT_ONCE, nodes=nodes, teams=teams) as lab:
        merge(lab["west"], CLUSTER_QUEUE, "gpus", resourceGroups=groups({"a100": 8}))
        lab.settle()
        own, job = lab.add("own", on="west", queue="nlp", gpus=8), lab.train("train", "nlp", 8)
        merge(lab["west"], CLUSTER_QUEUE, "gpus", resourceGroups=groups({"a100": 8, "h100": 0}))
        lab.settle()
        own.complete()
        assert job.runs_on == []
