"""Three teams, two GPU types and two workers, with nodes of eight GPUs."""

from fleetqueue.api.objects import labels_of
from fleetqueue.api.resources import CLUSTER_QUEUE, NODE, RESOURCE_FLAVOR
from tests.scenarios.lab import PREEMPTS, Lab, merge, template
from tests.simulation.manifests import GPU
from tests.simulation.manifests import PREEMPTS as OWN

NODES = {"east": {"a100": 2}, "west": {"a100": 1, "h100": 2}}
TEAMS = {"vision": {"a100": 8, "h100": 8}, "nlp": {"a100": 8, "h100": 8}, "speech": {"a100": 8}}


def groups(gpus):
    flavors = [
        {"name": f, "resources": [{"name": GPU, "nominalQuota": n}]} for f, n in gpus.items()
    ]
    return [{"coveredResources": [GPU], "flavors": flavors}]


def pod(gpus, kind=None, **spec):
    return template({GPU: str(gpus)}, **spec, **({"nodeSelector": {"gpu": kind}} if kind else {}))


class GpuLab(Lab):
    """The manager's flavors have no labels, so only their names tie them to the workers'."""

    def __init__(self, nodes=NODES, teams=TEAMS, **options):
        reclaims = {"preemption": OWN | {"reclaimWithinCohort": "Any"}}
        quotas, workers = dict.fromkeys(teams, 0), dict.fromkeys(nodes, 0)
        super().__init__(workers, quotas, on_manager=reclaims, on_workers=PREEMPTS, **options)
        for cluster in self.clusters.values():
            cluster.create(RESOURCE_FLAVOR.new("h100", spec={}))
        for team, gpus in teams.items():
            merge(self.manager, CLUSTER_QUEUE, team, resourceGroups=groups(gpus))
        for name, pools in nodes.items():
            worker, gpus = self[name], {kind: 8 * count for kind, count in pools.items()}
            merge(worker, CLUSTER_QUEUE, "gpus", resourceGroups=groups(gpus))
            for kind, count in pools.items():
                merge(worker, RESOURCE_FLAVOR, kind, nodeLabels={"gpu": kind})
                names = (f"{name}-{kind}-{number + 1}" for number in range(count))
                worker.add_nodes(*names, labels={"gpu": kind})

    def train(self, name, team, gpus, kind=None, **options):
        return self.add(name, queue=team, template=pod(gpus, kind), **options)

    def nodes_of(self, job):
        """None for a pod that has no node."""
        pods = (pod for worker in self.workers for pod in worker.pods(job.name))
        return sorted((pod["spec"].get("nodeName") for pod in pods), key=str)

    def types_of(self, job):
        [worker] = job.runs_on
        return {labels_of(self[worker].get(NODE, name))["gpu"] for name in self.nodes_of(job)}

    def cordon(self, node, cordoned=True):
        merge(self[node.partition("-")[0]], NODE, node, unschedulable=cordoned)
        self.settle()


def group(flavor, quotas):
    resources = [{"name": name, "nominalQuota": amount} for name, amount in quotas.items()]
    return {"coveredResources": list(quotas), "flavors": [{"name": flavor, "resources": resources}]}
