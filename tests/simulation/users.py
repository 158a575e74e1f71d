"""What people do meanwhile. Each act returns whether it found something to act on."""

import itertools

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import annotations_of, is_deleting, key_of, labels_of
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, WORKLOAD
from tests.apiserver.errors import Refused
from tests.apiserver.kinds import JOB
from tests.simulation import manifests, objects
from tests.simulation.layout import GC_INTERVAL

JOB_NAMES = [f"job-{number}" for number in range(14)]
"""Few, so that a deleted job is often followed by a namesake."""
SIZES = [(1, 1), (1, 1), (2, 1), (1, 2), (1, 3), (2, 2), (4, 1), (1, 4), (5, 1)]
"""GPUs for each pod, and pods."""


class Users:
    def __init__(self, fleet, layout):
        self._fleet, self._layout, self._random = fleet, layout, fleet.random
        self._manager = fleet.manager
        self._count = itertools.count()

    def submit(self):
        random, annotations = self._random, {}
        if random.random() < 0.2:
            annotations |= manifests.pinned_to(self._worker().name)
        if random.random() < 0.1 and self._layout.best_fit:
            annotations[names.AVOID_ANNOTATION] = f"{names.PRIORITY_CLASS_LABEL}=low"
        policies = [None, "Requeue", "Fence", "Fence", "Wait"]
        if policy := "Wait" if self._layout.waits else random.choice(policies):
            annotations |= manifests.on_worker_lost(policy)
        return self._submit(self._free_name(), *random.choice(SIZES), annotations=annotations)

    def submit_on_a_worker(self):
        name = f"local-{next(self._count)}"
        return self._submit(name, 1, self._random.choice([1, 2]), on=self._worker().name)

    def take_a_name_on_a_worker(self):
        worker, name = self._worker(), self._random.choice(JOB_NAMES)
        if is_free := worker.job(name) is None:
            worker.create(manifests.job(name, suspend=True))
        return is_free

    def give_names_back(self):
        for worker in self._fleet.workers:
            for job in worker.list(JOB):
                if not labels_of(job):
                    worker.delete(JOB, key_of(job))

    def finish_a_job(self):
        return self._end_pods("Succeeded", None)

    def finish_a_pod(self):
        return self._end_pods("Succeeded", 1)

    def fail_a_pod(self):
        return self._end_pods("Failed", 1)

    def delete_a_job(self):
        if job := self._any(self._manager.list(JOB)):
            self._manager.delete(
                JOB, key_of(job), self._random.choice(["Background", "Foreground"])
            )
        return job

    def delete_a_remote_job(self):
        running = [
            (w, job) for w, job in self._running(self._fleet.workers) if objects.is_ours(job)
        ]
        if found := self._any(running):
            found[0].delete(JOB, key_of(found[1]), "Foreground")
        return found

    def change_a_priority(self):
        labels = {names.PRIORITY_CLASS_LABEL: self._priority()}
        if job := self._any(self._manager.list(JOB)):
            self._manager.edit(JOB, key_of(job), lambda job: labels_of(job).update(labels))
        return job

    def switch_a_workload_off_or_on(self):
        if workload := self._any(self._manager.list(WORKLOAD)):
            active = not workload["spec"]["active"]
            self._manager.edit(
                WORKLOAD, key_of(workload), lambda w: w["spec"].update(active=active)
            )
        return workload

    def drain_a_worker_or_stop(self):
        return self._toggle_drain(self._worker().name)

    def drain_a_node_or_stop(self):
        return self._toggle_drain(f"{self._worker().name}-{self._random.choice([1, 2])}")

    def evacuate_a_lost_worker(self):
        if worker := self._any(w for w in self._fleet.workers if self._fleet.link(w.name).is_cut):
            self._fleet.evacuate(worker.name)
        return worker

    def undo_evacuations(self):
        for cluster in self._manager.list(MULTIKUEUE_CLUSTER):
            if names.OUT_OF_SERVICE_ANNOTATION in annotations_of(cluster):
                self._fleet.evacuate(key_of(cluster), undo=True)

    def restore_an_old_backup(self):
        """It lacks a job that has been running undisturbed, which leaves an orphan."""
        if job := self._any(filter(self._is_undisturbed, self._manager.list(JOB))):
            self._fleet.restore_without(job["metadata"]["name"])
            if self._random.random() < 0.5:
                self._fleet.advance(self._random.choice([1, 20]))
                self._submit_again(job)
            else:
                self._fleet.advance(self._random.choice([0, 2.5 * GC_INTERVAL]))
        return job

    def confirm_sweeps(self):
        return sum(self._fleet.confirm_sweep(worker.name) for worker in self._fleet.workers)

    def _submit_again(self, job):
        [container] = job["spec"]["template"]["spec"]["containers"]
        size = int(container["resources"]["limits"][manifests.GPU]), job["spec"]["parallelism"]
        self._submit(job["metadata"]["name"], *size, annotations=annotations_of(job))

    def _is_undisturbed(self, job):
        workload = self._manager.workload(job["metadata"]["name"])
        return (
            workload
            and objects.shows_pods(job)
            and not (is_deleting(job) or objects.is_finished(workload))
            and not any(
                conditions.is_true(state, "Evicted")
                for state in self._manager.history(WORKLOAD)
                if key_of(state) == key_of(workload)
            )
        )

    def _submit(self, name, gpus, pods, **job):
        queue, retries = self._any(self._layout.quotas), self._random.choice([0, 1])
        job |= {"gpus": gpus, "pods": pods, "backoffLimit": retries}
        try:
            return self._fleet.submit(name, queue=queue, priority=self._priority(), **job)
        except Refused as error:
            if error.code not in (409, 500):  # the name is taken, or the operator is down
                raise
            return None

    def _end_pods(self, phase, count):
        if found := self._any(self._running(self._fleet.workers)):
            worker, job = found
            self._fleet.end_pods(job["metadata"]["name"], phase, on=worker.name, count=count)
        return found

    def _running(self, clusters):
        return [
            (cluster, job)
            for cluster in clusters
            for job in cluster.list(JOB)
            if job["status"].get("active") and not is_deleting(job)
        ]

    def _toggle_drain(self, name):
        cluster, resource = self._fleet.rules.drainables[name]
        asked = annotations_of(cluster.get(resource, name)).get(names.DRAIN_ANNOTATION, "Idle")
        self._fleet.drain(name, undo=asked != "Idle")
        return True

    def _free_name(self):
        free = [name for name in JOB_NAMES if self._manager.job(name) is None]
        return self._random.choice(free or JOB_NAMES)

    def _priority(self):
        return self._random.choice(["low", "mid", "high"])

    def _worker(self):
        return self._random.choice(self._fleet.workers)

    def _any(self, choices):
        choices = list(choices)
        return self._random.choice(choices) if choices else None
