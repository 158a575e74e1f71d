import math

import pytest

from fleetqueue.sandbox.simulated.pods import Remove, WakeAt, decide, script_of


def a_pod(command="sleep 10", *, phase="Running", grace=None, pre_stop=None, restart="Never"):
    container = {"name": "main", "image": "busybox", "command": ["sh", "-c"], "args": [command]}
    if pre_stop:
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": pre_stop}}}
    deletion = {"deletionTimestamp": "2030-01-01T00:00:00Z", "deletionGracePeriodSeconds": grace}
    return {
        "metadata": {} if grace is None else deletion,
        "spec": {"restartPolicy": restart, "containers": [container]},
        "status": {"phase": phase},
    }


def outcome(pod, now):
    """The pod started at 100 and, if it is being deleted, was deleted at 101."""
    action = decide(pod, 100, 101 if pod["metadata"] else None, now)
    if not hasattr(action, "status"):
        return action
    [container] = action.status["containerStatuses"]
    [ready] = (c["status"] for c in action.status["conditions"] if c["type"] == "Ready")
    assert ready == str(action.status["phase"] == "Running")
    if ended := container["state"].get("terminated"):
        return f"{action.status['phase']} with {ended['exitCode']}"
    return f"{action.status['phase']} after {container['restartCount']} restarts"


SCRIPTS = {
    "sleep 5": (5, 0),
    "sleep 0.5; exit 3": (0.5, 3),
    "sleep 2m && sleep 1": (121, 0),
    "sleep infinity": (math.inf, 0),
    "exit 257": (2, 1),
    "python train.py --nosleep 9": (2, 0),
}


@pytest.mark.parametrize("command, want", SCRIPTS.items())
def test_a_command_gives_the_length_and_the_exit_code(command, want):
    assert script_of({"command": command.split()}) == want


CASES = {
    "a bound pod starts": (a_pod(phase="Pending"), 100, "Running after 0 restarts"),
    "it runs for its sleep": (a_pod(), 109, WakeAt(110)),
    "then it succeeds": (a_pod(), 110, "Succeeded with 0"),
    "or fails with its exit code": (a_pod("sleep 1; exit 42"), 101, "Failed with 42"),
    "an endless one needs no timer": (a_pod("sleep infinity"), 1e9, None),
    "OnFailure restarts in place": (
        a_pod("exit 1", restart="OnFailure"),
        103,
        "Running after 1 restarts",
    ),
    "OnFailure can succeed": (a_pod(restart="OnFailure"), 110, "Succeeded with 0"),
    "a status that someone else ended stands": (a_pod(phase="Failed"), 110, None),
    "deletion takes a moment": (a_pod(grace=30), 101, WakeAt(101.3)),
    "and ends in SIGTERM": (a_pod(grace=30), 102, "Failed with 143"),
    "preStop lengthens it": (a_pod(grace=30, pre_stop=5), 102, WakeAt(106.3)),
    "the grace period caps it": (a_pod(grace=2, pre_stop=5), 103, "Failed with 137"),
    "a forced deletion kills at once": (a_pod(grace=0), 101, "Failed with 137"),
    "a pod may finish during preStop": (a_pod(grace=30, pre_stop=20), 110, "Succeeded with 0"),
    "a stopped pod is removed": (a_pod(phase="Failed", grace=30), 102, Remove()),
    "once, though finalizers keep it": (a_pod(phase="Failed", grace=0), 102, None),
}


@pytest.mark.parametrize("pod, now, want", CASES.values(), ids=CASES)
def test_a_pod_goes_through_its_phases(pod, now, want):
    assert outcome(pod, now) == want
