"""The fleet that a seed stands for: its queues, quotas and settings."""

from dataclasses import dataclass

from fleetqueue.api import names, resources
from tests.simulation.fleet import Fleet
from tests.simulation.manifests import PREEMPTS

# The fence's lease is half of it. The other half covers a stalled watch and a pod's grace period.
LOST_TIMEOUT = 120
GC_INTERVAL = 20


@dataclass
class Layout:
    gpus: dict
    quotas: dict
    best_fit: bool
    strategy: str
    strict: bool
    preempting: list
    unreadable: list
    """The workers whose queues the manager may not read."""
    elects: bool
    skews: dict
    waits: bool
    """True if no job leaves a lost worker by itself, as by default."""

    @classmethod
    def drawn(cls, random):
        workers = ["east", "west", "lab"][: random.choice([2, 3])]
        return cls(
            gpus={name: random.choice([2, 4, 4]) for name in workers},
            quotas=random.choice([{"a": 4}, {"a": 8}, {"a": 99}, {"a": 4, "b": 2}]),
            best_fit=random.random() < 0.7,
            strategy=random.choice(["Pack", "Spread"]),
            strict=random.random() < 0.15,
            preempting=[name for name in ("hub", *workers) if random.random() < 0.75],
            unreadable=[name for name in workers if random.random() < 0.1],
            elects=random.random() < 0.25,
            skews={name: random.choice([0, 0, -40, 40]) for name in workers},
            waits=random.random() < 0.2,
        )

    def fleet(self, seed):
        specs = {name: {"preemption": PREEMPTS} for name in self.preempting}
        reclaims = PREEMPTS | {"reclaimWithinCohort": "Any"}
        specs["hub"] = {
            "preemption": reclaims if "hub" in self.preempting else {},
            "queueingStrategy": "StrictFIFO" if self.strict else "BestEffortFIFO",
        }
        config = {
            "multiKueue": {
                "dispatcherName": names.BEST_FIT if self.best_fit else names.ALL_AT_ONCE,
                "workerLostTimeout": f"{LOST_TIMEOUT}s",
                "gcInterval": f"{GC_INTERVAL}s",
            },
            "fleetqueue": {"placement": {"strategy": self.strategy}},
            "leaderElection": {"leaderElect": self.elects},
            # A copy whose manager is cut off times out, and the second time is deactivated.
            "waitForPodsReady": {
                "timeout": "60s",
                "requeuingStrategy": {"backoffLimitCount": 1, "backoffBaseSeconds": 5},
            },
        }
        fleet = Fleet(
            self.gpus, self.quotas, config=config, queue_specs=specs, skews=self.skews, seed=seed
        )
        for name in self.unreadable:
            fleet.link(name).forbidden = {resources.CLUSTER_QUEUE, resources.LOCAL_QUEUE}
        return fleet
