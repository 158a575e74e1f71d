import math

import pytest

from fleetqueue.sandbox.simulated.scripts import log_of, script_of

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


def test_each_echo_is_logged_when_it_is_reached_after_a_line_that_owns_up():
    script = """echo 'a;  b' c && sleep 2; echo "it's"; sleep infinity; echo never"""
    spec = {"nodeName": "n", "containers": [{"name": "main", "command": ["sh", "-c", script]}]}
    assert log_of({"spec": spec}, "main", 100) == [
        (100, "[n runs nothing; it acts out echo and sleep]"),
        (100, "a;  b c"),
        (102, "it's"),
        (math.inf, "never"),
    ]
