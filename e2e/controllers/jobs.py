"""Submitting a kind's example, and looking at the pods that its controller makes of it."""

import re
from collections import Counter

import pytest

from e2e.controllers import controllers
from e2e.support import manifests
from e2e.support.manifests import GPU, QUEUE_LABEL
from e2e.support.team import Submitted
from e2e.support.waiting import eventually
from fleetqueue.api import quantity
from fleetqueue.api.objects import dig, is_deleting, key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, POD
from fleetqueue.integrations.job import Job
from tests.integrations.samples import SAMPLES

NODES = {"example.com/accelerator": "gpu"}
GPUS = 4
"""A queue's quota. Each example takes at least half of it."""
AMPLE = {"cpu": 100, "memory": "200Gi"}

everywhere = pytest.mark.parametrize("across", [False, True], ids=["here", "fleet"])


def example(kind):
    """As it is in examples/. The test is skipped if the kind's controller is not there."""
    for needed in (kind, "jobset") if kind == "trainjob" else (kind,):
        controllers.OF_KIND[needed].skip_unless_given()
    return SAMPLES[kind].objects[0]


def endless(kind, stops_in=0):
    """The example, with pods that run until they are told to stop, and then take this long."""
    obj = example(kind)
    for pod in pod_specs(obj):
        for container in pod["containers"]:
            if "command" in container:
                container["command"] = ["sleep", "infinity"]
            if stops_in:
                container["lifecycle"] = {"preStop": {"sleep": {"seconds": stops_in}}}
    if kind == "trainjob":
        obj["spec"]["trainer"]["command"] = ["sleep", "infinity"]
    if kind == "rayjob":
        obj["spec"]["entrypoint"] = "sleep infinity"
    return obj


def pod_specs(node):
    if isinstance(node, dict) and "containers" in node:
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from pod_specs(child)


def queues(team, across):
    """Returns the cluster to submit to. Only the first worker has quota."""
    east, preemption = team.workers[0], {"preemption": {"withinClusterQueue": "LowerPriority"}}
    for worker in team.workers:
        team.flavor(worker, nodeLabels=NODES)
    team.fleet(0, 0, on_workers=preemption, **preemption)
    for cluster in (team.manager, east):
        set_gpus(team, cluster, GPUS)
    return team.manager if across else east


def set_gpus(team, cluster, gpus, flavor=None):
    groups = [manifests.resource_group({flavor or team.name: {GPU: gpus, **AMPLE}})]
    cluster.patch(CLUSTER_QUEUE, team.cluster_queue(), {"spec": {"resourceGroups": groups}})


class Example(Submitted):
    """The only job of its kind in the team's namespace."""

    def __init__(self, team, cluster, obj):
        self.sample = SAMPLES[obj["kind"].lower()]
        obj["metadata"]["namespace"] = team.name
        obj["metadata"]["labels"][QUEUE_LABEL] = "q"
        resource = self.sample.kind.resource
        # The webhook must know the queue by now, or it would keep the job on the manager.
        eventually(lambda: team.is_active(cluster))
        cluster.create(resource, obj, fieldValidation="Strict", dryRun="All")
        super().__init__(team, cluster, resource, team.make(cluster, resource, obj))

    def seen(self):
        return Job(self.sample.kind, self.job())

    def pods(self, on):
        """Returns its pods that use a node, or wait for one."""
        return [pod for pod in on.list(POD, self.team.name) if is_alive(pod) and is_ours(pod)]

    def runs(self, on, pods=None):
        """Wait until all its pods run there, and the submitted job shows it."""
        running = ["Running"] * (pods or sum(self.sample.sizes))
        eventually(
            lambda: [p["status"]["phase"] for p in self.pods(on) if not is_deleting(p)], running
        )
        eventually(lambda: self.seen().pods_ready)
        return self

    def end_pod(self, on, pattern, phase):
        """As a kubelet would."""
        pod = next(pod for pod in self.pods(on) if re.search(pattern, pod["metadata"]["name"]))
        on.patch(POD, key_of(pod), {"status": {"phase": phase}}, "/status")

    def ends(self, reason):
        # AppWrapper's controller looks at a running job only once a minute.
        eventually(lambda: (finish := self.state("Finished")) and finish.reason, reason, 120)
        assert self.seen().outcome.succeeded == (reason == "Succeeded")

    def charged(self, on):
        assignments = self.workload(on)["status"]["admission"]["podSetAssignments"]
        return sum((_amounts(each["resourceUsage"]) for each in assignments), Counter())


def is_alive(pod):
    return pod["status"]["phase"] not in ("Succeeded", "Failed")


def is_ours(pod):
    """Tests call their other job "rival"."""
    return not pod["metadata"]["name"].startswith("rival-")


def requested(pods):
    """As kube-scheduler counts pods without sidecars. It shares no code with the operator."""
    total = Counter()
    for spec in (pod["spec"] for pod in pods):
        most = sum(
            (_amounts(dig(c, "resources", "requests")) for c in spec["containers"]), Counter()
        )
        for container in spec.get("initContainers", ()):
            most |= _amounts(dig(container, "resources", "requests"))
        total += most
    return total


def most_gpus_at_once(events):
    """From one cluster's history of pods."""
    alive, most = {}, 0
    for event, pod in events:
        alive[pod["metadata"]["uid"]] = [pod] if event != "DELETED" and is_alive(pod) else []
        most = max(most, sum(requested(each)[GPU] for each in alive.values()))
    return most


def _amounts(stated):
    return Counter({name: quantity.parse(amount) for name, amount in (stated or {}).items()})
