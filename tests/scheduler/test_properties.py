"""What holds for any tree of cohorts and any arrivals. QUOTA_SEEDS=7 or 0-5000 sets the seeds."""

import os
from collections import Counter, defaultdict
from random import Random

import pytest

from fleetqueue.scheduler import assign_quota
from fleetqueue.scheduler.plan import Grant, QueuedWorkload
from fleetqueue.scheduler.requests import requests_of
from fleetqueue.scheduler.status import Status
from tests.scheduler.forest import Forest
from tests.scheduler.world import World

EVENTS = 30


class Checked(World):
    """Checks the limits and the quota_tree whenever the scheduler has run."""

    def __init__(self, forest):
        self.forest = forest
        super().__init__(forest.queues, cohorts=forest.cohorts, settings=forest.settings)

    def run(self, seconds=0):
        super().run(seconds)
        assert self.forest.allows(self.usage()), "an admission went past a limit"
        return self

    def usage(self):
        held = defaultdict(Counter)
        for name, info in self.infos.items():
            if info.reservation:
                held[info.reservation.cluster_queue].update(info.reservation.usage)
            elif isinstance(verdict := self.verdict(name), Grant):
                held[verdict.assignment.admission["clusterQueue"]].update(verdict.assignment.usage)
        return held

    def check_quota_tree(self):
        quota, held = self.scheduler.local.quota, self.usage()
        for name in self.forest.parents:
            node = quota.cohorts.get(name) or quota[name]
            for slot in self.forest.slots:
                assert node.used.get(slot, 0) == self.forest.used(name, slot, held), (name, slot)

    def check_waiting(self, least):
        for name, info in self.infos.items():
            for flavor in self.forest.flavors if info.waiting else ():
                held = self.usage()
                held[info.local_queue[3:]].update({(flavor, r): n for r, n in least[name].items()})
                assert not self.forest.allows(held), f"{name} waits, though it fits in {flavor}"

    def check_preemptors(self):
        """The scheduler's short cuts must not pass over one that a full attempt would serve."""
        waiting = sorted((i for i in self.infos.values() if i.waiting), key=lambda i: i.rank)
        firsts = {(info.local_queue, info.equivalence_key): info for info in reversed(waiting)}
        for info in firsts.values():
            requests = requests_of(info.equivalence_key, "ml", self.queue_config)
            workload = QueuedWorkload(info, requests, info.local_queue[3:])
            outcome = assign_quota.plan(workload, self.scheduler.local, self.now)
            assert isinstance(outcome, Status), f"{info.key} waits, though it could preempt"


def play(seed, preempts):
    """Returns how many were evicted."""
    random = Random(seed)
    forest = Forest(random, preempts)
    world, least, evicted = Checked(forest), {}, 0
    for n in range(EVENTS):
        running = [name for name, info in world.infos.items() if info.reservation]
        event = random.random()
        if event < 0.25 and running:
            world.finish(random.choice(running))
        elif event < 0.3:
            forest.add_quota()
            world.configure(forest.queues, cohorts=forest.cohorts, settings=forest.settings)
        else:
            options, least[f"job-{n}"] = forest.a_job()
            world.submit(f"job-{n}", **options)
        if random.random() < 0.6:  # else the next event comes while decisions are under way
            evicted += len(world.settle())
            world.check_quota_tree()
            world.check_waiting(least)
            world.check_preemptors()
    return evicted


@pytest.mark.parametrize("preempts", [False, True], ids=["no preemption", "every policy"])
def test_limits_hold_the_quota_tree_is_true_nothing_that_fits_waits_and_nothing_cycles(preempts):
    first, _, last = os.environ.get("QUOTA_SEEDS", "0-39").partition("-")
    evicted = 0
    for seed in range(int(first), int(last or first) + 1):
        try:
            evicted += play(seed, preempts)
        except AssertionError as error:
            error.add_note(f"Replay it with QUOTA_SEEDS={seed}")
            raise
    assert bool(evicted) == preempts or not last
