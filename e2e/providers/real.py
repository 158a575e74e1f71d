"""The image and the chart, on a sandbox with real nodes. `make e2e-real` chooses this."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from e2e.providers import image
from e2e.providers.base import Capability
from e2e.providers.deployed import DeployedProvider
from e2e.providers.sandbox import SandboxClusters
from e2e.support.waiting import eventually
from fleetqueue.sandbox.handle import Sandbox
from fleetqueue.sandbox.layout import Layout
from fleetqueue.sandbox.real import GATEWAY


def require_real_nodes():
    """Skips where they cannot run, unless they were asked for."""
    if reason := image.why_not():
        (pytest.fail if os.environ.get("E2E_REQUIRE_REAL_NODES") else pytest.skip)(reason)


class RealNodesProvider(SandboxClusters, DeployedProvider):
    """The first worker has two nodes, with a type of GPU each. The others have one."""

    capabilities = frozenset(
        {
            Capability.SIGNAL_PROCESS,
            Capability.CUT_LINK,
            Capability.AUDIT_LOG,
        }
    )

    def __init__(self, *fleet, gpus=8):
        require_real_nodes()
        super().__init__(*fleet, image=image.NAME)
        self.sandbox = Sandbox(self.directory / "sandbox")
        self._config = self.values["config"]
        alike = {"gpus": gpus, "labels": {"example.com/accelerator": "gpu"}}
        nodes = [{"gpuType": name, **alike} for name in ("a100", "h100")]
        first, *others = self.workers
        workers = [
            {"name": first, "nodes": nodes},
            *({"name": n, "nodes": nodes[:1]} for n in others),
        ]
        self._layout = Layout.model_validate(
            {"manager": {"nodes": [{"gpus": 0}]}, "workers": workers}
        )

    def create_clusters(self):
        self.cleanup.callback(self.sandbox.down)
        with ThreadPoolExecutor() as threads:
            archive = threads.submit(image.built)
            self.sandbox.up(self._layout, nodes="real", bare=True, audit=True)
            self.sandbox.load(archive.result())
        return {name: self.sandbox.endpoint(name) for name in self.sandbox.plan.clusters}

    def internal_server(self, worker):
        return f"https://{GATEWAY}:{self.sandbox.plan.clusters[worker].link_port}"

    def signal_operator(self, cluster, signum):
        for process in self._operators(cluster):
            process.send_signal(signum)

    def stop_operator(self, cluster, signum=signal.SIGTERM):
        processes = self._operators(cluster)
        self.kube(cluster, "scale", "deployment/fleetqueue", "--replicas=0")
        for process in processes:  # now, where the kubelet would first wait out `preStop`
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signum)
        eventually(lambda: self._operators(cluster), [])
        eventually(lambda: self.operator_pods(cluster, terminating=True), {})

    def start_operator(self, cluster, config=None):
        self.install(cluster, "--force-conflicts", config=config or self._config)
        self.await_operator(cluster)

    def _operators(self, cluster):
        """Among the descendants of that cluster's nodes."""
        running, found = self.sandbox.status().processes, []
        for node in self.sandbox.plan.clusters[cluster].nodes:
            for process in psutil.Process(running[f"node-{node.name}"]).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if "/opt/fleetqueue/bin/fleetqueue" in process.cmdline():
                        found.append(process)
        return found
