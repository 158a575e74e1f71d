"""The chart and `join` on clusters as people have them."""

import json
from dataclasses import replace
from http.server import BaseHTTPRequestHandler

from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.manifests import JOB, MULTIKUEUE, QUEUE_LABEL
from e2e.support.rewriting import rewritten, serving
from e2e.support.team import settled
from e2e.support.waiting import eventually
from fleetqueue.api.objects import dig
from fleetqueue.api.resources import CLUSTER_QUEUE, CRD, MULTIKUEUE_CLUSTER, POD
from fleetqueue.clusters import kubeconfig
from fleetqueue.kube.client import Endpoint

DAY = 86400


def test_an_operator_starts_over_queues_that_are_stored_in_v1beta1(fleet, team, worker):
    name = f"{CLUSTER_QUEUE.plural}.{CLUSTER_QUEUE.group}"

    def store_in(version):
        versions = worker.get(CRD, name)["spec"]["versions"]
        versions = [each | {"storage": each["name"] == version} for each in versions]
        worker.patch(CRD, name, {"spec": {"versions": versions}})

    def needs_conversion():
        try:
            worker.get(CLUSTER_QUEUE, team.cluster_queue())
        except Refused as refusal:
            return "conversion webhook" in str(refusal)

    store_in("v1beta1")
    eventually(lambda: "v1beta1" in worker.get(CRD, name)["status"]["storedVersions"])
    team.queue(worker)
    eventually(lambda: team.is_active(worker))
    fleet.pods[worker.name][0].stop()
    store_in("v1beta2")
    eventually(needs_conversion)

    [pod] = fleet.scale(worker.name, 1)
    eventually(pod.leads)
    team.submit("train", on=worker, seconds=0).completes()


def test_a_queue_label_that_a_policy_engine_adds_counts(fleet, team, manager, worker):
    team.fleet(8)
    fleet.install(manager.name, reinvocationPolicy="IfNeeded")
    patch = [{"op": "add", "path": "/metadata/labels", "value": {QUEUE_LABEL: "q"}}]
    pod = POD.new(team.key("pod"), spec={"containers": [manifests.container()]})
    team.submit("labelled", seconds=0).completes()
    with rewritten(team, manager, patch, kinds=[JOB, POD]):
        job = JOB.new(team.key("dry"), spec=manifests.job_spec())
        eventually(
            lambda: manager.create(JOB, job, dryRun="All")["spec"].get("managedBy"), MULTIKUEUE
        )
        assert dig(manager.create(POD, pod, dryRun="All"), "spec", "schedulingGates")
        team.submit("train", queue=None).runs(worker)
    fleet.install(manager.name)


class AuthenticatingProxy(BaseHTTPRequestHandler):
    """It takes only its own token. Behind it, other tokens last a day at most."""

    def forward(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        if self.path.endswith("/token"):
            body["spec"]["expirationSeconds"] = DAY
        try:
            if self.headers["Authorization"] != "Bearer single-sign-on":
                raise Refused({"code": 401, "message": "who are you?"})
            code, reply = 200, self.server.behind.request(self.command, self.path, body)
        except Refused as refusal:
            code, reply = refusal.code, {"message": str(refusal)}
        except ValueError:  # a group that is not served is told in plain text
            code, reply = 404, {}
        self.send_response(code)
        self.send_header("Content-Length", str(len(content := json.dumps(reply).encode())))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = forward  # noqa: N815


def test_a_worker_behind_an_authenticating_proxy_joins_and_tells_of_its_short_tokens(
    fleet, manager, worker, replicas, tmp_path
):
    with serving(AuthenticatingProxy) as (proxy, authority):
        proxy.behind = worker
        access = Endpoint(f"https://127.0.0.1:{proxy.server_port}", authority)
        access = replace(access, token="single-sign-on")
        (tmp_path / "kubeconfig").write_bytes(kubeconfig.render({"proxy": access}))
        (tmp_path / "ca.crt").write_bytes(worker.endpoint.authority)
        said = fleet.fleetqueue(
            *("join", "proxied", f"--worker-kubeconfig={tmp_path / 'kubeconfig'}"),
            f"--server={fleet.internal_server(worker.name)}",
            f"--certificate-authority={tmp_path / 'ca.crt'}",
        )
    assert "its token lasts only 24h" in said
    assert "an outage of over 12h" in said
    assert "may not" not in said
    assert settled(manager, MULTIKUEUE_CLUSTER, "proxied").holds
    fleet.fleetqueue("leave", "proxied", f"--worker-context={worker.name}")
