"""A `fleetqueue sandbox up` that is cut short. `test_walkthroughs.py` has one that runs."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest

from e2e.providers.real import require_real_nodes
from e2e.support.processes import of_sandbox
from fleetqueue.sandbox.handle import Sandbox


@pytest.fixture
def box(tmp_path):
    # Longer than the path of a socket may be.
    sandbox = Sandbox(tmp_path / ("deep directory " * 6).strip())
    yield sandbox
    sandbox.down()


def command(box, *words):
    return [sys.executable, "-m", "fleetqueue", "sandbox", *words, "--dir", box.files.root]


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    "nodes, victim",
    [
        ("simulated", "kill the command"),
        ("simulated", "kill the supervisor"),
        ("simulated", "Ctrl-C"),
        ("real", "kill the supervisor"),
        ("real", "Ctrl-C"),
    ],
)
def test_an_interrupted_start_leaves_no_process_or_mount(box, tmp_path, nodes, victim):
    if nodes == "real":
        require_real_nodes()
    # A test run that was started in the background would pass on that it ignores Ctrl-C.
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    (config := tmp_path / "config.yaml").write_text("multiKueue: {origin: lab}")
    words = command(box, "up", "--workers", "1", "--nodes", nodes, "--config", config)
    with subprocess.Popen(words, start_new_session=True, preexec_fn=as_in_a_terminal) as up:
        # The supervisor, etcd and two API servers.
        wait_until(lambda: len(of_sandbox(box)) >= 4 or up.poll() is not None, 240)
        assert box.plan.workers == ["worker-1"]
        given = json.loads(box.files.operator_config("manager").read_text())
        assert given["fleetqueue"].pop("history")["database"].startswith("sqlite:///")
        assert given == {"multiKueue": {"origin": "lab"}, "fleetqueue": {}}
        supervisor = psutil.Process(box.status().supervisor)
        if nodes == "real":
            wait_until(
                lambda: {"kubelet", "containerd"} <= set(map(name_of, family(supervisor))), 240
            )
        started = family(supervisor)
        if victim == "Ctrl-C":
            os.killpg(up.pid, signal.SIGINT)
        else:
            os.kill(up.pid if victim == "kill the command" else supervisor.pid, signal.SIGKILL)
        assert up.wait(30) != 0
    wait_until(lambda: not of_sandbox(box) and not any(map(name_of, started)), 10)
    assert not [m for m in psutil.disk_partitions(all=True) if str(box.files.root) in m.mountpoint]


def family(process):
    return [process, *process.children(recursive=True)]


def name_of(process):
    """None once it has ended."""
    with suppress(psutil.NoSuchProcess):
        return None if process.status() == psutil.STATUS_ZOMBIE else process.name()
