"""A pass over a varied backlog makes few attempts, in short steps, and tells each job the truth."""

import os
from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from fleetqueue.scheduler import requests
from fleetqueue.scheduler.queue import pending, retries
from fleetqueue.scheduler.status import Status
from tests.scheduler.test_shortcuts import a_fleet, a_particular_job, running
from tests.scheduler.varied import VariedFleet, queue
from tests.scheduler.world import GPU

SEEDS = int(os.environ.get("SHORTCUT_SEEDS", 1))


def a_backlog(jobs):
    """One job runs. Those with 9 GPUs never can."""
    world, random = VariedFleet({"a100": 500}, {"east": queue({"a100": 8})}), Random(0)
    for number in range(jobs):
        limits = {GPU: random.randint(5, 9), "cpu": f"{random.randrange(1000, 32_000)}m"}
        pod = {"containers": [{"resources": {"limits": limits}}]}
        world.enqueue(f"{number}-of-{limits[GPU]}", pod=pod, queue="vision")
    return world


def note_attempts(world):
    planner, attempts = world.scheduler._planner, []
    plan = planner.plan
    planner.plan = lambda workload, now: attempts.append(workload.info.key) or plan(workload, now)
    return attempts


def test_a_job_between_a_smaller_and_a_larger_one_that_wait_needs_no_attempt():
    world = a_backlog(150)
    attempts = note_attempts(world)
    world.start_granted()
    waiting = [name for name, info in world.infos.items() if info.waiting]
    assert len(waiting) == 149
    assert all(world.verdict(name).never == name.endswith("9") for name in waiting)
    assert len({key for key in attempts if not key.endswith("9")}) < 40


@pytest.mark.parametrize("seed", range(SEEDS))
def test_an_attempt_would_confirm_each_refusal_that_is_implied(seed):
    random, implied = Random(seed), []
    world = a_fleet(random, 2, random.choice((20, 500)))
    scheduler, imply = world.scheduler, world.scheduler._implied_refusal

    def confirmed(eq_class, info):
        if refusal := imply(eq_class, info):
            tried = scheduler._planner.plan_first(eq_class, world.now)
            implied.append(isinstance(tried, Status) and tried.is_transient and not tried.never)
        return refusal

    scheduler._implied_refusal = confirmed
    for number in range(100):
        world.enqueue(f"job-{number}", **a_particular_job(random) | {"queue": "vision"})
    world.settle()
    assert implied and all(implied)


def test_news_from_a_worker_has_every_job_tried_again_in_steps(monkeypatch):
    monkeypatch.setattr(retries, "CLASSES_A_STEP", 4)
    world = a_backlog(30)
    world.start_granted()
    retrying, retried = world.scheduler._pending._retries, []
    retry = retrying._retry
    retrying._retry = lambda eq_class: retried.append(step) or retry(eq_class)
    step = -1
    world.worker("east", {"zone": "x"})
    for step, _ in enumerate(world.scheduler.run(world.now)):  # noqa: B007
        pass
    assert len(retried) == 29
    assert max(Counter(retried).values()) == 4


def test_capacity_that_is_freed_during_a_long_pass_goes_to_the_first_that_waits(monkeypatch):
    monkeypatch.setattr(pending, "CLASSES_A_STEP", 20)
    world = a_backlog(60)
    world.start_granted()
    [first], steps = running(world), world.scheduler.run(world.now)
    second = next(name for name in world.infos if name != first and not name.endswith("9"))
    world.worker("east", {"zone": "x"})
    attempts = note_attempts(world)
    while len(attempts) < 5:
        next(steps)
    assert world.finish(first).start_granted()[0] == [second]
    assert all(world.verdict(name) for name, info in world.infos.items() if info.waiting)


def test_a_new_namespace_has_no_waiting_job_counted_again_however_many_wait(monkeypatch):
    monkeypatch.setattr(requests, "MAX_REMEMBERED_CLASSES", 2)
    world, counted, count = a_backlog(20), [], requests._count
    world.start_granted()
    monkeypatch.setattr(requests, "_count", lambda *given: counted.append(given) or count(*given))
    config = replace(world.scheduler.local.queue_config, namespaces={"new": {}})
    world.scheduler.configure(config)
    assert world.run().granted() == []
    waiting = {info.equivalence_key for info in world.infos.values() if info.waiting}
    assert len(waiting) == 19
    assert waiting.isdisjoint(key for key, _, under in counted if under is config)


def test_the_sums_for_the_metrics_follow_the_backlog():
    world = a_backlog(20)
    for _ in range(3):
        world.start_granted()
        waiting = sum(int(name[-1]) for name, info in world.infos.items() if info.waiting)
        assert world.scheduler.backlog.requested()["ml/vision"][GPU] == waiting
        world.finish(*running(world))
        world.set_queues("east", {"q": queue({"a100": 8})})
        world.scheduler.configure(world.scheduler.local.queue_config)
