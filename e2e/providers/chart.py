"""A fleet that is installed as docs/install.md says: with Helm and `fleetqueue join`."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from e2e.providers.base import Provider
from e2e.providers.programs import output_of, program, run
from e2e.support import commands
from fleetqueue.clusters import kubeconfig
from fleetqueue.sandbox import manifests
from fleetqueue.sandbox.layout import MANAGER, Nodes
from fleetqueue.sandbox.nodes import Node
from fleetqueue.sandbox.plan import NAMESPACE

CHART = manifests.shipped("charts") / "fleetqueue"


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

    def equip_nodes(self, worker):
        """Gives them the label and the GPUs that examples/fleet/worker.yaml expects."""

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self.cleanup)
            self._endpoints = self.create_clusters()
            self.kubeconfig.write_bytes(kubeconfig.render(self._endpoints))
            with ThreadPoolExecutor() as threads:
                list(threads.map(self._deploy, self._endpoints))
            one_node = Node.of("any", Nodes())
            self._apply(self.manager, manifests.for_manager([one_node] * len(self.workers)))
            for worker in self.workers:
                self.equip_nodes(worker)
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

    def install(self, cluster, *flags, chart=CHART, **values):
        """Installs or upgrades."""
        flags = "--install", "--create-namespace", "--values=-", *flags
        self.helm(
            cluster, "upgrade", "fleetqueue", chart, *flags, stdin=json.dumps(self.values | values)
        )

    def helm(self, cluster, *words, **options):
        where = f"--kubeconfig={self.kubeconfig}", f"--kube-context={cluster}"
        return run(program("helm"), *where, f"--namespace={NAMESPACE}", *words, **options)

    def kube(self, cluster, *words, **options):
        return run(*self.kubectl_for(cluster), f"--namespace={NAMESPACE}", *words, **options)

    def kubectl_for(self, cluster):
        cache = f"--cache-dir={self.directory / 'kubectl'}"
        return self.kubectl, f"--kubeconfig={self.kubeconfig}", f"--context={cluster}", cache

    def fleetqueue(self, *words, code=0):
        return output_of(commands.fleetqueue(*words, f"--kubeconfig={self.kubeconfig}"), code)

    def _deploy(self, cluster):
        self._apply(cluster, self._extra_crds)
        self.install(cluster)
        self.await_operator(cluster)

    def _apply(self, cluster, objects):
        if objects:
            listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
            run(*self.kubectl_for(cluster), "apply", "--server-side", "--filename=-", stdin=listed)
