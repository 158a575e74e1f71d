"""The `fleetqueue sandbox` command, as a user runs it."""

import http.client
import json
import os
import signal
import ssl
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial

import psutil
import pytest

from fleetqueue.sandbox.handle import Sandbox
from fleetqueue.sandbox.manifests import examples


@pytest.fixture
def box(tmp_path):
    # Longer than the path of a socket may be.
    sandbox = Sandbox(tmp_path / ("deep directory " * 6).strip())
    yield sandbox
    sandbox.down()


def command(box, *words):
    return [sys.executable, "-m", "fleetqueue", "sandbox", *words, "--dir", box.files.root]


def run(*arguments, code=0):
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=240)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout + result.stderr


def processes(box):
    """Every process of a sandbox has its directory as the working directory."""
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(box.files.root)]


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def anonymous_status(port, path):
    """The HTTP status, or None if the server hangs up on a client with no certificate."""
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with closing(http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=10)) as client:
        with suppress(ssl.SSLError, ConnectionResetError, BrokenPipeError):
            client.request("GET", path)
            return client.getresponse().status
        return None


def test_a_job_runs_in_a_private_sandbox_that_leaves_nothing_behind(box):
    printed = run(*command(box, "up", "--workers", "1"))
    assert f"export KUBECONFIG='{box.files.kubeconfig}'" in printed
    assert "Nodes are simulated" in printed
    assert "already running" in run(*command(box, "up"), code=1)
    assert "worker-1" in run(*command(box, "status"))

    plan = box.plan
    cache = f"--cache-dir={box.files.state / 'kubectl'}"
    kubectl = [plan.tools / "kubectl", "--kubeconfig", box.files.kubeconfig, cache]
    job = run(*kubectl, "create", "-f", examples() / "job.yaml", "-o", "name").strip()
    run(*kubectl, "wait", "--for=condition=Complete", "--timeout=60s", job)
    events = json.loads(run(*kubectl, "--context=worker-1", "get", "events", "-o", "json"))["items"]
    reports = [(event["reportingComponent"], event["reason"]) for event in events]
    assert reports.count(("job-controller", "SuccessfulCreate")) == 2
    assert reports.count(("default-scheduler", "Scheduled")) == 2

    listening = {
        tuple(connection.laddr)
        for process in processes(box)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    ports = [plan.etcd_port, plan.etcd_peer_port]
    for cluster in plan.clusters.values():
        ports += [cluster.api_port, cluster.webhook_port, cluster.http_port, cluster.link_port]
        assert anonymous_status(cluster.api_port, "/version") == 401
    planned = {("127.0.0.1", port) for port in ports if port}
    [(log_server_host, _)] = listening - planned  # the one node's, on any free port
    assert (log_server_host, planned - listening) == ("127.0.0.1", set())
    assert anonymous_status(plan.etcd_port, "/version") is None
    assert anonymous_status(plan.etcd_peer_port, "/version") is None
    assert box.files.root.stat().st_mode & 0o777 == 0o700

    run(*command(box, "down"))
    assert processes(box) == []
    assert not box.files.kubeconfig.exists()
    assert "no sandbox is running" in run(*command(box, "status"), code=1)


@pytest.mark.parametrize("victim", ["Ctrl-C", "kill the command", "kill the supervisor"])
def test_an_interrupted_start_leaves_no_process(box, victim):
    # A test run that was started in the background would pass on that it ignores Ctrl-C.
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    words = command(box, "up", "--workers", "1")
    with subprocess.Popen(words, start_new_session=True, preexec_fn=as_in_a_terminal) as up:
        # The supervisor, etcd and two API servers.
        wait_until(lambda: len(processes(box)) >= 4 or up.poll() is not None, 240)
        if victim == "Ctrl-C":
            os.killpg(up.pid, signal.SIGINT)
        else:
            os.kill(
                up.pid if victim == "kill the command" else box.status().supervisor, signal.SIGKILL
            )
        assert up.wait(30) != 0
    wait_until(lambda: not processes(box), 10)
