"""Blocks are "A", racks "A1" and nodes "A1a", and each node is given as how many pods it holds."""

import itertools
import random
from collections import Counter

import pytest

from fleetqueue.scheduler.topology import placement
from fleetqueue.scheduler.topology.placement import NO_LEADER, Domain, Request, Shortfall
from tests.table import table

BLOCK, RACK, HOST = range(3)
EMPTY = 8


def nodes_of(free, leader_takes=None):
    def node(name, pods):
        led = NO_LEADER if leader_takes is None or pods < leader_takes else pods - leader_takes
        return Domain((name[0], name[:2], name), pods, led, empty=pods == EMPTY)

    return [node(name, pods) for name, pods in sorted(free.items())]


def place(free, pods, leader_takes=None, **options):
    request = Request(pods, HOST, has_leader=leader_takes is not None, **options)
    return placement.place(nodes_of(free, leader_takes), request)


def required(level, **options):
    return {"level": level, "required": True, **options}


def preferred(level, **options):
    return {"level": level, **options}


RACKS = {"A1a": 4, "A1b": 2, "A2a": 3, "A2b": 1, "B1a": 5, "B1b": 4, "B2a": 2}


@table(
    "free, pods, asked, want",
    {
        "required takes the tightest rack": (RACKS, 4, required(RACK), {"A2a": 3, "A2b": 1}),
        "and the tightest node in it": (RACKS, 7, required(RACK), {"B1a": 5, "B1b": 2}),
        "the rest goes to the tightest node": (
            {"A1a": 6, "A1b": 5, "A1c": 2},
            8,
            required(RACK),
            {"A1a": 6, "A1c": 2},
        ),
        "required fails with the most that fits": (RACKS, 10, required(RACK), Shortfall(9)),
        "no node at all": ({}, 1, required(RACK), Shortfall(0)),
        "preferred climbs to the tightest block": (
            RACKS,
            10,
            preferred(RACK),
            {"A1a": 4, "A1b": 2, "A2a": 3, "A2b": 1},
        ),
        "and past the top": (
            RACKS,
            13,
            preferred(RACK),
            {"B1a": 5, "B1b": 4, "A2a": 3, "A2b": 1},
        ),
        "preferred fails when all are too few": (RACKS, 22, preferred(RACK), Shortfall(21)),
        "unconstrained takes the tightest node": (RACKS, 3, {}, {"A2a": 3}),
        "or else fills the gaps": (RACKS, 6, {}, {"A2b": 1, "A1b": 2, "B2a": 2, "A2a": 1}),
        "slices are not cut": (
            RACKS,
            6,
            required(BLOCK, slices={HOST: 3}),
            {"A1a": 3, "A2a": 3},
        ),
        "what makes no slice does not count": (
            RACKS,
            12,
            preferred(BLOCK, slices={RACK: 6}),
            {"A1a": 4, "A1b": 2, "B1a": 2, "B1b": 4},
        ),
        "of two with as many slices, the one with less left over": (
            {"A1a": 7, "A2a": 5},
            4,
            required(RACK, slices={HOST: 4}),
            {"A2a": 4},
        ),
        "layers of slices": (
            {"A1a": 3, "A1b": 1, "A2a": 3, "A2b": 3},
            4,
            required(BLOCK, slices={RACK: 4, HOST: 2}),
            {"A2a": 2, "A2b": 2},
        ),
        "a last slice may be short": (
            {"A1a": 4, "A1b": 4},
            6,
            required(RACK, slices={HOST: 4}),
            {"A1a": 4, "A1b": 2},
        ),
        "an empty node is spared if as few others do": (
            {"A1a": EMPTY, "A1b": 5, "A1c": 5},
            10,
            required(RACK),
            {"A1b": 5, "A1c": 5},
        ),
        "even in a roomier rack": (
            {"A1a": EMPTY, "A2a": 5, "A2b": 5},
            4,
            required(RACK),
            {"A2a": 4},
        ),
        "but not at the cost of more nodes": (
            {"A1a": EMPTY, "A1b": 3, "A1c": 3},
            6,
            required(RACK),
            {"A1a": 6},
        ),
        "unless the job does not care": (
            {"A1a": EMPTY, "A1b": 3, "B1a": 3},
            6,
            {},
            {"A1b": 3, "B1a": 3},
        ),
    },
)
def test_pods_are_placed(free, pods, asked, want):
    found = place(free, pods, **asked)
    assert (found if isinstance(found, Shortfall) else {p[-1]: n for p, n in found.pods}) == want


def test_a_leader_needs_room_in_the_rack_of_its_workers():
    found = place(RACKS, 4, leader_takes=2, **required(RACK))
    assert found.leader == ("A", "A1", "A1a")
    assert [(path[-1], pods) for path, pods in found.pods] == [("A1a", 2), ("A1b", 2)]


def obeys(counts, leader, request):
    """Whether this many pods on each node meet the request. It shares no code with `place`."""
    used = [name for name, pods in counts.items() if pods] + ([leader] if leader else [])
    if request.required and len({name[: request.level + 1] for name in used}) > 1:
        return False
    for depth, size in request.slices.items():
        totals = Counter()
        for name, pods in counts.items():
            totals[name[: depth + 1]] += pods
        if any(total % size for total in totals.values()):
            return False
    return sum(counts.values()) == request.pods


def every_placement(free, request, leader_takes):
    for leader in free if request.has_leader else [None]:
        room = [pods - (leader_takes if name == leader else 0) for name, pods in free.items()]
        for numbers in itertools.product(*(range(min(n, request.pods) + 1) for n in room)):
            if sum(numbers) == request.pods:
                counts = dict(zip(free, numbers, strict=True))
                if obeys(counts, leader, request):
                    yield counts, leader


def shared_depth(counts, leader):
    """How many levels, from the top, have all its pods in one domain."""
    used = [name for name, pods in counts.items() if pods] + ([leader] if leader else [])
    return sum(len({name[: depth + 1] for name in used}) == 1 for depth in range(3))


@pytest.mark.parametrize("first", range(0, 600, 200))
def test_it_agrees_with_a_search_of_every_placement(first):
    everywhere = ["".join(parts) for parts in itertools.product("AB", "12", "abc")]
    answers = Counter()
    for seed in range(first, first + 200):
        draw = random.Random(seed)
        free = {name: draw.choice([0, 1, 2, 3, 4, EMPTY]) for name in draw.sample(everywhere, 5)}
        level = draw.choice([None, BLOCK, RACK, HOST])
        slices = draw.choice([{}, {}, {HOST: 2}, {RACK: 3}, {RACK: 4, HOST: 2}, {BLOCK: 2}])
        slices = {depth: size for depth, size in slices.items() if depth >= (level or 0)}
        leader_takes = draw.choice([None, None, 1, 3]) if level is not None else None
        pods = max(slices.values(), default=draw.randint(1, 3)) * draw.randint(1, 4)
        must = level is not None and draw.random() < 0.5
        request = Request(pods, HOST, level, must, slices, leader_takes is not None)

        nodes = nodes_of(free, leader_takes)
        found = placement.place(nodes, request)
        possible = list(every_placement(free, request, leader_takes))

        answers[bool(possible)] += 1
        assert isinstance(found, Shortfall) == (not possible), seed
        if possible:
            counts = dict.fromkeys(free, 0) | {path[-1]: n for path, n in found.pods}
            chosen = counts, found.leader and found.leader[-1]
            assert chosen in possible, seed
            assert list(found.pods) == sorted(found.pods), seed
            if level is not None:
                best = min(max(shared_depth(*each) for each in possible), level + 1)
                assert shared_depth(*chosen) >= best, seed
    assert min(answers[True], answers[False]) > 20
