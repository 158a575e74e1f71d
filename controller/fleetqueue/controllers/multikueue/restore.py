"""Notices that the manager may have been restored, and tells which jobs must wait for a worker."""

import math
from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from fleetqueue.api.conditions import UNCHARGED
from fleetqueue.api.objects import Json, join_key
from fleetqueue.api.resources import LEASE, MULTIKUEUE_CLUSTER
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import writer
from fleetqueue.kube.client import ApiError, Client
from fleetqueue.kube.controller import Controller, Signal, Watch
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.multikueue import finished_record, restore
from fleetqueue.multikueue.restore import Hold, Mark
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.scheduler import summary
from fleetqueue.scheduler.plugins.cluster_affinity import ClusterAffinity
from fleetqueue.workload.info import WorkloadInfo
from fleetqueue.workload.model import Workload

POLL_SECONDS = 2.0
REPLAY_SECONDS = 3
# A user deletes jobs and then removes the mark, but the two watches may tell of the mark first.
LIFT_SECONDS = 5.0


async def mark_if_restored(local: LocalCluster, leader_lease: Json) -> None:
    """Call it before taking the Lease, which removes the evidence."""
    if workers := list(local.clusters.summaries):
        replayed = await _replays(local.client, leader_lease)
        if mark := restore.mark_for(leader_lease, replayed, local.clock.now()):
            await _mark(local, workers, mark)


async def _replays(client: Client, lease: Json) -> bool:
    """True if a watch can still show the Lease's last write. None can after a server's restart."""
    metadata = lease["metadata"]
    params = {
        "watch": "true",
        "fieldSelector": f"metadata.name={metadata['name']}",
        "resourceVersion": str(int(metadata["resourceVersion"]) - 1),
        "timeoutSeconds": str(REPLAY_SECONDS),
    }
    watch = client.stream(LEASE.collection(metadata["namespace"]), params, 2 * REPLAY_SECONDS)
    try:
        async with aclosing(watch) as events:
            async for event in events:
                return bool(event["type"] != "ERROR")
    except ApiError as error:
        if error.code != 410:
            raise
    return False


async def _mark(local: LocalCluster, workers: Iterable[str], mark: Mark) -> None:
    for name in workers:
        while cluster := await local.client.get(MULTIKUEUE_CLUSTER, name):
            try:
                if update := restore.with_mark(cluster, mark):
                    await writer.write(local.client, [local.clusters], update)
                break
            except ApiError as error:
                if error.code != 409:
                    raise


class RestoreController(Controller):
    """Its keys are the workers' names. It removes the mark of each that has told all."""

    def __init__(self, local: LocalCluster, workers: Workers) -> None:
        self.queue = WorkQueue("MultiKueueCluster", self.reconcile)
        self.changes = Signal[[Iterable[str]]]()
        """The keys of the Workloads for which `hold` may have another answer."""
        self._local, self._workers = local, workers
        self._settings = local.configuration.multi_kueue
        self._started_at = local.clock.now()
        self._marks: dict[str, Mark] = {}
        self._forgetful: set[str] = set()  # the marked workers whose record is too short
        self._lifted_at: dict[str, float] = {}  # when a user removed the mark of one of those
        self._answered_at: dict[str, float] = {}  # the last time that each was in contact
        self._states: dict[str, object] = {}
        self._restored = {key for key, i in local.workloads.summaries.items() if i.restored}
        for name in local.clusters.summaries:
            self._note(name)
        workers.on_answer.append(self._take_answer)

    def watches(self) -> list[Watch[Any]]:
        return [
            Watch(self._local.clusters, self._note),
            Watch(self._workers, lambda worker: self._note(worker.name)),
            Watch(self._local.workloads, self._workload_changed),
            Watch(self._local.queue_config, self._queues_changed),
            Watch(self._workers.remote_changes, self._copy_changed),
        ]

    def hold(self, workload: Workload) -> Hold | None:
        """Why the Workload must not be placed yet."""
        if workload.winner:
            return None
        for name in workload.nominees if workload.is_true(UNCHARGED) else ():
            view = self._workers.view(name, workload.key)
            if not (view.synced or view.out_of_service) and view.has_multikueue_cluster:
                return restore.for_adopted(name)
        return self._after_restore(workload) if self._marks or workload.is_restored else None

    def _after_restore(self, workload: Workload) -> Hold | None:
        config, now = self._local.queue_config.current, self._local.clock.now()
        local_queue = config.local_queues.get(workload.local_queue)
        queue = workload.cluster_queue or (local_queue.cluster_queue if local_queue else "")
        for name in config.workers_of(queue):
            if workload.is_restored and self._has_its_orphan(name, workload):
                return restore.for_orphan(name)
            if not self._may_have_had(name, workload):
                continue
            if not (view := self._workers.view(name, workload.key)).synced:
                if hold := restore.for_silence(name, workload, view, self._settings, now):
                    return hold
            elif name in self._forgetful:
                return restore.for_forgotten_results(name)
        return None

    def for_scheduler(self, info: WorkloadInfo) -> WorkloadInfo:
        """A job that is held asks for nothing. One with quota may be running, and keeps it."""
        if info.winner or not (self._marks or info.restored):
            return info
        if not (hold := (workload := self._local.workload(info.key)) and self.hold(workload)):
            return info
        return replace(info, waiting=False, winner=hold.worker if info.reservation else None)

    def _has_its_orphan(self, name: str, workload: Workload) -> bool:
        """Among many, an adoption can take longer than a placement on another worker."""
        worker, owner = self._workers.by_name.get(name), workload.controller
        if not (worker and owner and (entry := worker.jobs.entry_for(owner))):
            return False
        there = entry.store.summaries.get(join_key(workload.namespace, owner["name"]))
        key = worker.local_key(there) if there else workload.key
        copy = worker.copy(key) if key != workload.key else None
        is_its = copy is not None and copy.submission == workload.submission
        return is_its and not self._workers.view(name, key).out_of_service

    def _may_have_had(self, name: str, workload: Workload) -> bool:
        mark, submitted = self._marks.get(name), workload.submitted_at
        unasked = workload.is_restored and not workload.evictions
        if not (
            (mark and submitted <= mark.until)
            or (unasked and self._answered_at.get(name, -math.inf) <= submitted)
        ):
            return False
        cluster, job = self._local.clusters.summaries.get(name), summary.constraints_of(workload)
        if cluster is None or cluster.out_of_service:
            return False
        return ClusterAffinity.filter(job, self._workers.status(name)) is None

    async def _take_answer(self, worker: Worker) -> None:
        """Before anything is done about its answer, which would remove the evidence."""
        worker.lost_results = finished_record.lost_results(
            worker.fence.get(worker.fence_key) or {}, self._local.workloads.summaries.values()
        )
        if worker.name not in self._answered_at and self._is_ahead(worker):
            others = self._local.clusters.summaries.keys() - self._answered_at.keys()
            await _mark(self._local, sorted(others), Mark(self._started_at, self._started_at))

    def _is_ahead(self, worker: Worker) -> bool:
        ended = filter(None, map(self._local.workload, worker.lost_results))
        return any(not workload.is_finished for workload in ended) or any(
            restore.is_ahead(WorkerView(copy=worker.copy(key), job=worker.job(key)), workload)
            for key in worker.keys()  # noqa: SIM118 (not a dict)
            if (workload := self._local.workload(key))
        )

    def _workload_changed(
        self, key: str, old: WorkloadInfo | None, new: WorkloadInfo | None
    ) -> list[str]:
        if not (new and new.restored):
            self._restored.discard(key)
        if new and not (old and _identity(old) == _identity(new)):
            if new.restored:
                self._restored.add(key)
            # A backup may have a job without its Workload, which then comes after the answers.
            if new.restored or new.rank.queued_at < self._started_at:
                for worker in self._workers.by_name.values():
                    lease = worker.fence.get(worker.fence_key) or {}
                    if finished_record.mentions(lease, new.submission):
                        worker.lost_results |= finished_record.lost_results(lease, [new])
        return []

    def _queues_changed(self) -> list[str]:
        self.changes.emit(self._local.workloads.summaries if self._marks else self._restored)
        return []

    def _copy_changed(self, key: str) -> list[str]:
        if key in self._restored:
            self.changes.emit([key])
        return []

    def _note(self, name: str, *_: object) -> list[str]:
        cluster, worker = self._local.clusters.get(name), self._workers.by_name.get(name)
        mark, now = restore.mark_of(cluster or {}), self._local.clock.now()
        is_lifted = cluster and not mark and name in self._forgetful
        if is_lifted and now < self._lifted_at.setdefault(name, now) + LIFT_SECONDS:
            return [name]
        was_marked = self._marks.pop(name, None)
        self._lifted_at.pop(name, None)
        self._forgetful.discard(name)
        if mark:
            self._marks[name] = mark
            lease = worker and worker.fence.get(worker.fence_key)
            if finished_record.forgotten_until(lease or {}, self._local.identity.uid) > mark.since:
                self._forgetful.add(name)
        if worker and worker.synced:
            self._answered_at[name] = math.inf
        elif name in self._answered_at:
            self._answered_at[name] = min(self._answered_at[name], now)
        state = mark, name in self._forgetful, self._workers.status(name), self._time_left(name) > 0
        if state != self._states.get(name):
            self._states[name] = state
            concerned = self._local.workloads.summaries if mark or was_marked else self._restored
            self.changes.emit(concerned)
        return [name]

    def _time_left(self, name: str) -> float:
        worker = self._workers.by_name.get(name)
        if worker is None or worker.lost_since is None:
            return math.inf
        return worker.lost_since + self._settings.lost_timeout - self._local.clock.now()

    async def reconcile(self, name: str) -> None:
        self._note(name)
        if name in self._lifted_at:
            self.queue.add_after(name, POLL_SECONDS)
        if 0 < (left := self._time_left(name)) < math.inf:
            self.queue.add_after(name, left)
        cluster, worker = self._local.clusters.get(name), self._workers.by_name.get(name)
        if not (cluster and worker and worker.synced) or name in self._forgetful:
            return
        if update := restore.with_mark(cluster, None):
            if self._is_ahead(worker) or not all(map(worker.is_current, worker.keys())):
                self.queue.add_after(name, POLL_SECONDS)
            else:
                await writer.write(self._local.client, [self._local.clusters], update)


def _identity(info: WorkloadInfo) -> tuple[str, str, bool]:
    """A prebuilt Workload learns the last two from its job, which comes later."""
    return info.uid, info.submission, info.restored
