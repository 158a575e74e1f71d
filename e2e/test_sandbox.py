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
from types import SimpleNamespace

import psutil
import pytest

from e2e.providers.real import require_real_nodes
from e2e.support.cluster import Cluster
from e2e.support.manifests import JOB, QUEUE_LABEL, container, job_spec
from e2e.support.waiting import consistently, eventually
from fleetqueue.api import conditions
from fleetqueue.api.objects import Resource, dig, is_deleting, key_of, labels_of
from fleetqueue.api.resources import NODE, POD
from fleetqueue.sandbox.handle import Sandbox
from fleetqueue.sandbox.manifests import examples

STATEFUL_SET = Resource("apps/v1", "StatefulSet", "statefulsets")
QUOTA = Resource("v1", "ResourceQuota", "resourcequotas")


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


def test_a_lab_is_shaped_by_its_files_and_behaves_as_clusters_do(box, tmp_path):
    (config := tmp_path / "config.yaml").write_text("multiKueue: {origin: lab}")
    run(*command(box, "up", "--layout", examples() / "lab/layout.yaml", "--config", config))
    clusters = SimpleNamespace(
        endpoint=box.endpoint, kubectl=box.plan.tools / "kubectl", kubeconfig=box.files.kubeconfig
    )
    manager, first, second = (Cluster(clusters, name) for name in box.plan.clusters)

    def fleetqueue(*words):
        return run(sys.executable, "-m", "fleetqueue", *words, "--kubeconfig", box.files.kubeconfig)

    def pods(cluster, namespace):
        return [pod for pod in cluster.list(POD, namespace) if pod["status"]["phase"] == "Running"]

    def submit(name, gpu):
        metadata = {"labels": {QUEUE_LABEL: "gpus"}}
        spec = job_spec(gpus=8, pod={"nodeSelector": {"gpu": gpu}})
        manager.create(JOB, JOB.new(name, metadata=metadata, spec=spec))

    # The usual controllers run.
    for words in (
        "create deployment web --image=busybox -- sleep infinity",
        "create quota few --hard=pods=5",
        "create cronjob often --image=busybox --schedule=@every_2s",
    ):
        assert not first.kubectl(*(word.replace("_", " ") for word in words.split())).stderr
    template = {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [container()]}}
    spec = {"selector": {"matchLabels": {"app": "db"}}, "template": template}
    first.create(STATEFUL_SET, STATEFUL_SET.new("default/db", spec=spec))
    stems = {"web", "db", "often"}
    eventually(lambda: {key_of(p)[8:].split("-")[0] for p in first.list(POD, "default")}, stems)
    eventually(lambda: dig(first.get(QUOTA, "default/few"), "status", "used", "pods"))
    first.kubectl("delete", "cronjob", "often")

    # An operator that dies comes back, with the configuration.
    box.send_signal("worker-2", "operator", signal.SIGTERM)
    eventually(lambda: box.status().restarts["worker-2-operator"], 1)
    submit("nlp/large", "h100")
    [pod] = eventually(lambda: pods(second, "nlp"))
    node = second.get(NODE, pod["spec"]["nodeName"])
    assert (labels_of(node)["gpu"], labels_of(node)["rack"]) == ("h100", "r2")
    assert labels_of(second.get(JOB, "nlp/large"))["kueue.x-k8s.io/multikueue-origin"] == "lab"

    # A pod on a dead node cannot end until the node is back.
    run(*command(box, "node", "stop", key_of(node)))
    assert f"Stopped nodes: {key_of(node)}" in run(*command(box, "status"))
    eventually(lambda: conditions.is_true(second.get(NODE, key_of(node)), "Ready"), False)
    manager.delete(JOB, "nlp/large")
    eventually(lambda: is_deleting(second.get(POD, key_of(pod))))
    consistently(lambda: bool(second.get(POD, key_of(pod))), True, seconds=3)
    run(*command(box, "node", "start", key_of(node)))
    eventually(lambda: second.list(POD, "nlp"), [])
    assert "it has worker-1-a100-1, " in run(*command(box, "node", "stop", "typo"), code=1)
    assert "--nodes real" in run(*command(box, "load", config), code=1)

    fleetqueue("leave", "worker-2", "--worker-context=worker-2")
    submit("vision/large", "h100")
    assert "worker-2" not in fleetqueue("status")
    assert "and is Active.\n" in fleetqueue("join", "worker-2", "--worker-context=worker-2")
    eventually(lambda: pods(second, "vision"))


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
def test_an_interrupted_start_leaves_no_process_or_mount(box, nodes, victim):
    if nodes == "real":
        require_real_nodes()
    # A test run that was started in the background would pass on that it ignores Ctrl-C.
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    words = command(box, "up", "--workers", "1", "--nodes", nodes)
    with subprocess.Popen(words, start_new_session=True, preexec_fn=as_in_a_terminal) as up:
        # The supervisor, etcd and two API servers.
        wait_until(lambda: len(processes(box)) >= 4 or up.poll() is not None, 240)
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
    wait_until(lambda: not processes(box) and not any(map(name_of, started)), 10)
    assert not [m for m in psutil.disk_partitions(all=True) if str(box.files.root) in m.mountpoint]


def family(process):
    return [process, *process.children(recursive=True)]


def name_of(process):
    """None once it has ended."""
    with suppress(psutil.NoSuchProcess):
        return None if process.status() == psutil.STATUS_ZOMBIE else process.name()
