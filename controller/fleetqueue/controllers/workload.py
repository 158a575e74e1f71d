"""Reconciles each Workload together with its job, on this cluster."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from fleetqueue.api.actions import Action, BackOff, Update, UpdateStatus, WakeAt, Warn, Write
from fleetqueue.api.objects import dig, is_deleting, join_key, key_of
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.api.versions import spelling
from fleetqueue.clusters import runtimes
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import own_service, writer
from fleetqueue.controllers.attempts.recorder import Recorder
from fleetqueue.controllers.history import HistoryRecorder
from fleetqueue.controllers.multikueue.deferred_reservations import DeferredReservations
from fleetqueue.controllers.multikueue.restore import RestoreController
from fleetqueue.controllers.predecessors import PredecessorController
from fleetqueue.controllers.replacement import Replacer
from fleetqueue.controllers.resizing import Resizer, workload_if_gated
from fleetqueue.controllers.scheduler import SchedulerController
from fleetqueue.controllers.start import Starts
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.kube.controller import Controller, Signal, Watch, its_key
from fleetqueue.kube.informer import RECHECK_MISSING_SECONDS
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.lifecycle.reconcile import Snapshot
from fleetqueue.multikueue import dispatch, late_writes
from fleetqueue.nodes.model import PodInfo
from fleetqueue.queues.objects import Queue
from fleetqueue.scheduler import eligibility, flavor_binding
from fleetqueue.scheduler.plan import Grant, Verdict
from fleetqueue.workload.model import Workload

CONCURRENCY = 16
CACHE_LAG_RETRY = 1.0
KEYS_A_TURN = 5000  # webhooks and the Lease share the event loop


class WorkloadController(Controller):
    def __init__(
        self,
        local: LocalCluster,
        workers: Workers,
        scheduler: SchedulerController,
        starts: Starts,
        restores: RestoreController,
        recorder: Recorder,
        history: HistoryRecorder | None,
        predecessors: PredecessorController,
        deferred: DeferredReservations,
    ) -> None:
        self.queue = WorkQueue("Workload", self.reconcile, concurrency=CONCURRENCY)
        self.written = Signal[[Job, Write, Sequence[Write]]]()
        """A job as it was, an action that has been carried out for it, and the writes it took."""
        self._local, self._workers, self._scheduler = local, workers, scheduler
        self._starts, self._restores, self._history = starts, restores, history
        self._recorder = recorder
        self._resizer = Resizer(local, workers, scheduler)
        self._replacer = Replacer(local, scheduler)
        self._predecessors, self._deferred = predecessors, deferred

    def watches(self) -> list[Watch[Any]]:
        local, workers = self._local, self._workers
        return [
            Watch(local.workloads, its_key),
            *(Watch(entry.store, _workloads_of_job) for entry in local.jobs.entries),
            *(Watch(entry.store, _workloads_of_groups) for entry in local.jobs.serving.entries),
            Watch(local.pods, _workload_if_pod_leaves),
            Watch(local.pods, workload_if_gated),
            Watch(local.workloads, self._resizer.current_if_slice_changed),
            Watch(local.queue_config, self._reserved),
            Watch(local.queue_config.cluster_queues, self._waiting_if_checks_changed, lazily=True),
            Watch(local.queue_config.namespaces, self._jobs_if_scope_changed, lazily=True),
            Watch(local.workload_classes, self._all, lazily=True),
            Watch(local.pod_classes, self._all_with_jobs, lazily=True),
            Watch(self._scheduler.decisions, its_key),
            Watch(self._scheduler.reasons_to_wait, its_key, lazily=True),
            Watch(workers, self._placed_on_or_unplaced),
            Watch(workers.remote_changes, its_key),
            Watch(workers.settled_creates, its_key),
            Watch(self._starts.observed, its_key),
            Watch(local.provisioning.changes, its_key),
            Watch(self._recorder.observed, its_key),
            Watch(self._restores.changes, list, lazily=True),
            *([Watch(self._history.stored, its_key)] if self._history else []),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        group.create_task(self._resume_replacements())
        workloads = self._local.workloads.summaries
        for key in (
            *self._reserved(),
            *sorted(self._local.jobs.workload_keys() - workloads.keys()),
        ):
            self.queue.add(key)
        for number, key in enumerate(list(workloads)):
            if number % KEYS_A_TURN == 0:
                await asyncio.sleep(0)
            self.queue.add_lazily(key)

    async def _resume_replacements(self) -> None:
        with suppress(KubeError):  # then the first reconcile reads them
            for key in await self._replacer.saved():
                self.queue.add(key)

    def _all(self, *_: object) -> list[str]:
        return [*self._all_with_jobs(), *self._local.workloads.summaries]

    def _all_with_jobs(self, *_: object) -> list[str]:
        return sorted(self._local.jobs.workload_keys())

    def _jobs_if_scope_changed(self, _: str, old: object, new: object) -> list[str]:
        selects = self._local.configuration.managed_jobs_namespace_selector
        return self._all_with_jobs() if selects and old != new else []

    def _waiting_if_checks_changed(
        self, name: str, old: Queue | None, new: Queue | None
    ) -> list[str]:
        if not (old and new) or old.spec.checks == new.spec.checks:
            return []
        feeders = set(self._local.queue_config.current.feeders.get(name, ()))
        known = self._local.workloads.summaries.values()
        return [info.key for info in known if info.local_queue in feeders and not info.finished]

    def _reserved(self) -> list[str]:
        return [info.key for info in self._local.holders()]

    def _placed_on_or_unplaced(self, worker: Worker) -> Iterator[str]:
        for info in self._local.holders():
            if info.winner == worker.name or info.winner not in self._workers.by_name:
                yield info.key

    async def reconcile(self, key: str) -> None:
        stored = self._local.workloads.get(key)
        if stored and (cause := self._local.hides_job_of(key)):
            await writer.warn(self._local, Warn(stored, "JobUnreadable", f"It waits: {cause}"))
            return
        if stored and (completed := spelling.completed(stored)):
            await self._write(Update(completed), None)
            return
        if (current := self._local.slices.decided_with(key)) != key:
            self.queue.add(current)
            return
        snapshot = await self._gather(key, Workload(stored) if stored else None)
        now, job = self._local.clock.now(), snapshot.job
        if job and not await self._has_runtime(key, job, snapshot.workload):
            return
        if job and not snapshot.workload and not await own_service.ensure(self._local, job):
            self.queue.add_after(key, own_service.RETRY_SECONDS)
            return
        # A job that needs no Workload yet is not in the snapshot, but may need upkeep.
        jobs = (
            [job, *snapshot.other_jobs]
            if job
            else self._local.jobs.of(key, snapshot.workload, snapshot.queue_config)
        )
        actions = list(self._local.jobs.upkeep(key, jobs, snapshot.workload, now))
        actions += self._resizer.decide(snapshot, now)
        actions += await self._replacer.decide(key, snapshot.workload, job)
        if not any(isinstance(action, Write) for action in actions):
            if self._predecessors.still_needs(snapshot.workload):
                actions.append(WakeAt(now + CACHE_LAG_RETRY))
            else:
                decided = self._deferred.decide(key, snapshot, now)
                actions += self._recorder.record(snapshot, decided, now)
        actions = self._history.allowed(snapshot.workload, actions) if self._history else actions
        await self._apply(key, actions, job, now)
        await self._resizer.ungate(snapshot, actions, now)

    async def _apply(self, key: str, actions: list[Action], job: Job | None, now: float) -> None:
        for action in actions:
            match action:
                case WakeAt():
                    self.queue.add_after(key, action.time - now)
                case Warn():
                    await writer.warn(self._local, action)
                case BackOff(name, message):
                    if worker := self._workers.by_name.get(name):
                        worker.back_off(key, message)
                case _:
                    await self._write(action, job)

    async def _has_runtime(self, key: str, job: Job, workload: Workload | None) -> bool:
        """Records it just before the Workload is made, so that no user's own record counts."""
        is_settled = (workload or job.prebuilt_workload) and not job.lacks_runtime
        if is_settled or job.outcome or is_deleting(job.obj):
            return True
        try:
            wanted = await runtimes.recorded(self._local.client, job)
        except runtimes.RuntimeNotFound as error:
            await writer.warn(self._local, Warn(job.obj, "RuntimeNotFound", str(error)))
            self.queue.add_after(key, RECHECK_MISSING_SECONDS)
            return False
        if wanted != job:
            await self._write(Update(wanted.obj), job)
        return wanted == job

    async def _write(self, action: Write, job: Job | None) -> None:
        writes = list(self._local.jobs.writes(action))
        try:
            for write in writes:
                await writer.write(self._local.client, self._local.stores, write)
        except ApiError as error:
            if error.code in (400, 403, 422):
                if isinstance(action, UpdateStatus) and WORKLOAD.describes(action.obj):
                    self._scheduler.reservation_refused(key_of(action.obj))
                if job:
                    await writer.warn(self._local, Warn(job.obj, "WriteRefused", str(error)))
            raise
        if job:
            self.written.emit(job, action, writes)

    async def _gather(self, key: str, workload: Workload | None) -> Snapshot:
        local = self._local
        jobs = [
            job
            for job in local.jobs.of(key, workload, local.queue_config.current)
            # A child may inherit the name of its parent's Workload.
            if not (job.prebuilt_workload and await local.jobs.is_child(job.obj, local.client))
            if not (workload and await local.jobs.is_superseded(job, local.client))
        ]
        owner = workload.owner_uid if workload else None
        owners = (
            job
            for job in jobs
            if not workload
            or (job.may_own(workload) and not late_writes.is_left_over(job, workload))
        )
        job = next(owners, None)
        if job and workload is None and not await self._needs_workload(key, job):
            job, jobs = None, []
        at_zero = gone = False
        if workload and owner and job is None:
            is_own = workload.controller and not workload.is_copy
            at_zero = bool(is_own) and local.jobs.serving.is_scaled_to_zero(key)
            gone = not at_zero and await self._owner_is_gone(workload)
        verdict = self._scheduler.verdict(key)
        return Snapshot(
            workload,
            job,
            local.queue_config.current,
            self._fleet(key, workload, job, verdict),
            local.priorities,
            verdict,
            owner_gone=gone,
            owner_of_another=local.jobs.owner_of_another(workload) if workload and gone else None,
            other_jobs=[other for other in jobs if other is not job],
            configuration=local.configuration,
            pods=[local.pods.summaries[pod] for pod in local.pods.indexed(key)],
            start=self._starts.of(workload),
            requests=local.provisioning.of(key),
            scaled_to_zero=at_zero,
        )

    async def _needs_workload(self, key: str, job: Job) -> bool:
        local = self._local
        if (labels := local.namespace_labels(job)) is None:
            self.queue.add_after(key, CACHE_LAG_RETRY)  # another cache is behind this one
            return False
        if (job.suspended and not job.is_whole) or not local.scope.includes(job, labels):
            return False
        return not await local.jobs.is_child(job.obj, local.client)

    async def _owner_is_gone(self, workload: Workload) -> bool:
        """Confirmed by a live read, because finishing a Workload cannot be undone."""
        reference = workload.controller
        if reference is None or workload.is_finished:
            return True
        if (serving := self._local.jobs.serving).entry_for(reference):
            return not await serving.asks_for(workload.key, reference, self._local.client)
        entry = self._local.jobs.entry_for(reference)
        if entry is None:
            return False  # a kind that another controller looks after
        if entry.kind.is_external and (
            entry.informer.missing or not entry.kind.supports_multikueue
        ):
            return False  # likewise, and its plural is only a guess
        key = join_key(workload.namespace, reference["name"])
        obj = await self._local.client.get(entry.kind.resource, key)
        if obj is None or obj["metadata"]["uid"] != reference["uid"]:
            return True
        if entry.kind.is_external:
            if key not in entry.store.summaries:
                self.queue.add_after(workload.key, CACHE_LAG_RETRY)  # its arrival wakes nothing
            return False
        job = Job(entry.kind, obj)
        if await self._local.jobs.is_superseded(job, self._local.client):
            return True
        # Under another name it gets a second Workload, and this one would keep its quota for ever.
        is_renamed = self._local.jobs.key_of(job) != workload.key
        return is_renamed or not self._local.scope.asks_for_queue(job)

    def _fleet(
        self, key: str, workload: Workload | None, job: Job | None, verdict: Verdict | None
    ) -> dispatch.Fleet:
        settings = self._local.configuration.multi_kueue
        if workload is None:
            return dispatch.Fleet(settings, (), {})
        workers = self._workers
        admission = (
            verdict.assignment.admission if isinstance(verdict, Grant) else workload.admission
        )
        queue = dig(admission, "clusterQueue")
        winner = workload.winner
        is_placed = winner and workload.is_reserved
        listed = (
            self._local.queue_config.current.workers_of(queue) if queue and not is_placed else []
        )
        statuses = {name: workers.status(name) for name in listed}
        others = (
            [winner] if winner else [w.name for w in workers.involved_in(key) if w.has_copy(key)]
        )
        views = {name: workers.view(name, key) for name in (*listed, *others)}
        flavors = flavor_binding.binding_of(admission or {}, statuses.values()) if listed else ()
        refusals = eligibility.refusals(workload, statuses, flavors) if listed else {}
        connecting = any(status.connected is None for status in statuses.values())
        if hold := self._restores.hold(workload):
            connecting |= workers.status(hold.worker).connected is None
        adopting = bool(listed and job and workers.awaits_adoption(workload, job))
        # After a restore, that run's copy is about to be marked as the present one.
        adopting |= bool(listed) and any(
            view.synced and view.has_later_run(workload) for view in views.values()
        )
        return dispatch.Fleet(
            settings,
            listed,
            views,
            refusals,
            adopting or (connecting and workers.awaits_first_answers_for(workload)),
            workers.lost_result(workload),
            hold.message if hold else "",
            flavors,
        )


def _workloads_of_job(_: str, old: str | None, new: str | None) -> Iterable[str]:
    return filter(None, (old, new))


def _workloads_of_groups(
    _: str, old: tuple[str, ...] | None, new: tuple[str, ...] | None
) -> Iterable[str]:
    return dict.fromkeys((*(old or ()), *(new or ())))


def _workload_if_pod_leaves(_: str, old: PodInfo | None, new: PodInfo | None) -> Iterator[str]:
    """Only a pod that leaves wakes its Workload, so the start of a large job wakes nothing."""
    if (
        old
        and old.workload
        and (new is None or _apart_from_its_start(new) != _apart_from_its_start(old))
    ):
        yield old.workload


def _apart_from_its_start(pod: PodInfo) -> PodInfo:
    return pod._replace(node="", running=False, pinning=None)
