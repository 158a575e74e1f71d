"""Who makes way for whom, inside one cluster and across the fleet."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fleetqueue.scheduler.inflight import ADMISSION_TIMEOUT
from fleetqueue.scheduler.plan import Waiting
from tests.scheduler.world import GPU, PREEMPTS, World, queue, queue_config


def cluster(gpus, **options):
    return World(queue(gpus, preemption=PREEMPTS, **options))


def fleet(quota=99, **gpus):
    workers = {name: queue(amount, preemption=PREEMPTS) for name, amount in gpus.items()}
    return World(queue(quota, preemption=PREEMPTS), workers)


VICTIMS = {
    "the least important": ({"low": (4, 1), "mid": (4, 2)}, ["low"]),
    "the fewest": ({"big": (4, 1), **dict.fromkeys("abcd", (1, 1))}, ["big"]),
    "several lower before one higher": ({"a": (2, 1), "b": (2, 1), "mid": (4, 2)}, ["a", "b"]),
    "not one that would not help": ({"tiny": (1, 0), "big": (7, 1)}, ["big"]),
    "nobody of equal priority": ({"peer": (8, 5)}, []),
    "nobody if that would not be enough": ({"low": (2, 1), "peer": (6, 5)}, []),
}


@pytest.mark.parametrize(("running", "want"), VICTIMS.values(), ids=VICTIMS)
def test_the_victims_are(running, want):
    world = cluster(8)
    for name, (gpus, priority) in running.items():
        world.running(name, gpus, priority)
    assert sorted(world.submit("urgent", 4, 5).evictions.get("urgent", [])) == want


def test_the_preemptor_says_so_and_starts_only_when_its_victim_has_stopped():
    world = cluster(4).running("low", 4).submit("urgent", 4, 1)
    assert world.verdict("urgent").message == "Pending the preemption of 1 workload(s)"
    assert world.carry_out("urgent").granted() == []
    assert world.stopped("low").granted() == ["urgent"]


def test_a_job_that_only_waits_for_another_to_stop_claims_no_preemption():
    world = cluster(4).running("low", 4)
    world.evict("low")
    assert world.submit("urgent", 4, 1).why("urgent") == "It waits for 1 workload(s) to stop"


WORKERS = {
    "the lowest top priority": ([(8, 2, 0)], [(4, 1, 0), (4, 1, 0)]),
    "then the fewest": ([(4, 1, 0), (4, 1, 0)], [(8, 1, 30)]),
    "unless they would lose much more": ([(8, 1, 900)], [(4, 1, 0), (4, 1, 0)]),
    "then the least work lost": ([(8, 1, 900)], [(8, 1, 60)]),
}


@pytest.mark.parametrize(("east", "west"), WORKERS.values(), ids=WORKERS)
def test_one_worker_is_chosen_whose_victims_have(east, west):
    world = fleet(east=8, west=8)
    for worker, jobs in (("east", east), ("west", west)):
        for n, (gpus, priority, age) in enumerate(jobs):
            world.running(f"{worker}-{n}", gpus, priority, on=worker, age=age)
    assert world.submit("urgent", 8, 5).sent_to("urgent") == ["west"]
    assert world.evictions == {}, "the worker picks and evicts its own victims"


def test_free_room_anywhere_beats_preemption():
    world = fleet(east=8, west=8).running("low", 8, on="east")
    assert world.submit("urgent", 8, 5, prefer_clusters="fleetqueue.io/name=east").sent_to(
        "urgent"
    ) == ["west"]


def test_a_running_job_whose_priority_is_lowered_becomes_a_victim():
    world = cluster(4).running("peer", 4, 5).submit("urgent", 4, 5)
    assert world.evictions == {}
    assert world.running("peer", 4, 0).run().evictions == {"urgent": ["peer"]}


def test_a_cap_on_pods_is_cured_by_preemption_like_any_quota():
    world = cluster(8, pods=1).submit("low").start("low")
    assert world.submit("urgent", priority=1).evictions == {"urgent": ["low"]}


INCURABLE = {
    "is not selected": ({}, {"clusters": "region=eu"}),
    "is draining": ({"draining": True}, {}),
    "lacks the job kind": ({"missing_kinds": {"Job": "Job is not installed"}}, {}),
    "lacks the flavor": (
        {
            "queue_config": queue_config(
                {"q": queue(8, preemption=PREEMPTS)}, {"a100": {"nodeLabels": {"gpu": "a"}}}
            )
        },
        {"pod": {"nodeSelector": {"gpu": "h"}}},
    ),
}


@pytest.mark.parametrize("quota", [8, 99])
@pytest.mark.parametrize(("facts", "job"), INCURABLE.values(), ids=INCURABLE)
def test_nobody_is_evicted_from_a_worker_that(facts, job, quota):
    world = fleet(quota, east=8).running("low", 8, on="east")
    world.worker("east", **facts)
    world.submit("urgent", 8, 5, **job)
    assert (world.evictions, world.sent_to("urgent")) == ({}, [])


@pytest.mark.parametrize(("priority", "want"), [(0, ["avoided", "avoiding"]), (5, [])])
def test_jobs_in_conflict_both_ways_are_evicted_only_if_all_are_lower(priority, want):
    world = fleet(east=8).running("avoided", on="east", labels='{"app": "a"}')
    world.running("avoiding", 1, priority, on="east", avoid="app=b").running("other", on="east")
    world.submit("urgent", 1, 5, labels='{"app": "b"}', avoid="app=a")
    assert sorted(world.evictions.get("urgent", [])) == want
    assert world.sent_to("urgent") == []
    if want:
        assert world.carry_out("urgent").stopped(*want).granted() == ["urgent"]


def test_victims_for_the_managers_quota_are_all_on_one_worker_that_the_job_fits():
    world = fleet(16, east=8, west=8)
    for name, worker, priority in (
        ("a", "east", 0),
        ("b", "west", 0),
        ("c", "east", 1),
        ("d", "west", 2),
    ):
        world.running(name, 4, priority, on=worker)
    assert sorted(world.submit("urgent", 8, 5).evictions["urgent"]) == ["a", "c"]
    assert world.verdict("urgent").workers == ("east",)
    assert world.carry_out("urgent").stopped("a", "c").sent_to("urgent") == ["east"]


def test_a_preemptor_stays_gated_while_its_evictions_run_and_others_are_admitted():
    world = World({"q": queue(4, preemption=PREEMPTS), "r": queue(1)})
    world.running("a", 2).running("b", 2).submit("urgent", 4, 1).evictions.clear()
    world.finish("a").finish("b").submit("elsewhere", queue="r")
    assert (world.granted(), world.evictions) == (["elsewhere"], {})
    world.scheduler.evictions_ended("ml/urgent", failed=False)
    assert "urgent" in world.run().granted()


@pytest.mark.parametrize(("failed", "want"), [(True, {"urgent": ["low"]}), (False, {})])
def test_a_preemptor_is_retried_at_once_only_if_an_eviction_failed(failed, want):
    world = cluster(4).running("low", 4).submit("urgent", 4, 1)
    world.evictions.clear()
    world.scheduler.evictions_ended("ml/urgent", failed=failed)
    assert world.run().evictions == want


def test_a_lower_job_cannot_take_the_nominated_room():
    world = cluster(4).running("a", 2).running("b", 2).submit("urgent", 4, 5).carry_out("urgent")
    assert world.stopped("a").submit("late", 1, 1).granted() == []
    assert world.stopped("b").granted() == ["urgent"]


def test_a_lower_job_cannot_take_the_room_that_a_worker_is_clearing():
    world = fleet(east=4).running("a", 2, on="east").running("b", 2, on="east")
    world.submit("urgent", 4, 5).write("urgent").evict("a", "b", on="east").stopped("a")
    assert world.submit("late", 1).granted() == []


def test_a_copy_is_not_withdrawn_while_its_victims_are_stopping():
    world = fleet(east=8, west=8).running("low", 8, on="east").running("peer", 8, 5, on="west")
    world.submit("urgent", 8, 5).write("urgent").evict("low", on="east")
    assert world.finish("peer").run(seconds=100 * ADMISSION_TIMEOUT).sent_to("urgent") == ["east"]
    assert world.stopped("low").run(seconds=1).sent_to("urgent") == ["east"]


def test_a_higher_job_takes_the_same_victims_and_the_first_preemptor_waits():
    world = cluster(4).running("low", 4).submit("urgent", 4, 1).carry_out("urgent")
    assert world.submit("critical", 4, 2).evictions == {}
    assert world.stopped("low").granted() == ["critical"]
    assert "insufficient unused quota" in world.why("urgent")
    assert world.finish("critical").granted() == ["urgent"]


def test_a_higher_job_takes_room_already_freed_without_evicting():
    world = cluster(4).running("a", 2).running("b", 2).submit("urgent", 4, 1).carry_out("urgent")
    world.stopped("a").submit("critical", 2, 2)
    assert (world.granted(), world.evictions) == (["critical"], {})


def test_a_preemptor_that_loses_its_room_preempts_elsewhere():
    world = fleet(16, east=8, west=8).running("low", 8, on="east").running("mid", 8, 1, on="west")
    world.submit("urgent", 8, 5).carry_out("urgent").submit("critical", 8, 9)
    assert world.verdict("critical").workers == ("east",)
    assert world.stopped("low").start("critical").evictions == {"urgent": ["mid"]}
    assert world.carry_out("urgent").stopped("mid").sent_to("urgent") == ["west"]


def test_two_preemptors_get_victims_of_their_own_and_both_run():
    world = cluster(8).running("a", 4).running("b", 4, age=9)
    world.submit("one", 4, 1).carry_out("one").submit("two", 4, 1)
    assert world.evictions == {"two": ["b"]}
    assert world.carry_out("two").stopped("a").granted() == ["one"]
    assert world.stopped("b").granted() == ["one", "two"]


@pytest.mark.parametrize("reserved_there", [False, True])
def test_a_victim_whose_copy_is_in_flight_is_waited_for_only_if_the_copy_holds_room(reserved_there):
    world = World(queue(8, preemption=PREEMPTS), {"east": queue(8)}).submit("low", 8).write("low")
    if reserved_there:
        world.reserve_on("east", "low")
    world.submit("urgent", 8, 5).carry_out("urgent").released("low")
    assert world.granted() == ([] if reserved_there else ["urgent"])
    world.set_remote("east", "low", None)
    assert world.run().granted() == ["urgent"]


def test_a_victim_that_had_not_started_lands_on_a_smaller_worker():
    world = fleet(8, large=8, small=4)
    world.submit("low", 4, prefer_clusters="fleetqueue.io/name=large").write("low")
    world.reserve_on("large", "low").submit("urgent", 8, 5)
    assert world.evictions == {"urgent": ["low"]}
    world.carry_out("urgent").stopped("low").start("urgent")
    assert world.infos["urgent"].winner == "large"
    world.configure(queue(12))
    assert world.run().sent_to("low") == ["small"]


def test_a_restart_neither_repeats_nor_strands_a_preemption():
    world = fleet(16, east=8, west=8).running("c", 8, on="west", age=900)
    world.running("a", 8, on="east").submit("urgent", 8, 5)
    assert world.restart().evictions == {"urgent": ["a"]}
    assert world.carry_out("urgent").restart().evictions == {}
    assert world.stopped("a").sent_to("urgent") == ["east"]


def test_reclaimed_quota_is_kept_from_borrowers_of_any_priority():
    reclaims = {"reclaimWithinCohort": "Any"}
    world = World(
        {"x": queue(8, cohortName="c", preemption=reclaims), "y": queue(0, cohortName="c")}
    )
    world.running("a", 4, 9, queue="y").running("b", 4, 9, queue="y").submit("owner", 8, queue="x")
    world.carry_out("owner").stopped("a").submit("small", 1, 9, queue="y")
    assert (world.granted(), world.evictions) == ([], {})
    assert world.stopped("b").granted() == ["owner"]


@pytest.mark.parametrize(("borrowing", "want"), [("Never", {}), ("LowerPriority", {"big": ["b"]})])
def test_a_job_that_must_borrow_preempts_in_the_cohort_only_if_allowed(borrowing, want):
    policy = {"reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": borrowing}}
    world = World({"x": queue(2, cohortName="c", preemption=policy), "y": queue(2, cohortName="c")})
    assert world.running("b", 3, queue="y").submit("big", 3, 1, queue="x").evictions == want


JOBS = st.lists(st.tuples(st.integers(1, 8), st.integers(0, 3)), min_size=1, max_size=12)


@settings(max_examples=60)
@given(JOBS, st.sampled_from([8, 12]))
@example([(5, 0), (6, 1), (3, 0)], 12)
def test_preemption_comes_to_rest_within_every_limit_and_all_who_wait_are_told_why(jobs, quota):
    world = World(queue(quota, preemption=PREEMPTS), {"east": queue(8), "west": queue(4)})
    for n, (gpus, priority) in enumerate(jobs):
        world.submit(str(n), gpus, priority)
        for _ in range(100):
            stopping = [
                name for name, i in world.infos.items() if i.reservation and i.reservation.stopping
            ]
            if world.evictions:
                preemptor, victims = next(iter(world.evictions.items()))
                assert all(
                    world.infos[v].priority < world.infos[preemptor].priority for v in victims
                )
                world.carry_out(preemptor)
            elif stopping:
                world.stopped(stopping[0])
            elif granted := world.granted():
                world.start(granted[0])
            else:
                break
        else:
            pytest.fail("preemption cycles")
        for held, limit in (
            (world.infos, quota),
            (world.remote["east"], 8),
            (world.remote["west"], 4),
        ):
            assert (
                sum(i.reservation.usage["a100", GPU] for i in held.values() if i.reservation)
                <= limit
            )
    waiting = [name for name, info in world.infos.items() if info.waiting]
    assert all(isinstance(world.run(seconds=1).verdict(name), Waiting) for name in waiting)


def test_a_preemptor_does_not_wait_for_a_pod_on_a_dead_node():
    world = World(queue(8, preemption=PREEMPTS)).running("low", 4).running("mid", 4, priority=1)
    world.submit("urgent", 4, priority=2).carry_out("urgent")
    assert world.gets_stuck("low", 4).evictions == {"urgent": ["mid"]}
