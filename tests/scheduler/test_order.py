"""Who gets quota in one cluster, and in which flavor."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetqueue.scheduler.plan import Grant
from tests.scheduler.world import GPU, World, queue


def test_higher_priority_goes_first_and_then_the_earlier():
    world = World(queue(1)).running("busy")
    world.submit("first").submit("second").submit("urgent", priority=1)
    order = []
    for _ in range(3):
        [name] = world.finish(order[-1] if order else "busy").granted()
        order.append(name)
    assert order == ["urgent", "first", "second"]


@pytest.mark.parametrize(("strategy", "want"), [("BestEffortFIFO", ["small"]), ("StrictFIFO", [])])
def test_a_job_that_does_not_fit_blocks_only_a_strict_queue(strategy, want):
    world = World(queue(4, queueingStrategy=strategy)).running("busy", 2)
    assert world.submit("large", 4).submit("small").granted() == want


def test_a_strict_queue_moves_again_when_its_first_is_withdrawn():
    world = World(queue(4, queueingStrategy="StrictFIFO")).submit("huge", 5).submit("small")
    assert world.finish("huge").granted() == ["small"]


def test_a_grant_is_charged_before_it_is_written():
    assert World(queue(2)).submit("a").submit("b").submit("c").granted() == ["a", "b"]


def test_more_quota_wakes_those_that_wait():
    world = World(queue(0)).submit("a")
    world.configure(queue(1))
    assert world.run().granted() == ["a"]


def test_a_finishing_job_is_news_to_the_next_in_line_only():
    world = World(queue(1)).running("busy")
    for n in range(200):
        world.submit(f"job-{n}")
    world.news.clear()
    assert world.finish("busy").run(seconds=5).news == ["job-0"]


def spot(**flavor):
    return {"spot": flavor, "reserved": {}}


TAINT = {"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}
TOLERATION = {"tolerations": [{"key": "spot", "operator": "Exists"}]}
ZONE = {"nodeLabels": {"zone": "a"}}


def affinity(operator, *values):
    terms = [{"matchExpressions": [{"key": "zone", "operator": operator, "values": values}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


FLAVORS = {
    "the first that fits": ({}, {}, "spot"),
    "not one whose taint it does not tolerate": (TAINT, {}, "reserved"),
    "one whose taint it tolerates": (TAINT, TOLERATION, "spot"),
    "one that brings its own toleration": (TAINT | TOLERATION, {}, "spot"),
    "not one that its selector rules out": (ZONE, {"nodeSelector": {"zone": "b"}}, "reserved"),
    "a selector on another label is no obstacle": (ZONE, {"nodeSelector": {"os": "x"}}, "spot"),
    "not one that its affinity rules out": (ZONE, affinity("NotIn", "a"), "reserved"),
    "one that its affinity asks for": (ZONE, affinity("In", "a", "b"), "spot"),
}


@pytest.mark.parametrize(("flavor", "pod", "want"), FLAVORS.values(), ids=FLAVORS)
def test_a_job_gets(flavor, pod, want):
    world = World(queue({"spot": 1, "reserved": 1}), flavors=spot(**flavor)).submit("a", pod=pod)
    assert world.verdict("a").assignment.usage == {(want, GPU): 1}


COHORTS = {
    "all that is unused": ({}, {}, 8),
    "up to its borrowing limit": ({"borrowingLimit": 1}, {}, 5),
    "up to the lender's limit": ({}, {"lendingLimit": 2}, 6),
}


@pytest.mark.parametrize(("own", "other", "most"), COHORTS.values(), ids=COHORTS)
def test_a_queue_borrows(own, other, most):
    queues = {
        "q": queue(4, cohortName="c", limits=own),
        "r": queue(4, cohortName="c", limits=other),
    }
    assert World(queues).submit("over", most + 1).submit("most", most).granted() == ["most"]


def test_a_queue_within_its_own_quota_goes_before_a_borrower():
    world = World({"q": queue(0, cohortName="c"), "r": queue(2, cohortName="c")})
    world.running("busy", 2).submit("borrower", 2, priority=9).submit("owner", 2, queue="r")
    assert world.finish("busy").granted() == ["owner"]


STEPS = st.lists(
    st.tuples(st.sampled_from("qr"), st.integers(0, 6), st.integers(0, 2)), max_size=40
)


@settings(max_examples=60)
@given(STEPS)
def test_quota_is_never_exceeded_and_nothing_that_fits_is_left_waiting(steps):
    world = World(
        {"q": queue(4, cohortName="c", limits={"borrowingLimit": 2}), "r": queue(4, cohortName="c")}
    )
    jobs = {}
    for n, (name, gpus, priority) in enumerate(steps):
        if gpus:
            jobs[str(n)] = name, gpus
            world.submit(str(n), gpus, priority, queue=name)
        elif holders := [job for job, info in world.infos.items() if info.reservation]:
            world.finish(holders[0])
        for job in world.granted()[:1]:
            world.start(job)

        held = [
            j
            for j, info in world.infos.items()
            if info.reservation or isinstance(world.verdict(j), Grant)
        ]
        used = {q: sum(jobs[j][1] for j in held if jobs[j][0] == q) for q in "qr"}
        free = 8 - sum(used.values())
        room = {"q": min(free, 6 - used["q"]), "r": free}
        assert min(room.values()) >= 0
        assert not [j for j in world.infos.keys() - held if jobs[j][1] <= room[jobs[j][0]]]
