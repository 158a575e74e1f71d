"""What people do meanwhile. Each act returns whether it found something to act on."""

import itertools
from dataclasses import replace

from fleetqueue.api import names
from fleetqueue.api.actions import Create, Delete, Update
from fleetqueue.api.objects import clone, labels_of
from tests.builders import a_template
from tests.simulation.cluster import BATCH
from tests.simulation.link import is_ours

IDENTITY = "example.com/submission"
"""A label that tells apart jobs of one name, and travels to the worker."""


class Users:
    def __init__(self, simulation):
        self._simulation, self._random = simulation, simulation.random
        self._hub, self._layout = simulation.hub, simulation.layout
        self._count = itertools.count()

    def submit(self):
        """Names are few, so that a deleted job is often followed by a namesake."""
        random, key = self._random, f"ml/job-{self._random.randrange(12)}"
        wishes = {}
        if random.random() < 0.2:
            pin = random.choice(self._layout.workers)
            wishes[names.CLUSTERS_ANNOTATION] = f"{names.NAME_LABEL}={pin}"
        if random.random() < 0.1 and self._layout.best_fit:
            wishes[names.AVOID_ANNOTATION] = f"{names.PRIORITY_CLASS_LABEL}=low"
        job = self._job(key, random.choice([1, 1, 2, 2, 4, 4, 5]), wishes)
        return key not in self._hub.jobs and self._hub.apply(Create(job))

    def submit_urgently(self):
        job = self._job("ml/urgent", self._random.choice([2, 4]), {})
        job["metadata"]["labels"][names.PRIORITY_CLASS_LABEL] = "top"
        return self._hub.apply(Create(job))

    def submit_on_a_worker(self):
        job = self._job(f"ml/local-{next(self._count)}", self._random.choice([1, 2]), {})
        return self._worker().apply(Create(job))

    def take_a_name_on_a_worker(self):
        worker, key = self._worker(), f"ml/job-{self._random.randrange(12)}"
        job = BATCH.resource.new(key, spec={"suspend": True, "template": a_template()})
        return key not in worker.jobs and worker.apply(Create(job))

    def give_names_back(self):
        for worker in self._simulation.workers.values():
            for job in [job for job in worker.jobs.values() if not labels_of(job)]:
                worker.apply(Delete(job))

    def delete_a_job(self):
        if job := self._any(self._hub.jobs.values()):
            self._hub.apply(Delete(job, self._random.choice(["Background", "Foreground"])))
        return job

    def delete_a_remote_job(self):
        worker = self._worker()
        if job := self._any(j for j in worker.jobs.values() if is_ours(j) and BATCH.has_pods(j)):
            worker.apply(Delete(job, "Foreground"))
        return job

    def change_a_priority(self):
        if job := self._any(self._hub.jobs.values()):
            job["metadata"]["labels"][names.PRIORITY_CLASS_LABEL] = self._priority()
            self._hub.apply(Update(job))
        return job

    def switch_a_workload_off_or_on(self):
        if workload := self._any(self._hub.workloads.values()):
            workload["spec"]["active"] = not workload["spec"].get("active", True)
            self._hub.apply(Update(workload))
        return workload

    def cordon_or_uncordon(self):
        name, clusters = self._worker().name, self._hub.queue_config.clusters
        member = replace(clusters[name], draining=not clusters[name].draining)
        self._hub.queue_config = replace(self._hub.queue_config, clusters=clusters | {name: member})
        self._simulation.processes["hub"].configure()
        return True

    def _job(self, key, gpus, annotations):
        labels = {
            names.QUEUE_LABEL: self._random.choice(list(self._layout.quotas)),
            names.PRIORITY_CLASS_LABEL: self._priority(),
            IDENTITY: str(next(self._count)),
        }
        metadata = {"labels": labels, "annotations": annotations}
        return BATCH.resource.new(key, metadata=metadata, spec={"template": a_template(gpus)})

    def _priority(self):
        return self._random.choice(["low", "mid", "high"])

    def _worker(self):
        return self._simulation.workers[self._random.choice(self._layout.workers)]

    def _any(self, objects):
        objects = list(objects)
        return clone(self._random.choice(objects)) if objects else None
