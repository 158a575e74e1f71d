"""Pods for the tests of simulated nodes, and a node that takes them through its decisions."""

from fleetqueue.sandbox.simulated.pods import Times, decide
from fleetqueue.sandbox.simulated.startup import Available

NOTHING = Available({"ConfigMap": {}, "Secret": {}})


def a_container(name="main", command="sleep 10", **fields):
    return {"name": name, "image": "busybox", "command": ["sh", "-c"], "args": [command], **fields}


def bound(*containers, restart="Never", annotations=None, **spec):
    return {
        "metadata": {"namespace": "ml", "name": "p", "annotations": annotations or {}},
        "spec": {"restartPolicy": restart, "containers": list(containers), **spec},
        "status": {"phase": "Pending"},
    }


def after(pod, now, available=NOTHING, **times):
    """The pod as one decision leaves it. The node saw it, and started it, at 100."""
    decision = decide(pod, Times(**{"seen": 100, "started": 100} | times), available, now)
    return pod | {"status": decision.status or pod["status"]}, decision


def deleting(pod, grace=30):
    deletion = {"deletionTimestamp": "2030-01-01T00:00:00Z", "deletionGracePeriodSeconds": grace}
    return pod | {"metadata": pod["metadata"] | deletion}


def condition(pod, kind):
    [found] = (c for c in pod["status"]["conditions"] if c["type"] == kind)
    return tuple(found[field] for field in ("status", "reason", "message") if field in found)


def told(decision):
    return [f"{event.type} {event.reason}: {event.message}" for event in decision.events]
