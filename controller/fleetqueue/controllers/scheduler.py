"""Tells the scheduler of every change, here and on the workers, and passes on what it decides."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from fleetqueue.api import names
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.worker_cache import Remote
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import preemption
from fleetqueue.controllers.metrics import counters
from fleetqueue.controllers.reach import Reach
from fleetqueue.kube import backoff
from fleetqueue.scheduler.framework import Grant, Verdict
from fleetqueue.scheduler.scheduler import Scheduler
from fleetqueue.scheduler.workers import Facts
from fleetqueue.workload.model import WorkloadInfo

log = logging.getLogger(__name__)

# Webhooks and the Lease share the event loop, so the scheduler yields this often.
TIME_SLICE = 0.01
NEWS_PER_STEP = 64
LONGEST_SLEEP = 3600.0
PAUSE_AFTER_FAULT = 0.5


class SchedulingLoop:
    def __init__(self, local: LocalCluster, workers: Workers) -> None:
        self.on_verdict: Callable[[str], None] = lambda _: None
        self._local, self._workers = local, workers
        self._settings = local.configuration.fleetqueue.placement
        places = local.configuration.multi_kueue.dispatcher_name == names.BEST_FIT
        self._scheduler = Scheduler(self._settings.strategy if places else None)
        self._evictor = preemption.Evictor(
            partial(preemption.evict, local),
            partial(preemption.is_going, local),
            self._evictions_ended,
        )
        self._changed = asyncio.Event()
        self._reach = Reach(local, workers, self._reach_changed)
        self._catalog_outdated = True
        self._outdated_places: set[str] = set()
        local.queue_config.listeners.append(self._catalog_changed)
        local.workloads.listeners.append(self._workload_changed)
        if places:
            workers.companions.append(self._follow)
            workers.listeners.append(lambda worker: self._place_changed(worker.name))
        self._unseen = list(local.workloads.summaries)
        self._news: deque[str] = deque()

    def verdict(self, key: str) -> Verdict | None:
        return self._scheduler.verdict(key)

    def refused(self) -> Counter[str]:
        return self._scheduler.refused()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                await self._work_a_slice()
                for preemptor, victims in self._scheduler.take_evictions().items():
                    self._evictor.start(group, preemptor, victims)
                await asyncio.sleep(0)
                pause = min(self._scheduler.next_wake() - time.time(), LONGEST_SLEEP)
                await backoff.sleep_unless(self._changed, max(pause, TIME_SLICE))

    async def _work_a_slice(self) -> None:
        until = time.monotonic() + TIME_SLICE
        try:
            if any(time.monotonic() > until for _ in self._steps()):
                self._changed.set()
        except Exception:
            # A step takes its item off the list first, so the next slice goes on with the rest.
            log.exception("A step of the scheduler failed")
            self._changed.set()
            await asyncio.sleep(PAUSE_AFTER_FAULT)
        while self._scheduler.faults:
            key, error = self._scheduler.faults.popitem()
            log.error('Workload "%s" cannot be scheduled', key, exc_info=error)

    def _steps(self) -> Iterator[None]:
        """All that there is to do, in pieces between which it may be broken off."""
        while self._unseen:
            key = self._unseen.pop()
            self._observe(key, self._local.workloads.summaries.get(key))
            yield
        if self._catalog_outdated:
            self._catalog_outdated = False
            queue_config = self._local.queue_config.current
            self._outdated_places.update(
                name for f in queue_config.multikueue_configs.values() for name in f.clusters
            )
            self._scheduler.configure(queue_config)
        while self._outdated_places:
            name = self._outdated_places.pop()
            self._scheduler.configure_place(name, self._facts(name))
            yield
        began = time.monotonic()
        for keys in self._scheduler.run(time.time()):
            if keys:
                granted = isinstance(self.verdict(next(iter(keys))), Grant)
                counters.count_attempt(time.monotonic() - began, granted=granted)
                # A grant does not wait behind the thousands who are only told why they wait.
                (self._news.extendleft if len(keys) == 1 else self._news.extend)(keys)
            for _ in range(min(len(self._news), NEWS_PER_STEP)):
                self.on_verdict(self._news.popleft())
            yield
            began = time.monotonic()
        while self._news:
            self.on_verdict(self._news.popleft())
            yield

    def _facts(self, name: str) -> Facts:
        member = self._local.clusters.summaries.get(name)
        worker = self._workers.members.get(name)
        if member is None or worker is None or worker.state is None:
            return Facts(connected=None if member else False)
        return Facts(
            member,
            worker.state.holds,
            (queues := worker.queues) and replace(queues, settings=self._local.configuration),
            {e.kind.resource.kind: e.informer.unavailable for e in worker.jobs.entries},
            self._settings.create_namespaces,
            worker.can_fence,
        )

    async def _follow(self, worker: Worker) -> None:
        def observe(_: str, old: Remote | None, new: Remote | None) -> None:
            places = self._scheduler.places
            if old and not (new and new.info.key == old.info.key):
                places.observe(worker.name, old.info.key, None, ours=False)
            if new:
                places.observe(worker.name, new.info.key, new.info, ours=new.is_ours)
            self._changed.set()

        def refused(key: str) -> None:
            self._scheduler.shun(key, worker.name)
            self._changed.set()

        worker.workloads.listeners.append(observe)
        worker.refusal_listeners.append(refused)
        worker.queue_config.listeners.append(lambda: self._place_changed(worker.name))
        try:
            await asyncio.Event().wait()
        finally:
            worker.workloads.listeners.remove(observe)
            for key, remote in worker.workloads.summaries.items():
                observe(key, remote, None)

    def _place_changed(self, name: str) -> None:
        self._outdated_places.add(name)
        self._changed.set()

    def _catalog_changed(self) -> None:
        self._catalog_outdated = True
        self._changed.set()

    def _workload_changed(self, key: str, _: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        self._observe(key, new)
        self._evictor.victim_changed(key)
        self._changed.set()

    def _observe(self, key: str, info: WorkloadInfo | None) -> None:
        # Its grant could not be written, and would keep the quota from others meanwhile.
        hidden = info and info.waiting and self._local.hides_job_of(key)
        self._scheduler.observe(key, None if hidden else info)
        self._reach.check(key)

    def _reach_changed(self, key: str, out_of_reach: bool) -> None:
        self._scheduler.observe_reach(key, out_of_reach=out_of_reach)
        self._changed.set()

    def _evictions_ended(self, preemptor: str, failed: bool) -> None:
        self._scheduler.evictions_ended(preemptor, failed=failed)
        self._changed.set()
