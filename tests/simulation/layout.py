"""The fleet that a seed stands for: its queues, quotas and settings."""

from fleetqueue.api import names
from fleetqueue.api.config import MultiKueue
from fleetqueue.api.models.multikueue import MultiKueueConfigSpec
from fleetqueue.api.models.queues import LocalQueueSpec
from fleetqueue.queues.config import MultiKueueCluster
from tests.builders import FLEET_CHECK, a_check
from tests.scheduler.world import PREEMPTS, queue, queue_config

LOST_TIMEOUT = 20


class Layout:
    def __init__(self, random):
        self.best_fit = random.random() < 0.7
        dispatcher = names.BEST_FIT if self.best_fit else names.ALL_AT_ONCE
        self.settings = MultiKueue.model_validate(
            {"dispatcherName": dispatcher, "workerLostTimeout": f"{LOST_TIMEOUT}s"}
        )
        self.strategy = random.choice(["Pack", "Spread"])
        workers = ["east", "west", "lab"][: random.choice([2, 3])]
        self.gpus = {name: random.choice([2, 4, 4]) for name in workers}
        self.unreadable = {name for name in workers if random.random() < 0.1}
        self.preempting = {name for name in ("hub", *workers) if random.random() < 0.75}
        self.quotas = random.choice([{"a": 4}, {"a": 8}, {"a": 99}, {"a": 4, "b": 2}])
        self.gpus["hub"] = sum(self.quotas.values())
        self.strict = random.random() < 0.15
        self.workers = workers

    def manager_catalog(self):
        reclaims = PREEMPTS | {"reclaimWithinCohort": "Any"}
        spec = {
            "cohortName": "all",
            "admissionChecksStrategy": {"admissionChecks": [{"name": FLEET_CHECK}]},
            "preemption": reclaims if "hub" in self.preempting else {},
            "queueingStrategy": "StrictFIFO" if self.strict else "BestEffortFIFO",
        }
        return queue_config(
            {name: queue(gpus, **spec) for name, gpus in self.quotas.items()},
            checks={FLEET_CHECK: a_check()},
            multikueue_configs={"fleet": MultiKueueConfigSpec(clusters=self.workers)},
            clusters={
                name: MultiKueueCluster(labels={names.NAME_LABEL: name}) for name in self.workers
            },
        )

    def worker_catalog(self, name):
        spec = queue(self.gpus[name], preemption=PREEMPTS if name in self.preempting else {})
        feeders = {f"ml/{local}": LocalQueueSpec(clusterQueue="q") for local in self.quotas}
        return queue_config({"q": spec}, local_queues=feeders)
