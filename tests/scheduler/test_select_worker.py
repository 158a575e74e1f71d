"""Which worker best-fit chooses, and what it says when there is none."""

import pytest

from fleetqueue.scheduler.inflight import ADMISSION_TIMEOUT, FALLBACK_TIMEOUT
from fleetqueue.scheduler.plan import Nomination, Waiting
from tests.scheduler.world import GPU, PREEMPTS, World, queue, queue_config


def fleet(strategy="Pack", quota=99, **gpus):
    workers = {name: None if amount is None else queue(amount) for name, amount in gpus.items()}
    return World(queue(quota), workers, strategy)


@pytest.mark.parametrize(("strategy", "want"), [("Pack", "west"), ("Spread", "east")])
def test_one_copy_goes_to_the_fullest_or_the_emptiest_worker_with_room(strategy, want):
    world = fleet(strategy, east=8, west=8, full=8)
    world.running("some", 4, on="west", local=True).running("all", 7, on="full", local=True)
    assert world.submit("a", 2).sent_to("a") == [want]


def test_a_preference_beats_a_weight_and_a_weight_beats_packing():
    world = fleet(east=8, west=8, lab=8).running("some", 4, on="east")
    world.worker("west", weight=100)
    world.worker("lab", labels={"cost": "low"})
    world.submit("plain").submit("choosy", prefer_clusters="cost=low")
    assert (world.sent_to("plain"), world.sent_to("choosy")) == (["west"], ["lab"])


def test_copies_on_their_way_count_as_used_room():
    world = fleet(east=4, west=4).submit("a", 4).submit("b", 4).submit("c", 4)
    assert [world.sent_to(name) for name in "abc"] == [["east"], ["west"], []]
    assert world.start("a").start("b").finish("b").sent_to("c") == ["west"]


def test_a_deep_backlog_waits_on_the_manager_without_quota():
    world = fleet(east=1)
    for n in range(50):
        world.submit(f"job-{n}")
    assert world.granted() == ["job-0"]


def test_the_reason_names_each_worker_and_its_cause():
    world = fleet(east=8, west=8, lab=8, old=4).running("some", 6, on="east", local=True)
    world.worker("west", queue_config=queue_config({"q": queue(8)}, namespaces={}))
    world.worker("lab", draining=True)
    assert world.submit("a", 8).why("a") == (
        f"0/4 workers fit: east needs 8 {GPU} in flavor a100, 2 free; "
        f'west has no namespace "ml"; lab is draining; '
        f"old needs 8 {GPU} in flavor a100, has 4 in all"
    )


REFUSALS = {
    "is unreachable": {"connected": False},
    "cannot run it: Job is not installed": {"missing_kinds": {"Job": "Job is not installed"}},
    'has no LocalQueue "q"': {"queue_config": queue_config({"other": queue(8)})},
    'does not let namespace "ml" into': {
        "queue_config": queue_config({"q": queue(8, namespaceSelector=None)})
    },
    "is stopped": {"queue_config": queue_config({"q": queue(8, stopPolicy="Hold")})},
    "has no flavor for it: untolerated taint": {
        "queue_config": queue_config(
            {"q": queue(8)}, {"a100": {"nodeTaints": [{"key": "k", "effect": "NoSchedule"}]}}
        )
    },
}


@pytest.mark.parametrize(("text", "status"), REFUSALS.items(), ids=REFUSALS)
def test_a_worker_is_passed_over_until_it_is_put_right_if_it(text, status):
    world = fleet(east=8)
    world.worker("east", **status)
    assert text in world.submit("a").why("a")
    world.worker(
        "east", connected=True, missing_kinds={}, queue_config=queue_config({"q": queue(8)})
    )
    assert world.run().sent_to("a") == ["east"]


def test_the_reason_for_a_large_fleet_is_summarised():
    world = fleet(**{f"w{n}": 4 for n in range(100)})
    world.worker("w7", draining=True)
    assert world.submit("a", 8).why("a") == (
        f"0/100 workers fit: each of w0, w1, w2 and 96 more needs 8 {GPU} in flavor a100, "
        "has 4 in all; w7 is draining"
    )


def test_changing_figures_are_shown_but_not_written():
    world = fleet(east=8).running("some", 6, on="east").running("more", 1, on="east")
    for n in range(20):
        world.submit(f"job-{n}", 8)
    world.run(seconds=1).news.clear()
    assert world.finish("more").why("job-0").endswith("2 free")
    assert world.why("job-19").endswith("2 free")
    assert world.news == []


def test_a_job_is_pinned_by_name_or_label():
    world = fleet(east=8, west=8)
    world.worker("west", labels={"region": "eu"})
    world.submit("named", clusters="fleetqueue.io/name=west").submit(
        "eu", clusters="region in (eu)"
    )
    assert world.sent_to("named") == world.sent_to("eu") == ["west"]
    assert "east is not among the job's clusters" in world.submit("no", clusters="x=y").why("no")


def test_jobs_that_avoid_each_other_never_share_a_worker_even_before_they_start():
    world = fleet(east=8, west=8)
    for name in "abc":
        world.submit(name, labels='{"app": "db"}', avoid="app=db")
    assert [world.sent_to(name) for name in "abc"] == [["east"], ["west"], []]
    assert "east has a, which it must not share a worker with" in world.why("c")


def test_a_job_that_is_avoided_does_not_hold_up_others_of_its_shape():
    world = fleet(east=8).running("shy", on="east", avoid="noisy")
    world.submit("noisy", labels='{"noisy": "yes"}').submit("quiet")
    assert world.granted() == ["quiet"]
    assert world.finish("shy").sent_to("noisy") == ["east"]


def test_the_next_worker_is_tried_when_one_does_not_admit_promptly():
    world = fleet(east=8, west=8).submit("a").write("a")
    assert world.run(seconds=ADMISSION_TIMEOUT - 1).sent_to("a") == ["east"]
    assert world.run(seconds=1).sent_to("a") == ["west"]
    assert world.finish("a").submit("b").sent_to("b") == ["west"]


@pytest.mark.parametrize("waits, admitted, goes_to", [("b", "a", "east"), ("a", "b", "west")])
def test_a_worker_gets_more_time_only_while_it_admits_earlier_jobs(waits, admitted, goes_to):
    world = fleet(east=8, west=8).submit("a").submit("b").write("a").write("b")
    world.start(admitted).set_remote("east", admitted, world.infos[admitted])
    assert world.run(seconds=ADMISSION_TIMEOUT).sent_to(waits) == [goes_to]
    assert world.write(waits).run(seconds=ADMISSION_TIMEOUT).sent_to(waits) != ["east"]


def test_when_no_worker_answers_the_copies_race_and_then_nothing_changes():
    world = fleet(east=8, west=8).submit("a").write("a")
    world.run(seconds=ADMISSION_TIMEOUT).write("a").run(seconds=ADMISSION_TIMEOUT).write("a")
    assert sorted(world.sent_to("a")) == ["east", "west"]
    assert world.scheduler.next_wake() == float("inf")


def unanswered_by_all():
    world = World(queue(99), {name: queue(8, preemption=PREEMPTS) for name in ("east", "west")})
    world.submit("a").write("a").run(seconds=ADMISSION_TIMEOUT).write("a").run(
        seconds=ADMISSION_TIMEOUT
    )
    assert world.write("a").sent_to("a") == ["west"]
    return world


def test_workers_take_turns_when_none_answers_and_the_copies_may_not_race():
    world = unanswered_by_all()
    assert world.run(seconds=FALLBACK_TIMEOUT - 1).sent_to("a") == ["west"]
    assert world.run(seconds=1).sent_to("a") == ["east"]


def test_a_copy_that_has_quota_on_the_last_worker_is_left_to_pass_its_checks_there():
    world = unanswered_by_all().reserve_on("west", "a")
    assert world.run(seconds=FALLBACK_TIMEOUT).sent_to("a") == ["west"]


def test_a_grant_that_stays_unwritten_past_its_deadline_does_not_keep_the_scheduler_awake():
    world = fleet(east=8).submit("a").run(seconds=3600)
    assert world.scheduler.next_wake() > world.now


def test_a_worker_that_refuses_is_left_at_once():
    world = fleet(east=8, west=8).submit("a").write("a")
    world.scheduler.back_off("ml/a", "east")
    assert world.run().sent_to("a") == ["west"]


def test_workers_whose_room_is_unknown_race_unless_another_is_known_to_have_room():
    world = fleet(known=1, blind=None, deaf=None).submit("a").submit("b")
    assert (world.sent_to("a"), world.sent_to("b")) == (["known"], ["blind", "deaf"])


def test_a_worker_whose_room_is_unknown_gets_another_turn_only_after_its_jobs_have_changed():
    world = (
        fleet(blind=None, deaf=None)
        .submit("a", priority=1)
        .write("a")
        .run(seconds=ADMISSION_TIMEOUT)
    )
    assert world.running("low", on="deaf", local=True).run().write("a").sent_to("a") == ["blind"]
    assert world.run(seconds=FALLBACK_TIMEOUT).write("a").sent_to("a") == ["deaf"]
    assert world.run(seconds=ADMISSION_TIMEOUT).sent_to("a") == ["blind"]
    assert world.scheduler.next_wake() == float("inf")


def test_a_race_is_not_written_again_for_a_new_order_of_its_workers():
    world = fleet(blind=None, deaf=None).submit("a").write("a").run(seconds=ADMISSION_TIMEOUT)
    world.worker("deaf", weight=10)
    assert world.run().sent_to("a") == ["blind", "deaf"]


def test_a_copy_that_might_preempt_is_never_raced():
    world = fleet(blind=None, deaf=None)
    world.running("x", on="blind", local=True).running("y", on="deaf", local=True)
    assert world.submit("urgent", priority=1).sent_to("urgent") == ["blind"]


def test_a_job_that_can_fit_no_worker_gives_its_quota_back_and_returns_with_the_fleet():
    world = fleet(east=8).submit("a", 8).write("a")
    world.worker("east", queue_config=queue_config({"q": queue(4)}))
    assert isinstance(world.run().verdict("a"), Waiting)
    assert world.write("a").why("a").endswith("has 4 in all")
    world.worker("east", queue_config=queue_config({"q": queue(8)}))
    assert world.run().sent_to("a") == ["east"]


def test_no_worker_is_chosen_or_disturbed_until_the_other_checks_have_passed():
    checks = {"admissionChecks": [{"name": "fleet"}, {"name": "other"}]}
    world = World(queue(99, admissionChecksStrategy=checks), {"east": queue(8)})
    world.submit("a", 8).write("a", unready=("fleet", "other")).running(
        "x", 8, on="east", local=True
    )
    assert world.sent_to("a") == []
    assert world.checks_pass("a").verdict("a") == Nomination(
        (), f"0/1 workers fit: east needs 8 {GPU} in flavor a100, 0 free"
    )
    assert world.finish("x").sent_to("a") == ["east"]


def test_the_first_of_the_backlog_queues_on_a_worker_whose_own_jobs_would_take_the_room():
    world = fleet(east=4, west=4)
    world.running("x", 4, on="east", local=True).running("y", 4, on="west", local=True)
    world.set_remote("west", "theirs", world.new("theirs", 4))
    world.submit("first", 4).submit("second", 4).write("first").run(seconds=10 * ADMISSION_TIMEOUT)
    assert (world.sent_to("first"), world.sent_to("second")) == (["west"], [])
    assert world.finish("x").sent_to("first") == ["east"]


def test_a_restart_leaves_a_copy_where_it_is_and_evicts_nobody_before_all_workers_answer():
    world = World(queue(99), {"east": queue(8, preemption=PREEMPTS), "west": queue(8)})
    world.running("low", 8, on="east").submit("a", 8, priority=1).write("a")
    assert world.restart().sent_to("a") == ["west"]

    world.worker("west", connected=None)
    assert world.finish("a").submit("b", 8, priority=1).verdict("b") is None


def test_a_job_that_cannot_go_to_a_worker_evicts_nobody():
    world = World(queue(4, preemption=PREEMPTS), {"east": queue(4)}).running("low", 4, on="east")
    assert "managedBy" in world.submit("urgent", 4, priority=9, local=True).why("urgent")
    assert world.evictions == {}
