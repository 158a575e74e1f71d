"""How much work a change causes, counted in attempts to assign flavors."""

from unittest.mock import Mock

import pytest

from fleetqueue.scheduler import flavor_assigner
from tests.scheduler.world import PREEMPTS, World, queue

QUEUES = 50


@pytest.fixture
def assign(monkeypatch):
    monkeypatch.setattr(flavor_assigner, "assign", Mock(wraps=flavor_assigner.assign))
    return flavor_assigner.assign


def cohort(**spec):
    return World({f"q{n}": queue(1, cohortName="c", **spec) for n in range(QUEUES)})


def test_breaking_off_after_every_step_does_not_make_the_work_quadratic(assign):
    world = cohort()
    for n in range(QUEUES):
        world.infos[str(n)] = info = world.new(str(n), queue=f"q{n}")
        world.scheduler.observe(info.key, info)
    for _ in range(2 * QUEUES):
        next(world.scheduler.run(world.now))
    assert len(world.granted()) == QUEUES
    assert assign.call_count <= 2 * QUEUES


def test_a_job_that_starts_within_its_own_quota_wakes_no_other_queue(assign):
    world = cohort(preemption=PREEMPTS | {"reclaimWithinCohort": "Any"}).submit("a", queue="q0")
    world.submit("large", QUEUES, queue="q1")
    assign.reset_mock()
    world.start("a")
    assert assign.call_count == 0


def test_a_copy_arriving_on_its_worker_does_not_have_the_backlog_tried_again(assign):
    world = World(queue(9), {"east": queue(1)}).submit("a")
    copy = world.infos["a"]
    world.write("a").submit("b")
    assign.reset_mock()
    world.set_remote("east", "a", copy)
    world.run()
    assert assign.call_count == 0


@pytest.mark.parametrize("preemption", [{}, PREEMPTS | {"reclaimWithinCohort": "Any"}])
def test_a_finishing_job_has_only_those_tried_that_it_could_let_in(assign, preemption):
    world = cohort(preemption=preemption)
    for n in range(QUEUES):
        world.running(f"busy-{n}", queue=f"q{n}")
    for n in range(QUEUES):
        world.submit(f"small-{n}", queue=f"q{n}").submit(f"large-{n}", 2, queue=f"q{n}")
    assign.reset_mock()
    assert world.finish("busy-7").granted() == ["small-7"]
    assert assign.call_count == 1


def test_a_new_namespace_has_nobody_tried_again_who_lacks_quota(assign):
    world = World(queue(1)).running("busy").submit("waiting")
    assign.reset_mock()
    world.configure(queue(1), namespaces={"ml": {}, "new": {}})
    assert "insufficient unused quota" in world.run().run(seconds=1).verdict("waiting").message
    assert assign.call_count == 0
    assert world.finish("busy").granted() == ["waiting"]
