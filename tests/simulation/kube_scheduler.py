"""Binds pods one by one and spreads them, as kube-scheduler does. It shares no code with ours.

A cluster whose nodes have no capacity stands for one with room for anything.
"""

from collections import Counter, defaultdict

from fleetqueue.api import conditions, names, quantity
from fleetqueue.api.objects import annotations_of, dig, is_deleting, key_of, labels_of
from fleetqueue.api.resources import NODE, POD
from tests.simulation.objects import has_ended


class KubeScheduler:
    def __init__(self, server, later, random):
        self.objects_to = lambda pod: None
        """A test's own reason why a pod fits nowhere."""
        self.avoided = set()
        """Nodes that score lowest."""
        self._server, self._later, self._random = server, later, random
        self._pending, self._is_due = set(), False
        for resource in (NODE, POD):
            server.storage.watchers[resource].append(self._changed)

    def bound_at_once(self, spec, number):
        nodes = self._server.list(NODE)
        if any(map(_allocatable, nodes)) or spec.get("schedulingGates"):
            return spec
        usable = [key_of(node) for node in nodes if not dig(node, "spec", "unschedulable")]
        return spec | {"nodeName": usable[number % len(usable)]}

    def _changed(self, change):
        if change.resource == POD:
            self._pending.discard(key_of(change.old or change.new))
            if change.new and not (change.new["spec"].get("nodeName") or has_ended(change.new)):
                self._pending.add(key_of(change.new))
        self.retry()

    def retry(self):
        if self._pending and not self._is_due:
            self._is_due = True
            self._later(self._schedule)

    def _schedule(self):
        self._is_due = False
        used = defaultdict(Counter)
        for pod in self._server.list(POD):
            if not has_ended(pod):
                used[pod["spec"].get("nodeName")].update(requests_of(pod))
        for key in self._random.sample(sorted(self._pending), len(self._pending)):
            pod = self._server.get(POD, key)
            if not (pod is None or is_deleting(pod) or pod["spec"].get("schedulingGates")):
                self._bind(pod, used)

    def _is_unlimited(self, pod):
        """True for one that would have been bound at once, but for its gate."""
        return (
            names.SLICE_NAME_ANNOTATION in annotations_of(pod) and "nodeSelector" not in pod["spec"]
        )

    def _bind(self, pod, used):
        nodes = self._server.list(NODE)
        if any(map(_allocatable, nodes)) or not self._is_unlimited(pod):
            nodes = [node for node in nodes if _fits(pod, node, used[key_of(node)])]
        if (objection := self.objects_to(pod)) or not nodes:
            condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            condition["message"] = objection or "no node is available"
            if dig(conditions.find(pod, "PodScheduled"), "message") != condition["message"]:
                status = pod["status"] | {"conditions": [condition]}
                self._server.update(POD, pod | {"status": status}, "/status")
            return
        self._random.shuffle(nodes)
        name = min(map(key_of, nodes), key=lambda n: (n in self.avoided, used[n]["pods"]))
        used[name].update(requests_of(pod))
        pod = self._server.update(POD, pod | {"spec": pod["spec"] | {"nodeName": name}})
        if conditions.find(pod, "PodScheduled"):
            self._server.update(POD, pod | {"status": {"phase": "Pending"}}, "/status")


def requests_of(pod):
    total = Counter(pods=1)
    for container in pod["spec"]["containers"]:
        stated = container.get("resources") or {}
        amounts = stated.get("limits", {}) | stated.get("requests", {})
        total.update({name: quantity.parse(amount) for name, amount in amounts.items()})
    return total


def _allocatable(node):
    return dig(node, "status", "allocatable") or {}


def _fits(pod, node, used):
    spec, has = pod["spec"], _allocatable(node)
    tolerated = {toleration.get("key") for toleration in spec.get("tolerations", ())}
    return (
        conditions.is_true(node, "Ready")
        and not node["spec"].get("unschedulable")
        and all(taint["key"] in tolerated for taint in node["spec"].get("taints", ()))
        and spec.get("nodeSelector", {}).items() <= labels_of(node).items()
        and all(used[r] + n <= quantity.parse(has.get(r, 0)) for r, n in requests_of(pod).items())
    )
