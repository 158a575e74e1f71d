"""One bad object, or one worker that cannot be reached, holds up nothing else."""

import math

import pytest

from fleetqueue.api import config
from fleetqueue.api.resources import CLUSTER_QUEUE
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers.metrics.gauges import Gauges
from fleetqueue.integrations import registry
from fleetqueue.queues.status import Tally
from fleetqueue.scheduler import assign_quota, framework
from fleetqueue.scheduler.inflight import WRITE_BACKOFF
from fleetqueue.scheduler.plugins.unreachable import STOPPING_GRACE
from tests.scheduler.world import PREEMPTS, World, queue


def full_fleet():
    world = World(queue(8, preemption=PREEMPTS), {"east": queue(8), "west": queue(8)})
    return world.running("cheap", 4, 1, on="east").running("dear", 4, 5, on="west")


def cut_off(world, name, out_of_reach=True):
    world.worker(world.infos[name].winner, connected=not out_of_reach)
    return world.run()


def test_the_cheapest_victim_is_passed_over_on_an_unreachable_worker():
    world = cut_off(full_fleet(), "cheap").submit("urgent", 4, 9)
    assert world.evictions == {"urgent": ["dear"]}


def test_a_preemptor_looks_again_when_its_victim_goes_out_of_reach():
    world = full_fleet().submit("urgent", 4, 9)
    assert world.evictions == {"urgent": ["cheap"]}
    cut_off(world.carry_out("urgent"), "cheap")
    assert world.scheduler.next_wake() == world.now + STOPPING_GRACE
    assert world.run(seconds=STOPPING_GRACE - 1).evictions == {}  # it may be a blip
    world.run(seconds=1)
    assert world.evictions == {"urgent": ["dear"]}


def test_the_only_victim_is_spared_until_it_can_be_reached():
    world = cut_off(full_fleet(), "cheap").submit("urgent", 4, 3)
    assert world.evictions == {}
    assert cut_off(world, "cheap", False).evictions == {"urgent": ["cheap"]}


def a_local_cluster():
    return LocalCluster(None, config.parse(b""), "kueue-system", registry.ALL)


def test_a_victim_whose_kind_cannot_be_watched_on_its_worker_is_passed_over():
    world = full_fleet()
    world.worker("east", unread_kinds=frozenset({"Job"}))
    world.worker("west", unread_kinds=frozenset({"JobSet"}))
    assert world.submit("urgent", 4, 9).evictions == {"urgent": ["dear"]}


def test_quota_whose_reservation_is_refused_goes_to_others_and_is_asked_for_again():
    world = World(queue(1)).submit("refused").submit("next")
    world.scheduler.reservation_refused("ml/refused", world.now)
    assert world.run().granted() == ["next"]
    assert world.start("next").finish("next").granted() == []
    assert world.run(seconds=WRITE_BACKOFF).granted() == ["refused"]


def test_a_refusal_that_comes_after_the_reservation_was_stored_frees_nothing():
    world = World(queue(1), {"east": queue(8)}).submit("a").submit("b").write("a")
    world.scheduler.reservation_refused("ml/a", world.now)
    assert (world.run().sent_to("a"), world.granted()) == (["east"], [])


def test_a_workers_quota_may_be_larger_than_any_float():
    world = World(queue(11), {"east": queue("1e400")})
    world.running("old", 2, on="east", limit=60).submit("large", 10).submit("small", 2)
    assert "is kept for an earlier job" in world.why("small")
    assert world.forecast()["large"].worker == "east"
    assert not world.scheduler.faults


def test_such_a_quota_is_infinite_in_the_metrics():
    local = a_local_cluster()
    stored = CLUSTER_QUEUE.new("q", metadata={"uid": "q", "resourceVersion": "1"})
    local.queue_config.cluster_queues.observe("ADDED", stored | {"spec": queue("1e400")})
    gauges = {g.name: g for g in Gauges(local, Workers(local), Tally(), dict).collect()}
    assert [s.value for s in gauges["kueue_cluster_queue_nominal_quota"].samples] == [math.inf]


def test_gauges_that_raise_leave_the_others():
    local = a_local_cluster()
    names = {g.name for g in Gauges(local, Workers(local), Tally(), lambda: 1 / 0).collect()}
    assert "fleetqueue_worker_active" in names


@pytest.mark.parametrize("module, step", [(framework, "requests_of"), (assign_quota, "plan")])
def test_a_workload_that_makes_the_scheduler_raise_waits_alone_and_says_so(
    monkeypatch, module, step
):
    def fails_on_sevens(first, *rest):
        key = first if isinstance(first, str) else first.info.equivalence_key
        return 1 / 0 if "7" in key else real(first, *rest)

    real = getattr(module, step)
    monkeypatch.setattr(module, step, fails_on_sevens)
    world = World(queue(8)).submit("odd", 7).submit("plain", 1)
    assert world.granted() == ["plain"]
    assert world.why("odd").startswith("The scheduler failed on it (ZeroDivisionError)")
    assert list(world.scheduler.faults) == ["ml/odd"]
