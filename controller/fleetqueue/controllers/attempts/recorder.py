"""Gives the Workload's controller the evidence for each attempt, and holds back its deletion."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from fleetqueue.api.actions import Action, Write
from fleetqueue.clusters import log_key
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers.attempts.bundles import LogBundleController
from fleetqueue.controllers.attempts.capture import Capture, Limits, Reader, uid_for_logs
from fleetqueue.controllers.attempts.gone import GonePods
from fleetqueue.integrations.job import Job
from fleetqueue.kube.controller import Signal
from fleetqueue.kube.log_fields import about
from fleetqueue.lifecycle.attempts import reading, record, tally
from fleetqueue.lifecycle.attempts.bundles import Shelf
from fleetqueue.lifecycle.attempts.entry import Evidence
from fleetqueue.lifecycle.attempts.tally import LogSource
from fleetqueue.lifecycle.reconcile import Snapshot
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.nodes.pod_runs import PodRun
from fleetqueue.workload import attempts
from fleetqueue.workload.model import Workload
from fleetqueue.workload.sealing import Seal

log = logging.getLogger(__name__)

# How long a finished job stays on its worker after its logs were last asked for, at most.
KEEP_SECONDS = 60.0
PRUNE_SECONDS = 60.0
# Of one attempt, the most pods whose logs are read before its end.
MAX_EARLY = 64


class Recorder:
    def __init__(self, local: LocalCluster, workers: Workers) -> None:
        self.observed = Signal[[str]]()
        """There is new evidence for this Workload."""
        self.kept = Signal[[str]]()
        """This Workload's job may now be deleted from its worker."""
        self.amended = Signal[[str]]()
        """A closed attempt of this Workload is about to get its last lines."""
        self._local, self._workers = local, workers
        self._settings = local.configuration.fleetqueue.logs
        self._answer_due = workers.first_answers_due
        self._bundles = LogBundleController(local)
        self._captures: dict[str, Capture] = {}
        self._gone = GonePods(local, self.observed.emit)
        self._limits: dict[str | None, Limits] = defaultdict(Limits)
        self._unstarted: asyncio.Queue[tuple[Reader, Job | None, Sequence[LogSource] | None]]
        self._unstarted = asyncio.Queue()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._bundles.run())
            group.create_task(self._gone.run())
            group.create_task(self._prune())
            group.create_task(log_key.keep(self._local))
            while True:
                reader, job, sources = await self._unstarted.get()
                group.create_task(self._capture(reader, job, sources))
                if job and not reader.succeeded and reader.cluster is not self._local:
                    group.create_task(reader.watch_pods(job))

    def record(self, snapshot: Snapshot, actions: list[Action], now: float) -> list[Action]:
        """The actions with the attempt's record added."""
        if (workload := snapshot.workload) is None:
            return actions
        evidence = Evidence(answer_due=self._answer_due, seal=partial(self._seal_of, workload))
        if (number := attempts.running_number(workload)) is None:
            actions = self._with_late_lines(workload, actions)
            evidence = replace(evidence, version=self._gone.version)
            return record.recorded(snapshot, actions, evidence, now)
        view = snapshot.fleet.views.get(workload.winner or "")
        if view is None:
            pods = tally.own_pods(workload, self._local.pods.runs_of(attempts.pods_key(workload)))
            gone = self._gone.of(workload, number, pods)
            if gone.replaying is not None:  # `observed` follows
                return [action for action in actions if not isinstance(action, Write)]
            seen = gone.earlier + gone.seen
            evidence = replace(evidence, pods=pods, gone=seen, version=self._gone.version)
        # What has been read still counts if the worker is lost in the middle of it.
        is_cut_off = view and not view.synced and workload.key in self._captures
        if not (is_cut_off or reading.is_ending(snapshot, view)):
            if view and view.synced and not view.is_ending:
                self._captures.pop(workload.key, None)  # its worker may have admitted it again
            self._read_early(workload, number, snapshot.job, evidence.pods)
        elif workload.is_copy:
            # Other pods stay until the manager has read them. These may go while it is away.
            if self._settings.keep_for and reading.is_being_stopped(snapshot.job, evidence.pods):
                capture = self._capture_of(workload, number)
                self._read_here(workload, capture, snapshot.job, evidence.pods)
            else:  # a job that has succeeded stops its other pods, such as an MPIJob's workers
                stopping = [pod for pod in evidence.pods if pod.is_deleting]
                self._read_early(workload, number, snapshot.job, stopping)
        else:
            capture = self._capture_of(workload, number)
            if view:
                self._read_there(workload, capture, view)
            else:
                self._read_here(workload, capture, snapshot.job, evidence.pods)
            evidence = replace(evidence, reading=capture.reading)
        return record.recorded(snapshot, actions, evidence, now)

    def _seal_of(self, workload: Workload) -> Seal:
        """A copy gets no text: its manager could not open it, and reads the pods itself."""
        if workload.is_copy:
            return Seal()
        return log_key.seal(self._local, workload.namespace, workload.origin_uid)

    def _with_late_lines(self, workload: Workload, actions: list[Action]) -> list[Action]:
        capture = self._captures.get(workload.key)
        if not (capture and capture.reading.last_lines and capture.uid == uid_for_logs(workload)):
            return actions
        seal = self._seal_of(workload)
        if write := record.with_late_lines(workload, capture.number, capture.reading, seal):
            self.amended.emit(workload.key)
            return [write, *(action for action in actions if not isinstance(action, Write))]
        return actions

    def holds_job(self, workload: Workload, view: WorkerView) -> float | None:
        """Until when a finished job stays on its worker at most. `kept` tells of an earlier end."""
        listed = attempts.stored(workload)
        if not (listed and view.job and view.is_ending and self._settings.keep_for):
            return None
        capture = self._capture_of(workload, listed[-1]["number"])
        self._read_there(workload, capture, view)
        if capture.reading.began is None:
            return reading.report_due(view, capture.reading, self._local.clock.now())
        due = capture.tried_at + KEEP_SECONDS
        return due if capture.unfinished and self._local.clock.now() < due else None

    def hurry(self) -> None:
        """A new job waits for the name of a finished one."""
        self._bundles.hurry()

    def _capture_of(self, workload: Workload, number: int) -> Capture:
        known = self._captures.get(workload.key)
        if known is None or (known.uid, known.number) != (uid_for_logs(workload), number):
            known = Capture(uid_for_logs(workload), number)
            self._captures[workload.key] = known
        return known

    def _read_here(
        self, workload: Workload, capture: Capture, job: Job | None, pods: Sequence[PodRun]
    ) -> None:
        if capture.reading.began is None and pods:
            succeeded = bool(job and job.outcome and job.outcome.succeeded)
            sources = reading.direct_sources(workload, pods, succeeded=succeeded)
            if workload.is_copy:
                capture.reading = replace(capture.reading, pods=pods)  # for their messages
            self._start(self._local, workload, capture, job, sources, succeeded)

    def _read_early(
        self, workload: Workload, number: int, job: Job | None, pods: Sequence[PodRun]
    ) -> None:
        if not (job and self._settings.keep_for and (leaving := reading.leaving(pods))):
            return
        read = self._gone.of(workload, number, pods).read_early
        room = min(reading.MAX_LOGS, MAX_EARLY - len(read))
        if new := [pod for pod in leaving if pod.uid not in read][:room]:
            read.update(uids := {pod.uid for pod in new})
            capture = Capture(uid_for_logs(workload), number, reading.Reading(pods=new))
            sources = reading.direct_sources(workload, new, succeeded=False)
            self._start(self._local, workload, capture, job, sources, False, only=uids)

    def _read_there(self, workload: Workload, capture: Capture, view: WorkerView) -> None:
        worker, now = self._workers.by_name.get(workload.winner or ""), self._local.clock.now()
        outcome = (view.job and view.job.outcome) or view.outcome
        # The view has no copy while only its job's kind cannot be watched.
        if copy := view.copy or (worker.copy(workload.key) if worker and worker.synced else None):
            capture.reading = replace(capture.reading, copy=copy)
        if outcome and capture.reading.result_seen is None:
            capture.reading = replace(capture.reading, result_seen=now)
        if capture.reading.began is not None or not (worker and view.job):
            return
        succeeded = bool(outcome and outcome.succeeded)
        if succeeded and reading.report_due(view, capture.reading, now):
            return
        sources = reading.reported_sources(view) if succeeded else None
        copy = view.copy if reading.worker_may_have_logs(view, succeeded=succeeded) else None
        self._start(
            worker, workload, capture, view.job, sources, succeeded, copy.uid if copy else None
        )

    def _start(
        self,
        cluster: LocalCluster | Worker,
        workload: Workload,
        capture: Capture,
        job: Job | None,
        sources: Sequence[LogSource] | None,
        succeeded: bool,
        copy_uid: str | None = None,
        only: Collection[str] | None = None,
    ) -> None:
        # The record of a success lacks nothing if its pods are known.
        is_settled = succeeded and sources is not None
        now = self._local.clock.now()
        capture.reading = replace(capture.reading, began=now, is_settled=is_settled)
        capture.tried_at, capture.unfinished = now, 1
        reader = Reader(
            cluster,
            self._limits[workload.winner],
            self._settings,
            workload,
            capture,
            succeeded,
            lambda: self.observed.emit(workload.key),
            self._local.clock,
            copy_uid,
            only,
        )
        self._unstarted.put_nowait((reader, job, sources))

    async def _capture(
        self, reader: Reader, job: Job | None, sources: Sequence[LogSource] | None
    ) -> None:
        workload, capture = reader.workload, reader.capture
        key, shelf = (
            workload.key,
            Shelf(workload.winner or "", workload.namespace, reader.succeeded),
        )

        def done() -> None:
            capture.unfinished -= 1
            if not capture.unfinished:
                self.kept.emit(key)

        try:
            async for logs in reader.read(job, sources):
                capture.unfinished += 1
                self._bundles.add(shelf, logs, done)
                if logs and (workload.is_copy or not (reader.succeeded or (job and job.decided))):
                    self._bundles.hurry()  # its pods have gone, so nobody could read them again
        except Exception:
            log.exception('The logs of Workload "%s" failed', key, extra=about("Workload", key))
        done()

    async def _prune(self) -> None:
        while True:
            await asyncio.sleep(PRUNE_SECONDS)
            for known in (self._captures, self._gone.by_key):
                for key in [key for key in known if not self._is_in_use(key)]:
                    del known[key]

    def _is_in_use(self, key: str) -> bool:
        if (capture := self._captures.get(key)) and capture.unfinished:
            return True
        key = self._local.slices.current(key) or key
        info = self._local.workloads.summaries.get(key)
        worker = self._workers.by_name.get(info.winner or "") if info else None
        return bool(info and (info.reservation or (worker and worker.has_copy(key))))
