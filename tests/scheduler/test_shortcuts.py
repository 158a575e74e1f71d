"""What spares the scheduler work changes none of its decisions, on random fleets."""

import os
from collections import Counter
from random import Random
from unittest.mock import Mock

import pytest

from fleetqueue.scheduler import registry, select_worker
from fleetqueue.scheduler.backfill.passers import RESERVE_AFTER_SECONDS
from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.plan import Mode, Plan
from fleetqueue.scheduler.planner import Planner
from fleetqueue.scheduler.queue.dominance import Dominance
from fleetqueue.scheduler.queue.verdicts import MAX_WITH_CAUSE
from fleetqueue.scheduler.workers import WorkerInfos
from fleetqueue.workload.limit_ranges import LimitRange
from tests.scheduler.varied import VariedFleet, a_job, queue
from tests.scheduler.world import GPU, PREEMPTS, RECLAIMS, World
from tests.scheduler.world import queue as gpu_queue

SEEDS = int(os.environ.get("SHORTCUT_SEEDS", 1))
FLAVORS = ("a100", "h100")
FUNGIBILITIES = (
    {},
    {"whenCanPreempt": "MayStopSearch"},
    {"whenCanBorrow": "TryNextFlavor", "preference": "PreemptionOverBorrowing"},
)


class FewestGpusLeft(Plugin):
    """It reads both the worker and the assignment, and leaves ties."""

    def score(self, workload, worker, assignment):
        node = worker.cluster.quota[assignment.queue] if assignment else None
        return node is not None and sum(map(node.available, assignment.usage)) % 3 == 0


def a_fleet(random, workers, quota):
    policy = random.choice([{}, {}, PREEMPTS, PREEMPTS | RECLAIMS])
    on_manager = {"preemption": policy, "flavorFungibility": random.choice(FUNGIBILITIES)}
    names, strategy = [f"w{n}" for n in range(workers)], random.choice(["Pack", "Spread"])
    world = VariedFleet(
        dict.fromkeys(FLAVORS, quota),
        dict.fromkeys(names, queue({"a100": 0})),
        on_manager,
        strategy,
    )
    for name in names:
        reshape(world, name, random)
    return world


def reshape(world, name, random):
    gpus = {flavor: random.choice((8, 16, 24)) for flavor in FLAVORS if random.random() < 0.7}
    spec = {"cohortName": "c", "preemption": random.choice([{}, {}, {}, PREEMPTS])}
    queues = {"q": queue(gpus or {"a100": 8}, **spec)}
    if random.random() < 0.2:
        queues["lender"] = queue({"a100": 8}, **spec)
    world.set_queues(name, queues)
    labels, weight = {"zone": random.choice("xy")}, random.choice((0, 0, 10))
    world.worker(name, labels, draining=random.random() < 0.1, weight=weight)
    if random.random() < 0.4:
        world.give_nodes(name, 2)


def a_particular_job(random):
    extra = [
        *({"clusters": "zone=x"}, {"prefer_clusters": "zone=y"}, {"limit": 60}, {"limit": 6000}),
        {"labels": '{"app": "db"}', "avoid": "app=db"},
        {"labels": '{"app": "db"}'},
    ]
    return a_job(random) | (random.choice(extra) if random.random() < 0.3 else {})


def running(world):
    return [name for name, info in world.infos.items() if info.reservation]


@pytest.mark.parametrize("seed", range(2 * SEEDS))
def test_ranking_the_workers_chooses_as_trying_all_does(seed, monkeypatch):
    random, ranked, compared = Random(seed), select_worker._start_on_the_best, Counter()

    def both(variants, quotas, workers, index, framework, now):
        chosen = ranked(variants, quotas, workers, index, framework, now)
        full = select_worker._try_all(variants[0], variants, (), workers, framework, now)
        assert chosen in (None, full)
        compared["ranked"] += chosen is not None
        compared["started"] += isinstance(full, Plan) and full.mode is Mode.START
        return chosen

    monkeypatch.setattr(select_worker, "_start_on_the_best", both)
    if seed % 2:
        monkeypatch.setattr(registry, "PLUGINS", (FewestGpusLeft, *registry.PLUGINS))
    world = a_fleet(random, 10, quota=150)
    for number in range(25):
        world.submit(f"job-{number}", **a_particular_job(random))
        if random.random() < 0.7:
            world.settle()
        if random.random() < 0.2 and running(world):
            world.finish(random.choice(running(world)))
        if random.random() < 0.1:
            reshape(world, random.choice(list(world.remote)), random)
    assert not world.scheduler.faults
    assert compared["ranked"] > compared["started"] / 2


@pytest.mark.parametrize("with_a_node, want", [(None, "w0"), ("w17", "w17")])
def test_workers_that_would_have_to_add_nodes_cost_no_dry_run_each(monkeypatch, with_a_node, want):
    world = VariedFleet({"a100": 80}, {f"w{n}": queue({"a100": 8 * (n + 1)}) for n in range(20)})
    for name in world.remote:
        world.give_nodes(name, int(name == with_a_node), fixed=False)
    monkeypatch.setattr(select_worker, "_dry_run", dry_run := Mock(wraps=select_worker._dry_run))
    assert world.submit("train", queue="vision").sent_to("train") == [want]
    assert dry_run.call_count == 1 + bool(with_a_node)


def let_no_refused_head_speak_for_its_queue(world):
    """A borrower that then finds no worker holds up its queue, unless it was spared its attempt."""
    active, planner = world.scheduler._active, world.scheduler._planner
    head_of = active._head_of

    def of(eq_class):
        head = head_of(eq_class)
        is_refused = head.borrows and not isinstance(planner.plan_first(eq_class, world.now), Plan)
        return head._replace(usage={}, borrows=0) if is_refused else head

    active._head_of = of


def play(seed, both_borrow):
    """Who runs where after each finish."""
    random = Random(seed)
    quota, teams = random.choice([(20, ["vision"]), (500, ["vision", "speech"])])
    world, states = a_fleet(random, 2, 20 if both_borrow else quota), []
    if both_borrow:
        teams = ["vision", "speech"]
        let_no_refused_head_speak_for_its_queue(world)
    for number in range(30 if both_borrow else 45):
        queued = {"queue": random.choice(teams)}
        world.enqueue(f"job-{number}", **a_particular_job(random) | queued)
    for _ in range(4):
        world.run(seconds=random.choice((1, RESERVE_AFTER_SECONDS))).settle()
        states.append({name: world.infos[name].winner for name in running(world)})
        if states[-1]:
            world.finish(random.choice(running(world)))
    assert not world.scheduler.faults
    return states


@pytest.mark.parametrize("both_borrow", [False, True])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_sparing_larger_classes_starts_the_same_jobs_as_trying_all_at_every_change(
    seed, both_borrow, monkeypatch
):
    spared = play(seed, both_borrow)
    monkeypatch.setattr(Dominance, "park", lambda *_: False)
    monkeypatch.setattr(Dominance, "root_if_between", lambda *_: None)
    monkeypatch.setattr(Dominance, "smaller_key", lambda *_: None)
    any_change = property(lambda _: False, lambda w, new: setattr(w, "changed", w.changed or new))
    monkeypatch.setattr(WorkerInfos, "progressed", any_change, raising=False)
    assert spared == play(seed, both_borrow)


def test_a_finish_costs_few_attempts_however_many_sizes_wait(monkeypatch):
    random, attempts, plan = Random(0), [], Planner.plan
    world = VariedFleet({"a100": 500}, {"east": queue({"a100": 16})})
    for number in range(200):
        world.enqueue(f"job-{number}", **a_job(random) | {"queue": "vision"})
    world.start_granted()
    monkeypatch.setattr(Planner, "plan", lambda *args: attempts.append(1) or plan(*args))
    started, _ = world.finish(running(world)[0]).start_granted()
    assert started
    assert len(attempts) < 60


def test_a_larger_job_is_not_parked_behind_one_that_is_too_small_for_a_worker():
    specs = dict.fromkeys(("east", "west"), queue({"a100": 8}))
    world = VariedFleet({"a100": 500}, specs)
    least = LimitRange("least", [{"type": "Container", "min": {GPU: "2"}}])
    world.set_queues("west", {"q": specs["west"]}, limit_ranges={"ml/least": least})
    for name in ("on-east", "on-west"):
        world.submit(name, 8, queue="nlp").start(name)
    for number in range(MAX_WITH_CAUSE):
        world.submit(f"first-{number}", 8, queue="nlp", clusters="fleetqueue.io/name=east")
    world.submit("small", 1, queue="vision").submit("large", 2, queue="vision")
    assert world.finish("on-west").granted() == ["large"]


def test_a_larger_job_passes_a_smaller_one_that_could_land_on_a_reserved_node():
    world = VariedFleet({"a100": 500}, {"west": queue({"a100": 99})})
    world.running("short", 7, on="west", queue="nlp", limit=600)
    world.running("long", 4, on="west", queue="nlp")
    world.running("brief", 4, on="west", queue="nlp", limit=6000)
    world.give_nodes("west", 2, {"short": "n0", "long": "n1", "brief": "n1"})
    for number in range(MAX_WITH_CAUSE):
        world.submit(f"whole-{number}", 8, queue="nlp")
    world.submit("small", 1, queue="nlp").submit("large", 4, queue="nlp")
    world.finish("brief")
    assert world.granted() == ["large"]


def test_a_worker_that_still_holds_a_jobs_earlier_copy_is_not_taken_for_full():
    world = World(gpu_queue(9), {"east": gpu_queue(4), "west": gpu_queue(8), "north": gpu_queue(8)})
    world.submit("warm", 5).start("warm").finish("warm")
    world.running("train", 4, on="east", local=True)
    assert world.submit("train", 4).sent_to("train") == ["east"]
