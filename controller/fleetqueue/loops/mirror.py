"""Reconciles the remote objects of each Workload. Every worker has a queue of its own."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.fleet.home import Home
from fleetqueue.fleet.remote import Remote
from fleetqueue.fleet.worker import Worker
from fleetqueue.fleet.workers import Workers
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.loops import luggage, writer
from fleetqueue.loops.sweep import Sweeper
from fleetqueue.policy import fencing, intake, mirror, orphans, provisions
from fleetqueue.policy.actions import (
    Action,
    BackOff,
    Create,
    Delete,
    Update,
    UpdateStatus,
    WakeAt,
    Write,
)
from fleetqueue.policy.catalog import Member
from fleetqueue.policy.workloads import WorkloadInfo

CONCURRENCY = 8


class MirrorLoop:
    def __init__(self, home: Home, workers: Workers, wake_home: Callable[[str], None]) -> None:
        self.queues: dict[str, WorkQueue] = {}
        self._sweepers: dict[str, Sweeper] = {}
        self._home = home
        self._workers = workers
        self._wake_home = wake_home
        self._settings = home.configuration.multi_kueue
        self._placement = home.configuration.fleetqueue.placement
        home.clusters.listeners.append(self._member_changed)
        workers.companions.append(self._serve)
        workers.listeners.append(self._worker_changed)
        home.workloads.listeners.append(self._workload_changed)
        for entry in home.jobs.entries:
            entry.store.listeners.append(self._job_changed)

    async def _serve(self, worker: Worker) -> None:
        name = f'On worker "{worker.name}", Workload'
        queue = WorkQueue(name, partial(self._reconcile, worker), concurrency=CONCURRENCY)
        self.queues[worker.name] = queue
        self._sweepers[worker.name] = sweeper = Sweeper(self._home, worker)
        worker.workloads.listeners.append(self._remote_workload_changed)
        worker.refusal_listeners.append(self._remote_changed)
        for entry in worker.jobs.entries:
            entry.store.listeners.append(partial(self._remote_job_changed, worker))
        async with asyncio.TaskGroup() as group:
            group.create_task(queue.run())
            while interval := self._settings.gc_interval:
                await asyncio.sleep(interval)
                with suppress(KubeError):  # it is tried again next time
                    await sweeper.sweep(interval)
                for key in (
                    worker.keys() - self._home.workloads.summaries.keys()
                ) | sweeper.condemned:
                    queue.add(key)

    def _workload_changed(
        self, key: str, old: WorkloadInfo | None, new: WorkloadInfo | None
    ) -> None:
        for name, sweeper in self._sweepers.items():
            worker = self._workers.members.get(name)
            deleted = old and not (new and new.uid == old.uid)
            if old and deleted and worker and (name in old.workers or worker.has_copy(key)):
                sweeper.departed[key] = old.uid
            if new and not old:  # it may be the heir of one
                for orphan in sweeper.orphaned_at:
                    self.queues[name].add(orphan)
        self._wake(key)

    def _worker_changed(self, worker: Worker) -> None:
        if worker.name not in self._workers.members:
            self.queues.pop(worker.name, None)
            self._sweepers.pop(worker.name, None)
        summaries = self._home.workloads.summaries
        recorded = {key for key, info in summaries.items() if worker.name in info.workers}
        for key in recorded | worker.keys():
            self._wake(key)

    def _member_changed(self, name: str, old: Member | None, new: Member | None) -> None:
        if old != new and (worker := self._workers.members.get(name)):
            self._worker_changed(worker)

    def _job_changed(self, _: str, old: str | None, new: str | None) -> None:
        if key := new or old:
            self._wake(key)

    def _remote_changed(self, key: str) -> None:
        self._wake(key)
        self._wake_home(key)

    def _remote_workload_changed(self, _: str, old: Remote | None, new: Remote | None) -> None:
        for home_key in {remote.info.key for remote in (old, new) if remote and remote.sent_to}:
            self._remote_changed(home_key)

    def _remote_job_changed(
        self, worker: Worker, key: str, old: str | None, new: str | None
    ) -> None:
        # A newer job of the same name may be waiting for this one to go.
        namesakes = (e.store.summaries.get(key) for e in self._home.jobs.entries if not new)
        for workload_key in filter(None, {old, new, *namesakes}):
            self._remote_changed(worker.key_at_home(workload_key))

    def _wake(self, key: str) -> None:
        info = self._home.workloads.summaries.get(key)
        recorded = set(info.workers if info else ())
        for name, queue in self.queues.items():
            worker, sweeper = self._workers.members.get(name), self._sweepers[name]
            if worker and worker.synced:
                noted = any(
                    key in each for each in (worker.refusals, sweeper.departed, sweeper.orphaned_at)
                )
                if name in recorded or noted or worker.has_copy(key) or worker.has_job(key):
                    queue.add(key)

    async def _reconcile(self, worker: Worker, key: str) -> None:
        if not worker.synced:
            return  # nothing is deleted on the word of a stale cache; reconnecting wakes every key
        info = self._home.workloads.summaries.get(key)
        if info is None or not (info.holding or info.waiting):
            worker.refusals.pop(key, None)
        now = time.time()
        situation = self._gather(worker, key)
        for action in self._decide(worker, key, situation, now):
            match action:
                case WakeAt():
                    self.queues[worker.name].add_after(key, action.time - now)
                case BackOff():
                    worker.back_off(key, action.message)
                case Create():
                    await self._create(worker, key, action, situation)
                    self._wake(key)  # a namespace or LocalQueue does not wake it by itself
                case Update() | UpdateStatus() | Delete():
                    await _write(worker, action)

    def _decide(
        self, worker: Worker, key: str, situation: mirror.Mirror, now: float
    ) -> list[Action]:
        sweeper, view = self._sweepers[worker.name], situation.view
        if view.copy is None and view.job is None:
            sweeper.departed.pop(key, None)
        orphaned = orphans.is_orphan(view, situation.workload, sweeper.departed.get(key))
        sweeper.note(key, orphaned=orphaned)
        if not orphaned:
            return mirror.decide(situation, now)
        entry = self._home.jobs.entry_for(view.job.obj) if view.job else None
        namesake = entry.store.summaries.get(key_of(view.job.obj)) if entry and view.job else None
        candidate = self._home.workloads.get(namesake) if namesake else None
        return orphans.decide(view, candidate, condemned=key in sweeper.condemned)

    def _gather(self, worker: Worker, key: str) -> mirror.Mirror:
        workload = self._home.workloads.get(key)
        owner = intake.owner_uid(workload) if workload else None
        job = next((job for job in self._home.jobs.naming(key) if job.uid == owner), None)
        entry = worker.jobs.entry_for(job.obj) if job else None
        if entry and entry.informer.missing:
            entry.informer.recheck()
        namesake = entry.store.summaries.get(key_of(job.obj)) if entry and job else None
        member = self._home.clusters.summaries.get(worker.name)
        rivals = [w for w in self._workers.members.values() if w is not worker and w.synced]
        return mirror.Mirror(
            worker.name,
            self._settings.origin,
            worker.view(key),
            workload,
            job,
            kind_missing=entry.informer.missing if entry else "",
            name_taken=namesake is not None,
            orphan_in_the_way=namesake in self._sweepers[worker.name].orphaned_at,
            fence_seconds=fencing.lease_seconds(self._settings),
            rival_copy=any(rival.has_copy(key) for rival in rivals),
            rival_job=any(rival.has_job(key) for rival in rivals),
            prerequisites=provisions.prerequisites(workload, worker.queues, self._settings.origin)
            if workload and self._placement.create_namespaces
            else (),
            keep_finished_for=0
            if member and member.draining
            else self._placement.keep_finished_for,
        )

    async def _create(
        self, worker: Worker, key: str, action: Create, situation: mirror.Mirror
    ) -> None:
        try:
            if (copy := situation.view.copy) and worker.jobs.entry_for(action.obj):
                await luggage.send(self._home, worker, copy)
            await _write(worker, action)
        except ApiError as error:
            cause = await self._clash(worker, action) if error.code == 409 else str(error)
            if cause is None:
                raise
            worker.back_off(key, cause)

    async def _clash(self, worker: Worker, action: Create) -> str | None:
        """None if the cache is merely behind, as when a reply was lost."""
        obj, key = action.obj, key_of(action.obj)
        entry = worker.jobs.entry_for(obj)
        resource = entry.kind.resource if entry else WORKLOAD
        found = await worker.client.get(resource, key) if resource.describes(obj) else None
        if found is None or worker.owns(found):
            return None
        return (
            f'{resource.kind} "{key}" already exists there and is not ours; rename one of the two'
        )


async def _write(worker: Worker, action: Write) -> None:
    await writer.write(worker.client, (informer.store for informer in worker.informers), action)
