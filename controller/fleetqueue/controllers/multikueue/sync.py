"""Makes one worker match the stored Workloads. Each has its own queue, so none delays another."""

import asyncio
from contextlib import suppress
from typing import Any

from fleetqueue.api.actions import Action, BackOff, Create, Delete, Update, WakeAt, Warn
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import writer
from fleetqueue.controllers.attempts.recorder import Recorder
from fleetqueue.controllers.multikueue import dry_run, remote_size
from fleetqueue.controllers.multikueue.deferred_reservations import DeferredReservations
from fleetqueue.controllers.multikueue.deleted_workloads import DeletedWorkloadsController
from fleetqueue.controllers.multikueue.finished_record import FinishedRecordController
from fleetqueue.controllers.multikueue.orphan_sweep import OrphanSweep
from fleetqueue.controllers.multikueue.remote_job import RemoteWriter
from fleetqueue.kube.client import KubeError
from fleetqueue.kube.controller import Controller, Watch, its_key
from fleetqueue.kube.informer import RECHECK_MISSING_SECONDS
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.multikueue import finished_record, namespace_sync, orphans, sync, worker_lost
from fleetqueue.scheduler import eligibility, flavor_binding
from fleetqueue.workload.binding import Binding
from fleetqueue.workload.info import WorkloadInfo
from fleetqueue.workload.model import Workload

CONCURRENCY = 8


class SyncController(Controller):
    """Its keys are those of the local Workloads."""

    def __init__(
        self,
        local: LocalCluster,
        workers: Workers,
        worker: Worker,
        recorder: Recorder,
        deferred: DeferredReservations,
    ) -> None:
        name = f'On worker "{worker.name}", Workload'
        self.queue = WorkQueue(name, self.reconcile, concurrency=CONCURRENCY, kind="Workload")
        self._local, self._workers, self._worker = local, workers, worker
        self._recorder, self._deferred = recorder, deferred
        self._writer = RemoteWriter(local, worker)
        self._sweep = OrphanSweep(local, worker)
        self._deleted = DeletedWorkloadsController(local, worker)
        self._record = FinishedRecordController(local, worker)
        self._settings = local.configuration.multi_kueue
        self._placement = local.configuration.fleetqueue.placement
        # Each is a ByWorkload, so that the `Router` passes its keys on.
        self._notes = (
            *(worker.backoffs, worker.in_doubt, worker.unanswered, worker.unsent),
            *(worker.former_names, worker.orphaned_at, self._deleted.uids),
        )

    def watches(self) -> list[Watch[Any]]:
        worker = self._worker
        return [
            Watch(worker.local_workloads, self._workload_changed),
            Watch(worker.local_changes, self._if_concerned),
            Watch(worker.remote_changes, self._if_concerned),
            Watch(worker.edits, self._worker_changed),
            Watch(worker.changes, self._worker_changed),
            Watch(self._record.written, its_key),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        group.create_task(self._deleted.run())
        group.create_task(self._record.run())
        group.create_task(self._look_for_awaited_kinds())
        group.create_task(self._sweep_at_intervals())

    def _workload_changed(
        self, key: str, old: WorkloadInfo | None, new: WorkloadInfo | None
    ) -> list[str]:
        if old is None:  # it may adopt an orphan
            return [*self._sweep.orphaned_at, *self._if_concerned(key)]
        self._deleted.observe(key, old, new)
        others = self._local.slices.chain(key)  # each waits for steps of the others
        return [k for each in others or [key] for k in self._if_concerned(each)]

    def _worker_changed(self) -> list[str]:
        """Goes by way of `remote_changes`, since other workers may be waiting for this one."""
        worker = self._worker
        keys = {info.key for info in self._local.holders() if worker.name in info.workers}
        keys.update(worker.keys(), *self._notes)
        for key in sorted(keys.union(worker.lost_results)):
            self._workers.remote_changes.emit(key)
        return []

    def _if_concerned(self, key: str) -> list[str]:
        """The `Router` must pass on every key that meets one of these conditions."""
        worker, info = self._worker, self._local.workloads.summaries.get(key)
        concerned = worker.synced and (
            (info and worker.name in info.workers)
            or self._deferred.worker_of(key) == worker.name
            or any(key in notes for notes in self._notes)
            or worker.has_copy(key)
            or worker.has_job(key)
        )
        return [key] if concerned else []

    async def _sweep_at_intervals(self) -> None:
        while interval := self._settings.gc_interval:
            await asyncio.sleep(interval)
            with suppress(KubeError):  # it is tried again next time
                await self._sweep.sweep(interval)
            unknown = self._worker.keys().difference(self._local.workloads.summaries)
            for key in sorted(unknown | self._sweep.expired):
                self.queue.add(key)

    async def _look_for_awaited_kinds(self) -> None:
        """A kind that the worker lacks costs requests only while a job of that kind waits."""
        infos = self._local.workloads.summaries
        while True:
            await asyncio.sleep(RECHECK_MISSING_SECONDS)
            if (nodes := self._worker.optional["nodes"]).missing and self._worker.keys():
                nodes.recheck()  # the worker may have been upgraded, or have granted the right
            for here, there in zip(
                self._local.jobs.entries, self._worker.jobs.entries, strict=True
            ):
                keys = here.store.summaries.values() if there.informer.missing else ()
                if any(
                    (i := infos.get(k)) and (i.waiting or i.reservation) and not i.winner
                    for k in keys
                ):
                    there.informer.recheck()

    async def reconcile(self, key: str) -> None:
        if not self._worker.is_current(key):
            return  # nothing is deleted on the word of a stale cache; reconnecting wakes every key
        if key in self._worker.in_doubt:
            await self._writer.settle_doubt(key)
            self._workers.settled_creates.emit(key)
        info = self._local.workloads.summaries.get(key)
        if info is None or not (info.reservation or info.waiting):
            self._worker.backoffs.pop(key, None)
            self._worker.refused_sizes.pop(key, None)
            self._worker.note_refusal(key, None)
        now = self._local.clock.now()
        snapshot = self._gather(key)
        if key in self._worker.refused_jobs and await self._ask_again(key, snapshot, now):
            return
        if key in self._local.slices.slices:
            snapshot = await remote_size.completed(self._local, self._worker, snapshot)
        await self._act(key, snapshot, now)

    async def _act(self, key: str, snapshot: sync.Snapshot, now: float) -> None:
        for action in self._decide(key, snapshot, now):
            match action:
                case WakeAt():
                    self.queue.add_after(key, action.time - now)
                case BackOff():
                    self._worker.back_off(key, action.message)
                case Warn():
                    await writer.warn(self._local, action)
                case Create() if not await self._may_send(key, action, snapshot):
                    break
                case Create():
                    taken = await self._writer.create(key, action, snapshot.view.copy)
                    self.queue.add(key)  # a namespace or LocalQueue does not wake it by itself
                    if not taken:
                        break
                case Delete() if not self._may_delete(key, snapshot, now):
                    break
                case Update() if key in self._local.slices.slices:
                    await self._resize(key, action)
                case _:
                    await self._writer.write(action)

    def _may_delete(self, key: str, snapshot: sync.Snapshot, now: float) -> bool:
        if not self._is_recorded(key, snapshot):
            return False
        if now < (due := self._writer.kept_until(key, snapshot.workload, snapshot.view)):
            self.queue.add_after(key, due - now)
            return False
        self._writer.doubt_again(key, snapshot.view)
        return True

    async def _resize(self, key: str, action: Update) -> None:
        if not await remote_size.write(self._workers, self._worker, self._writer, key, action):
            self.queue.add_after(key, remote_size.RETRY_SECONDS)

    async def _may_send(self, key: str, action: Create, snapshot: sync.Snapshot) -> bool:
        """A copy preempts before its job is created, so the job is tried first."""
        worker, workload = self._worker, snapshot.workload
        if workload and WORKLOAD.describes(action.obj) and dry_run.might_preempt(worker, workload):
            return await dry_run.passes(self._local, worker, key)
        return True

    def _is_recorded(self, key: str, snapshot: sync.Snapshot) -> bool:
        """A result goes into the worker's record, and logs are kept, before a job is deleted."""
        view, workload = snapshot.view, snapshot.workload
        if workload is None and view.job and view.copy:
            successor = self._local.workload(self._local.jobs.workload_of(view.job) or "")
            if successor and successor.submission == view.copy.submission:
                return True  # the job has a new Workload, and this result does not count
        entry = finished_record.entry(snapshot.worker, view, workload)
        if entry is None:
            return True
        if workload and (due := self._recorder.holds_job(workload, view)):
            self._record.ensure(key, entry)
            self.queue.add_after(key, due - self._local.clock.now())
            return False
        return self._record.ensure(key, entry)

    async def _ask_again(self, key: str, snapshot: sync.Snapshot, now: float) -> bool:
        """About a job that the worker has refused. True if it did, which outdates the snapshot."""
        if (job := sync.job_for_dry_run(snapshot)) is None:
            return False
        if backoff := snapshot.view.backing_off(now):
            self.queue.add_after(key, backoff.until - now)
            return False
        await self._writer.dry_run(key, job)
        self.queue.add(key)
        return True

    def _decide(self, key: str, snapshot: sync.Snapshot, now: float) -> list[Action]:
        sweep, view = self._sweep, snapshot.view
        if view.copy is None or view.job:
            self._worker.unsent.pop(key, None)
        if view.copy is None and view.job is None:
            self._deleted.forget(key)
            self._worker.unanswered.pop(key, None)
        orphaned = orphans.is_orphan(snapshot, withdrawn=self._deleted.covers(key, view.copy))
        sweep.note(key, orphaned=orphaned)
        if not orphaned:
            return sync.decide(snapshot, now)
        namesake = self._local.jobs.workload_of(view.job) if view.job else None
        workload = self._local.workload(namesake or "")
        return orphans.decide(snapshot, workload, expired=key in sweep.expired)

    def _gather(self, key: str) -> sync.Snapshot:
        worker, stored = self._worker, self._local.workload(key)
        workload = self._deferred.applied_to(stored) if stored else None
        owner = workload.owner_uid if workload else None
        jobs = self._local.jobs.of(key, workload, self._local.queue_config.current)
        job = next((job for job in jobs if job.uid == owner), None)
        entry = worker.jobs.entry_for(job.obj) if job else None
        if entry and entry.informer.missing:
            entry.informer.recheck()
        namesake = worker.jobs.workload_of(job) if job else None
        if namesake and namesake != key:
            self._record.hurry(namesake)
            self._recorder.hurry()
        clusters = self._local.clusters.summaries
        cluster = clusters.get(worker.name)
        keep_for = 0 if cluster and cluster.draining else self._placement.keep_finished_for
        others = [
            other
            for other in self._workers.involved_in(key)
            if other is not worker and other.synced
            if other.name in clusters and not clusters[other.name].out_of_service
        ]
        prerequisites = []
        if workload and self._placement.create_namespaces:
            prerequisites = namespace_sync.missing_objects(
                workload, worker.queues, self._settings.origin
            )
        return sync.Snapshot(
            self._name_for(key),
            worker.identity,
            worker.view(key),
            workload,
            job,
            is_deferred=workload is not stored,
            ineligible=self._why_ineligible(workload),
            name_taken=namesake is not None,
            orphan_in_the_way=namesake in self._sweep.orphaned_at,
            copy_elsewhere=any(other.has_copy(key) for other in others),
            job_elsewhere=any(other.has_job(key) for other in others),
            prerequisites=prerequisites,
            keep_finished_for=keep_for,
            fence_seconds=worker_lost.lease_seconds(self._settings),
            min_run_time=self._min_run_time_of(workload),
            flavors=self._flavors_for(workload),
            queues=None if worker.node_summary else worker.queue_config.current,
        )

    def _min_run_time_of(self, workload: Workload | None) -> float:
        queues = self._local.queue_config.current.cluster_queues
        queue = queues.get(workload.cluster_queue or "") if workload else None
        return queue.min_run_time if queue else 0

    def _flavors_for(self, workload: Workload | None) -> Binding:
        if not (workload and workload.admission and self._worker.name in workload.nominees):
            return ()
        listed = self._local.queue_config.current.workers_of(workload.cluster_queue or "")
        return flavor_binding.binding_of(
            workload.admission, list(map(self._workers.status, listed))
        )

    def _why_ineligible(self, workload: Workload | None) -> str:
        name = self._worker.name
        if workload is None or name not in workload.nominees:
            return ""
        refusal = eligibility.refusals(workload, {name: self._workers.status(name)}).get(name)
        return refusal.message if refusal else ""

    def _name_for(self, key: str) -> str:
        """A job keeps its winner's name, if that has been deleted and led to this cluster too."""
        worker, info = self._worker, self._local.workloads.summaries.get(key)
        name = info.winner if info else None
        if name and name not in self._local.clusters.summaries and worker.stands_for(name, key):
            worker.former_names[key] = name
            return name
        worker.former_names.pop(key, None)
        return worker.name
