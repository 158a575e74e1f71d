"""Who is in a pool, and what its status says."""

from fleetqueue.api import conditions
from fleetqueue.api.resources import DRAIN_POOL
from fleetqueue.drain import pools
from fleetqueue.drain.members import Member
from tests.drain.builders import a_member, a_node, a_pool, pooled


def test_a_pool_of_clusters_holds_no_nodes():
    [default] = pooled([a_member("n")], workers=a_pool(members="Clusters"))
    assert (default.name, list(default.members), default.budget) == (pools.DEFAULT, ["n"], 1)


def test_a_member_can_be_selected_by_its_name():
    spec = a_pool(selector={"matchLabels": {"fleetqueue.io/name": "b"}})
    pool, _ = pooled([Member.of(a_node(name)) for name in "ab"], p=spec)
    assert list(pool.members) == ["b"]


def test_a_pool_that_cannot_move_says_why():
    obj, (paused, _) = DRAIN_POOL.new("p"), pooled([], p=a_pool(maxUnavailable="0%"))
    statuses = pools.with_status(obj, paused, 0), pools.switched_off(obj, 0)
    states = [conditions.state_of(status, "Active")[:2] for status in statuses]
    assert states == [(False, "Paused"), (False, "SwitchedOff")]
