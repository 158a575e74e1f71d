"""Reconciles the remote objects of each Workload on one worker, in a queue of its own."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from fleetqueue.api import names
from fleetqueue.api.actions import Action, BackOff, Create, WakeAt, Warn, Write
from fleetqueue.api.objects import Json, annotations_of, key_of
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import writer
from fleetqueue.controllers.multikueue import remote_dependencies, remote_job
from fleetqueue.controllers.multikueue.deleted_workloads import Withdrawals
from fleetqueue.controllers.multikueue.orphan_sweep import Sweeper
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.kube.informer import RECHECK_MISSING_SECONDS
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.multikueue import late_writes, orphans, provisions, sync
from fleetqueue.workload import fencing, from_job

CONCURRENCY = 8


class Lane:
    def __init__(
        self,
        local: LocalCluster,
        workers: Workers,
        worker: Worker,
        wake_home: Callable[[str], None],
    ) -> None:
        name = f'On worker "{worker.name}", Workload'
        self.queue = WorkQueue(name, self._reconcile, concurrency=CONCURRENCY)
        self.worker = worker
        self.sweeper = Sweeper(local, worker)
        self.withdrawals = Withdrawals(local, worker)
        self._local, self._workers, self._wake_home = local, workers, wake_home
        self._settings = local.configuration.multi_kueue
        self._placement = local.configuration.fleetqueue.placement

    def knows_of(self, key: str) -> bool:
        worker, sweeper = self.worker, self.sweeper
        notes = (
            worker.refusals,
            worker.in_doubt,
            worker.unsent,
            worker.former_names,
            self.withdrawals.uids,
            sweeper.orphaned_at,
        )
        return any(key in noted for noted in notes) or worker.has_copy(key) or worker.has_job(key)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.queue.run())
            group.create_task(self.withdrawals.queue.run())
            group.create_task(self._look_for_awaited_kinds())
            while interval := self._settings.gc_interval:
                await asyncio.sleep(interval)
                with suppress(KubeError):  # it is tried again next time
                    await self.sweeper.sweep(interval)
                homeless = self.worker.keys().difference(self._local.workloads.summaries)
                for key in homeless | self.sweeper.condemned:
                    self.queue.add(key)

    async def _look_for_awaited_kinds(self) -> None:
        """A kind that the worker lacks costs requests only while a job of that kind waits."""
        infos = self._local.workloads.summaries
        while True:
            await asyncio.sleep(RECHECK_MISSING_SECONDS)
            for here, there in zip(self._local.jobs.entries, self.worker.jobs.entries, strict=True):
                keys = here.store.summaries.values() if there.informer.missing else ()
                if any(
                    (i := infos.get(k)) and (i.waiting or i.reservation) and not i.winner
                    for k in keys
                ):
                    there.informer.recheck()

    async def _reconcile(self, key: str) -> None:
        if not self.worker.is_current(key):
            return  # nothing is deleted on the word of a stale cache; reconnecting wakes every key
        if key in self.worker.in_doubt:
            await self._settle_doubt(key)
        info = self._local.workloads.summaries.get(key)
        if info is None or not (info.reservation or info.waiting):
            self.worker.refusals.pop(key, None)
        now = time.time()
        situation = self._gather(key)
        for action in self._decide(key, situation, now):
            match action:
                case WakeAt():
                    self.queue.add_after(key, action.time - now)
                case BackOff():
                    self.worker.back_off(key, action.message)
                case Warn():
                    await writer.warn(self._local.client, action)
                case Create():
                    taken = await self._create(key, action, situation.view.copy)
                    self.queue.add(key)  # a namespace or LocalQueue does not wake it by itself
                    if not taken:
                        break
                case _:
                    await self._write(action)

    def _decide(self, key: str, situation: sync.Mirror, now: float) -> list[Action]:
        sweeper, view = self.sweeper, situation.view
        if view.copy is None or view.job:
            self.worker.unsent.pop(key, None)
        if view.copy is None and view.job is None:
            self.withdrawals.forget(key)
        orphaned = orphans.is_orphan(situation, withdrawn=self.withdrawals.covers(key, view.copy))
        sweeper.note(key, orphaned=orphaned)
        if not orphaned:
            return sync.decide(situation, now)
        namesake = self._local.jobs.workload_of(view.job) if view.job else None
        workload = self._local.workloads.get(namesake or "")
        return orphans.decide(situation, workload, condemned=key in sweeper.condemned)

    def _gather(self, key: str) -> sync.Mirror:
        worker, workload = self.worker, self._local.workloads.get(key)
        owner = from_job.owner_uid(workload) if workload else None
        jobs = self._local.jobs.of(key, workload, self._local.queue_config.current)
        job = next((job for job in jobs if job.uid == owner), None)
        entry = worker.jobs.entry_for(job.obj) if job else None
        if entry and entry.informer.missing:
            entry.informer.recheck()
        namesake = worker.jobs.workload_of(job) if job else None
        members = self._local.clusters.summaries
        member = members.get(worker.name)
        keep_for = 0 if member and member.draining else self._placement.keep_finished_for
        rivals = [
            other
            for name, other in self._workers.members.items()
            if other is not worker and other.synced
            if name in members and not members[name].out_of_service
        ]
        prerequisites = []
        if workload and self._placement.create_namespaces:
            prerequisites = provisions.prerequisites(workload, worker.queues, self._settings.origin)
        return sync.Mirror(
            self._name_for(key),
            worker.identity,
            worker.view(key),
            workload,
            job,
            kind_missing=entry.informer.unavailable if entry else "",
            name_taken=namesake is not None,
            orphan_in_the_way=namesake in self.sweeper.orphaned_at,
            rival_copy=any(rival.has_copy(key) for rival in rivals),
            rival_job=any(rival.has_job(key) for rival in rivals),
            prerequisites=prerequisites,
            keep_finished_for=keep_for,
            fence_seconds=fencing.lease_seconds(self._settings),
        )

    def _name_for(self, key: str) -> str:
        """A job keeps its winner's name, if that has been deleted and led to this cluster too."""
        worker, info = self.worker, self._local.workloads.summaries.get(key)
        name = info.winner if info else None
        if name and name not in self._local.clusters.summaries and worker.stands_for(name, key):
            worker.former_names[key] = name
            return name
        worker.former_names.pop(key, None)
        return worker.name

    async def _create(self, key: str, action: Create, copy: Json | None) -> bool:
        """False if the worker refused."""
        entry, obj = self.worker.jobs.entry_for(action.obj), action.obj
        self.worker.unsent.pop(key, None)  # before any wait, in which the worker may be lost
        try:
            if copy and entry:
                await remote_dependencies.send(self._local, self.worker, copy)
            for write in self.worker.jobs.writes(action):
                obj = late_writes.tied_to(copy, write.obj) if copy and entry else write.obj
                if entry:
                    self.worker.in_doubt[key] = Job(entry.kind, obj)
                    clients = self._local.client, self.worker.client
                    made = await remote_job.create(*clients, entry.kind.resource, obj)
                    entry.store.remember_created(made)
                else:
                    await self._write(Create(obj))
                self.worker.in_doubt.pop(key, None)
        except ApiError as error:
            cause = await self._clash(obj) if error.code == 409 else str(error)
            if cause is None:
                raise
            self.worker.back_off(key, cause)
            return False
        if WORKLOAD.describes(obj):
            self.worker.unsent[key] = annotations_of(obj)[names.ATTEMPT_ANNOTATION]
        return True

    async def _settle_doubt(self, key: str) -> None:
        """The reply may have been lost and the watch be late, while the job already runs."""
        job = self.worker.in_doubt[key]
        found = await self.worker.client.get(job.kind.resource, key_of(job.obj))
        if found and self.worker.owns(found) and (entry := self.worker.jobs.entry_for(found)):
            entry.store.remember_created(found)
        del self.worker.in_doubt[key]
        self._wake_home(key)

    async def _clash(self, obj: Json) -> str | None:
        """None if the cache is merely behind, as when a reply was lost."""
        entry, key = self.worker.jobs.entry_for(obj), key_of(obj)
        resource = entry.kind.resource if entry else WORKLOAD
        found = await self.worker.client.get(resource, key) if resource.describes(obj) else None
        if found is None or self.worker.owns(found):
            return None
        return f'{resource.kind} "{key}" already exists there and is not ours; rename one of them'

    async def _write(self, action: Write) -> None:
        for write in self.worker.jobs.writes(action):
            stores = (informer.store for informer in self.worker.informers)
            await writer.write(self.worker.client, stores, write)
