"""LocalQueues "a" and "b" share a ClusterQueue by what they have used lately."""

from collections import Counter

import pytest

from fleetqueue.api import quantity
from fleetqueue.api.config import Configuration
from fleetqueue.api.objects import dig
from fleetqueue.api.resources import CLUSTER_QUEUE, LOCAL_QUEUE
from tests.scenarios.lab import OUTSIDE, PREEMPTS, Lab, OneCluster, checks, merge
from tests.simulation import manifests
from tests.simulation.manifests import GPU, resource_groups
from tests.table import table

pytestmark = pytest.mark.usefixtures("patient_watches")

BY_USAGE = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}
CONFIG = {"admissionFairSharing": {"usageHalfLifeTime": "100s", "usageSamplingInterval": "10s"}}


def consumed(cluster, name):
    status = cluster.get(LOCAL_QUEUE, f"ml/{name}")["status"]
    stored = dig(status, "fairSharing", "admissionFairSharingStatus", "consumedResources", GPU)
    return stored and float(quantity.parse(stored))


@pytest.fixture
def one():
    with OneCluster(config=CONFIG) as fleet:
        fleet.queue(4, **BY_USAGE)
        fleet.east.create(*(manifests.local_queue(name, "q") for name in "ab"))
        yield fleet


@table(
    "spec, want",
    {
        "before priority": ({}, "b"),
        "under StrictFIFO": ({"queueingStrategy": "StrictFIFO"}, "b"),
        "not unless the ClusterQueue asks": ({"admissionScope": {}}, "a"),
    },
)
def test_the_queue_that_has_used_less_goes_first_and_is_shown_so(one, spec, want):
    one.change(CLUSTER_QUEUE, "q", **spec)
    busy = one.add("busy", queue="a", gpus=4)
    jobs = [one.add("a", queue="a", gpus=4, priority="high"), one.add("b", queue="b", gpus=4)]
    assert one.runs("east")[want]["status"]["position"] == 1
    busy.complete()
    assert [job.name for job in jobs if job.runs_on] == [want]


@table(
    "policy, priority, want",
    {
        "a higher priority": ("LowerPriority", "high", "a"),
        "but an equal one is passed": ("LowerPriority", "low", "b"),
        "unless its age lets it preempt": ("LowerOrNewerEqualPriority", "low", "a"),
    },
)
def test_no_job_passes_one_that_would_preempt_it_at_once(one, policy, priority, want):
    one.change(CLUSTER_QUEUE, "q", preemption={"withinClusterQueue": policy})
    busy = one.add("busy", queue="a", gpus=4, priority="high")
    jobs = [one.add("a", queue="a", gpus=4, priority=priority), one.add("b", queue="b", gpus=4)]
    assert one.runs("east")[want]["status"]["position"] == 1
    busy.complete()
    assert [job.name for job in jobs if job.runs_on] == [want]
    assert [job.evictions for job in jobs] == [0, 0]


def test_jobs_that_start_together_take_turns(one):
    one.change(CLUSTER_QUEUE, "q", stopPolicy="Hold")
    jobs = [one.send(f"{name}{n}", on="east", queue=name) for name in "ab" for n in range(4)]
    one.settle()
    one.change(CLUSTER_QUEUE, "q", stopPolicy="None")
    assert [job.name for job in jobs if job.runs_on] == ["a0", "a1", "b0", "b1"]


def test_a_strict_queue_moves_when_time_puts_another_job_first(one):
    one.change(CLUSTER_QUEUE, "q", queueingStrategy="StrictFIFO")
    earlier = one.add("earlier", queue="b", gpus=4)
    one.advance(100)
    earlier.complete()
    one.add("busy", queue="a", gpus=2)
    one.add("large", queue="a", gpus=4)
    small = one.add("small", queue="b")
    assert not small.runs_on
    one.advance(120)
    assert small.runs_on


def test_use_follows_the_half_life_outlasts_a_restart_and_is_forgotten(one):
    job = one.add("train", queue="a", gpus=4)
    one.advance(1500)
    assert consumed(one.east, "a") == pytest.approx(4, rel=0.01)
    one.east.kill_operator()
    one.east.start_operator()
    one.settle()
    assert consumed(one.east, "a") == pytest.approx(4, rel=0.01)
    job.complete()
    one.advance(100)
    assert consumed(one.east, "a") == pytest.approx(2, rel=0.1)
    one.advance(2000)
    writes = len(one.east.history(LOCAL_QUEUE))
    one.advance(100)
    assert (consumed(one.east, "a"), len(one.east.history(LOCAL_QUEUE))) == (0, writes)


def test_a_queue_that_has_used_nothing_says_so(one):
    one.settle()
    shown = one.east.get(LOCAL_QUEUE, "ml/a")["status"]["fairSharing"]
    assert shown["admissionFairSharingStatus"]["consumedResources"] == {GPU: "0"}


def test_a_job_that_never_passes_its_check_costs_nothing(one):
    one.change(CLUSTER_QUEUE, "q", **checks(OUTSIDE))
    rejected = one.add("rejected", queue="a", gpus=4)
    first, _ = (one.add(name, queue=name, gpus=4) for name in "ab")
    rejected.answer(state="Rejected")
    one.settle()
    assert first.holds("QuotaReserved") and consumed(one.east, "a") == 0


@table(
    "spec, priority, victim",
    {
        "before priority": ({}, "mid", "heavy"),
        "among equals": (PREEMPTS, "low", "heavy"),
        "unless it would evict the other in turn": (PREEMPTS, "mid", "light"),
    },
)
def test_the_victim_is_from_the_queue_that_has_used_more(one, spec, priority, victim):
    one.change(CLUSTER_QUEUE, "q", cohortName="c", resourceGroups=resource_groups(0), **spec)
    one.queue(4, "owner", cohortName="c", preemption={"reclaimWithinCohort": "Any"})
    heavy = one.add("heavy", queue="a", gpus=2, priority=priority)
    one.advance(100)
    light = one.add("light", queue="b", gpus=2)
    assert one.add("back", queue="owner", gpus=2).runs_on
    assert [job.name for job in (heavy, light) if job.evictions] == [victim]


def test_a_queue_of_weight_zero_goes_last(one):
    one.change(LOCAL_QUEUE, "ml/b", fairSharing={"weight": 0})
    busy = one.add("busy", queue="a", gpus=4)
    _, again = (one.add(name, queue=name, gpus=4) for name in "ba")
    busy.complete()
    assert again.runs_on


@table("weight, share", {"by weight": (3, (5, 7)), "and none by overtaking": (0, (0, 0))})
def test_a_manager_shares_the_whole_fleet(weight, share):
    with Lab({"east": 1, "west": 1}, 2, on_manager=BY_USAGE, config=CONFIG) as fleet:
        for cluster in fleet.clusters.values():
            queue = "team" if cluster is fleet.manager else "gpus"
            cluster.create(*(manifests.local_queue(name, queue) for name in "ab"))
        merge(fleet.manager, LOCAL_QUEUE, "ml/a", fairSharing={"weight": weight and 1})
        merge(fleet.manager, LOCAL_QUEUE, "ml/b", fairSharing={"weight": weight or 1})
        merge(fleet.manager, CLUSTER_QUEUE, "team", stopPolicy="Hold")
        fleet.settle()
        jobs = [fleet.send(f"{name}{n}", queue=name) for name in "ab" for n in range(26)]
        fleet.settle()
        merge(fleet.manager, CLUSTER_QUEUE, "team", stopPolicy="None")
        started = Counter()
        for _ in range(12):
            fleet.advance(10)
            running = [job for job in jobs if job.runs_on]
            assert len(running) == 2
            started.update(job.name[0] for job in running)
            for job in running:
                fleet.end_pods(job.name)
        assert share[0] <= started["a"] <= share[1]


def test_a_sampling_interval_of_zero_means_the_default():
    parsed = Configuration.model_validate({"admissionFairSharing": {"usageSamplingInterval": "0s"}})
    assert parsed.admission_fair_sharing.usage_sampling_interval == 300
