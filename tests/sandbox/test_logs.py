import math

from fleetqueue.sandbox.simulated.pods import log_of


def test_each_echo_is_logged_when_it_is_reached_after_a_line_that_owns_up():
    script = """echo 'a;  b' c && sleep 2; echo "it's"; sleep infinity; echo never"""
    spec = {"nodeName": "n", "containers": [{"name": "main", "command": ["sh", "-c", script]}]}
    assert log_of({"spec": spec}, "main", 100) == [
        (100, "[n runs nothing; it acts out echo and sleep]"),
        (100, "a;  b c"),
        (102, "it's"),
        (math.inf, "never"),
    ]
