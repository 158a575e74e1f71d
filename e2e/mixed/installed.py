"""A fleet that runs Kueue, installed from its own chart, as a take-over finds it."""

import itertools
import json
import re
import shutil
import threading

import yaml

from e2e.chart.conftest import InstalledFleet
from e2e.mixed import stock
from e2e.support.cluster import Cluster
from e2e.support.team import settled
from e2e.support.waiting import eventually
from fleetqueue.admin.takeover.survey import DEPLOYMENT
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER
from fleetqueue.clusters import kubeconfig
from fleetqueue.sandbox.plan import NAMESPACE, free_ports

ORIGIN = "before-the-takeover"
CONFIG = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "clientConnection": {"qps": 300, "burst": 500},
    "integrations": {"frameworks": ["batch/job"]},
    "multiKueue": {"origin": ORIGIN},
}
_PORTS = free_ports()


class KueueFleet(InstalledFleet):
    """`install` and `await_operator` are for Kueue; `install_ours` is for afterwards."""

    def __init__(self, directory, binary, manifests, extra_crds=()):
        super().__init__(directory, 1, {}, [*extra_crds])
        self._binary, self._port = binary, next(_PORTS)
        self._chart = shutil.copytree(manifests.parent / "charts/kueue", directory / "chart")
        for path in (self._chart / "templates").glob("*/*.yaml"):  # 443 would need root
            with_port = rf"\1\2\1port: {self._port}\n"
            hook = r"(?m)^( +)(path: /(?:convert|mutate|validate).*\n)"
            path.write_text(re.sub(hook, with_port, path.read_text()))

    def install(self, cluster, *flags):
        values = {
            "managerConfig": {"controllerManagerConfigYaml": yaml.dump(CONFIG)},
            "webhookService": {"ports": [{"port": self._port}]},
        }
        flags = "--install", "--create-namespace", "--values=-", *flags
        self.helm(cluster, "upgrade", "kueue", self._chart, *flags, stdin=json.dumps(values))

    def await_operator(self, name):
        """Runs the real controller for as long as its Deployment asks for a replica."""
        cluster, directory = Cluster(self, name), self.directory / f"kueue-{name}-{next(_PORTS)}"
        directory.mkdir()
        service = cluster.get(stock.SERVICE, f"{NAMESPACE}/{stock.WEBHOOK_SERVICE}")
        settings = CONFIG | stock.settings(self._port, directory, service["spec"]["clusterIP"])
        (directory / "config").write_text(json.dumps(settings))
        (directory / "kubeconfig").write_bytes(kubeconfig.render({name: self.endpoint(name)}))
        kueue, ended = (
            stock.Kueue(self._binary, directory / "kubeconfig", directory),
            threading.Event(),
        )

        def follow():
            key = f"{NAMESPACE}/kueue-controller-manager"
            while not ended.wait(0.1) and cluster.get(DEPLOYMENT, key)["spec"]["replicas"]:
                pass
            kueue.stop()

        kueue.start()
        follower = threading.Thread(target=follow)
        follower.start()
        self.cleanup.callback(follower.join)
        self.cleanup.callback(ended.set)
        kueue.await_webhooks(cluster)

    def install_ours(self, cluster, values):
        self.values["config"] = yaml.safe_load(values.read_text())["config"]
        super().install(cluster, "--take-ownership")
        super().await_operator(cluster)

    def roll_back(self):
        """Back to Kueue, the worker first. Until now, none of our operators may have failed."""
        for pod in itertools.chain(*self.pods.values()):
            assert "Traceback" not in pod.log() and "forbidden" not in pod.log(), pod.log()
        [worker], manager = self.workers, Cluster(self, self.manager)
        for cluster in (worker, self.manager):
            for pod in self.pods[cluster]:
                pod.stop()
            self.helm(cluster, "uninstall", "fleetqueue")
            self.install(cluster, "--take-ownership", "--force-conflicts")
            self.await_operator(cluster)
        eventually(lambda: settled(manager, MULTIKUEUE_CLUSTER, worker).holds)
