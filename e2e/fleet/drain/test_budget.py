"""Nodes and worker clusters follow one state machine, and drain within their pool's budget."""

import json

import pytest

from e2e.support.cluster import Refused
from e2e.support.waiting import consistently, eventually
from fleetqueue.api.resources import CONFIG_MAP, DRAIN_POOL

DONE = "DrainComplete"


def test_members_in_no_pool_drain_one_at_a_time_in_the_order_that_they_asked(members):
    first, second, third = members.add("c", "b", "a")
    with members.cluster.history(members.resource, "") as history:
        members.ask("RebootRequired", first)
        members.ask("DrainRequired", second, third)
        members.reach({first: DONE, second: "Idle", third: "Idle"})
    seen = [
        obj["metadata"].get("annotations", {}).get("fleetqueue.io/drain-state")
        for _, obj in history
        if obj["metadata"]["name"] == first
    ]
    assert "Draining" in seen
    assert [members.cordoned(name) for name in (first, second)] == [True, False]
    assert f'held by "{first}"' in members.message(second)
    assert f'held by "{first}"' in members.events(second, "DrainWaiting")

    members.ask("Idle", first)

    members.reach({first: "Idle", second: DONE, third: "Idle"})
    assert not members.cordoned(first)

    members.ask("Idle", third, second)

    members.reach({second: "Idle", third: "Idle"})
    assert (members.message(third), members.cordoned(third)) == ("", False)


@pytest.mark.parametrize("budget", [2, "50%"])
def test_a_pool_lets_only_as_many_drain_as_its_budget_allows(members, budget):
    a, b, c, bystander = members.add("a", "b", "c", "bystander")
    pool = members.pool(maxUnavailable=budget)

    members.ask("DrainRequired", a, b, c)

    members.reach({a: DONE, b: DONE, c: "Idle"})
    counts = {"members": 4, "budget": 2, "idle": 1, "waiting": 1, "draining": 0, "drainComplete": 2}
    eventually(lambda: members.status(pool), counts)
    assert not members.cordoned(c)
    gauge = f'fleetqueue_drain_members{{kind="{members.kind}",pool="{pool}",state="{DONE}"}} 2.0'
    assert gauge in members.metrics()

    members.ask("Idle", a)

    eventually(lambda: [members.cordoned(name) for name in (a, b, c)], [False, True, True])
    assert "annotations" not in members.get(bystander)["metadata"]


def test_pools_do_not_wait_for_each_other_and_one_without_a_budget_drains_all_at_once(members):
    unlimited = members.add("a1", "a2", "a3")
    limited, default = members.add("b", pool="b"), members.add("c", pool="none")
    members.pool()
    members.pool("b", of="b", maxUnavailable="1%")
    everyone = [*unlimited, *limited, *default]

    members.ask("DrainRequired", *everyone)

    members.reach(dict.fromkeys(everyone, DONE))


def test_a_pool_without_a_selector_holds_every_member_and_a_member_of_two_pools_waits(members):
    (torn,), others = members.add("torn"), members.add("x", "y", pool="none")
    narrow, whole = members.pool(), members.pool("all", of=None, maxUnavailable=10)
    assert members.status(whole)["members"] == len(members.cluster.list(members.resource))

    members.ask("DrainRequired", torn, *others)

    members.reach({torn: "Idle", **dict.fromkeys(others, DONE)})
    assert f'("{narrow}", "{whole}")' in members.events(torn, "DrainPoolConflict")

    members.cluster.delete(DRAIN_POOL, narrow)

    eventually(lambda: members.cordoned(torn))


def test_a_budget_of_zero_pauses_a_pool_until_it_is_raised(node_members):
    [node] = node_members.add("a")
    pool = node_members.pool(maxUnavailable=0)
    node_members.ask("DrainRequired", node)
    eventually(lambda: "is paused" in node_members.events(node, "DrainWaiting"))
    assert not node_members.cordoned(node)

    node_members.cluster.patch(DRAIN_POOL, pool, {"spec": {"maxUnavailable": 1}})

    eventually(lambda: node_members.cordoned(node))


def test_a_slot_that_another_leader_claimed_is_taken_until_its_member_is_gone(node_members, east):
    claimed, node = node_members.add("claimed", "node")

    def at_rest():
        """A claim lapses with its Node's resource version, and a new Node is written to."""
        obj = node_members.get(claimed)
        posted = obj["status"].get("addresses") and not obj["spec"].get("taints")
        return posted and obj["metadata"]

    metadata = eventually(at_rest)
    claim = {"data": {claimed: f"{metadata['uid']}/{metadata['resourceVersion']}"}}
    ledger = CONFIG_MAP.new("kueue-system/fleetqueue-drain-nodes", **claim)
    applied = east.kubectl("apply", "--server-side", "-f", "-", stdin=json.dumps(ledger))
    assert applied.returncode == 0

    node_members.ask("DrainRequired", node)

    eventually(lambda: f'held by "{claimed}"' in node_members.message(node))
    assert not node_members.cordoned(node)

    east.delete(node_members.resource, claimed)

    eventually(lambda: node_members.cordoned(node))


def test_an_unknown_request_changes_nothing_and_raises_an_event(members):
    [name] = members.add("a")

    members.ask("drain-please", name)

    event = eventually(lambda: members.events(name, "UnknownDrainRequest"))
    assert "Idle, DrainRequired, RebootRequired" in event
    consistently(lambda: (members.state(name), members.cordoned(name)), (None, False), 0.3)


def test_a_bad_pool_is_refused_when_it_is_applied(manager):
    faults = [
        *(({"maxUnavailable": bad}, "percentage") for bad in (-1, "101%", "-5%", "two", "2", "")),
        ({"maxUnavailable": 1.5}, "maxUnavailable"),
        ({"gracePeriod": "1 day"}, "like 30s"),
        ({"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "values are needed"),
        ({"members": "Pods"}, "Clusters"),
    ]
    for spec, complaint in faults:
        with pytest.raises(Refused, match=complaint):
            pool = DRAIN_POOL.new("bad", spec={"members": "Nodes", **spec})
            manager.create(DRAIN_POOL, pool, dryRun="All")
    assert manager.kubectl("apply", "--dry-run=server", "-f", "examples/drain-pool.yaml").stdout
