"""Several pod sets on a cluster's nodes, the counts that are kept of them, and failed nodes."""

import random

from fleetqueue.api.models.topology import TopologyRequest
from fleetqueue.api.names import HOSTNAME_LABEL as HOST
from fleetqueue.api.topology_assignment import Domain, TopologyAssignment
from fleetqueue.nodes.allocation import Free, PodShape
from fleetqueue.nodes.cache import NodeCache
from fleetqueue.nodes.diagnosis import PodGroup
from fleetqueue.nodes.filters import NodeFilter
from fleetqueue.nodes.model import NodeInfo, PodInfo
from fleetqueue.nodes.pinning import PodTopology
from fleetqueue.scheduler.topology import damage, replacement
from fleetqueue.scheduler.topology.placer import Draft, Placer, Unit
from tests.builders import GPU
from tests.table import table

LEVELS = ("block", "rack", HOST)


def cluster(**gpus):
    """Node "A1a" is in block "A" and rack "A1"."""
    cache = NodeCache()
    for name, count in gpus.items():
        labels, size = {"block": name[0], "rack": name[:2], HOST: name}, {GPU: count, "pods": 110}
        cache.inventory.set(name, NodeInfo(labels, (), size, size))
    return Placer(cache)


def group(pods, gpus=1, name="main", slices=(), **asked):
    layers = [{"topology": level, "size": size} for level, size in slices]
    request = TopologyRequest(**asked, podsetSliceRequiredTopologyConstraints=layers)
    shape = PodShape(((GPU, gpus), ("pods", 1)), NodeFilter())
    return PodGroup(name, shape, pods, "h100", PodTopology(LEVELS, request))


def placed(placer, *groups):
    spots = placer.place(placer.cache.now, groups)
    return spots and {name: {s.node: s.pods for s in listed} for name, listed in spots.items()}


def test_a_leader_shares_the_rack_of_its_workers():
    together = {"required": "rack", "podSetGroupName": "g"}
    groups = group(1, 2, "leader", **together), group(2, 4, "workers", **together)
    assert placed(cluster(A1a=8, A2a=2), *groups) is None
    assert placed(cluster(A1a=8, A2a=2, B1a=8, B1b=2), *groups) == {
        "leader": {"B1b": 1},
        "workers": {"B1a": 2},
    }


def test_a_small_pod_set_does_not_take_the_only_rack_that_holds_a_large_one():
    small, large = group(3, 1, "small", required="rack"), group(1, 4, "large", required="rack")
    found = placed(cluster(A1a=4, A2a=3, A2b=3), small, large)
    assert found == {"small": {"A2a": 3}, "large": {"A1a": 1}}


def test_the_counts_that_follow_changes_agree_with_a_placement_from_nothing():
    answers = set()
    for seed in range(40):
        draw = random.Random(seed)
        nodes = [f"{block}{rack}{host}" for block in "AB" for rack in "12" for host in "abc"]
        placer = cluster(**dict.fromkeys(nodes, 4))
        slices = draw.choice([(), [(HOST, 2)], [("rack", 3)], [("rack", 4), (HOST, 2)]])
        asked = draw.choice([{"required": "rack"}, {"required": "block"}, {"preferred": "rack"}])
        pods, now = group(draw.randint(4, 14), slices=slices, **asked), placer.cache.now
        for _ in range(30):
            node = draw.choice(nodes)
            now.charge(node, {GPU: draw.randint(-now.used(node).get(GPU, 0), now.free(node)[GPU])})
            found = Placer(placer.cache).place_unit(Draft(now), Unit(pods), Unit(pods).request)
            assert placer.fits(now, [pods]) == (found is not None), seed
            answers.add(found is not None)
    assert answers == {True, False}


def test_one_pods_change_causes_no_pass_over_the_nodes(monkeypatch):
    placer = cluster(**{f"A{number // 50}-{number}": 8 for number in range(500)})
    now, looks, slots = placer.cache.now, [], Free.slots
    fitting = [group(2, 8, "a", required="rack"), group(2, 8, "b", slices=[(HOST, 1)])]
    waiting = [group(51, 8, required="rack")]
    assert (placer.fits(now, fitting), placer.fits(now, waiting)) == (True, False)
    monkeypatch.setattr(Free, "slots", lambda *given: looks.append(1) or slots(*given))
    now.charge("A9-499", {GPU: 1})
    assert (placer.fits(now, fitting), placer.fits(now, waiting)) == (True, False)
    assert 0 < len(looks) < 20


@table(
    "free, before, asked, want",
    {
        "a required rack is kept": (
            {"A1b": 2, "A1c": 4, "A2a": 2},
            {"A1a": 2, "A1b": 2},
            {"required": "rack"},
            [("A1c", 2), ("A1b", 2)],
        ),
        "or nothing is found": (
            {"A1b": 2, "A2a": 8},
            {"A1a": 2, "A1b": 2},
            {"required": "rack"},
            None,
        ),
        "a preferred one gives way to the nearest": (
            {"A1b": 2, "A2a": 8, "B1a": 2},
            {"A1a": 2, "A1b": 2},
            {"preferred": "rack"},
            [("A2a", 2), ("A1b", 2)],
        ),
        "the only node may be replaced in any rack, as a whole": (
            {"A1b": 3, "B1a": 2, "B1b": 2},
            {"A1a": 4},
            {"required": "rack"},
            [("B1a", 2), ("B1b", 2)],
        ),
        "a broken slice is mended in its own rack": (
            {"A1b": 2, "A1c": 8, "A2a": 6},
            {"A2a": 4, "A1b": 2, "A1a": 2},
            {"slices": [("rack", 4)]},
            [("A2a", 4), ("A1b", 2), ("A1c", 2)],
        ),
        "so are two slices that shared the node": (
            {"A1b": 2, "A1c": 2, "A2a": 8},
            {"A1b": 2, "A1a": 4, "A1c": 2},
            {"slices": [("rack", 4)]},
            None,
        ),
        "a whole slice may go elsewhere": (
            {"A1b": 2, "A1c": 1, "A1d": 1, "A2a": 2},
            {"A1a": 2, "A1b": 2},
            {"required": "block", "slices": [(HOST, 2)]},
            [("A2a", 2), ("A1b", 2)],
        ),
    },
)
def test_the_places_on_a_lost_node_move_and_keep_their_ranks(free, before, asked, want):
    placer, pods = cluster(**free), group(sum(before.values()), **asked)
    for node, count in before.items():
        placer.cache.now.charge(node, {GPU: count})
    assignment = TopologyAssignment((HOST,), tuple(Domain((n,), c) for n, c in before.items()))
    surveyed = damage.survey(placer, pods, assignment, [], 0)
    found = replacement.find(placer, [surveyed])
    assert surveyed.lost == {"A1a": before["A1a"]}
    assert (found and [(*d.values, d.pods) for d in found.assignments["main"].domains]) == want


def test_a_broken_slice_is_mended_though_one_that_has_finished_has_left_its_places():
    placer, pods = cluster(A1a=2, A2a=1, A2c=1), group(2, slices=[("rack", 2)])
    before = Domain(("A1a",), 2), Domain(("A2a",), 1), Domain(("A2b",), 1)
    survivor = PodInfo("ml/p", "p", "ml/w", "main", "A2a", None, {GPU: 1})
    placer.cache.observe(None, survivor)
    surveyed = damage.survey(placer, pods, TopologyAssignment((HOST,), before), [survivor], 0)
    found = replacement.find(placer, [surveyed])
    assert found.assignments["main"].domains == (*before[:2], Domain(("A2c",), 1))
