"""Keeps the status of queues, checks and clusters true, and their finalizers in place."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from fleetqueue.api import conditions, names, resources
from fleetqueue.api.actions import Update, UpdateStatus, Write
from fleetqueue.api.objects import (
    Json,
    Resource,
    clone,
    finalizers_of,
    is_deleting,
    key_of,
    with_metadata,
    without_finalizer,
)
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import writer
from fleetqueue.kube.controller import Controller, Signal, Watch, its_key
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.lifecycle import admission_checks
from fleetqueue.multikueue import admission_check, quota_aggregation
from fleetqueue.queues import status as queue_status
from fleetqueue.queues.config import QueueConfig
from fleetqueue.queues.usage_history import UsageHistory
from fleetqueue.workload.info import WorkloadInfo

QUEUE_STATUS_INTERVAL = 1.0
# Figures that change this often between two writes are outdated at once, so they are written less.
BUSY_CHANGES, BUSY_INTERVAL = 20, 3.0
COUNTED_AT_ONCE = 1000
REST_A_WORKER = 0.001


class UsageTracker:
    """What each queue holds and has waiting, kept current from the Workloads."""

    def __init__(self, local: LocalCluster, history: UsageHistory | None) -> None:
        self.tally = queue_status.Tally()
        self.history = history
        """The scheduler keeps it current."""
        self.counted = asyncio.Event()
        self.changes = Signal[[WorkloadInfo]]()
        """Each Workload that has been added to the tally, or taken from it."""
        self._uncounted = dict(local.workloads.summaries)
        local.workloads.listeners.append(self._workload_changed)

    async def count(self) -> None:
        while self._uncounted:
            self.tally.count(self._uncounted.popitem()[1], +1)
            if not len(self._uncounted) % COUNTED_AT_ONCE:
                await asyncio.sleep(0)
        self.counted.set()

    def _workload_changed(
        self, key: str, old: WorkloadInfo | None, new: WorkloadInfo | None
    ) -> None:
        old = None if self._uncounted.pop(key, None) else old
        for info, sign in ((old, -1), (new, +1)):
            if info and old != new:
                self.tally.count(info, sign)
                self.changes.emit(info)


class StatusController(Controller):
    """Reconciles one kind. A subclass says what is particular to it."""

    resource: Resource
    interval = 0.0
    """Between two writes of one object's status."""
    has_finalizer = False
    """For kinds that must outlive what refers to them."""

    def __init__(self, local: LocalCluster, workers: Workers, usage: UsageTracker) -> None:
        self.queue = WorkQueue(self.resource.kind, self.reconcile, concurrency=4)
        self._local, self._workers, self._usage = local, workers, usage
        self._config = local.queue_config
        [self._store] = (store for store in local.stores if store.resource == self.resource)
        self._next_write_at: dict[str, float] = {}
        self._put_off = Counter[str]()

    def watches(self) -> list[Watch[Any]]:
        return [Watch(self._store, its_key), Watch(self._config, self._all)]

    async def start(self, group: asyncio.TaskGroup) -> None:
        await self._usage.counted.wait()
        for key in self._all():
            self.queue.add(key)

    async def reconcile(self, key: str) -> None:
        obj, clock = self._store.get(key), self._local.clock
        if obj is None:
            self._next_write_at.pop(key, None)
            del self._put_off[key]
            return
        early = self._next_write_at.get(key, 0) - clock.monotonic()
        if early > 0 and not (is_deleting(obj) and not self._is_in_use(key)):
            self._put_off[key] += 1
            self.queue.add_after(key, early)
            return
        interval = BUSY_INTERVAL if self._put_off.pop(key, 0) > BUSY_CHANGES else self.interval
        if action := self._next_write(key, obj):
            await writer.write(self._local.client, [self._store], action)
            if isinstance(action, UpdateStatus):
                self._next_write_at[key] = clock.monotonic() + interval

    def _next_write(self, key: str, obj: Json) -> Write | None:
        held = names.IN_USE_FINALIZER in finalizers_of(obj)
        if self.has_finalizer and not held and not is_deleting(obj):
            return Update(
                with_metadata(obj, finalizers=[*finalizers_of(obj), names.IN_USE_FINALIZER])
            )
        if self.has_finalizer and held and is_deleting(obj) and not self._is_in_use(key):
            return Update(without_finalizer(obj, names.IN_USE_FINALIZER))
        if (wanted := self._with_spec(obj)) != obj:
            return Update(wanted)
        wanted = self._with_status(obj, self._local.clock.now())
        return None if wanted == obj else UpdateStatus(wanted)

    def _all(self, *_: object) -> Iterable[str]:
        return self._store.summaries

    def _is_in_use(self, name: str) -> bool:
        return False

    def _with_spec(self, obj: Json) -> Json:
        return obj

    def _with_status(self, obj: Json, now: float) -> Json:
        return obj


class ClusterQueueController(StatusController):
    resource, interval, has_finalizer = resources.CLUSTER_QUEUE, QUEUE_STATUS_INTERVAL, True

    def watches(self) -> list[Watch[Any]]:
        return [
            *super().watches(),
            Watch(self._usage.changes, self._queue_of),
            Watch(self._workers, self._automated),
            Watch(self._workers.queue_configs, self._automated),
        ]

    def _automated(self, _: object) -> Iterable[str]:
        fleets = self._config.multikueue_configs.summaries.values()
        return self._all() if any(f.quota_management == "Automated" for f in fleets) else ()

    def _queue_of(self, info: WorkloadInfo) -> Iterator[str]:
        if info.reservation:
            yield info.reservation.cluster_queue
        elif queue := self._config.local_queues.summaries.get(info.local_queue):
            yield queue.cluster_queue

    def _is_in_use(self, name: str) -> bool:
        return self._usage.tally.of_cluster_queue(name, self._config.current).reserving > 0

    def _with_status(self, obj: Json, now: float) -> Json:
        name, queue_config = key_of(obj), self._config.current
        result = queue_status.cluster_queue(obj, queue_config, self._usage.tally, now)
        if (workers := self._quota_sources(name)) is not None:
            state = quota_aggregation.quota_automation(
                name, queue_config, workers, creates=self._creates
            )
            conditions.set_state(result, quota_aggregation.QUOTA_AUTOMATION, state, now)
        elif not queue_config.automates_quota(name):
            conditions.remove(result, quota_aggregation.QUOTA_AUTOMATION)
        return result

    def _with_spec(self, obj: Json) -> Json:
        if (workers := self._quota_sources(key_of(obj))) is None:
            return obj
        return quota_aggregation.with_fleet_quota(
            obj, self._config.current, workers, creates=self._creates
        )

    @property
    def _creates(self) -> bool:
        return self._local.configuration.fleetqueue.placement.create_namespaces

    def _quota_sources(self, queue: str) -> dict[str, QueueConfig | None] | None:
        """The queues of its active workers, if its quota is to follow theirs now."""
        queue_config = self._config.current
        if not queue_config.automates_quota(queue):
            return None
        listed = (name for name in queue_config.workers_of(queue) if name in queue_config.clusters)
        workers = [self._workers.by_name.get(name) for name in listed]
        if not all(worker and worker.state for worker in workers):
            return None  # a sum over some of them would only have to be written again
        active = (worker for worker in workers if worker and worker.state and worker.state.holds)
        return {worker.name: worker.queues and worker.queue_config.current for worker in active}


class LocalQueueController(StatusController):
    resource, interval = resources.LOCAL_QUEUE, QUEUE_STATUS_INTERVAL

    def watches(self) -> list[Watch[Any]]:
        return [*super().watches(), Watch(self._usage.changes, lambda info: [info.local_queue])]

    def _with_status(self, obj: Json, now: float) -> Json:
        result = queue_status.local_queue(obj, self._config.current, self._usage.tally, now)
        if history := self._usage.history:
            result["status"]["fairSharing"] = history.status(obj, self._covered(key_of(obj)))
            self.queue.add_after(key_of(obj), max(history.next_sample - now, 0) + self.interval)
        return result

    def _covered(self, key: str) -> list[str]:
        config = self._config.current
        queue = config.cluster_queues.get(config.local_queues[key].cluster_queue)
        return [resource for _, resource in queue.nominal] if queue else []


class CohortController(StatusController):
    resource, interval = resources.COHORT, QUEUE_STATUS_INTERVAL

    def watches(self) -> list[Watch[Any]]:
        return [*super().watches(), Watch(self._usage.changes, self._cohorts_above)]

    def _cohorts_above(self, info: WorkloadInfo) -> list[str]:
        if not (info.reservation and self._local.configuration.fair_sharing):
            return []
        tree = self._usage.tally.quota(self._config.current)
        return [cohort.name for cohort in tree[info.reservation.cluster_queue].path[1:]]

    def _with_status(self, obj: Json, now: float) -> Json:
        return queue_status.cohort(obj, self._config.current, self._usage.tally, now)


class ResourceFlavorController(StatusController):
    resource, has_finalizer = resources.RESOURCE_FLAVOR, True

    def _is_in_use(self, name: str) -> bool:
        return self._config.current.uses_flavor(name)


class TopologyController(StatusController):
    resource, has_finalizer = resources.TOPOLOGY, True

    def _is_in_use(self, name: str) -> bool:
        return any(flavor.topology_name == name for flavor in self._config.current.flavors.values())


class AdmissionCheckController(StatusController):
    resource, has_finalizer = resources.ADMISSION_CHECK, True

    def watches(self) -> list[Watch[Any]]:
        requests = self._local.provisioning.availability
        return [*super().watches(), Watch(self._workers, self._all), Watch(requests, self._all)]

    async def reconcile(self, key: str) -> None:
        await super().reconcile(key)
        # A pass looks at every worker, and each that connects asks for another.
        await asyncio.sleep(REST_A_WORKER * len(self._local.clusters.summaries))

    def _is_in_use(self, name: str) -> bool:
        return self._config.current.uses_check(name)

    def _with_status(self, obj: Json, now: float) -> Json:
        active = {name: self._is_active(name) for name in self._local.clusters.summaries}
        no_requests = self._local.provisioning.unavailable
        cluster = admission_checks.Cluster(self._config.current, active, no_requests)
        return admission_checks.with_status(obj, cluster, now)

    def _is_active(self, name: str) -> bool:
        worker = self._workers.by_name.get(name)
        if worker and worker.state:
            return worker.state.holds
        # Until the first attempt ends, the stored answer stands, so a restart rewrites nothing.
        return conditions.is_true(self._local.clusters.get(name) or {}, conditions.ACTIVE)


class MultiKueueClusterController(StatusController):
    resource = resources.MULTIKUEUE_CLUSTER

    def watches(self) -> list[Watch[Any]]:
        return [Watch(self._store, its_key), Watch(self._workers, lambda worker: [worker.name])]

    def _with_status(self, obj: Json, now: float) -> Json:
        worker = self._workers.by_name.get(key_of(obj))
        result = clone(obj)
        if worker and worker.state:
            state = admission_check.cluster_state(obj, worker.state)
            conditions.set_state(result, conditions.ACTIVE, state, now)
        return result


CONTROLLERS = (
    ClusterQueueController,
    LocalQueueController,
    CohortController,
    ResourceFlavorController,
    TopologyController,
    AdmissionCheckController,
    MultiKueueClusterController,
)
