"""A job that a worker with unreadable queues will never admit must not keep the manager's quota."""

from dataclasses import replace

import pytest

from fleetqueue.api.conditions import State
from fleetqueue.scheduler.inflight import ADMISSION_TIMEOUT
from fleetqueue.scheduler.plan import Nomination
from fleetqueue.scheduler.ruled_out import ANSWER_SECONDS, RETRY_SECONDS
from tests.scheduler.world import PREEMPTS, World, queue
from tests.table import table


def answered(world, name, reason):
    answer = State(False, reason, "too large")
    copy = replace(world.infos[name], waiting=True, reservation=None, answer=answer)
    world.set_remote("blind", name, copy)
    return world.run(ADMISSION_TIMEOUT).run(ANSWER_SECONDS)


def sent(**spec):
    return World(queue(8, **spec), {"blind": None}).submit("big", 8, priority=5).write("big")


def given_up(**spec):
    world = answered(sent(**spec), "big", "ExceedsMaxQuota").write("big")
    world.set_remote("blind", "big", None)
    return world.run()


@table(
    "reason, busy, keeps_quota",
    {
        "it says that the job is too large": ("ExceedsMaxQuota", True, False),
        "it has no such LocalQueue": ("Inadmissible", True, False),
        "it gives no cause, and nothing runs there": ("Pending", False, False),
        "a running job may be all that is in the way": ("Pending", True, True),
    },
)
def test_the_workers_answer_decides_whether_the_quota_is_kept(reason, busy, keeps_quota):
    world = sent().submit("small")
    if busy:
        world.running("other", on="blind", local=True)
    answered(world, "big", reason)
    assert isinstance(world.verdict("big"), Nomination) == keeps_quota
    assert world.write("big").granted() == ([] if keeps_quota else ["small"])


def test_a_worker_that_has_just_become_idle_gets_time_to_admit():
    world = answered(sent().running("other", on="blind", local=True), "big", "Pending")
    assert world.finish("other").run(ANSWER_SECONDS - 1).sent_to("big") == ["blind"]
    assert world.run(1).sent_to("big") == []


def test_an_equal_job_is_not_sent_and_shows_the_workers_reason():
    world = given_up().submit("twin", 8)
    assert world.why("twin") == "0/1 workers fit: blind does not admit it: too large"


def test_the_worker_is_asked_again_less_and_less_often():
    world = given_up()
    for pause in RETRY_SECONDS[:3]:
        assert world.run(pause - 1).granted() == []
        assert world.scheduler.next_wake() <= world.now + 1
        assert world.run(1).sent_to("big") == ["blind"]
        answered(world.write("big"), "big", "ExceedsMaxQuota").write("big")
        world.set_remote("blind", "big", None)


def test_nobody_is_evicted_for_another_try():
    world = given_up(preemption=PREEMPTS).submit("small").start("small")
    assert world.run(RETRY_SECONDS[0]).evictions == {}
    assert world.finish("small").sent_to("big") == ["blind"]


@pytest.mark.parametrize("gpus, reason", [(8, "ExceedsMaxQuota"), (4, "Pending")])
def test_a_worker_tells_a_manager_in_a_field_that_a_copy_can_never_fit(gpus, reason):
    world = World(queue(4)).running("other")
    copy = world.new("copy", gpus)
    world.scheduler.observe(
        copy.key,
        replace(copy, equivalence_key=copy.equivalence_key.replace('"copy":false', '"copy":true')),
    )
    assert world.submit("own", gpus).verdict("own").reason == "Pending"
    assert world.verdict("copy").reason == reason
