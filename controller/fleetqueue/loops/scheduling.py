"""Tells the scheduler of every change, here and on the workers, and passes on what it decides."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from fleetqueue.api import names
from fleetqueue.fleet.home import Home
from fleetqueue.fleet.remote import Remote
from fleetqueue.fleet.worker import Worker
from fleetqueue.fleet.workers import Workers
from fleetqueue.kube import backoff
from fleetqueue.loops import counters, evictions
from fleetqueue.policy.places import Facts
from fleetqueue.policy.plans import Grant, Verdict
from fleetqueue.policy.scheduler import Scheduler
from fleetqueue.policy.workloads import WorkloadInfo

# Webhooks and the Lease share the event loop, so the scheduler yields this often.
TIME_SLICE = 0.01
LONGEST_SLEEP = 3600.0


class SchedulingLoop:
    def __init__(self, home: Home, workers: Workers) -> None:
        self.on_verdict: Callable[[str], None] = lambda _: None
        self._home, self._workers = home, workers
        self._settings = home.configuration.fleetqueue.placement
        places = home.configuration.multi_kueue.dispatcher_name == names.BEST_FIT
        self._scheduler = Scheduler(self._settings.strategy if places else None)
        self._evictor = evictions.Evictor(
            partial(evictions.evict, home), partial(evictions.is_going, home), self._evictions_ended
        )
        self._changed = asyncio.Event()
        self._catalog_outdated = True
        self._outdated_places: set[str] = set()
        home.catalog.listeners.append(self._catalog_changed)
        home.workloads.listeners.append(self._workload_changed)
        if places:
            workers.companions.append(self._follow)
            workers.listeners.append(lambda worker: self._place_changed(worker.name))
        for key, info in home.workloads.summaries.items():
            self._scheduler.observe(key, info)

    def verdict(self, key: str) -> Verdict | None:
        return self._scheduler.verdict(key)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                self._work(until=time.monotonic() + TIME_SLICE)
                for preemptor, victims in self._scheduler.take_evictions().items():
                    self._evictor.start(group, preemptor, victims)
                await asyncio.sleep(0)
                pause = min(self._scheduler.next_wake() - time.time(), LONGEST_SLEEP)
                await backoff.sleep_unless(self._changed, max(pause, TIME_SLICE))

    def _work(self, until: float) -> None:
        if self._catalog_outdated:
            self._catalog_outdated = False
            catalog = self._home.catalog.current
            self._scheduler.configure(catalog)
            self._outdated_places.update(
                name for f in catalog.fleets.values() for name in f.clusters
            )
        while self._outdated_places:
            name = self._outdated_places.pop()
            self._scheduler.configure_place(name, self._facts(name))
        began = time.monotonic()
        for keys in self._scheduler.run(time.time()):
            granted = any(isinstance(self.verdict(key), Grant) for key in keys)
            counters.count_attempt(time.monotonic() - began, granted=granted)
            for key in keys:
                self.on_verdict(key)
            if (began := time.monotonic()) > until:
                self._changed.set()
                return

    def _facts(self, name: str) -> Facts:
        member = self._home.clusters.summaries.get(name)
        worker = self._workers.members.get(name)
        if member is None or worker is None or worker.state is None:
            return Facts(connected=None if member else False)
        return Facts(
            member,
            worker.state.holds,
            worker.queues,
            {entry.kind.resource.kind: entry.informer.missing for entry in worker.jobs.entries},
            self._settings.create_namespaces,
            worker.can_fence,
        )

    async def _follow(self, worker: Worker) -> None:
        def observe(_: str, old: Remote | None, new: Remote | None) -> None:
            places = self._scheduler.places
            if old and not (new and new.info.key == old.info.key):
                places.observe(worker.name, old.info.key, None, ours=False)
            if new:
                places.observe(worker.name, new.info.key, new.info, ours=new.sent_to is not None)
            self._changed.set()

        def refused(key: str) -> None:
            self._scheduler.shun(key, worker.name)
            self._changed.set()

        worker.workloads.listeners.append(observe)
        worker.refusal_listeners.append(refused)
        worker.catalog.listeners.append(lambda: self._place_changed(worker.name))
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
        self._scheduler.observe(key, new)
        self._evictor.victim_changed(key)
        self._changed.set()

    def _evictions_ended(self, preemptor: str, failed: bool) -> None:
        self._scheduler.evictions_ended(preemptor, failed=failed)
        self._changed.set()
