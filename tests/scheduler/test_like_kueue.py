"""Finer points of order and preemption on which users of Kueue rely."""

from fleetqueue.scheduler.backfill.passers import RESERVE_AFTER_SECONDS
from tests.scheduler.world import FAIR, PREEMPTS, RECLAIMS, World, cohort, queue
from tests.table import table

LOWER = {"reclaimWithinCohort": "LowerPriority"}


def owner_and_borrower(strategy="StrictFIFO", spare=0, **spec):
    """The owner runs 3 of its 5, and its next job needs 4. It may not borrow."""
    limits = {"borrowingLimit": 0}
    queues = {
        "q": queue(5, cohortName="c", queueingStrategy=strategy, limits=limits, **spec),
        "guest": queue(0, cohortName="c"),
        "other": queue(spare, cohortName="c"),
    }
    return World(queues).running("busy", 3).submit("head", 4)


@table(
    "options, lent",
    {
        "not if it could never be reclaimed": ({}, False),
        "not if only some could be reclaimed": ({"preemption": LOWER}, False),
        "if it can always be reclaimed": ({"preemption": RECLAIMS}, True),
        "if the queue lets jobs pass its first": ({"strategy": "BestEffortFIFO"}, True),
    },
)
def test_quota_that_a_queues_first_job_waits_for_is_lent(options, lent):
    world = owner_and_borrower(**options).submit("guest", 1, priority=9, queue="guest")
    assert world.granted() == ["guest"] * lent


def test_a_third_queues_quota_is_still_lent_and_the_rest_once_the_owners_job_goes():
    world = owner_and_borrower(spare=5)
    assert world.submit("a", 5, queue="guest").submit("b", 2, queue="guest").granted() == ["a"]
    assert "is kept for the first job of a StrictFIFO queue" in world.why("b")
    assert world.finish("head").granted() == ["a", "b"]


def test_kept_quota_outlasts_a_restart_and_goes_to_its_owner():
    world = owner_and_borrower().submit("guest", 2, priority=9, queue="guest")
    assert world.restart().granted() == []
    assert world.finish("busy").granted() == ["head"]


def test_nothing_is_kept_for_a_job_that_can_never_fit():
    world = owner_and_borrower().submit("guest", 2, queue="guest")
    assert world.submit("huge", 6, priority=1).granted() == ["guest"]


def test_a_starving_borrower_and_a_waiting_owner_do_not_block_each_other():
    world = owner_and_borrower(spare=1).submit("large", 4, priority=9, queue="guest")
    world.run(seconds=RESERVE_AFTER_SECONDS)
    world.submit("small", 1, queue="guest").start("small").finish("small")
    world.finish("busy").settle()
    [first] = (name for name, info in world.infos.items() if info.reservation)
    assert world.finish(first).granted()


@table("low", {"in the first queue": "a", "in the second": "b"})
def test_of_borrowers_with_equal_shares_the_lower_priority_is_evicted(low):
    queues = {name: queue(0, cohortName="c") for name in "ab"}
    world = World(queues | {"q": queue(8, cohortName="c", preemption=RECLAIMS)}, settings=FAIR)
    for name in "ab":
        world.running(name, 4, 1 if name == low else 1000, queue=name)
    assert world.submit("owner", 4).evictions == {"owner": [low]}


@table("first_gone", {"the first one's": "mid", "the second one's": "high"})
def test_of_two_preemptors_one_starts_as_soon_as_a_victim_has_gone(first_gone):
    queues = {n: queue(2, cohortName="c", preemption=RECLAIMS | PREEMPTS) for n in "abc"}
    world = World(queues).running("mid", 3, 0, queue="b").running("high", 3, 1, queue="b")
    world.submit("one", 2, queue="a").carry_out("one")
    world.submit("two", 2, queue="c").carry_out("two")
    [started] = world.stopped(first_gone).granted()
    world.start(started)
    assert world.settle() == []
    assert world.held() == {"a": 2, "c": 2}


def crowded_tree():
    """Its fair shares are 4 GPUs for spare, 2 for bio, 2 for math and 4 for nlp."""
    cohorts = {
        "root": cohort(12),
        "research": cohort(parentName="root"),
        "spare": cohort(parentName="root", fairSharing={"weight": "500m"}),
        "bio": cohort(parentName="research"),
        "math": cohort(parentName="research"),
        "nlp": cohort(parentName="research", fairSharing={"weight": 2}),
    }
    queues = {name: queue(0, cohortName=name, preemption=LOWER) for name in ("bio", "math", "nlp")}
    world = World(queues | {"spare": queue(0, cohortName="spare")}, cohorts=cohorts, settings=FAIR)
    for n in range(6):
        world.running(f"old-s{n}", 1, -1, queue="spare").running(f"old-m{n}", 1, -1, queue="math")
    return world


URGENT = [(f"{name}-{n}", name) for n in range(6) for name in ("bio", "math", "nlp", "spare")]


def test_fair_shares_in_a_tree_are_reached_with_no_eviction_to_spare():
    world = crowded_tree()
    for name, team in URGENT:
        world._set(name, world.new(name, 1, 100, queue=team))
    evicted = world.settle()
    assert world.held() == {"spare": 4, "bio": 2, "math": 2, "nlp": 4}
    assert sorted(name[4] for name in evicted) == ["m"] * 4 + ["s"] * 2


def test_a_preemptor_counts_the_victims_of_others_before_those_are_stopping():
    world = crowded_tree()
    for name, team in URGENT:
        world.submit(name, 1, 100, queue=team)
    victims = {victim for listed in world.evictions.values() for victim in listed}
    assert len(victims) == len(world.evictions)


def test_admission_stays_blocked_until_a_job_that_timed_out_has_stopped():
    world = World(queue(4), settings={"waitForPodsReady": {"blockAdmission": True}})
    world.submit("slow").start("slow").submit("next")
    assert world.evict("slow").granted() == []
    assert world.finish("slow").granted() == ["next"]
