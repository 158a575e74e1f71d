"""Keeps the status of queues, checks and clusters true, and their finalizers in place."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Update, UpdateStatus, Write
from fleetqueue.api.objects import (
    Json,
    clone,
    finalizers_of,
    is_deleting,
    key_of,
    with_metadata,
    without_finalizer,
)
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import writer
from fleetqueue.kube.store import Store
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.multikueue import admission_check, provisions
from fleetqueue.queues import status as queue_status
from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload.model import WorkloadInfo

QUEUE_STATUS_INTERVAL = 1.0
COUNTED_AT_ONCE = 1000


class _Keeper:
    """Reconciles one kind. `in_use` is given for kinds that must outlive what refers to them."""

    def __init__(
        self,
        local: LocalCluster,
        store: Store[Any],
        status: Callable[[Json], Json] = lambda obj: obj,
        in_use: Callable[[str], bool] | None = None,
        interval: float = 0,
        spec: Callable[[Json], Json] = lambda obj: obj,
    ) -> None:
        self.queue = WorkQueue(store.resource.kind, self._reconcile, concurrency=4)
        self._local, self._store = local, store
        self._status, self._in_use, self._interval = status, in_use, interval
        self._spec = spec
        self._written_at: dict[str, float] = {}
        store.listeners.append(lambda key, *_: self.queue.add(key))

    def wake_all(self, *_: object) -> None:
        for key in self._store.summaries:
            self.queue.add(key)

    async def _reconcile(self, key: str) -> None:
        obj = self._store.get(key)
        if obj is None:
            self._written_at.pop(key, None)
            return
        early = self._written_at.get(key, -self._interval) + self._interval - time.monotonic()
        if early > 0:
            self.queue.add_after(key, early)
        elif action := self._next_write(key, obj):
            await writer.write(self._local.client, [self._store], action)
            if isinstance(action, UpdateStatus):
                self._written_at[key] = time.monotonic()

    def _next_write(self, key: str, obj: Json) -> Write | None:
        held = names.IN_USE_FINALIZER in finalizers_of(obj)
        if self._in_use and not held and not is_deleting(obj):
            return Update(
                with_metadata(obj, finalizers=[*finalizers_of(obj), names.IN_USE_FINALIZER])
            )
        if self._in_use and held and is_deleting(obj) and not self._in_use(key):
            return Update(without_finalizer(obj, names.IN_USE_FINALIZER))
        if (wanted := self._spec(obj)) != obj:
            return Update(wanted)
        wanted = self._status(obj)
        return None if wanted == obj else UpdateStatus(wanted)


class StatusLoop:
    def __init__(self, local: LocalCluster, workers: Workers) -> None:
        self.tally = tally = queue_status.Tally()
        self._local, self._workers = local, workers
        cache = local.queue_config
        self._cluster_queues = _Keeper(
            local,
            cache.cluster_queues,
            self._cluster_queue_status,
            lambda name: tally.of_cluster_queue(name, cache.current).reserving > 0,
            QUEUE_STATUS_INTERVAL,
            self._with_fleet_quota,
        )
        self._local_queues = _Keeper(
            local,
            cache.local_queues,
            lambda obj: queue_status.local_queue(obj, cache.current, tally, time.time()),
            interval=QUEUE_STATUS_INTERVAL,
        )
        self._cohorts = _Keeper(
            local,
            cache.cohorts,
            lambda obj: queue_status.cohort(obj, cache.current, tally, time.time()),
            interval=QUEUE_STATUS_INTERVAL,
        )
        self._checks = _Keeper(
            local, cache.checks, self._check_status, lambda name: cache.current.uses_check(name)
        )
        flavors = _Keeper(local, cache.flavors, in_use=lambda name: cache.current.uses_flavor(name))
        self._clusters = _Keeper(local, local.clusters, self._cluster_status)
        by_catalog = [
            self._cluster_queues,
            self._local_queues,
            self._cohorts,
            self._checks,
            flavors,
        ]
        self._keepers = [*by_catalog, self._clusters]
        cache.listeners += [keeper.wake_all for keeper in by_catalog]
        local.workloads.listeners.append(self._workload_changed)
        workers.companions.append(self._follow_quota)
        workers.listeners.append(self._worker_changed)
        self._uncounted = dict(local.workloads.summaries)

    async def run(self) -> None:
        while self._uncounted:
            self.tally.count(self._uncounted.popitem()[1], +1)
            if not len(self._uncounted) % COUNTED_AT_ONCE:
                await asyncio.sleep(0)
        async with asyncio.TaskGroup() as group:
            for keeper in self._keepers:
                keeper.wake_all()
                group.create_task(keeper.queue.run())

    def _worker_changed(self, worker: Worker) -> None:
        self._clusters.queue.add(worker.name)
        self._checks.wake_all()
        self._cluster_queues.wake_all()

    async def _follow_quota(self, worker: Worker) -> None:
        worker.queue_config.listeners.append(self._cluster_queues.wake_all)

    def _cluster_queue_status(self, obj: Json) -> Json:
        name, queue_config, now = key_of(obj), self._local.queue_config.current, time.time()
        result = queue_status.cluster_queue(obj, queue_config, self.tally, now)
        if (workers := self._quota_sources(name)) is not None:
            state = provisions.quota_automation(name, queue_config, workers)
            conditions.set_state(result, provisions.QUOTA_AUTOMATION, state, now)
        elif not queue_config.automates_quota(name):
            conditions.remove(result, provisions.QUOTA_AUTOMATION)
        return result

    def _with_fleet_quota(self, obj: Json) -> Json:
        if (workers := self._quota_sources(key_of(obj))) is None:
            return obj
        return provisions.with_fleet_quota(obj, self._local.queue_config.current, workers)

    def _quota_sources(self, queue: str) -> dict[str, QueueConfig | None] | None:
        """The queues of its active workers, if its quota is to follow theirs now."""
        queue_config = self._local.queue_config.current
        if not queue_config.automates_quota(queue):
            return None
        listed = (name for name in queue_config.workers_of(queue) if name in queue_config.clusters)
        members = [self._workers.members.get(name) for name in listed]
        if not all(worker and worker.state for worker in members):
            return None  # a sum over some of them would only have to be written again
        active = (worker for worker in members if worker and worker.state and worker.state.holds)
        return {worker.name: worker.queues and worker.queue_config.current for worker in active}

    def _workload_changed(
        self, key: str, old: WorkloadInfo | None, new: WorkloadInfo | None
    ) -> None:
        old = None if self._uncounted.pop(key, None) else old
        for info, sign in ((old, -1), (new, +1)):
            if info and old != new:
                self.tally.count(info, sign)
                self._local_queues.queue.add(info.local_queue)
                if info.reservation:
                    self._cluster_queues.queue.add(info.reservation.cluster_queue)
                    self._wake_cohorts_above(info.reservation.cluster_queue)
                elif queue := self._local.queue_config.local_queues.summaries.get(info.local_queue):
                    self._cluster_queues.queue.add(queue.cluster_queue)

    def _wake_cohorts_above(self, queue: str) -> None:
        if self._local.configuration.fair_sharing:
            for cohort in self.tally.ledger(self._local.queue_config.current)[queue].path[1:]:
                self._cohorts.queue.add(cohort.name)

    def _cluster_status(self, obj: Json) -> Json:
        worker = self._workers.members.get(key_of(obj))
        result = clone(obj)
        if worker and worker.state:
            conditions.set_state(
                result,
                conditions.ACTIVE,
                admission_check.cluster_state(obj, worker.state),
                time.time(),
            )
        return result

    def _check_status(self, obj: Json) -> Json:
        queue_config = self._local.queue_config.current
        if not queue_config.is_multikueue(key_of(obj)):
            return obj
        active = {name: self._is_active(name) for name in self._local.clusters.summaries}
        return admission_check.admission_check(obj, queue_config, active, time.time())

    def _is_active(self, name: str) -> bool:
        worker = self._workers.members.get(name)
        if worker and worker.state:
            return worker.state.holds
        # Until the first attempt ends, the stored answer stands, so a restart rewrites nothing.
        return conditions.is_true(self._local.clusters.get(name) or {}, conditions.ACTIVE)
