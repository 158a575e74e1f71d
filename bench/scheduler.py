"""The pure scheduler under a large backlog. No API server is involved.

Every queue has GPUs and CPUs in one flavor, and a backlog in three priorities. Its jobs have five
sizes or, in a second run, each asks for its own amount of CPU. Ten queues form a cohort, and ten
cohorts a department. Times are CPU time of this process.
"""

import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from random import Random

from fleetqueue.api import names
from fleetqueue.api.config.queueing import Queueing
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.models.queues import LocalQueueSpec
from fleetqueue.cli import COLLECTOR_THRESHOLD
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.objects import Cohort, Queue
from fleetqueue.scheduler import summary
from fleetqueue.scheduler.plan import Grant
from fleetqueue.scheduler.scheduler import Scheduler
from fleetqueue.workload.info import QuotaReservation, WorkloadInfo

GPU = "nvidia.com/gpu"
SIZES = ((100, 5_000), (1_000, 50_000))
POLICIES = ("none", "preemption", "fair sharing")
SHAPES = (1, 2, 3, 4, 8)
GPUS_A_QUEUE = 64
FINISHES = 100


def a_queue_config(queues: int, policy: str) -> QueueConfig:
    preempts = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    quotas = [{"name": GPU, "nominalQuota": GPUS_A_QUEUE}, {"name": "cpu", "nominalQuota": 1000}]
    group = {"coveredResources": [GPU, "cpu"], "flavors": [{"name": "a100", "resources": quotas}]}
    spec = {"namespaceSelector": {}, "resourceGroups": [group]}
    spec["preemption"] = {} if policy == "none" else preempts
    strategies = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
    fair = {"fairSharing": {"preemptionStrategies": strategies}} if policy == "fair sharing" else {}
    return QueueConfig(
        cluster_queues={
            f"q{n}": Queue.of({"metadata": {}, "spec": spec | {"cohortName": f"c{n // 10}"}})
            for n in range(queues)
        },
        cohorts={
            f"c{n}": Cohort.of({"spec": {"parentName": f"d{n // 10}"}}) for n in range(queues // 10)
        },
        local_queues={f"team{n}/q": LocalQueueSpec(clusterQueue=f"q{n}") for n in range(queues)},
        flavors={"a100": ResourceFlavorSpec()},
        settings=Queueing.model_validate(fair),
    )


def a_workload(number: int, queues: int, random: Random, all_differ: bool = False) -> WorkloadInfo:
    gpus = random.choice(SHAPES)
    cpu = f"{random.randrange(2000 * gpus, 6000 * gpus)}m" if all_differ else 4 * gpus
    pod = {"containers": [{"resources": {"limits": {GPU: gpus, "cpu": cpu}}}]}
    metadata = {"namespace": f"team{random.randrange(queues)}", "name": f"job-{number:06}"}
    metadata |= {"uid": str(number), "creationTimestamp": "2026-01-01T00:00:00Z"}
    metadata["annotations"] = {names.JOB_LABELS_ANNOTATION: f'{{"run": "{number}"}}'}
    pod_sets = [{"name": "main", "count": 1, "template": {"spec": pod}}]
    spec = {"queueName": "q", "priority": random.randrange(3), "podSets": pod_sets}
    return summary.summarize({"metadata": metadata, "spec": spec})


class Driver:
    """Stands in for the operator's loops. Only the time inside the scheduler is counted."""

    def __init__(self) -> None:
        self.scheduler = Scheduler()
        self.infos: dict[str, WorkloadInfo] = {}
        self.spent = self.longest = self.longest_collection = self._collecting = 0.0
        self.admissions = self.evictions = 0

    def timed(self, step: Callable[..., object], *arguments: object) -> object:
        began, self._collecting = time.process_time(), 0.0
        result = step(*arguments)
        took = time.process_time() - began
        self.spent += took
        self.longest = max(self.longest, took - self._collecting)
        self.longest_collection = max(self.longest_collection, self._collecting)
        return result

    def on_collection(self, phase: str, _: object) -> None:
        """Python's collector stops whatever step it falls in, for as long as the heap is large."""
        self._collecting += time.process_time() * (-1 if phase == "start" else 1)

    def observe(self, info: WorkloadInfo) -> None:
        self.infos[info.key] = info
        self.timed(self.scheduler.observe, info.key, info)

    def settle(self) -> float:
        """Run, and show the scheduler its own decisions, until it rests. Returns the time spent."""
        before, changes = self.spent, True
        while changes:
            steps, news = self.scheduler.run(0), set()
            while (keys := self.timed(next, steps, None)) is not None:
                news.update(keys)
            changes = self._write_grants(news) + self._evict()
        return self.spent - before

    def _write_grants(self, keys: set[str]) -> int:
        before = self.admissions
        for key in sorted(keys):
            if isinstance(grant := self.scheduler.verdict(key), Grant):
                reservation = QuotaReservation(
                    grant.assignment.admission["clusterQueue"], grant.assignment.usage, True
                )
                self.observe(replace(self.infos[key], waiting=False, reservation=reservation))
                self.admissions += 1
        return self.admissions - before

    def _evict(self) -> int:
        evictions = self.scheduler.take_evictions()
        for preemptor, victims in evictions.items():
            for victim in victims:
                self.observe(replace(victim.info, waiting=True, reservation=None))
                self.evictions += 1
            self.scheduler.evictions_ended(preemptor, failed=False)
        return len(evictions)


def measure(queues: int, backlog: int, policy: str, all_differ: bool = False) -> dict[str, float]:
    driver = Driver()
    gc.callbacks.append(driver.on_collection)
    try:
        return _figures(driver, queues, backlog, policy, all_differ)
    finally:
        gc.callbacks.remove(driver.on_collection)


def _figures(
    driver: Driver, queues: int, backlog: int, policy: str, all_differ: bool
) -> dict[str, float]:
    random, queue_config = Random(0), a_queue_config(queues, policy)
    infos = [a_workload(number, queues, random, all_differ) for number in range(backlog)]
    for info in infos:
        driver.observe(info)
    gc.collect()
    driver.timed(driver.scheduler.configure, queue_config)
    burst = driver.settle()
    figures = {"admitted": driver.admissions, "admissions/s": driver.admissions / burst}

    running = sorted(key for key, info in driver.infos.items() if info.reservation)
    finishes = []
    for key in random.sample(running, FINISHES):
        before = driver.spent
        del driver.infos[key]
        driver.timed(driver.scheduler.observe, key, None)
        driver.settle()
        finishes.append(driver.spent - before)
    figures["evictions in all"] = driver.evictions
    figures["ms a finishing job"] = 1000 * statistics.mean(finishes)

    edited = {
        **queue_config.cluster_queues,
        "q0": replace(queue_config.cluster_queues["q0"], terminating=True),
    }
    for change, config in {
        "a new namespace": replace(queue_config, namespaces={"new": {}}),
        "a queue edit": replace(queue_config, cluster_queues=edited),
    }.items():
        before = driver.spent
        driver.timed(driver.scheduler.configure, config)
        driver.settle()
        figures[f"ms {change}"] = 1000 * (driver.spent - before)
    figures["ms the longest step"] = 1000 * driver.longest
    figures["ms the longest garbage collection"] = 1000 * driver.longest_collection
    return figures


def main() -> None:
    gc.set_threshold(COLLECTOR_THRESHOLD)
    for all_differ, (queues, backlog), policy in product((False, True), SIZES, POLICIES):
        figures = measure(queues, backlog, policy, all_differ)
        listed = ", ".join(f"{round(value, 1):,g} {name}" for name, value in figures.items())
        jobs = f"{backlog:,} Workloads {'that all differ' if all_differ else 'of five sizes'}"
        print(f"{queues:,} queues, {jobs}, {policy}: {listed}", flush=True)


if __name__ == "__main__":
    main()
