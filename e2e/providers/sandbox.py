"""Clusters from the sandbox."""

import functools
import json
import signal
from dataclasses import replace
from pathlib import Path

from e2e.providers.base import Capability, Provider
from fleetqueue.sandbox.handle import Sandbox
from fleetqueue.sandbox.layout import MANAGER, Layout, plain

_parsed = functools.cache(json.loads)  # tests poll the audit log, which grows to megabytes


class SandboxClusters:
    """What any sandbox offers, whoever runs the operators."""

    sandbox: Sandbox

    def set_link(self, worker, mode):
        self.sandbox.set_link(worker, mode)

    def linked_endpoint(self, worker):
        port = self.sandbox.plan.clusters[worker].link_port
        return replace(self.sandbox.endpoint(worker), server=f"https://127.0.0.1:{port}")

    def audit(self, cluster):
        *lines, _unfinished = self.sandbox.files.audit(cluster).read_bytes().split(b"\n")
        return [event for event in map(_parsed, lines) if event["stage"] == "ResponseComplete"]


class SandboxProvider(SandboxClusters, Provider):
    capabilities = frozenset(Capability)
    manager = MANAGER

    def __init__(
        self, directory: Path, workers: int | Layout, config: dict, extra_crds: list[dict]
    ):
        self.sandbox = Sandbox(directory)
        layout = plain(workers) if isinstance(workers, int) else workers
        self._options = {"layout": layout, "config": config, "extra_crds": extra_crds}
        self.kubeconfig = self.sandbox.files.kubeconfig

    def __enter__(self):
        self.sandbox.up(**self._options, audit=True)
        self.attach()
        return self

    def attach(self):
        """Use a sandbox that is running, which another process may have started."""
        self._plan = self.sandbox.plan
        self.workers = self._plan.workers
        self.kubectl = self._plan.tools / "kubectl"

    def __exit__(self, *exception):
        self.sandbox.down()

    def endpoint(self, cluster):
        return self.sandbox.endpoint(cluster)

    def worker_kubeconfig(self, worker):
        return self.sandbox.files.manager_access(worker).read_text()

    def signal_operator(self, cluster, signum):
        self.sandbox.send_signal(cluster, "operator", signum)

    def stop_operator(self, cluster, signum=signal.SIGTERM):
        self.sandbox.stop(cluster, "operator", signum)

    def start_operator(self, cluster, config=None):
        self.sandbox.start(cluster, "operator", config or self._options["config"])

    def operator_log(self, cluster):
        return self.sandbox.files.log(f"{cluster}-operator").read_text(errors="replace")

    def operator_url(self, cluster):
        return self._plan.clusters[cluster].operator_url
