"""A manager and its workers, with real operators, on virtual time.

    with Fleet({"east": 4, "west": 4}) as fleet:
        fleet.submit("train", gpus=2, pods=2, annotations=on_worker_lost("Requeue"))
        fleet.settle()
        [worker] = fleet.running_on("train")
        fleet.link(worker).cut()
        fleet.advance(1000)
        assert fleet.running_on("train") == ["east", "west"]

Nothing happens between calls. Each call that lets time pass raises if one of `rules.py` is broken,
or an operator logs an error.
"""

import asyncio
import itertools
import random
import re
from collections import Counter
from contextlib import ExitStack

from fleetqueue.api import conditions, names
from fleetqueue.api.config import Configuration
from fleetqueue.api.objects import is_deleting, key_of
from fleetqueue.api.resources import LEASE, MULTIKUEUE_CLUSTER, WORKLOAD
from tests.apiserver.kinds import JOB
from tests.simulation import manifests
from tests.simulation.cluster import Cluster
from tests.simulation.history import History
from tests.simulation.rules import SUBMISSION, Rules
from tests.simulation.virtual_time import VirtualTime

QUIET_SECONDS = 3
TIMEOUT = 900
CONFIG = {"integrations": {"frameworks": ["batch/job"]}, "leaderElection": {"leaderElect": False}}


class Fleet:
    def __init__(self, workers, quotas=None, *, config=None, queue_specs=None, skews=None, seed=0):
        """`workers` are the GPUs of each one's ClusterQueue "gpus", by its name.

        `quotas` are those of the manager's ClusterQueues, which form a cohort. Each has a
        LocalQueue of its name on every cluster. `queue_specs` add to the ClusterQueues, and `skews`
        put clocks wrong, both by the name of the cluster.
        """
        self.seed, self.random, self.time = seed, random.Random(seed), VirtualTime()
        self.quotas = quotas or {"team": sum(workers.values())}
        self.faults = Counter()
        self.clusters = {}
        configuration = Configuration.model_validate(CONFIG | (config or {}))
        for name in ("hub", *workers):
            self.clusters[name] = Cluster(self, name, configuration, (skews or {}).get(name, 0))
        self.manager, *self.workers = self.clusters.values()
        self._create_queues(workers, queue_specs or {})
        self.history, self.rules = History(self), Rules(self)
        self._submissions = itertools.count()
        self._exits = ExitStack()

    def __enter__(self):
        self._exits.callback(random.setstate, random.getstate())
        random.seed(self.seed)  # for the product's jitter
        self._exits.enter_context(self.history.taking_logs())
        self._exits.callback(self._stop)
        with self._exits:
            for cluster in self.clusters.values():
                cluster.start_operator()
            self.settle()
            self._exits = self._exits.pop_all()
        return self

    def __exit__(self, kind, error, _):
        if error:
            print(self.history)
        self._exits.close()

    def __getitem__(self, name):
        return self.clusters[name]

    def advance(self, seconds):
        self.time.run(asyncio.sleep(seconds))

    def settle(self):
        """Until only Leases have been written for a moment, and no pod is terminating."""
        deadline = self.time.now + TIMEOUT
        while True:
            self.advance(1)
            pods = (pod for cluster in self.clusters.values() for pod in cluster.pods())
            is_quiet = self.time.now - self.history.last_write(but=LEASE) >= QUIET_SECONDS
            if is_quiet and not any(map(is_deleting, pods)):
                return
            assert self.time.now < deadline, "the fleet never comes to rest"

    def wait_until(self, holds, within, step=0.1):
        """Returns how long that took. It looks once in each `step`."""
        start = self.time.now
        while not holds():
            assert self.time.now < start + within, f"it has not happened in {within} s"
            self.advance(step)
        return self.time.now - start

    def submit(self, name, *, on="hub", queue=None, priority=None, labels=None, **job):
        """Through the webhook, so it raises Refused while the operator is down."""
        labels = {
            names.QUEUE_LABEL: queue or next(iter(self.quotas)),
            SUBMISSION: str(next(self._submissions)),
            **({names.PRIORITY_CLASS_LABEL: priority} if priority else {}),
            **(labels or {}),
        }
        cluster = self[on]
        job = cluster.server.decoded(JOB, manifests.job(name, labels=labels, **job))
        return cluster.server.create(JOB, self.time.run(cluster.routes.admit(JOB, job)))

    def running_on(self, job):
        return [name for name, cluster in self.clusters.items() if cluster.pods(job)]

    def end_pods(self, job, phase="Succeeded", *, on=None, count=None):
        cluster = self[on or self.running_on(job)[0]]
        for pod in [pod for pod in cluster.pods(job) if not is_deleting(pod)][:count]:
            cluster.kubelets.end(pod, phase)

    def link(self, worker):
        """The manager's way to it."""
        return self.manager.link_to(worker)

    def evacuate(self, worker, *, undo=False):
        value = str(not undo).lower()
        self.manager.annotate(MULTIKUEUE_CLUSTER, worker, names.OUT_OF_SERVICE_ANNOTATION, value)

    def drain(self, name, *, undo=False):
        """A worker, or a node such as "east-1"."""
        cluster, resource = self.rules.drainables[name]
        cluster.annotate(
            resource, name, names.DRAIN_ANNOTATION, "Idle" if undo else "DrainRequired"
        )

    def restore_without(self, job):
        """As if the manager were restored from a backup made before this job was submitted."""
        manager, storage = self.manager, self.manager.server.storage
        manager.kill_operator()
        self.rules.forgotten(manager.job(job))
        storage.remove(WORKLOAD, key_of(manager.workload(job)))
        storage.remove(JOB, key_of(manager.job(job)))
        manager.start_operator()

    def confirm_sweep(self, worker):
        """Runs the command that a paused sweep asks for. False if none does."""
        cluster = self.manager.get(MULTIKUEUE_CLUSTER, worker)
        if pause := conditions.find_true(cluster, "SweepPaused"):
            annotation, token = re.search(r"(\S+)=(\w+)$", pause["message"]).groups()
            self.manager.annotate(MULTIKUEUE_CLUSTER, worker, annotation, token)
        return bool(pause)

    def fired(self, fault, times=1):
        if times:
            self.faults[fault] += 1
            self.history.note("-", fault)

    def _create_queues(self, workers, specs):
        self.manager.create(*manifests.multikueue(workers))
        checks = {"admissionChecks": [{"name": manifests.CHECK}]}
        spec = {"cohortName": "all", "admissionChecksStrategy": checks} | specs.get("hub", {})
        for name, gpus in self.quotas.items():
            self.manager.create(
                manifests.cluster_queue(name, gpus, **spec), manifests.local_queue(name, name)
            )
        for name, gpus in workers.items():
            self[name].create(
                manifests.cluster_queue("gpus", gpus, **specs.get(name, {})),
                *(manifests.local_queue(queue, "gpus") for queue in self.quotas),
            )

    def _stop(self):
        for cluster in self.clusters.values():
            cluster.kill_operator()
            cluster.start_operator = lambda: None
        self.time.close()
