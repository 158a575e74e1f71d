"""A job is not preempted before its minimum run time is up, and the least work is thrown away."""

import math
from dataclasses import replace

import pytest

from fleetqueue.api import names
from fleetqueue.api.times import format_time
from fleetqueue.scheduler.backfill.reservation import VICTIM_STOP_SECONDS
from tests.scheduler.world import FAIR, PREEMPTS, RECLAIMS, World, queue
from tests.table import table


def protecting(time="10m"):
    return {"metadata": {"annotations": {names.MIN_RUN_TIME_ANNOTATION: time}}}


def world_of(gpus, workers):
    spec = queue(gpus, preemption=PREEMPTS) | protecting()
    return World(spec, workers and {"east": queue(gpus, **workers)})


WHERE = {
    "one cluster": (None, None),
    "a worker that preempts": ({"preemption": PREEMPTS}, "east"),
    "a worker that does not": ({"queueingStrategy": "BestEffortFIFO"}, "east"),
}


@pytest.mark.parametrize("restarts", [False, True])
@table("workers, on", WHERE)
def test_the_preemptor_says_until_when_it_waits_and_is_woken_then(workers, on, restarts):
    world = world_of(4, workers).running("low", 4, age=100, on=on).submit("high", 4, 10)
    if restarts:
        world.restart()
    assert f"It can preempt at {format_time(1501)}" in world.why("high")
    assert world.scheduler.next_wake() == 1501
    assert world.run(seconds=1500.9 - world.now).evictions == {}
    assert world.run(seconds=0.1).evictions == {"high": ["low"]}


def test_the_time_is_that_of_the_first_jobs_that_would_suffice():
    world = world_of(4, None)
    for age in (100, 200, 300, 400):
        world.running(f"low-{age}", 1, age=age)
    assert format_time(1301) in world.submit("high", 2, 10).why("high")
    assert "can preempt" not in world.submit("equal", 3).why("equal")
    assert sorted(world.run(seconds=300).evictions["high"]) == ["low-300", "low-400"]


def test_a_job_that_has_had_its_time_goes_instead_of_a_newer_one():
    world = world_of(2, None).running("old", age=700).running("new", age=5)
    assert world.submit("high", 1, 10).evictions == {"high": ["old"]}


@table("workers, on", WHERE)
def test_no_new_job_takes_the_place_of_one_that_ends_meanwhile(workers, on):
    world = world_of(3, workers).running("ripe", age=700, on=on)
    world.running("young", age=100, on=on).running("ends", age=100, on=on)
    world.submit("high", 3, 10).finish("ends").submit("filler")
    assert world.granted() == []
    world.run(seconds=501).settle()
    assert world.infos["high"].reservation


def test_a_job_that_ends_in_time_does_and_the_start_is_promised():
    world = world_of(2, None).running("young", age=100).submit("high", 2, 10)
    estimate = world.forecast()["high"]
    assert (estimate.start, estimate.reserved) == (1501 + VICTIM_STOP_SECONDS, True)
    assert world.submit("short", limit=300).granted() == ["short"]


@pytest.mark.parametrize("settings", [None, FAIR])
def test_an_owner_waits_for_a_borrower_and_lends_no_more_meanwhile(settings):
    owner = queue(2, cohortName="all", preemption=RECLAIMS)
    world = World({"own": owner, "b": queue(0, cohortName="all") | protecting()}, settings=settings)
    world.running("borrower", queue="b").submit("owner", 2, queue="own")
    assert "can preempt" in world.why("owner")
    assert world.submit("urgent", 1, 99, queue="b").granted() == []
    assert "kept for the first job of the queue that owns it" in world.why("urgent")
    assert world.run(seconds=600).evictions == {"owner": ["borrower"]}


@pytest.mark.parametrize("settings", [None, FAIR])
def test_nor_is_a_preemptor_that_must_borrow_passed_again_and_again(settings):
    rules = RECLAIMS | {"borrowWithinCohort": {"policy": "LowerPriority"}}
    queues = {
        "q": queue(0, cohortName="all", preemption=rules),
        "hog": queue(0, cohortName="all") | protecting(),
        "lender": queue(6, cohortName="all"),
    }
    world = World(queues, settings=settings)
    for number in range(6):
        world.running(f"old-{number}", queue="hog")
    world.submit("fair", 2, 10).finish("old-0")
    assert world.submit("next", queue="hog").granted() == []
    assert world.finish("old-1").granted() == ["fair"]


def test_an_edit_counts_for_the_jobs_that_run():
    world = world_of(1, None).running("low", age=100).submit("high", 1, 10)
    world.configure(queue(1, preemption=PREEMPTS) | protecting("1m"))
    assert world.run().evictions == {"high": ["low"]}


def test_a_job_that_waits_for_a_check_has_nothing_to_lose():
    world = world_of(1, None).running("low", age=60)
    info = world.infos["low"]
    world._set("low", replace(info, reservation=replace(info.reservation, admitted=False)))
    assert world.submit("high", 1, 10).evictions == {"high": ["low"]}


def test_a_job_cannot_protect_itself():
    world = World(queue(1, preemption=PREEMPTS)).running("low", min_run_time="1h")
    assert world.submit("high", 1, 10).evictions == {"high": ["low"]}
    assert world.scheduler.local.protected.next_end == math.inf


def test_nor_is_a_job_evicted_early_by_one_that_avoids_it():
    world = world_of(4, {"preemption": PREEMPTS})
    world.running("low", on="east", labels='{"app": "noisy"}')
    assert "can preempt" in world.submit("high", 1, 10, avoid="app=noisy").why("high")
    assert world.run(seconds=600).evictions == {"high": ["low"]}


HOUR = 3600


@table(
    "jobs, gpus, victims",
    {
        "the newest, if the loss is about the same": ([(8, 10, 0), (1, 20, 0)], 1, [0]),
        "an older one that loses far less": ([(8, HOUR, 0), (1, 2 * HOUR, 0)], 1, [1]),
        "but the lowest priority first": ([(8, HOUR, 0), (1, 2 * HOUR, 1)], 1, [0]),
        "two young ones, not one of days": ([(8, 72 * HOUR, 0), (4, 60, 0), (4, 90, 0)], 8, [1, 2]),
        "one, not two that are hardly younger": ([(8, 30, 0), (4, 10, 0), (4, 20, 0)], 8, [0]),
    },
)
def test_victims_are_chosen_by_the_gpu_time_that_they_lose(jobs, gpus, victims):
    world = World(queue(sum(job[0] for job in jobs), preemption=PREEMPTS))
    for number, (size, age, priority) in enumerate(jobs):
        world.running(str(number), size, priority, age=age)
    assert sorted(map(int, world.submit("high", gpus, 10).evictions["high"])) == victims
