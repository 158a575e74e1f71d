"""Members to drain. They are made for each test, so the fleet's own stay in service."""

import urllib.request

import pytest

from e2e.providers import Capability
from e2e.support import commands, manifests
from e2e.support.waiting import eventually
from fleetqueue.api import resources
from fleetqueue.api.objects import Resource, annotations_of, dig
from fleetqueue.api.resources import DRAIN_POOL, EVENT, MULTIKUEUE_CLUSTER, NODE
from fleetqueue.sandbox.layout import Nodes
from fleetqueue.sandbox.nodes import Node

REQUEST, STATE = "fleetqueue.io/drain", "fleetqueue.io/drain-state"


class Members:
    """The Nodes of a cluster, or the MultiKueueClusters of a manager."""

    def __init__(self, provider, team, cluster, resource):
        if resource == NODE and Capability.SIMULATED_NODES not in provider.capabilities:
            pytest.skip("this provider cannot SIMULATED_NODES")
        self.provider, self.team, self.cluster, self.resource = provider, team, cluster, resource
        self.kind = "Nodes" if resource == NODE else "Clusters"
        self._asked = set()

    def add(self, *suffixes, pool="a", leading_to=None):
        names = [f"{self.team.name}-{suffix}" for suffix in suffixes]
        for name in names:
            if self.resource == NODE:
                obj = Node.of(name, Nodes()).manifest("simulated")
            else:
                twin = self.cluster.get(self.resource, leading_to or self.provider.workers[0])
                obj = self.resource.new(name, spec=twin["spec"])
            obj["metadata"].update(name=name, labels={self.team.name: pool})
            self.team.make(self.cluster, self.resource, obj)
        return names

    def pool(self, name="a", of="a", **spec):
        """Of the members added with `pool=of`; without a selector if that is None."""
        selector = {"selector": {"matchLabels": {self.team.name: of}}} if of else {}
        name = f"{self.team.name}-{name}"
        obj = DRAIN_POOL.new(name, spec={"members": self.kind, **selector, **spec})
        self.team.make(self.cluster, DRAIN_POOL, obj)
        eventually(lambda: self.status(name))
        return name

    def status(self, pool):
        status = self.cluster.get(DRAIN_POOL, pool).get("status", {})
        return {key: value for key, value in status.items() if key != "conditions"}

    def ask(self, request, *names):
        for name in names:
            self._asked.add(name)
            self.cluster.patch(
                self.resource, name, {"metadata": {"annotations": {REQUEST: request}}}
            )

    def get(self, name):
        return self.cluster.get(self.resource, name)

    def state(self, name):
        """Also checks that a node is cordoned whenever it is unavailable."""
        obj = self.get(name)
        state = annotations_of(obj).get(STATE)
        if self.resource == NODE and state in ("Draining", "DrainComplete"):
            assert obj["spec"].get("unschedulable")
        return state

    def reach(self, states):
        eventually(lambda: {name: self.state(name) for name in states}, states)

    def cordoned(self, name):
        if self.resource == NODE:
            return bool(dig(self.get(name), "spec", "unschedulable"))
        return self.state(name) in ("Draining", "DrainComplete")

    def message(self, name):
        return annotations_of(self.get(name)).get("fleetqueue.io/drain-message", "")

    def events(self, name, reason):
        fields = f"involvedObject.name={name},reason={reason}"
        return " ".join(e["message"] for e in self.cluster.list(EVENT, fieldSelector=fields))

    def metrics(self):
        url = f"{self.provider.operator_url(self.cluster.name)}/metrics"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            return response.read().decode()

    def command(self, verb, *arguments):
        self._asked.update(a for a in arguments if a.startswith(self.team.name))
        kind = "node" if self.resource == NODE else "cluster"
        target = [f"--kubeconfig={self.provider.kubeconfig}", f"--context={self.cluster.name}"]
        return commands.fleetqueue(verb, kind, *arguments, *target)

    def pod(self, name, node, metadata=None, **spec):
        spec = {"nodeName": node, "containers": [manifests.container()], **spec}
        pod = resources.POD.new(self.team.key(name), metadata=metadata or {}, spec=spec)
        account = Resource("v1", "ServiceAccount", "serviceaccounts")
        eventually(lambda: self.cluster.get(account, self.team.key("default")))
        self.team.make(self.cluster, resources.POD, pod)
        eventually(lambda: self.phase(name), "Running")

    def phase(self, pod):
        return dig(self.cluster.get(resources.POD, self.team.key(pod)), "status", "phase")

    def restore(self):
        for name in filter(self.get, self._asked):
            self.ask(None, name)
            eventually(lambda name=name: self.state(name) in (None, "Idle"))
            self.cluster.patch(self.resource, name, {"metadata": {"annotations": {STATE: None}}})


@pytest.fixture
def node_members(provider, team, east):
    if Capability.SIMULATED_NODES not in provider.capabilities:
        pytest.skip("this provider cannot add nodes")
    members = Members(provider, team, east, NODE)
    yield members
    members.restore()


@pytest.fixture
def cluster_members(provider, team, manager):
    members = Members(provider, team, manager, MULTIKUEUE_CLUSTER)
    yield members
    members.restore()


@pytest.fixture(params=["node", "cluster"])
def members(request):
    return request.getfixturevalue(f"{request.param}_members")
