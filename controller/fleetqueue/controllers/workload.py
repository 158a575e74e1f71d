"""Reconciles each Workload together with its job, on this cluster."""

import asyncio
import time
from dataclasses import replace

from fleetqueue.api.actions import BackOff, Update, WakeAt, Warn, Write
from fleetqueue.api.objects import Json, controller_of, join_key, key_of, namespace_of
from fleetqueue.api.versions import spelling
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import writer
from fleetqueue.controllers.scheduler import SchedulingLoop
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.lifecycle import reconcile
from fleetqueue.lifecycle.remaining_pods import PodInfo
from fleetqueue.multikueue import dispatch
from fleetqueue.scheduler.framework import Grant, Verdict, Waiting
from fleetqueue.workload import from_job, model

CONCURRENCY = 16
CACHE_LAG_RETRY = 1.0
KEYS_A_TURN = 5000  # webhooks and the Lease share the event loop


class LifecycleLoop:
    def __init__(self, local: LocalCluster, workers: Workers, scheduling: SchedulingLoop) -> None:
        self.queue = WorkQueue("Workload", self._reconcile, concurrency=CONCURRENCY)
        self._local = local
        self._workers = workers
        self._scheduling = scheduling
        scheduling.on_verdict = self._judged
        workers.listeners.append(self._worker_changed)
        local.workloads.listeners.append(lambda key, *_: self.queue.add(key))
        local.queue_config.listeners.append(self._wake_holders)
        for entry in local.jobs.entries:
            entry.store.listeners.append(self._job_changed)
        local.pods.listeners.append(self._pod_changed)
        local.workload_classes.listeners.append(self._wake_all)
        local.pod_classes.listeners.append(self._wake_jobs)
        local.queue_config.namespaces.listeners.append(self._namespace_changed)

    async def run(self) -> None:
        self._wake_holders()
        for key in self._local.jobs.workload_keys() - self._local.workloads.summaries.keys():
            self.queue.add(key)
        for number, key in enumerate(list(self._local.workloads.summaries)):
            if number % KEYS_A_TURN == 0:
                await asyncio.sleep(0)
            self.queue.add_lazily(key)
        await self.queue.run()

    def _judged(self, key: str) -> None:
        waits = isinstance(self._scheduling.verdict(key), Waiting)
        (self.queue.add_lazily if waits else self.queue.add)(key)

    def _job_changed(self, _: str, *workload_keys: str | None) -> None:
        for key in filter(None, workload_keys):
            self.queue.add(key)

    def _pod_changed(self, _: str, old: PodInfo | None, new: PodInfo | None) -> None:
        # Pods matter only when they leave, so the start of a large job wakes nothing.
        if old and old.workload and (new is None or new._replace(node=old.node) != old):
            self.queue.add(old.workload)

    def _wake_jobs(self, *_: object) -> None:
        for key in self._local.jobs.workload_keys():
            self.queue.add_lazily(key)

    def _wake_all(self, *_: object) -> None:
        for key in self._local.jobs.workload_keys() | self._local.workloads.summaries.keys():
            self.queue.add_lazily(key)

    def _namespace_changed(self, _: str, old: object, new: object) -> None:
        if old != new and self._local.configuration.managed_jobs_namespace_selector:
            self._wake_jobs()

    def _wake_holders(self) -> None:
        for info in self._local.holders():
            self.queue.add(info.key)

    def _worker_changed(self, worker: Worker) -> None:
        for info in self._local.holders():
            if info.winner == worker.name or info.winner not in self._workers.members:
                self.queue.add(info.key)

    async def _reconcile(self, key: str) -> None:
        stored = self._local.workloads.get(key)
        if stored and (cause := self._local.hides_job_of(key)):
            await writer.warn(
                self._local.client, Warn(stored, "JobUnreadable", f"It waits: {cause}")
            )
            return
        if stored and (completed := spelling.completed(stored)):
            await self._write(Update(completed), None)
            return
        situation = await self._gather(key, stored and spelling.current(stored))
        now, job = time.time(), situation.job
        # A job that needs no Workload yet is not in the situation, but may need upkeep.
        jobs = (
            [job, *situation.strays]
            if job
            else self._local.jobs.of(key, situation.workload, situation.queue_config)
        )
        actions = list(self._local.jobs.upkeep(key, jobs, situation.workload, now))
        if not any(isinstance(action, Write) for action in actions):
            actions += reconcile.decide(situation, now)
        for action in actions:
            match action:
                case WakeAt():
                    self.queue.add_after(key, action.time - now)
                case Warn():
                    await writer.warn(self._local.client, action)
                case BackOff(name, message):
                    if worker := self._workers.members.get(name):
                        worker.back_off(key, message)
                case _:
                    await self._write(action, job)

    async def _write(self, action: Write, job: Job | None) -> None:
        action = replace(action, obj=spelling.both(action.obj))
        try:
            for write in self._local.jobs.writes(action):
                await writer.write(self._local.client, self._local.stores, write)
        except ApiError as error:
            if job and error.code in (400, 403, 422):
                await writer.warn(self._local.client, Warn(job.obj, "WriteRefused", str(error)))
            raise

    async def _gather(self, key: str, workload: Json | None) -> reconcile.Situation:
        local = self._local
        jobs = [
            job
            for job in local.jobs.of(key, workload, local.queue_config.current)
            # A child may inherit the name of its parent's Workload.
            if not (job.prebuilt_workload and await local.jobs.is_child(job.obj, local.client))
        ]
        owner = from_job.owner_uid(workload) if workload else None
        job = next((job for job in jobs if owner in (None, job.uid)), None)
        if job and workload is None and not await self._needs_workload(key, job):
            job, jobs = None, []
        gone = bool(workload and owner and job is None and await self._owner_is_gone(workload))
        verdict = self._scheduling.verdict(key)
        return reconcile.Situation(
            workload,
            job,
            local.queue_config.current,
            self._fleet(key, workload or {}, verdict),
            local.priorities,
            verdict,
            owner_gone=gone,
            strays=[other for other in jobs if other is not job],
            configuration=local.configuration,
            pods=[local.pods.summaries[pod] for pod in local.pods.indexed(key)],
        )

    async def _needs_workload(self, key: str, job: Job) -> bool:
        local = self._local
        if (labels := local.namespace_labels(job)) is None:
            self.queue.add_after(key, CACHE_LAG_RETRY)  # another cache is behind this one
            return False
        if (job.suspended and not job.is_whole) or not local.scope.includes(job, labels):
            return False
        return not await local.jobs.is_child(job.obj, local.client)

    async def _owner_is_gone(self, workload: Json) -> bool:
        """Confirmed by a live read, because finishing a Workload cannot be undone."""
        reference = controller_of(workload)
        if reference is None or model.is_finished(workload):
            return True
        entry = self._local.jobs.entry_for(reference)
        if entry is None:
            return False  # a kind that another controller looks after
        key = join_key(namespace_of(workload), reference["name"])
        obj = await self._local.client.get(entry.kind.resource, key)
        if obj is None or obj["metadata"]["uid"] != reference["uid"]:
            return True
        job = Job(entry.kind, obj)
        # Under another name it gets a second Workload, and this one would keep its quota for ever.
        return not self._local.scope.asks_for_queue(job) or job.workload_key != key_of(workload)

    def _fleet(self, key: str, workload: Json, verdict: Verdict | None) -> dispatch.Fleet:
        queue = model.cluster_queue_of(workload)
        if isinstance(verdict, Grant):
            queue = verdict.fit.admission["clusterQueue"]
        winner = model.winner_of(workload)
        candidates = (
            dispatch.candidates(workload, queue, self._local.queue_config.current) if queue else []
        )
        asked = [winner] if winner and model.is_reserved(workload) else [*candidates, winner]
        views = {name: self._workers.view(name, key) for name in asked if name}
        return dispatch.Fleet(self._local.configuration.multi_kueue, candidates, views)
