from fleetqueue.api.times import format_time
from fleetqueue.sandbox.simulated.nodes import running_status, stopped_status

NEW = {"status": {"capacity": {"cpu": "4"}, "conditions": [{"type": "Custom", "status": "True"}]}}
RUNNING = {"status": running_status(NEW, 1234, "boot", 100)}


def shown(status):
    return {each["type"]: each["status"] for each in status["conditions"]}


def test_a_healthy_node_is_written_once_and_keeps_what_others_wrote():
    assert running_status(RUNNING, 1234, "boot", 200) == RUNNING["status"]
    assert RUNNING["status"]["capacity"] == {"cpu": "4"}
    pressures = dict.fromkeys(("MemoryPressure", "DiskPressure", "PIDPressure"), "False")
    assert shown(RUNNING["status"]) == {"Custom": "True", "Ready": "True", **pressures}


def test_a_stopped_node_is_unknown_since_its_stop_until_it_runs_again():
    stopped = {"status": stopped_status(RUNNING, 200)}
    assert stopped["status"]["conditions"][-1] == {
        "type": "Ready",
        "status": "Unknown",
        "reason": "NodeStatusUnknown",
        "message": "Kubelet stopped posting node status.",
        "lastHeartbeatTime": format_time(100),
        "lastTransitionTime": format_time(200),
    }
    assert stopped_status(stopped, 300) == stopped["status"]
    assert shown(running_status(stopped, 1234, "boot", 300)) == shown(RUNNING["status"])
