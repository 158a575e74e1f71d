"""What is kept for a job whose start nobody knows may stay idle for long, so little is kept."""

import random

from fleetqueue.sandbox.replay.engine import Replay
from fleetqueue.sandbox.replay.trace import Job
from fleetqueue.scheduler.backfill.passers import LEAST_RUN_SECONDS, RESERVE_AFTER_SECONDS
from tests.backfill.test_promises import SETTINGS, cluster
from tests.backfill.test_reservations import BACKFILLS, HOUR, everywhere
from tests.scheduler.world import World, queue, queue_config
from tests.table import table


def passed(world, pod=None):
    """The job "large" waits only for "passer", which came later and has no limit."""
    world.submit("old").start("old").submit("large", 4).submit("passer", pod=pod).start("passer")
    return world.finish("old").run(seconds=RESERVE_AFTER_SECONDS)


def two_teams(first, on_the_worker):
    """They share the worker's only ClusterQueue."""
    world = World({"q": first, "r": queue(99)}, {"east": None})
    there = queue_config({"q": queue(on_the_worker)})
    there.local_queues["ml/r"] = there.local_queues["ml/q"]
    world.worker("east", queue_config=there)
    return world


@everywhere
@table("before", {"alone": [], "behind one of its size": ["endless"]})
def test_a_job_starts_once_its_limit_is_shorter_than_the_wait(make, before):
    world = passed(make())
    for name in before:
        world.submit(name)
    assert world.submit("hour", limit=HOUR).run(seconds=1).granted() == []
    assert world.scheduler.next_wake() == 1000 + HOUR + 35
    assert world.run(seconds=1000 + HOUR + 35 - world.now).granted() == ["hour"]


@everywhere
def test_nothing_is_kept_while_the_pod_of_a_deployment_is_in_the_way(make):
    assert passed(make(), {"restartPolicy": "Always"}).submit("small").granted() == ["small"]


def test_nothing_is_kept_while_a_pod_on_a_dead_node_is_in_the_way():
    world = passed(World(queue(4))).submit("small")
    assert world.granted() == []
    assert world.gets_stuck("passer", 1).granted() == ["small"]


def test_nothing_is_kept_while_a_job_on_a_lost_worker_is_in_the_way():
    world = passed(World(queue(4), {"east": queue(4), "west": queue(4)})).submit("small")
    assert world.granted() == []
    world.worker(world.infos["passer"].winner, connected=False)
    assert world.run().granted() == ["small"]


def test_a_job_that_waits_for_its_own_teams_quota_keeps_no_worker_from_another_team():
    world = passed(two_teams(queue(4), 8))
    assert world.submit("theirs", 6, queue="r").granted() == ["theirs"]
    world.start("theirs").finish("passer")
    assert world.submit("more", queue="r").granted() == []
    assert world.finish("theirs").granted() == ["large", "more"]


def test_backfill_in_a_strict_queue_does_not_close_the_workers_to_another_team():
    world = two_teams(queue(99, **BACKFILLS), 4).submit("old").start("old").submit("large", 4)
    assert world.submit("ours").submit("theirs", queue="r").granted() == ["theirs"]
    world.start("theirs").finish("old").run(seconds=RESERVE_AFTER_SECONDS)
    assert world.submit("more", queue="r").granted() == []


@everywhere
def test_a_job_that_does_not_end_keeps_nothing_idle_for_long_even_across_a_restart(make):
    world = passed(make()).submit("small").restart().run(seconds=1)
    assert (world.granted(), world.scheduler.next_wake()) == ([], 1000 + LEAST_RUN_SECONDS)
    assert world.run(seconds=1000 + LEAST_RUN_SECONDS - world.now).granted() == ["small"]


class OneNode(random.Random):
    """Gives a cluster one node of each type, and these topology levels."""

    def __init__(self, levels):
        self.levels = levels

    def randint(self, *_):
        return 1

    def choice(self, _):
        return self.levels


@table("workers", {"on one cluster": (), "in a fleet": ("east",)})
@table("levels", {"unpinned": (), "pinned": ("kubernetes.io/hostname",)})
@table("length", {"short": HOUR, "longer than the first are waited for": 3 * LEAST_RUN_SECONDS})
def test_another_teams_jobs_without_limits_cannot_starve_it(workers, levels, length):
    teams = dict.fromkeys(("vision", "nlp", "speech"), queue({"a100": 8, "h100": 0}))
    specs = [cluster(OneNode(levels), "hub", teams=teams, workers=workers)]
    specs += [cluster(OneNode(levels), name, teams=None) for name in workers]
    jobs = [Job(1000 + n * length / 2, length, 1, namespace="nlp") for n in range(14)]
    jobs.insert(1, Job(1001, HOUR, 8, "large", namespace="vision"))
    replay = Replay(jobs, specs, SETTINGS)
    for _ in replay.steps():
        pass
    assert replay.outcomes["vision/1"].started <= 1000 + 3 * length
