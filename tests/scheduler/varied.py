"""Fleets whose workers differ, with jobs that differ in size, labels, priority and queue."""

import json
from random import Random

from fleetqueue.api.models.nodes import NodeSummary
from fleetqueue.api.models.queues import LocalQueueSpec
from fleetqueue.nodes import summary
from fleetqueue.nodes.cache import NodeCache
from fleetqueue.nodes.model import NodeInfo, PodInfo
from fleetqueue.scheduler.plan import Grant
from fleetqueue.scheduler.worker_nodes import WorkerNodes
from tests.scheduler.world import GPU, World, queue_config

TEAMS = ("vision", "speech", "nlp", "robots", "search")
GIB = 1 << 30


def queue(gpus, **spec):
    """`gpus` is a number for each flavor. Each GPU comes with 8 CPUs and 64 GiB."""
    flavors = [
        {
            "name": flavor,
            "resources": [
                {"name": name, "nominalQuota": count * each}
                for name, each in {GPU: 1, "cpu": 8, "memory": 64 * GIB}.items()
            ],
        }
        for flavor, count in gpus.items()
    ]
    groups = [{"coveredResources": [GPU, "cpu", "memory"], "flavors": flavors}]
    return {"namespaceSelector": {}, "resourceGroups": groups, **spec}


def a_job(random: Random):
    """Options for `World.submit`. Hardly two ask for the same."""
    gpus, pods = random.choice((1, 1, 2, 2, 4, 8)), random.choice((1, 1, 1, 2))
    cpu, memory = (gpus * random.randrange(*span) for span in ((2000, 8000), (8192, 65536)))
    limits = {GPU: gpus, "cpu": f"{cpu}m", "memory": f"{memory}Mi"}
    return {
        "pod": {"containers": [{"resources": {"limits": limits}}]},
        "sets": [{"count": pods}],
        "priority": random.randrange(3),
        "queue": random.choice(TEAMS),
        "labels": json.dumps({"app": "train", "run": str(random.getrandbits(32))}),
    }


class VariedFleet(World):
    """The teams share `quota` in a cohort. Each worker has one ClusterQueue for them all."""

    def __init__(self, quota, workers, on_manager=None, strategy="Pack"):
        each = {flavor: gpus // len(TEAMS) for flavor, gpus in quota.items()}
        teams = {name: queue(each, cohortName="all", **on_manager or {}) for name in TEAMS}
        super().__init__(teams, dict.fromkeys(workers), strategy)
        for name, spec in workers.items():
            self.set_queues(name, {"q": spec})

    def set_queues(self, worker, queues, **parts):
        feeders = {f"ml/{team}": LocalQueueSpec(clusterQueue="q") for team in TEAMS}
        config = queue_config(queues, local_queues=feeders, **parts)
        self.worker(worker, queue_config=config, flavors=config.flavor_resources)

    def give_nodes(self, worker, count, node_of=None, fixed=True):
        """A pool of nodes with 8 GPUs. `node_of` places running jobs of one pod."""
        cache, has = NodeCache(), {GPU: 8, "cpu": 64_000, "memory": 512 * GIB, "pods": 110}
        for number in range(count):
            cache.inventory.set(f"n{number}", NodeInfo({}, (), has, has, ""))
        placed = {f"ml/{name}": self.infos[name] for name in node_of or ()}
        for key, info in placed.items():
            gpus = {GPU: sum(info.reservation.usage.values())}
            cache.observe(None, PodInfo(key, "", key, "main", node_of[key[3:]], None, gpus))
        content = summary.summarize(cache, summary.classify(cache.inventory, ()), placed, (), 0)
        pools = {"fixedFlavors": list(self.worker_configs[worker].flavors) if fixed else []}
        published = NodeSummary.model_validate(content | pools)
        self.scheduler.observe_summary(worker, WorkerNodes(published, str))

    def enqueue(self, name, **options):
        """Submit a job, and do not run the scheduler yet."""
        self._set(name, self.new(name, **options))

    def start_granted(self):
        """Returns those that were started, and the others whose verdict is new."""
        started, told = [], set()
        while self.run().news:
            news, self.news = dict.fromkeys(self.news), []
            for name in news:
                if isinstance(self.verdict(name), Grant):
                    started.append(name)
                    self.start(name)
                else:
                    told.add(name)
        return started, told.difference(started)
