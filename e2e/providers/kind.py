"""Clusters from kind, with real pods. `make e2e-kind` builds the image and chooses this."""

import json
import uuid

from e2e.providers.deployed import DeployedProvider
from e2e.providers.programs import program, run
from fleetqueue.clusters import kubeconfig
from fleetqueue.sandbox import layout, tools

NODE_IMAGE = f"kindest/node:v{tools.KUBERNETES}"


class KindProvider(DeployedProvider):
    def __init__(self, *fleet, image):
        super().__init__(*fleet, image=image)
        self._prefix = f"fleetqueue-{uuid.uuid4().hex[:6]}"

    def create_clusters(self):
        endpoints = {}
        for cluster in (self.manager, *self.workers):
            # kind would otherwise write to the user's own kubeconfig.
            private = f"--kubeconfig={self.directory / 'kind.kubeconfig'}"
            self.cleanup.callback(self.kind, cluster, "delete", "cluster", private)
            self.kind(cluster, "create", "cluster", f"--image={NODE_IMAGE}", "--wait=5m", private)
            self.cleanup.callback(self.kind, cluster, "export", "logs", self.logs(cluster))
            self.kind(cluster, "load", "docker-image", self.image)
            endpoints[cluster] = kubeconfig.parse(self.kind(cluster, "get", "kubeconfig").encode())
        return endpoints

    def internal_server(self, worker):
        return kubeconfig.parse(
            self.kind(worker, "get", "kubeconfig", "--internal").encode()
        ).server

    def equip_nodes(self, worker):
        """A kubelet counts GPUs that a node merely claims to have, and runs the pods without."""
        labels = {"metadata": {"labels": {"example.com/accelerator": "gpu"}}}
        gpus = {"status": {"capacity": {"nvidia.com/gpu": str(layout.GPUS)}}}
        for node in self.kube(worker, "get", "nodes", "--output=name").split():
            self.kube(worker, "patch", node, "--patch", json.dumps(labels))
            self.kube(worker, "patch", node, "--subresource=status", "--patch", json.dumps(gpus))

    def logs(self, cluster):
        return self.directory / "logs" / cluster

    def kind(self, cluster, *words):
        return run(program("kind"), *words, f"--name={self._prefix}-{cluster}")
