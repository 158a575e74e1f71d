"""Quota in a tree of cohorts: borrowing, reclaiming, and fair shares."""

import pytest

from tests.scheduler.world import FAIR, PREEMPTS, RECLAIMS, STRATEGIES, World, cohort, queue

LIMITS = {
    "all that the tree has": ({}, {}, 12),
    "up to its cohort's borrowing limit": ({"borrowingLimit": 1}, {}, 5),
    "up to another cohort's lending limit": ({}, {"lendingLimit": 1}, 7),
}


@pytest.mark.parametrize(("ours", "theirs", "most"), LIMITS.values(), ids=LIMITS)
def test_a_queue_may_have(ours, theirs, most):
    cohorts = {
        "root": cohort(2),
        "ours": cohort(3, parentName="root", limits=ours),
        "theirs": cohort(0, parentName="root", limits=theirs),
    }
    queues = {"q": queue(1, cohortName="ours"), "r": queue(6, cohortName="theirs")}
    world = World(queues, cohorts=cohorts)
    assert world.submit("over", most + 1).submit("most", most).granted() == ["most"]


def test_a_cycle_stops_the_queues_below_it_and_no_others():
    cohorts = {
        "a": cohort(parentName="b"),
        "b": cohort(parentName="a"),
        "c": cohort(parentName="a"),
    }
    queues = {"q": queue(1, cohortName="c"), "r": queue(1, cohortName="d")}
    world = World(queues, cohorts=cohorts).submit("stuck").submit("free", queue="r")
    assert world.granted() == ["free"]
    assert "the Cohorts a -> b -> a form a cycle; change spec.parentName" in world.why("stuck")
    world.configure(queues, cohorts=cohorts | {"b": cohort()})
    assert world.run().granted() == ["stuck", "free"]


def test_cohorts_nest_32_deep():
    def admits(depth):
        cohorts = {f"c{n}": cohort(parentName=f"c{n + 1}") for n in range(1, depth)}
        return World(queue(1, cohortName="c1"), cohorts=cohorts).submit("a").granted()

    assert (admits(32), admits(33)) == (["a"], [])


def departments(**settings):
    """Two of 4 GPUs each. The queues own nothing."""
    cohorts = {name: cohort(4, parentName="root") for name in "xy"}
    queues = {
        name: queue(0, cohortName=name[0], preemption=RECLAIMS) for name in ("x1", "x2", "y1")
    }
    return World(queues, cohorts=cohorts, settings=settings)


def test_a_queue_reclaims_its_cohorts_quota_from_another_cohort_and_not_from_a_sibling():
    world = departments().running("sibling", 2, queue="x2").running("far", 6, 9, queue="y1")
    assert world.submit("greedy", 3, queue="x1").evictions == {}
    assert world.submit("modest", 2, queue="x1").evictions == {"modest": ["far"]}


def test_a_borrower_is_safe_while_its_cohort_is_within_quota():
    cohorts = {"x": cohort(parentName="root"), "y": cohort(4, parentName="root")}
    queues = {name: queue(4 * (name == "x1"), cohortName=name[0]) for name in ("x1", "x2", "y1")}
    queues["x1"]["preemption"] = RECLAIMS
    world = World(queues, cohorts=cohorts).running("safe", 4, 0, queue="y1")
    world.running("near", 4, 9, queue="x2")
    assert world.submit("owner", 4, queue="x1").evictions == {"owner": ["near"]}


@pytest.mark.parametrize(("threshold", "want"), [(0, {}), (1, {"big": ["b"]})])
def test_a_borrower_preempts_only_up_to_the_priority_threshold(threshold, want):
    policy = {"borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": threshold}}
    queues = {"x": queue(2, cohortName="c", preemption=RECLAIMS | policy)}
    world = World(queues | {"y": queue(2, cohortName="c")}).running("b", 3, 1, queue="y")
    assert world.submit("big", 3, 5, queue="x").evictions == want


def test_quota_that_its_owner_would_take_back_at_once_is_not_lent():
    queues = {name: queue(2, cohortName="c", preemption=RECLAIMS) for name in "qr"}
    world = World(queues).running("busy", 2).running("theirs", 2, queue="r")
    world.submit("borrower", 2, 9, queue="r").submit("large", 3, 1).submit("small", 2)
    assert world.finish("busy").settle() == []
    assert world.infos["small"].reservation


def weighted(settings=FAIR, preemption=None, **weights):
    queues = {
        name: queue(0, cohortName="c", fairSharing={"weight": w}, preemption=preemption or {})
        for name, w in weights.items()
    }
    return World(queues, cohorts={"c": cohort(8)}, settings=settings)


def crowd(world, *queues):
    for name in queues:
        for n in range(8):
            world.submit(f"{name}-{n}", queue=name)
    return world


WEIGHTS = {
    "alike": (1, 1, {"a": 4, "b": 4}),
    "by weight": (1, 3, {"a": 2, "b": 6}),
    "with nothing for a weight of 0": (0, 1, {"b": 8}),
}


@pytest.mark.parametrize(("a", "b", "want"), WEIGHTS.values(), ids=WEIGHTS)
def test_free_quota_is_shared(a, b, want):
    world = crowd(weighted(a=a, b=b).running("busy", 8, queue="a"), "a", "b").finish("busy")
    assert (world.settle(), world.held()) == ([], want)


@pytest.mark.parametrize(("a", "b", "want"), WEIGHTS.values(), ids=WEIGHTS)
def test_a_latecomer_preempts_until_quota_is_shared(a, b, want):
    world = crowd(weighted(preemption=RECLAIMS, a=a, b=b), "a")
    world.settle()
    assert len(crowd(world, "b").settle()) == want["b"]
    assert world.held() == want


def test_without_fair_sharing_the_earlier_borrower_takes_all():
    world = crowd(weighted(None, a=1, b=3).running("busy", 8, queue="a"), "a", "b").finish("busy")
    assert (world.settle(), world.held()) == ([], {"a": 8})


def test_shares_are_compared_cohort_by_cohort():
    cohorts = {"root": cohort(8), "x": cohort(parentName="root"), "y": cohort(parentName="root")}
    queues = {name: queue(0, cohortName=name[0]) for name in ("x1", "x2", "y1")}
    world = World(queues, cohorts=cohorts, settings=FAIR).running("busy", 8, queue="y1")
    crowd(world, *queues).finish("busy").settle()
    assert world.held() == {"x1": 2, "x2": 2, "y1": 4}


@pytest.mark.parametrize(("strategies", "want"), [(STRATEGIES[:1], []), (STRATEGIES, ["whole"])])
def test_only_the_second_strategy_leaves_the_victims_queue_with_the_lower_share(strategies, want):
    world = weighted({"fairSharing": {"preemptionStrategies": strategies}}, RECLAIMS, a=1, b=1)
    assert world.running("whole", 8, queue="a").submit("small", 2, queue="b").settle() == want


def test_a_manager_does_not_evict_for_room_on_a_worker_that_would_undo_it():
    spec = {"cohortName": "c", "preemption": PREEMPTS | RECLAIMS}
    workers = {name: queue(2, preemption=PREEMPTS) for name in ("east", "west")}
    world = World({"q": queue(2, **spec), "r": queue(2, **spec)}, workers)
    world.running("urgent", 2, 3, on="east", queue="r").running("other", 2, 2, on="west", queue="r")
    for worker, name in (("east", "urgent"), ("west", "other")):
        world.reserve_on(worker, name)  # both manager queues feed the worker's one
    world.submit("owner", 2, clusters="fleetqueue.io/name=east")
    assert "urgent" not in world.evictions.get("owner", [])
    assert "east needs 2" in world.why("owner")
