"""The budget, under random requests and faults. A failure names its seed in the test's ID.

Two operators act at once, as around a change of leader. They restart, their writes are delayed,
reordered and lost, and they may see any member as it was at any earlier time, which is worse than
any cache.
"""

import random
from collections import Counter

import pytest

from fleetqueue.api.objects import clone
from fleetqueue.drain import machine
from fleetqueue.drain.machine import RecordSlots, Snapshot
from fleetqueue.drain.members import Answer, Member
from fleetqueue.drain.occupants import Occupant
from tests.drain.builders import a_node, a_pool, pooled

SEEDS = range(150)
STEPS = 300
NAMES = [f"n{number}" for number in range(8)]
REQUESTS = ["DrainRequired"] * 3 + ["RebootRequired", "Idle", "Idle", "nonsense"]


class World:
    def __init__(self, seed, slot_store_is_guarded=True):
        self.random = random.Random(seed)
        self.guarded = slot_store_is_guarded
        limits = [0, 1, 1, 2, 3, "1%", "50%", None]
        self.specs = {p: a_pool(p, maxUnavailable=self.random.choice(limits)) for p in "ab"}
        self.version, self.objects, self.members = 0, {}, {}
        self.history = {name: [] for name in NAMES}
        self.slot_store = (0, {})
        self.operators = [{"slot_store": None} for _ in range(2)]
        self.in_flight, self.refused, self.now = [], Counter(), 1000.0
        for name in NAMES:
            labels = dict.fromkeys(self.random.choice(["", "a", "a", "a", "b", "b", "ab"]), "yes")
            self.store(a_node(name, labels=labels))

    def pools(self):
        return pooled(self.members.values(), **self.specs)

    def store(self, obj):
        self.version += 1
        obj["metadata"]["resourceVersion"] = str(self.version)
        member = Member.of(obj)
        self.objects[member.name], self.members[member.name] = obj, member
        self.history[member.name].append(member)

    def edit(self):
        obj = clone(self.objects[self.random.choice(NAMES)])
        metadata, roll = obj["metadata"], self.random.random()
        if roll < 0.7:
            metadata["annotations"]["fleetqueue.io/drain"] = self.random.choice(REQUESTS)
        elif roll < 0.8:
            obj = a_node(metadata["name"], labels=metadata["labels"], uid=f"u{self.version}")
        self.store(obj)  # otherwise a heartbeat

    def restart(self):
        self.random.choice(self.operators)["slot_store"] = None

    def decide(self, operator=None, busy=0.5, stale=0.3):
        operator = operator or self.random.choice(self.operators)
        version, slots = operator["slot_store"] = operator["slot_store"] or self.slot_store
        view = {
            name: self.random.choice(versions) if self.random.random() < stale else versions[-1]
            for name, versions in self.history.items()
        }
        for name, slot in slots.items():
            if view[name].uid != slot.uid:
                view[name] = self.members[name]  # the loop's live read
        occupants = {name: [Occupant("a pod")] * (self.random.random() < busy) for name in view}
        snapshot = Snapshot(pooled(view.values(), **self.specs), slots, occupants)
        steps = machine.decide(snapshot, self.now + self.random.uniform(-2, 2))
        writes = [step for step in steps if isinstance(step, Answer | RecordSlots)]
        self.in_flight += [(operator, version, write) for write in writes]
        return writes

    def deliver(self):
        for _ in range(self.random.randint(0, len(self.in_flight))):
            self.land(*self.in_flight.pop(self.random.randrange(len(self.in_flight))))

    def lose(self):
        del self.in_flight[:1]

    def land(self, operator, version, write):
        if isinstance(write, RecordSlots):
            operator["slot_store"] = None
            if version == self.slot_store[0] or not self.guarded:
                operator["slot_store"] = self.slot_store = (self.slot_store[0] + 1, write.slots)
            else:
                self.refused["slot_store"] += 1
        elif write.member.version == self.members[write.member.name].version:
            self.store(write.applied_to(self.objects[write.member.name]))
            self.check_budget()
        else:
            self.refused["member"] += 1

    def check_budget(self):
        for pool in self.pools():
            out = [name for name, member in pool.members.items() if member.unavailable]
            assert len(out) <= pool.budget, f"{pool} is over its budget: {out}"

    def churn(self):
        moves = [self.edit, self.decide, self.deliver, self.lose, self.restart]
        for move in self.random.choices(moves, [20, 40, 35, 3, 2], k=STEPS):
            self.now += 0.5
            move()

    def settle(self):
        """One operator is left, with whatever it last read of the slot_store."""
        operator = self.operators[0]
        for _ in range(20):
            while self.in_flight:
                self.land(*self.in_flight.pop())
            self.now += 10
            if not self.decide(operator, busy=0, stale=0):
                return
        raise AssertionError("the operator never stops writing")


@pytest.mark.parametrize("seed", SEEDS)
def test_no_pool_is_ever_over_its_budget_and_no_request_waits_while_there_is_room(seed):
    world = World(seed)

    world.churn()
    world.settle()

    assert world.refused["member"], "no write was stale, so nothing was tested"
    pools = world.pools()
    for name, member in world.members.items():
        pool, *others = (pool for pool in pools if name in pool.members)
        assert member.schedulable != member.unavailable
        assert member.state != "Draining"
        if member.request == "Idle":
            assert member.state == "Idle"
        if others:
            assert not member.unavailable
        elif member.stage == "Waiting":
            assert sum(each.unavailable for each in pool.members.values()) == pool.budget


def test_the_same_runs_do_break_the_budget_without_the_slot_stores_guard():
    with pytest.raises(AssertionError, match="over its budget"):
        for seed in SEEDS:
            World(seed, slot_store_is_guarded=False).churn()
