"""Who may pass a job that waits, in quota. Nodes are in `scenarios/test_backfill.py`."""

from dataclasses import replace

import pytest

from fleetqueue.api import names
from fleetqueue.scheduler import summary
from fleetqueue.scheduler.backfill.passers import RESERVE_AFTER_SECONDS
from fleetqueue.scheduler.backfill.projection import OVERDUE_SECONDS
from fleetqueue.scheduler.backfill.reservation import VICTIM_STOP_SECONDS
from fleetqueue.workload.limit_ranges import LimitRange
from tests.scheduler.world import FAIR, GPU, PREEMPTS, World, queue, queue_config
from tests.table import table

HOUR = 3600
STRICT = {"queueingStrategy": "StrictFIFO"}
BACKFILLS = STRICT | {"metadata": {"annotations": {names.BACKFILL_ANNOTATION: "true"}}}
everywhere = table(
    "make",
    {
        "on one cluster": lambda gpus=4, **spec: World(queue(gpus, **spec)),
        "on a worker": lambda gpus=4, **spec: World(queue(99, **spec), {"east": queue(gpus)}),
        "in a manager": lambda gpus=4, **spec: World(queue(gpus, **spec), {"east": queue(99)}),
    },
)


def reserved(world, limit=HOUR):
    """The job "large" waits for "old" to end, and two of four GPUs are free."""
    return world.submit("old", 2, limit=limit).start("old").submit("large", 4)


def grace(seconds):
    return {"terminationGracePeriodSeconds": seconds}


@everywhere
def test_only_a_job_that_ends_in_time_passes(make):
    world = reserved(make()).submit("long", limit=HOUR).submit("endless")
    world.submit("slow-to-stop", limit=60, pod=grace(HOUR)).submit("short", limit=HOUR - 10)
    assert world.granted() == ["short"]
    assert "is kept for an earlier job" in world.why("long")
    assert world.start("short").finish("old").finish("short").granted() == ["large"]


@everywhere
def test_a_limit_counts_before_its_jobs_admission_is_stored(make):
    world = make().submit("old", 2, limit=HOUR).submit("large", 4).submit("endless")
    assert world.granted() == ["old"]


@everywhere
def test_any_job_may_use_what_the_reserved_one_leaves_over(make):
    assert reserved(make(5)).submit("one").submit("two").granted() == ["one"]


@everywhere
def test_a_reservation_survives_a_restart(make):
    world = reserved(make()).submit("long", limit=2 * HOUR).submit("short", limit=60)
    before = world.start("short").forecast()["large"]
    assert world.restart().granted() == []
    assert world.forecast()["large"] == before


@everywhere
def test_a_reservation_yields_to_higher_priority(make):
    assert reserved(make()).submit("urgent", priority=1).granted() == ["urgent"]


def test_nothing_stays_idle_for_a_reservation_that_higher_priority_has_ended():
    world = reserved(World(queue(4))).submit("endless")
    assert world.submit("urgent", priority=1).granted() == ["endless", "urgent"]


@table("workers", {"on one cluster": None, "in a fleet": {"east": queue(4, preemption=PREEMPTS)}})
def test_a_job_that_it_may_preempt_passes(workers):
    world = reserved(World(queue(4, preemption=PREEMPTS), workers))
    promised = world.forecast()["large"].start
    world.submit("equal").submit("slow-to-stop", priority=-1, pod=grace(301))
    assert world.submit("lower", priority=-1, pod=grace(300)).granted() == ["lower"]
    assert world.start("lower").forecast()["large"].start == promised
    assert promised == 1000 + HOUR + 35 + VICTIM_STOP_SECONDS
    assert world.finish("old").evictions == ({"large": ["lower"]})


@table("stop, passes", {"in time": (30, True), "too late": (HOUR, False)})
def test_a_short_job_that_preempts_must_allow_for_its_victims_to_stop(stop, passes):
    world = World(queue(4, preemption=PREEMPTS)).running("old", 2, limit=HOUR)
    world.running("low", 2, priority=-1, pod=grace(stop)).submit("large", 4)
    assert world.submit("short", limit=600).evictions == ({"short": ["low"]} if passes else {})


def test_a_manager_does_not_count_on_a_preemption_that_the_worker_would_not_make():
    world = reserved(World(queue(99, preemption=PREEMPTS), {"east": queue(4)}))
    assert world.submit("lower", priority=-1).granted() == []


@everywhere
def test_those_held_up_start_when_the_reserved_job_is_deleted(make):
    assert reserved(make()).submit("endless").finish("large").granted() == ["endless"]


def test_a_job_that_outlives_its_limit_is_not_counted_on_for_long():
    world = reserved(World(queue(4)), limit=60).submit("endless")
    assert world.granted() == []
    assert world.run(seconds=1).scheduler.next_wake() == 1000 + 95 + OVERDUE_SECONDS
    assert world.run(seconds=94 + OVERDUE_SECONDS).granted() == ["endless"]
    assert world.start("endless").forecast()["large"].waits_for == "ml/old"


def test_the_worker_that_is_free_first_is_reserved_and_the_other_stays_open():
    world = World(queue(99), {"east": queue(4), "west": queue(4)})
    world.running("a", 2, on="east", limit=2 * HOUR).running("b", 3, on="west", limit=HOUR)
    world.submit("large", 4).submit("endless")
    assert (world.forecast()["large"].worker, world.sent_to("endless")) == ("west", ["east"])


def test_a_job_on_a_lost_worker_is_not_counted_on():
    world = World(queue(4), {"east": queue(4), "west": queue(4)})
    world.running("old", 2, on="east", limit=HOUR).submit("large", 4)
    world.worker("east", connected=False)
    assert world.run().forecast()["large"].waits_for == "ml/old"


def test_a_limit_does_not_count_while_an_admission_check_may_take_any_time():
    checks = {
        "admissionChecksStrategy": {"admissionChecks": [{"name": "fleet"}, {"name": "other"}]}
    }
    world = World(queue(4, **checks), {"east": queue(4)}).running("old", 2, on="east", limit=HOUR)
    assert world.submit("large", 4).submit("short", limit=60).granted() == []


@table(
    "spec, status, annotations, want",
    {
        "none": ({}, {}, {}, float("inf")),
        "a maximum": ({"maximumExecutionTimeSeconds": 100}, {}, {}, 135),
        "what earlier attempts have left of it": (
            {"maximumExecutionTimeSeconds": 100},
            {"accumulatedPastExecutionTimeSeconds": 40},
            {},
            95,
        ),
        "a deadline, which each attempt has in full": (
            {"maximumExecutionTimeSeconds": 100},
            {"accumulatedPastExecutionTimeSeconds": 40},
            {names.DEADLINE_ANNOTATION: "50"},
            85,
        ),
        "an elastic job": (
            {"maximumExecutionTimeSeconds": 100},
            {},
            {names.ELASTIC_ANNOTATION: "true"},
            float("inf"),
        ),
    },
)
def test_a_limit_includes_the_time_to_stop(spec, status, annotations, want):
    metadata = {"namespace": "ml", "name": "a", "uid": "a", "annotations": annotations}
    metadata["creationTimestamp"] = "2026-01-01T00:00:00Z"
    spec = spec | {"podSets": [{"name": "main", "count": 1, "template": {}}]}
    assert summary.summarize({"metadata": metadata, "spec": spec, "status": status}).limit == want


def test_a_manager_knows_how_much_of_a_copys_limit_is_left():
    world = World(queue(99), {"east": queue(4)}).running("old", 2, on="east", limit=60)
    world.set_remote("east", "old", replace(world.remote["east"]["old"], limit=HOUR, winner=None))
    assert world.submit("large", 4).forecast()["large"].start == 1000 + 95


@table(
    "spec, limit, want",
    {
        "nobody": (STRICT, HOUR, []),
        "with the annotation, who ends in time": (BACKFILLS, HOUR, ["short"]),
        "but nobody if the first might start at any time": (BACKFILLS, None, []),
    },
)
def test_who_passes_under_strict_fifo(spec, limit, want):
    world = reserved(World(queue(4, **spec)), limit).submit("endless").submit("short", limit=60)
    assert world.granted() == want


def cohort_of(*quotas, **parts):
    return World(
        {n: queue(q, cohortName="c") for n, q in zip("qrs", quotas, strict=False)}, **parts
    )


def test_a_borrower_does_not_delay_an_owner():
    world = reserved(cohort_of(4, 0)).submit("endless", queue="r")
    assert world.submit("short", queue="r", limit=60).granted() == ["short"]


@table(
    "quotas, parts, want",
    {
        "an owner": ((2, 2), {}, ["theirs"]),
        "a later borrower": ((2, 0, 2), {}, []),
        "a borrower with a lower share": ((2, 0, 2), {"settings": FAIR}, ["theirs"]),
    },
)
def test_who_passes_a_borrower(quotas, parts, want):
    assert reserved(cohort_of(*quotas, **parts)).submit("theirs", queue="r").granted() == want


def test_two_large_jobs_in_a_cohort_do_not_keep_room_from_each_other():
    world = cohort_of(4, 4).running("long", 5, limit=HOUR)
    world.submit("borrower", 6, 2).submit("owner", 4, queue="r").run(seconds=RESERVE_AFTER_SECONDS)
    assert world.finish("long").granted() == ["owner"]
    assert world.start("owner").finish("owner").granted() == ["borrower"]


def passes(world, most=20, restart_at=None):
    """How many small jobs without a limit start, a minute apart and each before the last ends."""
    for n in range(1, most + 1):
        world.run(seconds=60)
        if n == restart_at:
            world.restart()
        if not world.submit(f"small-{n}").granted():
            return n - 1
        world.start(f"small-{n}").finish(f"small-{n - 1}")
    return most


UNTIL_RESERVED = RESERVE_AFTER_SECONDS // 60 - 1


@everywhere
@pytest.mark.parametrize("restart_at", [None, 3, 5])
def test_jobs_without_limits_cannot_starve_a_large_one(make, restart_at):
    world = make().submit("small-0").start("small-0").submit("large", 4)
    assert passes(world, restart_at=restart_at) == UNTIL_RESERVED
    assert world.finish(f"small-{UNTIL_RESERVED:.0f}").granted() == ["large"]


@everywhere
def test_nothing_is_kept_while_an_earlier_job_without_a_limit_is_in_the_way(make):
    world = make().submit("old").start("old").submit("large", 4)
    assert passes(world) == 20
    assert world.finish("old").submit("one-more").granted() == []
    assert world.submit("brief", limit=600).granted() == ["brief"]


@pytest.mark.parametrize("change", ["its worker drains", "its worker shrinks", "a LimitRange"])
def test_a_job_that_fits_nowhere_any_more_does_not_shield_small_ones_from_the_next(change):
    world = World(queue(99), {"east": queue(4), "west": queue(8)}).running("long", 8, on="west")
    world.submit("small-0").start("small-0").submit("huge", 8).submit("large", 4)
    if change == "its worker drains":
        world.worker("west", draining=True)
    elif change == "its worker shrinks":
        world.worker("west", queue_config=queue_config({"q": queue(2)}))
    else:
        caps = LimitRange("caps", [{"type": "Container", "max": {GPU: 4}}])
        world.configure(queue(99), limit_ranges={"ml/caps": caps})
    assert passes(world.run()) == UNTIL_RESERVED


def test_a_job_whose_priority_is_lowered_does_not_shield_small_ones_from_the_next():
    world = World(queue(99), {"east": queue(4)}).submit("small-0").start("small-0")
    world.submit("huge", 4, priority=5).submit("large", 4, pod={"overhead": {GPU: 0}})
    assert passes(world.submit("huge", 4, priority=-5)) == UNTIL_RESERVED
    assert world.finish(f"small-{UNTIL_RESERVED:.0f}").granted() == ["large"]
