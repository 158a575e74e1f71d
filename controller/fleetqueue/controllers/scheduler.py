"""Tells the scheduler of every change, here and on the workers, and passes on what it decides."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from fleetqueue.api import names
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.worker_cache import Remote
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import preemption
from fleetqueue.controllers.metrics.counters import Counters
from fleetqueue.controllers.multikueue import dry_run
from fleetqueue.controllers.multikueue.restore import RestoreController
from fleetqueue.kube.client import KubeError
from fleetqueue.kube.controller import Controller, Signal, Watch
from fleetqueue.kube.log_fields import about
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.nodes.model import NodeInfo, PodInfo
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.backfill.forecast import Forecast
from fleetqueue.scheduler.node_capacity import Nodes
from fleetqueue.scheduler.plan import Explanation, Grant, Verdict, Waiting
from fleetqueue.scheduler.scheduler import Scheduler
from fleetqueue.scheduler.worker_nodes import WorkerNodes
from fleetqueue.workload.info import WorkloadInfo

log = logging.getLogger(__name__)

# Webhooks and the Lease share the event loop, so the scheduler yields this often.
TIME_SLICE = 0.01
FORECAST_SLICE = 0.005
NEWS_PER_STEP = 64
LONGEST_SLEEP = 3600.0
PAUSE_AFTER_FAULT = 0.5
PLACE_KEPT_SECONDS = 10.0

_KEY = "scheduler"
_WAKE = (_KEY,)


class SchedulerController(Controller):
    """It has one key. The scheduler keeps its own queue of Workloads, in the order of admission."""

    def __init__(
        self, local: LocalCluster, workers: Workers, counters: Counters, restores: RestoreController
    ) -> None:
        self.queue = WorkQueue("Scheduler", self.reconcile, kind="")
        self.decisions = Signal[[str]]()
        """The key of a Workload that is granted quota, or no longer has a verdict."""
        self.reasons_to_wait = Signal[[str]]()
        """The key of a Workload that waits, and has a new reason."""
        self.version = 0
        """It rises whenever the scheduler has looked at a change."""
        self.caught_up = asyncio.Event()
        """Set once the scheduler has been told of all that the caches had at the start."""
        self._local, self._workers, self._counters = local, workers, counters
        self._restores = restores
        placement = local.configuration.fleetqueue.placement
        self._selects_workers = local.configuration.multi_kueue.dispatcher_name == names.BEST_FIT
        self.usage_history = local.stored_usage()
        self._scheduler = Scheduler(
            placement.strategy if self._selects_workers else None,
            creates_queues=placement.create_namespaces,
            usage_history=self.usage_history,
        )
        self._evictor = preemption.Evictor(
            partial(preemption.evict, local),
            partial(preemption.is_going, local),
            self._evictions_ended,
            self._can_start,
        )
        self._config_outdated = True
        self._outdated_workers: set[str] = set()
        self._outdated_summaries: set[str] = set()
        self._unseen_pods: set[str] = set()
        self._replaced: dict[str, str] = {}  # by key, the UID
        self._unseen: dict[str, None] = {}
        self._news: deque[str] = deque()

    def watches(self) -> Iterator[Watch[Any]]:
        yield Watch(self._local.workloads, self._workload_changed)
        yield Watch(self._local.queue_config, self._config_changed)
        yield Watch(self._local.nodes, self._node_changed)
        yield Watch(self._local.pods, self._pod_changed)
        yield Watch(self._workers, self._worker_changed)
        yield Watch(self._workers.queue_configs, self._worker_changed)
        yield Watch(self._restores.changes, self._holds_changed)
        yield Watch(self._workers.node_summaries, self._summary_changed)
        if self._selects_workers:
            yield Watch(self._workers.workloads, self._remote_workload_changed)
            yield Watch(self._workers.backoffs, self._refused_by)
            yield Watch(self._workers.refusals, self._refusal_changed)

    async def start(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._unseen_pods = set(self._local.pods.summaries)
        for name, node in self._local.nodes.summaries.items():
            self._scheduler.observe_node(name, node)
        self._unseen = dict.fromkeys(self._local.workloads.summaries)
        self.queue.add(_KEY)

    @property
    def nodes(self) -> Nodes:
        return self._scheduler.own_nodes()

    def is_fixed(self, flavor: str, worker: str | None = None) -> bool | None:
        """False if an autoscaler may add nodes for it. None for a worker that does not say."""
        if worker is None:
            return self.nodes.is_fixed(flavor)
        known = self._workers.by_name.get(worker)
        return flavor in known.node_summary.fixed_flavors if known and known.node_summary else None

    def keep_place(self, key: str, uid: str) -> None:
        """This waiting Workload is about to be replaced. No later one passes it meanwhile."""

        async def give_up() -> None:
            await asyncio.sleep(PLACE_KEPT_SECONDS)
            if self._replaced.get(key) == uid:
                del self._replaced[key]
                self._observe(key, self._local.workloads.summaries.get(key))
                self.queue.add(_KEY)

        self._replaced[key] = uid
        self._group.create_task(give_up())

    def places_freed(self) -> None:
        self.nodes.changed = True
        self.queue.add(_KEY)

    def verdict(self, key: str) -> Verdict | None:
        return self._scheduler.verdict(key)

    def refused(self) -> Counter[str]:
        return self._scheduler.backlog.refused()

    def requested(self) -> dict[str, Counter[str]]:
        return self._scheduler.backlog.requested()

    async def forecast(self, also: WorkloadInfo | None = None) -> Forecast:
        """`also` is a Workload that has not been submitted. Admissions go on meanwhile."""
        await self.caught_up.wait()
        clock = self._local.clock
        steps = self._scheduler.outlook.forecast(clock.now(), also)
        while True:
            until = clock.monotonic() + FORECAST_SLICE
            try:
                while clock.monotonic() < until:
                    if next(steps):
                        break
            except StopIteration as done:
                found: Forecast = done.value
                return found
            await asyncio.sleep(FORECAST_SLICE)

    def explain(self, keys: Iterable[str]) -> Iterator[tuple[str, Explanation | None]]:
        for each in self._scheduler.explain(keys, self._local.clock.now()):
            if self._scheduler.summaries_wanted:
                self.queue.add(_KEY)
            yield each

    def preemptor_of(self, victim: str) -> tuple[str, str]:
        return self._scheduler.preemptor_of(victim)

    def could_ever_take(self, key: str, worker: str) -> bool:
        return self._scheduler.could_ever_take(key, worker)

    def reservation_refused(self, key: str) -> None:
        self._scheduler.reservation_refused(key, self._local.clock.now())
        self.queue.add(_KEY)

    async def reconcile(self, key: str) -> None:
        await self._work_a_slice()
        self.version += 1
        for preemptor, victims in self._scheduler.take_evictions().items():
            self._evictor.start(self._group, preemptor, victims)
        while self._scheduler.summaries_wanted:
            if worker := self._workers.by_name.get(self._scheduler.summaries_wanted.pop()):
                worker.summary_wanted.emit()
        pause = min(self._scheduler.next_wake() - self._local.clock.now(), LONGEST_SLEEP)
        self.queue.add_after(key, max(pause, TIME_SLICE))

    async def _work_a_slice(self) -> None:
        until = self._local.clock.monotonic() + TIME_SLICE
        try:
            if any(self._local.clock.monotonic() > until for _ in self._steps()):
                self.queue.add(_KEY)
        except Exception:
            # A step takes its item off the list first, so the next slice goes on with the rest.
            log.exception("A step of the scheduler failed")
            self.queue.add(_KEY)
            await asyncio.sleep(PAUSE_AFTER_FAULT)
        while self._scheduler.faults:
            key, error = self._scheduler.faults.popitem()
            log.error(
                'Workload "%s" cannot be scheduled',
                key,
                exc_info=error,
                extra=about("Workload", key),
            )

    def _steps(self) -> Iterator[None]:
        """All that there is to do, in pieces between which it may be broken off."""
        while self._unseen:
            key, _ = self._unseen.popitem()
            self._observe(key, self._local.workloads.summaries.get(key))
            yield
        while self._unseen_pods:
            self._scheduler.observe_pod(
                None, self._local.pods.summaries.get(self._unseen_pods.pop())
            )
            yield
        if self._config_outdated:
            self._config_outdated = False
            before, after = self._scheduler.local.queue_config, self._local.queue_config.current
            self._outdated_workers.update(_workers_affected(before, after))
            self._scheduler.configure(after)
        while self._outdated_workers:
            self._outdated_workers.remove(name := min(self._outdated_workers))
            worker = self._workers.by_name.get(name)
            queues = worker.queues if worker and worker.state else None
            config = queues and queues.counting_like(self._local.queue_config.current)
            self._scheduler.observe_status(name, self._workers.status(name), config)
            yield
        while self._outdated_summaries:
            worker = self._workers.by_name.get(name := self._outdated_summaries.pop())
            published = worker.node_summary if worker else None
            nodes = WorkerNodes(published, worker.local_key) if worker and published else None
            self._scheduler.observe_summary(name, nodes)
            yield
        self.caught_up.set()
        began = self._local.clock.monotonic()
        for keys in self._scheduler.run(self._local.clock.now()):
            if keys:
                granted = isinstance(self.verdict(next(iter(keys))), Grant)
                self._counters.count_attempt(self._local.clock.monotonic() - began, granted=granted)
                # A grant does not wait behind the thousands who are only told why they wait.
                (self._news.extendleft if len(keys) == 1 else self._news.extend)(sorted(keys))
            for _ in range(min(len(self._news), NEWS_PER_STEP)):
                self._announce(self._news.popleft())
            yield
            began = self._local.clock.monotonic()
        while self._news:
            self._announce(self._news.popleft())
            yield

    def _announce(self, key: str) -> None:
        waits = isinstance(self.verdict(key), Waiting)
        (self.reasons_to_wait if waits else self.decisions).emit(key)

    def _remote_workload_changed(
        self, worker: Worker, old: Remote | None, new: Remote | None
    ) -> Iterable[str]:
        workers = self._scheduler.workers
        if old and not (new and new.info.key == old.info.key):
            workers.observe(worker.name, old.info.key, None, ours=False)
        if new and new.adopted_by and not (old and old.adopted_by):
            self._outdated_summaries.add(worker.name)  # it has the copy under its former key
        if new:
            workers.observe(worker.name, new.info.key, new.info, ours=new.is_ours)
        return _WAKE

    def _refused_by(self, worker: Worker, key: str) -> Iterable[str]:
        self._scheduler.back_off(key, worker.name)
        return _WAKE

    def _refusal_changed(self, worker: Worker, key: str) -> Iterable[str]:
        self._scheduler.observe_refusal(key, worker.name, worker.refused_jobs.get(key))
        return _WAKE

    def _worker_changed(self, worker: Worker) -> Iterable[str]:
        self._outdated_workers.add(worker.name)
        return _WAKE

    def _summary_changed(self, worker: Worker) -> Iterable[str]:
        self._outdated_summaries.add(worker.name)
        return _WAKE

    def _node_changed(self, name: str, old: NodeInfo | None, new: NodeInfo | None) -> Iterable[str]:
        if old == new:
            return ()
        self._scheduler.observe_node(name, new)
        return _WAKE

    def _pod_changed(self, key: str, old: PodInfo | None, new: PodInfo | None) -> Iterable[str]:
        if old == new or key in self._unseen_pods:
            return ()
        self._scheduler.observe_pod(old, new)
        return _WAKE

    def _holds_changed(self, keys: Iterable[str]) -> Iterable[str]:
        self._unseen |= dict.fromkeys(keys)
        return _WAKE

    def _config_changed(self) -> Iterable[str]:
        self._config_outdated = True
        return _WAKE

    def _workload_changed(
        self, key: str, _: WorkloadInfo | None, new: WorkloadInfo | None
    ) -> Iterable[str]:
        if key in self._replaced:
            if new is None or (new.uid == self._replaced[key] and not new.waiting):
                return ()
            if new.uid != self._replaced[key]:
                del self._replaced[key]
        self._observe(key, new)
        self._evictor.victim_changed(key)
        return _WAKE

    def _observe(self, key: str, info: WorkloadInfo | None) -> None:
        # Its grant could not be written, and would keep the quota from others meanwhile.
        hidden = info and info.waiting and self._local.hides_job_of(key)
        self._scheduler.observe(
            key, self._restores.for_scheduler(info) if info and not hidden else None
        )
        if info and info.winner and info.winner not in self._local.clusters.summaries:
            self._outdated_workers.add(info.winner)  # no MultiKueueConfig may name it any more

    async def _can_start(self, preemptor: str) -> bool:
        """False if the worker that its plan is for would not create its job."""
        verdict = self.verdict(preemptor)
        for name in verdict.workers if isinstance(verdict, Waiting) else ():
            worker = self._workers.by_name.get(name)
            with suppress(KubeError):  # no answer is no refusal
                if worker and not await dry_run.passes(self._local, worker, preemptor):
                    return False
        return True

    def _evictions_ended(self, preemptor: str, failed: bool) -> None:
        self._scheduler.evictions_ended(preemptor, failed=failed)
        self.queue.add(_KEY)


def _workers_affected(before: QueueConfig, after: QueueConfig) -> set[str]:
    """Each worker that connects may edit its MultiKueueCluster, which must not concern them all."""
    listed = {name for fleet in after.multikueue_configs.values() for name in fleet.clusters}
    if not after.differs_only_in_workers(before):
        return listed
    return {name for name in listed if before.clusters.get(name) is not after.clusters.get(name)}
