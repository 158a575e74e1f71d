"""A fleet that is installed as docs/install.md says: with Helm and `fleetqueue join`."""

import base64
import json
import sys
from contextlib import ExitStack
from pathlib import Path

from e2e.providers.base import Provider
from e2e.providers.programs import program, run
from fleetqueue.fleet import kubeconfig
from fleetqueue.sandbox import manifests, nodes
from fleetqueue.sandbox.plan import MANAGER, NAMESPACE

CHART = manifests.shipped("charts") / "fleetqueue"
_MADE_BY_JOIN = ("Secret", "MultiKueueCluster", "MultiKueueConfig")


class ChartProvider(Provider):
    """A subclass supplies empty clusters, and sees to it that the operator's pods run."""

    capabilities = frozenset()
    manager = MANAGER

    def __init__(self, directory: Path, workers: int, config: dict, extra_crds: list[dict]):
        self.directory, self.values = directory, {"config": config}
        self.workers = [f"worker-{number + 1}" for number in range(workers)]
        self.kubeconfig, self.kubectl = directory / "kubeconfig", program("kubectl")
        self.cleanup = ExitStack()
        self._extra_crds = extra_crds

    def create_clusters(self):
        """The administrator's Endpoint for each cluster, by name, the manager first."""
        raise NotImplementedError

    def internal_server(self, worker):
        """Where the manager's pods reach a worker."""
        raise NotImplementedError

    def await_operator(self, cluster):
        raise NotImplementedError

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self.cleanup)
            self._endpoints = self.create_clusters()
            self.kubeconfig.write_bytes(kubeconfig.render(self._endpoints))
            for cluster in self._endpoints:
                self._apply(cluster, self._extra_crds)
                self.install(cluster)
                self.await_operator(cluster)
            queues = manifests.for_manager(dict.fromkeys(self.workers, b""))
            self._apply(self.manager, [obj for obj in queues if obj["kind"] not in _MADE_BY_JOIN])
            for worker in self.workers:
                self._equip_nodes(worker)
                self._apply(worker, manifests.load("fleet/worker.yaml"))
                server = f"--server={self.internal_server(worker)}"
                self.fleetqueue("join", worker, f"--worker-context={worker}", server)
            on_failure.pop_all()
        return self

    def __exit__(self, *exception):
        self.cleanup.close()

    def endpoint(self, cluster):
        return self._endpoints[cluster]

    def worker_kubeconfig(self, worker):
        secret = f"secret/{worker}-kubeconfig"
        return base64.b64decode(
            self.kube(self.manager, "get", secret, "--output=jsonpath={.data.kubeconfig}")
        ).decode()

    def install(self, cluster, *flags, chart=CHART):
        """Installs or upgrades."""
        flags = "--install", "--create-namespace", "--values=-", *flags
        self.helm(cluster, "upgrade", "fleetqueue", chart, *flags, stdin=json.dumps(self.values))

    def helm(self, cluster, *words, **options):
        where = f"--kubeconfig={self.kubeconfig}", f"--kube-context={cluster}"
        return run(program("helm"), *where, f"--namespace={NAMESPACE}", *words, **options)

    def kube(self, cluster, *words, **options):
        return run(*self.kubectl_for(cluster), f"--namespace={NAMESPACE}", *words, **options)

    def kubectl_for(self, cluster):
        cache = f"--cache-dir={self.directory / 'kubectl'}"
        return self.kubectl, f"--kubeconfig={self.kubeconfig}", f"--context={cluster}", cache

    def fleetqueue(self, *words, **options):
        manager = f"--kubeconfig={self.kubeconfig}"
        return run(sys.executable, "-m", "fleetqueue", *words, manager, **options)

    def _apply(self, cluster, objects):
        if objects:
            listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
            run(*self.kubectl_for(cluster), "apply", "--server-side", "--filename=-", stdin=listed)

    def _equip_nodes(self, worker):
        """A kubelet counts GPUs that a node merely claims to have, and runs the pods without."""
        [flavor] = [o for o in manifests.for_worker() if o["kind"] == "ResourceFlavor"]
        labels = {"metadata": {"labels": flavor["spec"]["nodeLabels"]}}
        gpus = {"status": {"capacity": {"nvidia.com/gpu": str(nodes.GPUS)}}}
        for node in self.kube(worker, "get", "nodes", "--output=name").split():
            self.kube(worker, "patch", node, "--patch", json.dumps(labels))
            self.kube(worker, "patch", node, "--subresource=status", "--patch", json.dumps(gpus))
