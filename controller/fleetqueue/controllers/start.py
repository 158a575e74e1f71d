"""Finds out why the pods of admitted jobs do not run. The Workload's controller acts on that.

It reads only for a job whose status still lacks a pod a few seconds after its start.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from fleetqueue.api import names
from fleetqueue.api.conditions import ADMITTED
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.pod_reader import PodReader
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers.scheduler import SchedulerController
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError
from fleetqueue.kube.controller import Controller, Signal, Watch
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.lifecycle import pending_pods, start
from fleetqueue.lifecycle.pending_pods import Cause, Severity
from fleetqueue.lifecycle.start import Observation, Start
from fleetqueue.scheduler import eligibility
from fleetqueue.scheduler.plugins.failed_start import FailedStart
from fleetqueue.workload.model import AnyWorkload, Workload

# For each cluster. This bounds the load when a whole sweep fails to start.
CONCURRENCY = 2
GATHER_SECONDS = 2.0


class Starts:
    """The observations of all clusters' controllers."""

    def __init__(
        self, local: LocalCluster, workers: Workers, scheduler: SchedulerController
    ) -> None:
        self.local, self.workers, self.scheduler = local, workers, scheduler
        self.observed = Signal[[str]]()
        self.by_cluster: dict[str | None, dict[str, Observation]] = {}

    def of(self, workload: Workload | None) -> Start:
        if workload is None:
            return Start()
        seen = self.by_cluster.get(workload.winner, {}).get(workload.key)
        if seen is None or seen.read_at is None or seen.attempt != workload.attempt:
            return Start()
        return Start(seen, self._other_workers(workload) if seen.failed_for else ())

    def _other_workers(self, workload: Workload) -> list[str]:
        if not (workload.winner and workload.cluster_queue):
            return []
        listed = self.local.queue_config.current.workers_of(workload.cluster_queue)
        statuses = {name: self.workers.status(name) for name in listed if name != workload.winner}
        refusals = eligibility.refusals(workload, statuses)
        return [
            name
            for name in statuses
            if name not in refusals or refusals[name].plugin == FailedStart.__name__
            if self.scheduler.could_ever_take(workload.key, name)
        ]


class StartController(Controller):
    """For the jobs on one worker or, without a `worker`, on this cluster."""

    def __init__(self, starts: Starts, worker: Worker | None = None) -> None:
        self._name = worker.name if worker else None
        where = f'On worker "{self._name}", the' if worker else "The"
        self.queue = WorkQueue(
            f"{where} start of Workload", self.reconcile, concurrency=CONCURRENCY, kind="Workload"
        )
        self._starts, self._local, self._worker = starts, starts.local, worker
        self._seen = starts.by_cluster[self._name] = {}
        self._running: dict[str, str] = {}  # the attempts that have had all their pods

    def watches(self) -> list[Watch[Any]]:
        local, watch = self._local, partial(Watch, after=GATHER_SECONDS)
        if worker := self._worker:
            return [
                watch(worker.local_workloads, self._if_here),
                watch(worker.remote_changes, self._if_here),
            ]
        jobs = [watch(entry.store, self._job_changed) for entry in local.jobs.entries]
        return [watch(local.workloads, self._if_here), *jobs]

    async def start(self, group: asyncio.TaskGroup) -> None:
        for info in self._local.holders():
            for key in self._if_here(info.key):
                self.queue.add_lazily(key)

    def _if_here(self, key: str, *_: object) -> Iterable[str]:
        info = self._local.workloads.summaries.get(key)
        held = info.reservation if info and info.winner == self._name else None
        if held and held.admitted and not held.stopping:
            return (key,)
        self._seen.pop(key, None)
        self._running.pop(key, None)
        return ()

    def _job_changed(self, _: str, old: str | None, new: str | None) -> Iterable[str]:
        return self._if_here(new) if new else ()

    async def reconcile(self, key: str) -> None:
        workload = self._local.workload(key) if self._if_here(key) else None
        found = self._locate(workload) if workload else None
        if workload is None or found is None or found[0].suspended or found[0].decided:
            self._seen.pop(key, None)
            return
        (job, there), now = found, self._local.clock.now()
        if job.pods_running:
            self._seen.pop(key, None)
            self._running[key] = workload.attempt
            return
        seen = self._seen.get(key)
        if seen is None or seen.attempt != workload.attempt:
            seen = self._seen[key] = Observation(workload.attempt, now)
        if now >= seen.next_read:
            has_run = self._running.get(key) == workload.attempt
            if has_run or start.has_been_running(workload, there, now):
                seen = replace(seen, has_worked=True)
            seen = await self._read(seen, job, there)
            if key not in self._seen:
                return  # it has ended meanwhile
            self._seen[key] = seen
            self._starts.observed.emit(key)
        self.queue.add_after(key, seen.next_read - self._local.clock.now())

    def _locate(self, workload: Workload) -> tuple[Job, AnyWorkload] | None:
        """The job that has the pods, and its Workload on their cluster."""
        if self._worker:
            view = self._worker.view(workload.key)
            copy = view.current_copy(workload)
            usable = copy and copy.may_run and view.job_is_credible
            return (view.job, copy) if view.job and copy and usable else None
        if workload.is_copy and names.ATTEMPT_ANNOTATION in workload.annotations:
            return None  # its manager runs fleetqueue, and looks after it
        jobs = self._local.jobs.of(workload.key, workload, self._local.queue_config.current)
        job = next((job for job in jobs if job.uid == workload.owner_uid), None)
        return (job, workload) if job and not job.delegated else None

    async def _read(self, seen: Observation, job: Job, there: AnyWorkload) -> Observation:
        cluster, clock = self._worker or self._local, self._local.clock
        reader = PodReader(cluster.client, cluster.jobs, job, there)
        try:
            pods = await reader.pods(clock.now(), succeeded=not seen.has_worked)
            evidence = await reader.evidence(pods, partial(self._is_fixed, there))
        except ApiError as error:
            if error.code != 403:
                raise
            message = f"Its pods are not all ready, and cannot be examined: {error}"
            cause = Cause(Severity.NORMAL, "Forbidden", message)
            return replace(seen, is_idle=False).after_reading(cause, clock.now())
        if start.shows_work(pods, there.since(ADMITTED)):
            seen = replace(seen, has_worked=True)
        seen = replace(seen, is_idle=all(pod.phase != "Running" for pod in pods))
        return seen.after_reading(pending_pods.diagnose(evidence), clock.now())

    def _is_fixed(self, there: AnyWorkload, pod_set: str) -> bool | None:
        assignments = there.status["admission"]["podSetAssignments"]
        own = [each for each in assignments if each["name"] == pod_set] or assignments
        flavors = {flavor for each in own for flavor in (each.get("flavors") or {}).values()}
        answers = {self._starts.scheduler.is_fixed(flavor, self._name) for flavor in flavors}
        return False if False in answers else True if answers == {True} else None
