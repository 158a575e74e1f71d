"""Tests of the installed product: the kind provider's steps, on the sandbox's control planes."""

import json
from types import MappingProxyType

import pytest

from e2e.chart.pods import Pod, Service
from e2e.providers.chart import ChartProvider
from e2e.support.cluster import Cluster
from e2e.support.team import Team
from fleetqueue.sandbox.handle import Sandbox
from fleetqueue.sandbox.layout import plain
from fleetqueue.sandbox.plan import free_ports, url

CONFIG = {"leaderElection": {"leaseDuration": "8s", "renewDeadline": "7s"}}


class InstalledFleet(ChartProvider):
    environments = MappingProxyType({})
    """More variables for a cluster's operator."""

    def create_clusters(self):
        self.sandbox = Sandbox(self.directory / "sandbox")
        self.cleanup.callback(self.sandbox.down)
        self.sandbox.up(plain(len(self.workers)), bare=True)
        self.values["service"] = {"port": next(free_ports())}  # 443 would need root
        self.pods = {}
        return {name: self.sandbox.endpoint(name) for name in self.sandbox.plan.clusters}

    def internal_server(self, worker):
        return url(self.sandbox.plan.clusters[worker].link_port)

    def await_operator(self, cluster):
        self.pods[cluster] = []
        for service in json.loads(self.kube(cluster, "get", "services", "--output=json"))["items"]:
            address = service["spec"]["clusterIP"], self.values["service"]["port"]
            self.cleanup.enter_context(Service(address, self.pods[cluster]))
        self.scale(cluster, 2 if cluster == self.manager else 1)

    def scale(self, cluster, replicas):
        """Replaces the pods that have ended, and returns when all are ready."""
        pods = self.pods[cluster]
        pods[:] = [pod for pod in pods if pod.process.poll() is None]
        pods += [Pod(self, cluster) for _ in range(replicas - len(pods))]
        return [pod.ready() for pod in pods]


@pytest.fixture(scope="package")
def fleet(tmp_path_factory):
    with InstalledFleet(tmp_path_factory.mktemp("chart"), 1, CONFIG, []) as installed:
        yield installed


@pytest.fixture(scope="package")
def manager(fleet):
    return Cluster(fleet, fleet.manager)


@pytest.fixture(scope="package")
def worker(fleet):
    return Cluster(fleet, fleet.workers[0])


@pytest.fixture
def replicas(fleet):
    """The manager's two. No operator may crash, or be refused for want of a right."""
    pods = fleet.scale(fleet.manager, 2)
    yield pods
    for pod in {*pods, *(pod for running in fleet.pods.values() for pod in running)}:
        assert "Traceback" not in pod.log(), pod.log()
        assert "forbidden" not in pod.log(), pod.log()


@pytest.fixture
def team(replicas, manager, worker):
    team = Team(manager, [worker])
    yield team
    team.clean_up()
