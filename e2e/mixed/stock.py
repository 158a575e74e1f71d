"""Puts stock Kueue in the place of our operator, on one cluster of a running sandbox."""

import base64
import ctypes
import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from e2e.support.cluster import Cluster, Refused
from e2e.support.processes import spawn
from e2e.support.waiting import eventually
from fleetqueue.admin import access
from fleetqueue.api import names
from fleetqueue.api.objects import Resource, dig, key_of
from fleetqueue.api.resources import (
    CRD,
    LEASE,
    MUTATING_WEBHOOKS,
    NODE_SUMMARY,
    RESOURCE_FLAVOR,
    SECRET,
    VALIDATING_WEBHOOKS,
    WORKLOAD,
)
from fleetqueue.nodes import summary
from fleetqueue.sandbox.manifests import resource_of
from fleetqueue.sandbox.plan import HOST, NAMESPACE
from fleetqueue.sandbox.programs import OPERATOR_USER
from fleetqueue.webhooks import registration

SERVICE = Resource("v1", "Service", "services")
WEBHOOK_SERVICE = "kueue-webhook-service"
CERTIFICATE_SECRET = f"{NAMESPACE}/kueue-webhook-server-cert"
_PR_SET_PDEATHSIG = 1


class Kueue:
    """Its process. The log goes to `directory`."""

    def __init__(self, binary: Path, kubeconfig: Path, directory: Path):
        self.log = directory / "log"
        self._command = [binary, "--config", directory / "config", "--kubeconfig", kubeconfig]

    def start(self):
        with self.log.open("a") as log:
            self.process = spawn(
                self._command,
                env=os.environ | {"KUBE_FEATURE_WatchListClient": "false", "NO_PROXY": HOST},
                stdout=log,
                stderr=subprocess.STDOUT,
                preexec_fn=lambda: ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )

    def await_webhooks(self, cluster):
        def answers():
            assert self.process.poll() is None, f"Kueue exited; see {self.log}"
            _mount_certificate(cluster, self.log.parent)
            with suppress(Refused):
                return cluster.create(RESOURCE_FLAVOR, RESOURCE_FLAVOR.new("probe"), dryRun="All")

        eventually(answers)

    def stop(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def running(provider, name, binary: Path, manifests: Path, directory: Path, config: dict):
    """`manifests` is the config/ directory of Kueue's source."""
    cluster, port = Cluster(provider, name), _free_port()
    directory.mkdir()
    provider.stop_operator(name)
    for lease in cluster.list(LEASE, NAMESPACE, labelSelector=names.ORIGIN_LABEL):
        cluster.delete(LEASE, key_of(lease))  # on it, our operator has said that it fences
    # The garbage collector would, but takes a while to learn of a new kind.
    cluster.delete(NODE_SUMMARY, summary.NAME)
    _install_kinds(cluster, manifests / "components/crd", port)
    _install_webhooks(cluster, manifests / "components/webhook/manifests.yaml", port, config)
    # It logs in as our operator does, so that the audit log shows its requests too.
    for obj in access.granted("kueue", [access.rule("*", "*", "*")], access.user(OPERATOR_USER)):
        cluster.create(resource_of(obj), obj)
    (directory / "config").write_text(json.dumps(settings(port, directory) | config))
    kueue = Kueue(binary, provider.sandbox.files.state / name / "operator.kubeconfig", directory)
    kueue.start()
    try:
        kueue.await_webhooks(cluster)
        yield kueue
    finally:
        kueue.stop()


def settings(port, directory, host=HOST):
    """The webhook server is the only listener."""
    return {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": NAMESPACE,
        "webhook": {"host": host, "port": port, "certDir": str(directory)},
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "featureGates": {"VisibilityOnDemand": False},
        "leaderElection": {"leaderElect": False},
        "integrations": {"frameworks": ["batch/job"]},
    }


def _install_kinds(cluster, source, port):
    """Kueue's schemas replace ours in place, so the sandbox's queues stay."""
    for path in sorted(source.glob("bases/*.yaml")):
        crd = yaml.load(path.read_bytes(), yaml.CSafeLoader)
        spec = crd["spec"]
        if (source / f"patches/webhook_in_{spec['names']['plural']}.yaml").exists():
            webhook = {"conversionReviewVersions": ["v1"], "clientConfig": _at("/convert", port)}
            spec["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        if cluster.get(CRD, key_of(crd)):
            patch = [{"op": "replace", "path": "/spec", "value": spec}]
            cluster.request("PATCH", CRD.path(key_of(crd)), patch, "application/json-patch+json")
        else:
            cluster.create(CRD, crd)


def _install_webhooks(cluster, source, port, config):
    """Those of other kinds than Job only if the configuration chooses the kinds."""
    alias = {"type": "ExternalName", "externalName": "localhost"}
    cluster.create(SERVICE, SERVICE.new(f"{NAMESPACE}/{WEBHOOK_SERVICE}", spec=alias))
    cluster.create(SECRET, SECRET.new(CERTIFICATE_SECRET))
    for obj in yaml.safe_load_all(source.read_bytes()):
        resource = next(r for r in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS) if r.describes(obj))
        webhooks = [
            webhook | {"clientConfig": _at(webhook["clientConfig"]["service"]["path"], port)}
            for webhook in obj["webhooks"]
            if "integrations" in config
            or webhook["rules"][0]["apiGroups"] in (["batch"], [WORKLOAD.group])
        ]
        cluster.delete(resource, registration.NAME)
        cluster.create(resource, resource.new(f"kueue-{key_of(obj)}", webhooks=webhooks))


def _mount_certificate(cluster, directory):
    """Kueue writes its certificate to a Secret, and expects a kubelet to turn that into files."""
    data = dig(cluster.get(SECRET, CERTIFICATE_SECRET), "data")
    if data and not (directory / "tls.crt").exists():
        for name in ("tls.key", "tls.crt"):
            (directory / name).write_bytes(base64.b64decode(data[name]))


def _at(path, port):
    service = {"namespace": NAMESPACE, "name": WEBHOOK_SERVICE, "path": path, "port": port}
    return {"service": service}


def _free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]
