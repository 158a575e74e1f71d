"""Nodes and workers follow one state machine, and drain within their pool's budget."""

import pytest

from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of, dig, key_of
from fleetqueue.api.resources import DRAIN_POOL, EVENT, MULTIKUEUE_CLUSTER, NODE
from tests.scenarios.lab import Lab, merge
from tests.simulation.objects import drain_state

DONE = "DrainComplete"
NAMES = "a", "b", "c", "d", "e"


class Members:
    """Five Nodes of a worker, or five MultiKueueClusters of the manager."""

    def __init__(self, fleet, resource):
        self.fleet, self.resource = fleet, resource
        self.kind = "Nodes" if resource == NODE else "Clusters"
        self.cluster = fleet["a" if resource == NODE else "hub"]
        if resource == NODE:
            self.cluster.create(*(NODE.new(name, spec={}) for name in NAMES))

    def pool(self, name, members=None, **spec):
        """Without `members`, the pool has no selector."""
        for member in members or ():
            labelled = lambda obj: obj["metadata"].update(labels={"pool": name})  # noqa: E731
            self.cluster.edit(self.resource, member, labelled)
            spec["selector"] = {"matchLabels": {"pool": name}}
        self.cluster.create(DRAIN_POOL.new(name, spec={"members": self.kind, **spec}))
        self.fleet.settle()

    def ask(self, request, members):
        for name in members:
            self.cluster.annotate(self.resource, name, names.DRAIN_ANNOTATION, request)
        self.fleet.settle()

    def get(self, name):
        return self.cluster.get(self.resource, name)

    @property
    def drained(self):
        """Their names in one string. Exactly these must be cordoned, if they are Nodes."""
        states = {name: drain_state(self.get(name)) for name in NAMES}
        assert set(states.values()) <= {"Idle", DONE}
        drained = [name for name in NAMES if states[name] == DONE]
        if self.resource == NODE:
            assert [n for n in NAMES if dig(self.get(n), "spec", "unschedulable")] == drained
        return "".join(drained)

    def status(self, pool):
        status = self.cluster.get(DRAIN_POOL, pool)["status"]
        return {key: value for key, value in status.items() if key != "conditions"}

    def message(self, name):
        return annotations_of(self.get(name)).get("fleetqueue.io/drain-message", "")

    def events(self, name, reason):
        about = (e for e in self.cluster.list(EVENT) if e["involvedObject"]["name"] == name)
        return " ".join(event["message"] for event in about if event["reason"] == reason)


@pytest.fixture(params=[NODE, MULTIKUEUE_CLUSTER], ids=["node", "cluster"])
def members(request):
    with Lab(dict.fromkeys(NAMES if request.param != NODE else "a", 1)) as fleet:
        yield Members(fleet, request.param)


def test_members_in_no_pool_drain_one_at_a_time_in_the_order_that_they_asked(members):
    members.ask("RebootRequired", "c")
    members.ask("DrainRequired", "ba")
    assert members.drained == "c"
    history = members.cluster.history(members.resource)
    assert "Draining" in [drain_state(obj) for obj in history if key_of(obj) == "c"]
    assert 'held by "c"' in members.message("b")
    assert 'held by "c"' in members.events("b", "DrainWaiting")
    members.ask("Idle", "c")
    assert members.drained == "b"
    members.ask("Idle", "ab")
    assert (members.drained, members.message("a")) == ("", "")


@pytest.mark.parametrize("budget", [2, "50%"])
def test_a_pool_lets_only_as_many_drain_as_its_budget_allows(members, budget):
    members.pool("four", "abcd", maxUnavailable=budget)
    members.ask("DrainRequired", "abc")
    assert members.drained == "ab"
    counts = {"members": 4, "budget": 2, "idle": 1, "waiting": 1, "draining": 0, "drainComplete": 2}
    assert members.status("four") == counts
    labels = {"kind": members.kind, "pool": "four", "state": DONE}
    assert members.cluster.metric("fleetqueue_drain_members", **labels) == 2
    members.ask("Idle", "a")
    assert members.drained == "bc"
    assert annotations_of(members.get("d")).keys() <= {"fleetqueue.io/flavors"}


def test_pools_do_not_wait_for_each_other_and_one_without_a_budget_drains_all_at_once(members):
    members.pool("unlimited", "abc")
    members.pool("limited", "d", maxUnavailable="1%")
    members.ask("DrainRequired", NAMES)
    assert members.drained == "abcde"


def test_a_pool_without_a_selector_holds_every_member_and_a_member_of_two_pools_waits(members):
    members.pool("narrow", "a")
    members.pool("whole", maxUnavailable=10)
    assert members.status("whole")["members"] == len(members.cluster.list(members.resource))
    members.ask("DrainRequired", "abc")
    assert members.drained == "bc"
    assert '("narrow", "whole")' in members.events("a", "DrainPoolConflict")
    members.cluster.delete(DRAIN_POOL, "narrow")
    members.fleet.settle()
    assert members.drained == "abc"


def test_a_budget_of_zero_pauses_a_pool_until_it_is_raised(members):
    members.pool("paused", "a", maxUnavailable=0)
    members.ask("DrainRequired", "a")
    assert members.drained == ""
    assert "is paused" in members.events("a", "DrainWaiting")
    merge(members.cluster, DRAIN_POOL, "paused", maxUnavailable=1)
    members.fleet.settle()
    assert members.drained == "a"


def test_an_unknown_request_changes_nothing_and_raises_an_event(members):
    members.ask("drain-please", "a")
    assert "Idle, DrainRequired, RebootRequired" in members.events("a", "UnknownDrainRequest")
    assert members.drained == ""
    assert names.DRAIN_STATE_ANNOTATION not in annotations_of(members.get("a"))
