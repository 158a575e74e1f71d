"""Clusters from kind, with real pods. `make e2e-kind` builds the image and chooses this."""

import re
import subprocess
import uuid

from e2e.providers.chart import ChartProvider
from e2e.providers.programs import program, run
from fleetqueue.fleet import kubeconfig
from fleetqueue.sandbox import tools
from fleetqueue.sandbox.plan import NAMESPACE

NODE_IMAGE = f"kindest/node:v{tools.KUBERNETES}"


class KindProvider(ChartProvider):
    def __init__(self, *fleet, image):
        super().__init__(*fleet)
        self._image, self._prefix, self._urls = image, f"fleetqueue-{uuid.uuid4().hex[:6]}", {}
        repository, _, tag = image.rpartition(":")
        # One replica, so that an operator has one log and its metrics are the leader's.
        self.values["replicas"] = 1
        self.values["image"] = {"repository": repository, "tag": tag, "pullPolicy": "Never"}
        self.values["resources"] = {"requests": {"cpu": "100m"}}

    def create_clusters(self):
        endpoints = {}
        for cluster in (self.manager, *self.workers):
            # kind would otherwise write to the user's own kubeconfig.
            private = f"--kubeconfig={self.directory / 'kind.kubeconfig'}"
            self.cleanup.callback(self.kind, cluster, "delete", "cluster", private)
            self.kind(cluster, "create", "cluster", f"--image={NODE_IMAGE}", "--wait=5m", private)
            self.cleanup.callback(self.kind, cluster, "export", "logs", self.logs(cluster))
            self.kind(cluster, "load", "docker-image", self._image)
            endpoints[cluster] = kubeconfig.parse(self.kind(cluster, "get", "kubeconfig").encode())
        return endpoints

    def internal_server(self, worker):
        return kubeconfig.parse(
            self.kind(worker, "get", "kubeconfig", "--internal").encode()
        ).server

    def await_operator(self, cluster):
        self.kube(cluster, "rollout", "status", "deployment/fleetqueue", "--timeout=5m")

    def operator_log(self, cluster):
        return self.kube(cluster, "logs", "deployment/fleetqueue")

    def operator_url(self, cluster):
        if cluster not in self._urls:
            words = f"--namespace={NAMESPACE}", "port-forward", "service/fleetqueue", ":http"
            command = [*self.kubectl_for(cluster), *words]
            tunnel = self.cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            self.cleanup.callback(tunnel.terminate)
            address = re.search(r"127\.0\.0\.1:\d+", tunnel.stdout.readline().decode())
            self._urls[cluster] = f"http://{address[0]}"
        return self._urls[cluster]

    def logs(self, cluster):
        return self.directory / "logs" / cluster

    def kind(self, cluster, *words):
        return run(program("kind"), *words, f"--name={self._prefix}-{cluster}")
