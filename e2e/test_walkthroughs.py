"""The manual's walk-throughs, and then more about the sandbox that they have started.

The tests run in this order on one sandbox. Its commands and their output are read from the pages.
"""

import http.client
import signal
import ssl
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from e2e.providers.programs import output_of
from e2e.support import commands
from e2e.support.cluster import Cluster
from e2e.support.manifests import JOB, QUEUE_LABEL, container, job_spec
from e2e.support.pages import Terminal, steps
from e2e.support.processes import of_sandbox
from e2e.support.waiting import consistently, eventually
from fleetqueue.api import conditions
from fleetqueue.api.objects import Resource, dig, is_deleting, key_of, labels_of
from fleetqueue.api.resources import NODE, POD, WORKLOAD
from fleetqueue.sandbox.handle import Sandbox

UP, *WALK, DOWN = *steps("walkthrough-admin.md"), *steps("walkthrough-researcher.md")
STATEFUL_SET = Resource("apps/v1", "StatefulSet", "statefulsets")
QUOTA = Resource("v1", "ResourceQuota", "resourcequotas")


@pytest.fixture(scope="module")
def terminal(tmp_path_factory):
    # Longer than the path of a socket may be.
    opened = Terminal(tmp_path_factory.mktemp("lab") / ("deep directory " * 6).strip())
    yield opened
    opened.run("fleetqueue sandbox down")


@pytest.fixture(scope="module")
def box(terminal):
    terminal.follow(*UP)
    assert "Nodes are simulated" in terminal.output
    return Sandbox(Path(terminal.env["KUBECONFIG"]).parent)


@pytest.fixture(scope="module")
def clusters(box):
    access = SimpleNamespace(
        endpoint=box.endpoint, kubectl=box.plan.tools / "kubectl", kubeconfig=box.files.kubeconfig
    )
    return [Cluster(access, name) for name in box.plan.clusters]


def sandbox(box, *words, code=0):
    return output_of(commands.fleetqueue("sandbox", *words, "--dir", box.files.root), code)


def anonymous_status(port, path):
    """The HTTP status, or None if the server hangs up on a client with no certificate."""
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with closing(http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=10)) as client:
        with suppress(ssl.SSLError, ConnectionResetError, BrokenPipeError):
            client.request("GET", path)
            return client.getresponse().status
        return None


def test_an_administrator_and_then_a_researcher_see_what_the_pages_show(terminal, box):
    for step in WALK:
        terminal.follow(*step)

    logs = [log.read_text() for log in box.files.logs.glob("*-operator.log")]
    assert len(logs) == 3
    assert not [log for log in logs if "Traceback" in log]


def test_the_sandbox_is_private_and_is_not_started_twice(box):
    assert "already running" in sandbox(box, "up", code=1)
    assert "worker-1" in sandbox(box, "status")

    plan = box.plan
    listening = {
        tuple(connection.laddr)
        for process in of_sandbox(box)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    ports = [plan.etcd_port, plan.etcd_peer_port]
    for cluster in plan.clusters.values():
        ports += [cluster.api_port, cluster.webhook_port, cluster.http_port, cluster.link_port]
        assert anonymous_status(cluster.api_port, "/version") == 401
    planned = {("127.0.0.1", port) for port in ports if port}
    log_servers = [host for host, _ in listening - planned]  # each worker's, on any port
    assert (log_servers, planned - listening) == (["127.0.0.1"] * 2, set())
    assert anonymous_status(plan.etcd_port, "/version") is None
    assert anonymous_status(plan.etcd_peer_port, "/version") is None
    assert box.files.root.stat().st_mode & 0o777 == 0o700


def test_the_usual_controllers_run(clusters):
    first = clusters[1]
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


def test_an_operator_a_node_and_a_worker_go_and_come_back(box, clusters):
    manager, _, second = clusters

    def fleetqueue(*words):
        return output_of(commands.fleetqueue(*words, "--kubeconfig", box.files.kubeconfig))

    def pods(cluster, namespace):
        return [pod for pod in cluster.list(POD, namespace) if pod["status"]["phase"] == "Running"]

    def submit(name, gpu):
        metadata = {"labels": {QUEUE_LABEL: "gpus"}}
        spec = job_spec(gpus=8, pod={"nodeSelector": {"gpu": gpu}})
        manager.create(JOB, JOB.new(name, metadata=metadata, spec=spec))

    for job in manager.list(JOB):
        manager.delete(JOB, key_of(job))
    eventually(lambda: second.list(POD), [])

    box.send_signal("worker-2", "operator", signal.SIGTERM)
    eventually(lambda: box.status().restarts["worker-2-operator"], 1)
    submit("nlp/large", "h100")
    [pod] = eventually(lambda: pods(second, "nlp"))
    node = second.get(NODE, pod["spec"]["nodeName"])
    assert (labels_of(node)["gpu"], labels_of(node)["rack"]) == ("h100", "r2")

    # A pod on a dead node cannot end until the node is back.
    sandbox(box, "node", "stop", key_of(node))
    assert f"Stopped nodes: {key_of(node)}" in sandbox(box, "status")
    eventually(lambda: conditions.is_true(second.get(NODE, key_of(node)), "Ready"), False)
    manager.delete(JOB, "nlp/large")
    eventually(lambda: is_deleting(second.get(POD, key_of(pod))))
    consistently(lambda: bool(second.get(POD, key_of(pod))), True, seconds=3)
    sandbox(box, "node", "start", key_of(node))
    eventually(lambda: second.list(POD, "nlp") + manager.list(WORKLOAD), [])
    assert "it has worker-1-a100-1, " in sandbox(box, "node", "stop", "typo", code=1)
    assert "--nodes real" in sandbox(box, "load", __file__, code=1)

    fleetqueue("leave", "worker-2", "--worker-context=worker-2")
    submit("vision/large", "h100")
    assert "worker-2" not in fleetqueue("status")
    assert "and is Active.\n" in fleetqueue("join", "worker-2", "--worker-context=worker-2")
    eventually(lambda: pods(second, "vision"))


def test_the_last_command_leaves_nothing_behind(terminal, box):
    terminal.follow(*DOWN)
    assert of_sandbox(box) == []
    assert {path.name for path in box.files.root.iterdir()} == {"logs", box.files.lock.name}
    assert "no sandbox is running" in sandbox(box, "status", code=1)
