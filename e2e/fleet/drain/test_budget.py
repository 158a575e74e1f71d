"""DrainPools on a real API server. `tests/scenarios/test_drain_budget.py` has the rest."""

import json

import pytest

from e2e.support.cluster import Refused
from e2e.support.waiting import eventually
from fleetqueue.api.objects import annotations_of
from fleetqueue.api.resources import CONFIG_MAP, DRAIN_POOL

DONE = "DrainComplete"


def test_a_pool_lets_only_as_many_drain_as_its_budget_allows(members):
    a, b, c, bystander = members.add("a", "b", "c", "bystander")
    pool = members.pool(maxUnavailable="50%")

    members.ask("DrainRequired", a, b, c)

    members.reach({a: DONE, b: DONE, c: "Idle"})
    counts = {"members": 4, "budget": 2, "idle": 1, "waiting": 1, "draining": 0, "drainComplete": 2}
    eventually(lambda: members.status(pool), counts)
    assert not members.cordoned(c)
    gauge = f'fleetqueue_drain_members{{kind="{members.kind}",pool="{pool}",state="{DONE}"}} 2.0'
    assert gauge in members.metrics()

    members.ask("Idle", a)

    eventually(lambda: [members.cordoned(name) for name in (a, b, c)], [False, True, True])
    assert annotations_of(members.get(bystander)).keys() <= {"fleetqueue.io/flavors"}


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
