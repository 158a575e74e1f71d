"""Which flavor a job gets when some need borrowing or preemption, and how many pods."""

import pytest

from fleetqueue.scheduler.plan import Waiting
from tests.scheduler.world import GPU, PREEMPTS, RECLAIMS, World, queue, queue_config

LOOKS_ON = {"whenCanBorrow": "TryNextFlavor"}
OWNS_FIRST = LOOKS_ON | {"preference": "PreemptionOverBorrowing"}
# In "full" it must preempt, and in "lent" borrow.
FUNGIBILITY = {
    "by default it borrows rather than preempt": ({}, ["full", "lent", "free"], "lent"),
    "it may look past borrowing": (LOOKS_ON, ["full", "lent", "free"], "free"),
    "and borrows if nothing is free": (LOOKS_ON, ["full", "lent"], "lent"),
    "unless it prefers to preempt": (OWNS_FIRST, ["lent", "full"], "full"),
    "which it does not while a flavor is free": (OWNS_FIRST, ["full", "lent", "free"], "free"),
    "it may stop at preemption": ({"whenCanPreempt": "MayStopSearch"}, ["full", "free"], "full"),
}


@pytest.mark.parametrize(("rules", "order", "want"), FUNGIBILITY.values(), ids=FUNGIBILITY)
def test_a_flavor_is_chosen(rules, order, want):
    own = {flavor: int(flavor != "lent") for flavor in order}
    queues = {
        "q": queue(own, cohortName="c", preemption=PREEMPTS, flavorFungibility=rules),
        "r": queue({"lent": 1}, cohortName="c"),
    }
    world = World(queues).running("low", flavor="full").submit("job", priority=1)
    assert world.settle() == (["low"] if want == "full" else [])
    assert world.infos["job"].reservation.usage == {(want, GPU): 1}


def test_an_earlier_pod_set_leaves_a_later_one_the_only_flavor_that_holds_it():
    sets = [{"name": "leader"}, {"name": "workers", "count": 4}]
    world = World(queue({"large": 4, "small": 1})).submit("job", sets=sets)
    assert world.verdict("job").assignment.usage == {("small", GPU): 1, ("large", GPU): 4}


ELASTIC = [{"count": 8, "minCount": 3}]


@pytest.mark.parametrize(("busy", "want"), [(0, 8), (1, 7), (4, 4), (5, 3), (6, None)])
def test_a_job_gets_as_many_pods_as_fit_and_no_fewer_than_it_needs(busy, want):
    verdict = World(queue(8)).running("busy", busy).submit("job", sets=ELASTIC).verdict("job")
    assert (None if isinstance(verdict, Waiting) else verdict.assignment.pods) == want


def test_a_job_preempts_for_its_full_size_before_it_shrinks():
    world = World(queue(8, preemption=PREEMPTS)).running("low", 4).submit("job", 1, 1, sets=ELASTIC)
    assert (world.settle(), world.held()) == (["low"], {"q": 8})


def test_a_job_that_reclaimed_for_a_part_does_not_then_borrow_for_more():
    queues = {"q": queue(4, cohortName="c", preemption=RECLAIMS), "r": queue(4, cohortName="c")}
    world = World(queues).running("borrower", 8, queue="r").submit("job", sets=ELASTIC)
    assert (world.settle(), world.held()) == (["borrower"], {"q": 4})


@pytest.mark.parametrize(("west", "want"), [(8, "west"), (2, "east")])
def test_a_worker_that_takes_all_pods_is_preferred_to_one_that_takes_some(west, want):
    world = World(queue(99), {"east": queue(4), "west": queue(west)})
    assert world.submit("job", sets=ELASTIC).sent_to("job") == [want]


SLICES = {"input": GPU, "strategy": "Replace", "outputs": {"credits": 10}}


def test_a_worker_need_not_count_in_the_managers_units():
    credits = {"name": "a100", "resources": [{"name": "credits", "nominalQuota": 10}]}
    local = queue(0) | {"resourceGroups": [{"coveredResources": ["credits"], "flavors": [credits]}]}
    settings = {"resources": {"transformations": [SLICES]}}
    world = World(local, {"east": None}, settings=settings)
    world.worker("east", queue_config=queue_config({"q": queue(9)}, settings=settings))
    assert world.submit("a").submit("b").granted() == ["a"]


@pytest.mark.parametrize(
    ("strategy", "want"), [("BlockUndeclared", []), ("IgnoreUndeclared", ["a"])]
)
def test_a_resource_that_the_queue_does_not_cover_blocks_a_job_unless_ignored(strategy, want):
    world = World(queue(1), settings={"resources": {"quotaCheckStrategy": strategy}})
    pod = {"containers": [{"resources": {"limits": {GPU: 1, "cpu": 1}}}]}
    assert world.submit("a", pod=pod).granted() == want


def test_with_block_admission_one_job_starts_at_a_time_in_the_whole_cluster():
    settings = {"waitForPodsReady": {"blockAdmission": True}}
    world = World({"q": queue(9), "r": queue(9)}, settings=settings)
    assert world.submit("a").submit("b", queue="r").submit("c").granted() == ["a"]
    assert world.start("a").granted() == []
    assert world.verdict("b").reason == "Waiting"
    assert world.becomes_ready("a").granted() == ["b"]
    assert world.finish("b").granted() == ["c"]
