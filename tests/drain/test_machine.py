"""The steps of the state machine."""

import pytest

from fleetqueue.api.actions import WakeAt
from fleetqueue.drain import machine
from fleetqueue.drain.machine import Alert, RecordSlots, Slot, Snapshot, decide
from fleetqueue.drain.members import Answer, Member
from fleetqueue.drain.occupants import EvictPod, EvictWorkload, Occupant
from tests.drain.builders import a_member, a_node, a_pool, pooled

JOB = Occupant("a job", EvictWorkload("ml/train", "n", "NodeDrain", ""))
POD = Occupant("a pod", EvictPod("web/front", "uid"))
LEAVING = Occupant("a pod that terminates")


def only(kind, steps):
    return [step for step in steps if isinstance(step, kind)]


BUDGETS = {
    "a number is taken as it is": (2, 10, 2),
    "a percentage is rounded down": ("25%", 10, 2),
    "but never to a pool that cannot move": ("1%", 10, 1),
    "zero pauses": (0, 10, 0),
    "so does zero percent": ("0%", 10, 0),
    "without one, all may go": (None, 10, 10),
}


@pytest.mark.parametrize("limit, size, want", BUDGETS.values(), ids=BUDGETS)
def test_as_many_are_granted_as_the_budget_allows_oldest_first(limit, size, want):
    members = [a_member(f"n{i}", state="Idle", since=100 - i) for i in range(size)]
    steps = decide(Snapshot(pooled(members, p=a_pool(maxUnavailable=limit))), 200)
    granted = [name for step in only(RecordSlots, steps) for name in step.slots]
    assert granted == [member.name for member in reversed(members)][:want]


def test_a_new_request_goes_behind_those_that_a_leader_with_a_faster_clock_recorded():
    members = [a_member("new"), a_member("old", state="Idle", since=500)]
    steps = decide(Snapshot(pooled(members)), 100)
    assert only(RecordSlots, steps) == [RecordSlots({"old": Slot("old", 1)})]
    assert only(Answer, steps)[0].since > 500


SLOTS = {
    "at the granted version the member starts": (5, ["Draining"], True),
    "a cache that is behind the slot leaves it be": (4, [], True),
    "past the granted version it is void": (6, [], False),
}


@pytest.mark.parametrize("version, answers, kept", SLOTS.values(), ids=SLOTS)
def test_a_slot_is_good_for_one_version_of_its_member(version, answers, kept):
    member = a_member("n", state="Idle", since=1, version=version)
    steps = decide(Snapshot(pooled([member]), {"n": Slot("n", 5)}), 10)
    assert [answer.state for answer in only(Answer, steps)] == answers
    assert only(RecordSlots, steps) == ([] if kept else [RecordSlots({"n": Slot("n", 6)})])


def test_a_members_turn_rewrites_only_the_front_of_a_long_line():
    def messages(holder):
        line = [a_member(f"n{i}", state="Idle", since=i + 1) for i in range(50)]
        members = [a_member(holder, state="DrainComplete", since=1), *line]
        return [step.message for step in only(Answer, decide(Snapshot(pooled(members)), 99))]

    changed = sum(a != b for a, b in zip(messages("x"), messages("y"), strict=True))
    assert changed == machine.FRONT_OF_LINE


EMPTYING = {
    "jobs get their grace, and other pods stay as long": ([JOB, POD], 159, []),
    "then all are evicted, a gang once": ([JOB, JOB, POD], 160, [JOB.eviction, POD.eviction]),
    "without jobs there is nothing to wait for": ([POD], 100, [POD.eviction]),
    "what is already going is waited for": ([LEAVING], 200, []),
}


@pytest.mark.parametrize("occupants, now, want", EMPTYING.values(), ids=EMPTYING)
def test_evictions_begin_after_the_grace_period(occupants, now, want):
    pools = pooled([a_member("n", state="Draining", since=100)], p=a_pool(gracePeriod="1m"))
    steps = decide(Snapshot(pools, occupants={"n": occupants}), now)
    assert only(EvictPod | EvictWorkload, steps) == want
    assert [answer.state for answer in only(Answer, steps)] == ["Draining"]


def test_an_empty_member_is_complete_once_late_placements_have_had_time_to_show():
    member = a_member("n", state="Draining", since=100)
    snapshot = Snapshot(pooled([member]), occupants={"n": []})
    assert decide(snapshot, 100.5) == [WakeAt(101)]
    assert decide(snapshot, 101) == [Answer(member, "DrainComplete", 101)]


def test_what_outstays_the_grace_period_by_a_minute_is_reported():
    pools = pooled([a_member("n", state="Draining", since=100)])
    snapshot = Snapshot(pools, occupants={"n": [LEAVING]})
    assert only(Alert | WakeAt, decide(snapshot, 159)) == [WakeAt(160)]
    assert only(Alert, decide(snapshot, 160)) == [Alert("n", "DrainBlocked", LEAVING.description)]


@pytest.mark.parametrize("state", ["Idle", "Draining", "DrainComplete"])
@pytest.mark.parametrize("request_", ["Idle", None])
def test_a_request_can_be_withdrawn_at_any_stage(request_, state):
    member = a_member("n", request_, state, since=1)
    assert decide(Snapshot(pooled([member]), occupants={"n": [JOB]}), 9) == [Answer(member, "Idle")]


@pytest.mark.parametrize("state", [None, "Idle", "DrainComplete"])
def test_an_unknown_request_neither_starts_nor_ends_a_drain(state):
    [alert] = decide(Snapshot(pooled([a_member("n", "idle", state, since=1)])), 9)
    assert alert.reason == "UnknownDrainRequest"


def test_a_drained_node_whose_cordon_was_lifted_is_drained_again():
    member = a_member("n", state="DrainComplete", since=1, schedulable=True)
    assert decide(Snapshot(pooled([member])), 9) == [Answer(member, "Draining", 9)]


@pytest.mark.parametrize("spec", [{}, {"unschedulable": True}])
def test_a_node_returns_with_the_cordon_that_it_had(spec):
    node = a_node("n", **spec)
    for state in ("Draining", "DrainComplete"):
        node = Answer(Member.of(node), state, 5, "why").applied_to(node)
        assert node["spec"] == {"unschedulable": True}
    node = Answer(Member.of(node), "Idle").applied_to(node)
    assert node["spec"] == spec
    assert node["metadata"]["annotations"] == {"fleetqueue.io/drain-state": "Idle"}


@pytest.mark.parametrize("since", ["yesterday", "", "0001-01-01T00:00:00+23:00"])
def test_a_garbled_time_counts_as_none(since):
    node = a_node("n")
    node["metadata"]["annotations"]["fleetqueue.io/drain-since"] = since
    assert Member.of(node).since is None


def test_a_request_keeps_its_turn_when_a_later_one_got_its_place_written_first():
    first, second = (a_member(n, version=v).following(None) for n, v in (("b", 10), ("a", 11)))
    second = a_member("a", state="Idle", since=100, version=12).following(second)
    first = a_member("b", version=13).following(first)  # another controller wrote its status

    steps = decide(Snapshot(pooled([first, second])), 200)

    places = {answer.member.name: answer.since for answer in only(Answer, steps)}
    assert places["b"] < places["a"] == 100
    assert only(RecordSlots, steps) == []
