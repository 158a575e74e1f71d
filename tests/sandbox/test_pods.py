import math

import pytest

from fleetqueue.sandbox.simulated.kills import KILL, KILL_AFTER
from fleetqueue.sandbox.simulated.pods import decide_while_stopped
from tests.sandbox.builders import a_container, after, bound, condition, deleting, told

OOM, EVICT = {KILL: "OOMKilled"}, {KILL: "Evicted"}


def a_pod(command="sleep 10", *, phase="Running", grace=None, pre_stop=None, restarts=0, **options):
    hook = {"lifecycle": {"preStop": {"sleep": {"seconds": pre_stop}}}} if pre_stop else {}
    pod = bound(a_container(command=command, **hook), **options)
    if phase != "Pending":
        pod, _ = after(pod, 100)
        pod["status"]["phase"] = phase
        pod["status"]["containerStatuses"][0]["restartCount"] = restarts
    return pod if grace is None else deleting(pod, grace)


def outcome(pod, now, **times):
    """The pod started at 100 and, if it is being deleted, was deleted at 101."""
    deleted = 101 if "deletionTimestamp" in pod["metadata"] else None
    pod, decision = after(pod, now, deleted=deleted, **times)
    if not decision.status:
        wake = f"wake at {decision.wake_at:g}" if math.isfinite(decision.wake_at) else None
        return "remove" if decision.remove else wake
    phase, [container] = pod["status"]["phase"], pod["status"]["containerStatuses"]
    assert condition(pod, "Ready")[0] == str(phase == "Running")
    if end := container["state"].get("terminated"):
        return f"{phase} with {end['exitCode']} {end['reason']}"
    if end := container["lastState"].get("terminated"):
        return f"restart {container['restartCount']} after {end['exitCode']} {end['reason']}"
    return phase


CASES = {
    "a bound pod starts": (a_pod(phase="Pending"), 100, "Running"),
    "it runs for its sleep": (a_pod(), 109, "wake at 110"),
    "then it succeeds": (a_pod(), 110, "Succeeded with 0 Completed"),
    "or fails with its exit code": (a_pod("sleep 1; exit 42"), 101, "Failed with 42 Error"),
    "an endless one needs no timer": (a_pod("sleep infinity"), 1e9, None),
    "OnFailure restarts in place": (
        a_pod("exit 1", restart="OnFailure"),
        103,
        "restart 1 after 1 Error",
    ),
    "OnFailure can succeed": (a_pod(restart="OnFailure"), 110, "Succeeded with 0 Completed"),
    "Always cannot": (a_pod(restart="Always"), 111, "restart 1 after 0 Completed"),
    "a status that someone else ended stands": (a_pod(phase="Failed"), 110, None),
    "deletion takes a moment": (a_pod(grace=30), 101, "wake at 101.3"),
    "and ends in SIGTERM": (a_pod(grace=30), 102, "Failed with 143 Error"),
    "whatever the restart policy": (
        a_pod(grace=30, restart="Always"),
        102,
        "Failed with 143 Error",
    ),
    "preStop lengthens it": (a_pod(grace=30, pre_stop=5), 102, "wake at 106.3"),
    "the grace period caps it": (a_pod(grace=2, pre_stop=5), 103, "Failed with 137 Error"),
    "a forced deletion kills at once": (a_pod(grace=0), 101, "Failed with 137 Error"),
    "a pod may finish during preStop": (
        a_pod(grace=30, pre_stop=20),
        110,
        "Succeeded with 0 Completed",
    ),
    "a stopped pod is removed": (a_pod(phase="Failed", grace=30), 102, "remove"),
    "once, though finalizers keep it": (a_pod(phase="Failed", grace=0), 102, None),
}


@pytest.mark.parametrize("pod, now, want", CASES.values(), ids=CASES)
def test_a_pod_goes_through_its_phases(pod, now, want):
    assert outcome(pod, now) == want


def test_an_ordinary_pod_costs_two_writes_and_no_event():
    pod, decisions = a_pod(phase="Pending"), []
    for now in (100, 100, 105, 110, 110):
        pod, decision = after(pod, now)
        decisions.append(decision)
    assert [d.status["phase"] for d in decisions if d.status] == ["Running", "Succeeded"]
    assert not any(d.events for d in decisions)


LATER, AT_ONCE = OOM | {KILL_AFTER: "5s"}, OOM | {KILL_AFTER: "0s"}
KILLS = {
    "out of memory": (a_pod(annotations=OOM), 103, 103, "Failed with 137 OOMKilled"),
    "OnFailure restarts": (
        a_pod(annotations=OOM, restart="OnFailure"),
        103,
        103,
        "restart 1 after 137 OOMKilled",
    ),
    "and is then left alone": (
        a_pod(annotations=OOM, restart="OnFailure", restarts=1),
        100,
        103,
        "wake at 110",
    ),
    "until it is asked again": (
        a_pod(annotations=OOM, restart="Always", restarts=1),
        103,
        103,
        "restart 2 after 137 OOMKilled",
    ),
    "a deleted pod is not restarted": (
        a_pod(annotations=OOM, restart="Always", grace=30, pre_stop=9),
        103,
        103,
        "Failed with 137 OOMKilled",
    ),
    "a template's pod starts first": (a_pod(annotations=OOM, phase="Pending"), 99, 100, "Running"),
    "kill-after waits": (a_pod(annotations=LATER), 99, 104, "wake at 105"),
    "and kills": (a_pod(annotations=LATER), 99, 105, "Failed with 137 OOMKilled"),
    "after each start": (
        a_pod(annotations=LATER, restart="Always", restarts=1),
        90,
        104,
        "wake at 105",
    ),
    "but never in a tight loop": (
        a_pod(annotations=AT_ONCE, restart="Always", restarts=1),
        90,
        100,
        "wake at 101",
    ),
    "a quicker pod escapes": (
        a_pod("sleep 4", annotations=LATER),
        99,
        106,
        "Succeeded with 0 Completed",
    ),
    "an eviction ignores the restart policy": (
        a_pod(annotations=EVICT, restart="Always"),
        103,
        103,
        "Failed with 137 Error",
    ),
    "it can wait too": (a_pod(annotations=LATER | EVICT), 99, 104, "wake at 105"),
}


@pytest.mark.parametrize("pod, asked, now, want", KILLS.values(), ids=KILLS)
def test_a_pod_is_killed_as_its_annotations_ask(pod, asked, now, want):
    assert outcome(pod, now, kill_asked=asked) == want


def test_the_log_ends_when_the_kill_was_due_however_late_the_node_is():
    assert after(a_pod(annotations=LATER), 108)[1].ended == 105


def test_an_eviction_is_one_for_node_pressure():
    pod, decision = after(a_pod(annotations=EVICT), 103)
    message = pod["status"]["message"]
    assert message.startswith("The node was low on resource: memory. ")
    assert pod["status"]["reason"] == "Evicted"
    assert condition(pod, "DisruptionTarget") == ("True", "TerminationByKubelet", message)
    assert told(decision) == [
        f"Warning Evicted: {message}",
        "Normal Killing: Stopping container main",
    ]


SLIPS = {
    "is 'oom'; set it to OOMKilled or Evicted": {KILL: "oom"},
    "is missing; set it to OOMKilled or Evicted": {KILL_AFTER: "5s"},
    "'5' is not a duration; write it like 30s": OOM | {KILL_AFTER: "5"},
}


@pytest.mark.parametrize("remedy, annotations", SLIPS.items())
def test_a_kill_that_is_not_understood_is_only_warned_of(remedy, annotations):
    _, decision = after(a_pod(annotations=annotations), 106)
    [warning] = told(decision)
    assert warning.startswith(
        "Warning InvalidAnnotation: The annotation sandbox.fleetqueue.io/kill"
    )
    assert remedy in warning
    assert (decision.status, decision.wake_at) == (None, 110)


REBOOTS = {
    "Never fails, though its time is over": (a_pod(), 105, "Failed with 255 Unknown"),
    "OnFailure restarts": (a_pod(restart="OnFailure"), 105, "restart 1 after 255 Unknown"),
    "unless it was deleted": (a_pod(restart="Always", grace=30), 100.5, "Failed with 255 Unknown"),
    "what ended first keeps its result": (a_pod("sleep 4"), 105, "Succeeded with 0 Completed"),
    "a pod that had not started starts": (a_pod(phase="Pending"), 105, "Running"),
    "an earlier stop means nothing": (a_pod("sleep infinity"), 99, None),
}


@pytest.mark.parametrize("pod, stopped, want", REBOOTS.values(), ids=REBOOTS)
def test_containers_do_not_outlive_a_stop_of_their_node(pod, stopped, want):
    assert outcome(pod, 200, node_stopped=stopped) == want


def test_a_stopped_nodes_pod_loses_only_its_readiness_and_a_live_node_gives_that_back():
    pod = a_pod(grace=30, pre_stop=20)
    marked = pod | {"status": decide_while_stopped(pod, 105).status}
    assert condition(marked, "Ready") == ("False",)
    assert marked["status"] | {"conditions": []} == pod["status"] | {"conditions": []}
    assert decide_while_stopped(marked, 500).status is None
    assert outcome(marked, 106) == "Running"
