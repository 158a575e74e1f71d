import itertools
import math
from dataclasses import replace

from fleetqueue.scheduler.backfill import outlook
from fleetqueue.scheduler.backfill.forecast import Estimate, Unknown
from fleetqueue.scheduler.backfill.reservation import VICTIM_STOP_SECONDS
from tests.scheduler.world import GPU, PREEMPTS, RECLAIMS, World, queue, queue_config
from tests.table import table

STOP = 35


def starts(world, also=None):
    return {name: e.start and e.start - 1000 for name, e in world.forecast(also).items()}


def test_jobs_start_in_turn_and_a_short_one_fills_a_gap():
    world = World(queue(4)).running("a", 2, limit=100 - STOP).running("b", 2, limit=1000 - STOP)
    world.submit("large", 4, limit=500 - STOP).submit("long", 2, limit=2000 - STOP)
    world.submit("short", 2, limit=300 - STOP)
    assert starts(world) == {"short": 100, "large": 1000, "long": 1500}
    assert [name for name, each in world.forecast().items() if each.reserved] == ["large"]


def test_it_says_where_and_in_which_flavor():
    both = {"a100": 8, "h100": 8}
    world = World(queue(both), {"east": queue(8), "west": queue({"h100": 8})})
    world.running("a", 8, on="east", limit=900).running("b", 8, on="west", limit=65, flavor="h100")
    found = world.submit("first", 8, limit=9965).submit("second", 8).forecast()
    assert found["first"] == Estimate(1100, "west", {("h100", GPU): 8}, 11100, reserved=True)
    assert found["second"] == Estimate(1935, "east", {("a100", GPU): 8}, math.inf)


def test_a_start_is_unknown_because_of_a_job_without_a_limit_whether_that_runs_or_waits():
    world = World({"q": queue(4), "r": queue(4)}).running("notebook", 1).submit("large", 4)
    world.running("old", 4, queue="r", limit=65).submit("endless", 4, queue="r")
    found = world.submit("behind", 4, queue="r", limit=60).submit("huge", 5).forecast()
    assert found["large"] == Estimate(unknown=Unknown.NO_LIMIT, waits_for="ml/notebook")
    assert found["endless"].start == 1100
    assert found["behind"] == Estimate(unknown=Unknown.NO_LIMIT, waits_for="ml/endless")
    assert found["huge"] == Estimate(unknown=Unknown.NOWHERE)


def test_under_strict_fifo_nobody_fills_a_gap_or_passes_a_job_that_fits_nowhere():
    world = World(queue(4, queueingStrategy="StrictFIFO")).running("old", 2, limit=965)
    world.submit("large", 4, limit=65).submit("short", limit=60).submit("huge", 5).submit("last")
    assert starts(world) == {"large": 1000, "short": 1100, "huge": None, "last": None}
    assert world.forecast()["last"] == Estimate(unknown=Unknown.BLOCKED, waits_for="ml/huge")


def test_no_time_is_given_where_a_worker_hides_its_quota():
    world = World(queue(4), {"east": None}).running("old", 4, on="east", limit=60)
    assert world.submit("next", 4).forecast()["next"] == Estimate(unknown=Unknown.CHECKS)


def test_a_borrower_is_promised_nothing_since_owners_go_first():
    world = World({name: queue(2, cohortName="c") for name in "qr"}).running("old", 2, limit=65)
    found = world.submit("large", 4).forecast()["large"]
    assert (found.start, found.reserved) == (1100, False)


def owners(**spec):
    """The job "large" waits for its own queue's quota, and all but 2 of "r"'s is in use."""
    quotas = {"q": 4, "r": 4, "s": 0}
    world = World({name: queue(n, cohortName="c", **spec) for name, n in quotas.items()})
    world.running("old", 4, limit=965).running("theirs", 2, queue="r")
    return world.submit("large", 4)


def test_an_owner_is_promised_its_start_so_what_another_owner_may_take_back_is_not_lent():
    world = owners().submit("borrower", 2, queue="s")
    assert (world.forecast()["large"].reserved, world.granted()) == (True, [])
    assert world.submit("owner", 2, queue="r").granted() == ["owner"]
    assert world.start("owner").finish("old").granted() == ["large"]


def test_nothing_is_promised_where_another_queue_may_reclaim():
    found = owners(preemption=RECLAIMS).forecast()["large"]
    assert (found.start, found.reserved) == (2000, False)


def test_nothing_is_promised_on_a_worker_whose_own_users_share_the_quota():
    world = World(queue(9), {"east": queue(4)}).running("own", 4, on="east", local=True, limit=65)
    found = world.submit("large", 4).forecast()["large"]
    assert (found.start, found.reserved) == (1100, False)


def test_nothing_is_promised_behind_an_earlier_job_that_waits_for_others():
    world = World(queue(4)).running("old", 4, limit=65).submit("step-2", 4, after="old")
    assert not world.submit("large", 4).forecast()["large"].reserved
    assert world.finish("step-2").forecast()["large"].reserved


def test_a_job_that_is_not_submitted_gets_its_place_and_changes_nothing():
    world = World(queue(4, preemption=PREEMPTS)).running("old", 3, limit=965)
    world.submit("large", 4, limit=65)
    assert starts(world, world.new("new", limit=60))["new"] == 0
    assert starts(world, world.new("new"))["new"] == 1100
    assert starts(world, world.new("new", 4, priority=1, limit=65))["new"] == STOP
    assert world.forecast(world.new("new", queue="none"))["new"].unknown == Unknown.NOWHERE
    promised = {"large": 1000 + VICTIM_STOP_SECONDS}
    assert (starts(world.run()), world.granted(), world.evictions) == (promised, [], {})


def test_admissions_go_on_between_its_steps():
    world = World(queue(4)).running("old", 4, limit=65)
    for number in range(5):
        world.submit(f"job-{number}", 4 - number % 2, limit=65)
    steps, began = world.scheduler.outlook.forecast(world.now), False
    try:
        while True:
            next(steps)
            if not began:
                began = world.finish("old").start("job-0")
            elif "job-0" in world.infos and len(world.infos) < 9:
                world.submit(f"late-{len(world.infos)}", 4, limit=65)
    except StopIteration as done:
        found = done.value
    assert found.ends == {"ml/job-0": 1100}
    assert [found.estimates[f"ml/job-{n}"].start for n in range(1, 5)] == [1100, 1200, 1300, 1400]


def two_wait_for_a_worker():
    world = World(queue(9), {"east": queue(4)}).running("old", 4, on="east", limit=65)
    return world.submit("a", 4, limit=65).submit("b", 3, limit=65)


def a_pipeline_comes(world):
    world.submit("step-2", 4, priority=5, after="old").submit("large", 4, priority=5)


def set_queues(queues):
    return lambda world: world.worker("east", queue_config=queue_config(queues))


@table(
    "change",
    {
        "a job comes, behind one that waits for others": a_pipeline_comes,
        "a job goes": lambda world: world.finish("a"),
        "the worker's quota shrinks": set_queues({"q": queue(3)}),
        "the worker's queue is renamed": set_queues({"r": queue(4)}),
        "the worker is removed": lambda w: w.worker("east", connected=False, queue_config=None),
        "a namespace is made": (
            lambda w: w.scheduler.configure(replace(w.queue_config, namespaces={"new": {}}))
        ),
    },
)
def test_a_change_between_any_two_steps_counts_wholly_or_not_at_all(change):
    world = two_wait_for_a_worker()
    before = world.scheduler.outlook.forecast_at_once(world.now)
    steps_in_all = len(list(world.scheduler.outlook.forecast(world.now)))
    change(world)
    after = world.run().scheduler.outlook.forecast_at_once(world.now)
    for at in range(1, steps_in_all + 1):
        world = two_wait_for_a_worker()
        steps = world.scheduler.outlook.forecast(world.now)
        try:
            for step in itertools.count(1):
                next(steps)
                if step == at:
                    change(world)
                elif step == at + 3:  # in a long backlog, the scheduler needs many turns too
                    world.run()
        except StopIteration as done:
            assert done.value in (before, after), f"after step {at}"


def test_only_the_first_jobs_are_forecast(monkeypatch):
    monkeypatch.setattr(outlook, "MAX_JOBS", 2)
    world = World(queue(4)).running("old", 4, limit=65)
    world.submit("a", 4, limit=65).submit("b", 3, limit=65).submit("c", 4, limit=65)
    assert starts(world, world.new("d")) == {"a": 100, "b": 200}
