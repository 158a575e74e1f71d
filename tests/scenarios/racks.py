"""The simulation's fleet, with racks of nodes and a Topology on each worker."""

from fleetqueue.api import names
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import NODE, POD, RESOURCE_FLAVOR, TOPOLOGY
from tests.scenarios.lab import PREEMPTS, Lab, merge, template
from tests.simulation.manifests import FLAVOR, GPU

HOST = names.HOSTNAME_LABEL
IN_A_RACK = {"required_topology": "rack"}


class Racks(Lab):
    """Each worker has racks of so many nodes of 8 GPUs. The nodes of rack "a" are "a1", "a2"…"""

    def __init__(self, workers, levels=("rack", HOST), **options):
        gpus = {name: 8 * sum(racks.values()) for name, racks in workers.items()}
        super().__init__(gpus, 9999, on_workers=PREEMPTS, **options)
        for name, racks in workers.items():
            spec = {"levels": [{"nodeLabel": level} for level in levels]}
            self[name].create(TOPOLOGY.new("dc", spec=spec))
            merge(self[name], RESOURCE_FLAVOR, FLAVOR, nodeLabels={"gpu": "a"}, topologyName="dc")
            for rack, count in racks.items():
                nodes = (f"{rack}{number + 1}" for number in range(count))
                self[name].add_nodes(*nodes, labels={"gpu": "a", "rack": rack})

    def train(self, name, pods, gpus=8, *, asks=IN_A_RACK, on="east", node=None, **options):
        asked = {names.TOPOLOGY_PREFIX + k.replace("_", "-"): v for k, v in asks.items()}
        made = template({GPU: str(gpus)}, **({"nodeSelector": {HOST: node}} if node else {}))
        made["metadata"] = {"annotations": asked}
        return self.add(name, on=on, pods=pods, template=made, **options)

    def nodes_of(self, job):
        """An empty name stands for a pod that has no node."""
        pods = (pod for worker in self.workers for pod in worker.pods(job.name))
        return sorted(pod["spec"].get("nodeName", "") for pod in pods)

    def lose(self, node, worker="east"):
        """The node is deleted, and its pods are collected."""
        cluster = self[worker]
        cluster.delete(NODE, node)
        for pod in cluster.pods():
            if pod["spec"].get("nodeName") == node:
                cluster.server.delete(POD, key_of(pod), grace=0)
        self.settle()


def east(**racks):
    return {"east": racks}


def domains(job, on=None):
    [assignment] = job.workload(on)["status"]["admission"]["podSetAssignments"]
    return [(*d["values"], d["count"]) for d in assignment["topologyAssignment"]["domains"]]
