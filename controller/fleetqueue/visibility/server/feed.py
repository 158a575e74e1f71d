"""Keeps the view's watch caches up with the operator's own caches.

While nobody looks, a change costs one entry in a set. Whoever looks next pays for catching up.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice

import orjson

from fleetqueue.api import conditions
from fleetqueue.api.models.queues import LocalQueueSpec
from fleetqueue.api.objects import Json, is_deleting, join_key, namespace_of, put
from fleetqueue.api.view import RUN, WORKER, RunState
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.kube.log_fields import about
from fleetqueue.lifecycle import growth
from fleetqueue.nodes import mismatches
from fleetqueue.visibility import estimates, positions, runs, unqueued, workers
from fleetqueue.visibility.server.forecasts import Forecaster, Forecasts
from fleetqueue.visibility.server.gpu_usages import GpuUsages
from fleetqueue.visibility.server.reasons import Explainer, Reasons
from fleetqueue.visibility.watch_cache.cache import WatchCache
from fleetqueue.visibility.watch_cache.events import Item
from fleetqueue.workload.info import WorkloadInfo
from fleetqueue.workload.model import PODS_READY

log = logging.getLogger(__name__)

TIME_SLICE = 0.005
SHORTEST_PAUSE = 0.1
# Pausing for this many times as long as a pass took leaves most of the CPU to the controllers.
PAUSE_FACTOR = 4
MOVE_UP_SECONDS = 1.0
FEW = 8


class Feed:
    def __init__(
        self, local: LocalCluster, fleet: Workers, forecaster: Forecaster, explainer: Explainer
    ) -> None:
        self._reasons = Reasons(local, explainer)
        self.forecasts = Forecasts(local, forecaster)
        self.runs = WatchCache(RUN, runs.FIELDS)
        self.workers = WatchCache(WORKER, workers.FIELDS)
        self.gpu_usages = GpuUsages(local, fleet)
        self.fleet = fleet
        self._local = local
        self._stale = {*local.workloads.summaries, *local.jobs.workload_keys()}
        self._positions: dict[str, int] = {}
        self._shown_positions: dict[str, int] = {}
        self._placed: Counter[str | None] = Counter()
        self._without_check: dict[str, str] = {}
        self._recount = True
        self._looked_at = asyncio.Event()
        self._turn = asyncio.Lock()
        local.workloads.listeners.append(lambda key, *_: self._touch([key]))
        local.workloads.listeners.append(self._slice_changed)
        local.clusters.listeners.append(self._worker_changed)
        local.queue_config.local_queues.listeners.append(self._queue_changed)
        local.queue_config.listeners.append(lambda: self._touch([]))
        local.nodes.listeners.append(lambda _, old, new: self._touch([]) if old != new else None)
        fleet.remote_changes.listeners.append(lambda key: self._touch([key]))
        for store in (local.workload_classes, local.pod_classes):
            store.listeners.append(self._class_changed)
        for entry in local.jobs.entries:
            entry.store.listeners.append(lambda _, *keys: self._touch(filter(None, keys)))
        for parents in local.jobs.serving.entries:
            parents.store.listeners.append(lambda _, old, new: self._touch(new or old or ()))

    async def look(self, *, forecast: bool = True, wanted: Callable[[Item], bool] = bool) -> None:
        """Bring both caches up to date, and keep them so for any watch that starts now.

        If only a few Runs are `wanted`, their reasons are worked out however many others wait.
        """
        if forecast:
            await self._forecast(watched=False)
        await self._catch_up(move_up=True)
        if forecast:
            keys = [item.key for item in islice(filter(wanted, self.runs.items.values()), FEW + 1)]
            await self._explain(keys if len(keys) <= FEW else None)
            await self._catch_up(move_up=False)
        self._looked_at.set()

    async def run(self) -> None:
        try:
            while True:
                await self._looked_at.wait()
                self._looked_at.clear()
                await self._serve_watchers()
        finally:
            self.forecasts.stop()
            self.runs.stop()
            self.workers.stop()

    async def _serve_watchers(self) -> None:
        moved_up = time.monotonic()
        while self.runs.watchers or self.workers.watchers:
            start = time.monotonic()
            if move_up := start - moved_up >= MOVE_UP_SECONDS:
                moved_up = start
                if self.runs.watchers:
                    await self._forecast(watched=True)
                    await self._explain(None)
            await self._catch_up(move_up=move_up)
            pause = min(PAUSE_FACTOR * (time.monotonic() - start), MOVE_UP_SECONDS)
            await asyncio.sleep(max(pause, SHORTEST_PAUSE))

    async def _forecast(self, *, watched: bool) -> None:
        if self._recount:
            self._count()
            # Each of the two is a pass over all that wait, and a webhook needs several turns.
            await asyncio.sleep(TIME_SLICE)
        await self.forecasts.refresh(waiting=bool(self._positions), watched=watched)

    async def _explain(self, keys: list[str] | None) -> None:
        if keys is None:
            changed = await self._reasons.refresh_all(self._positions)
        else:
            growths = [each for key in keys for each in self._local.slices.growths(key)]
            changed = self._reasons.refresh([*keys, *growths])
        for info in filter(None, map(self._local.workloads.summaries.get, changed)):
            self._stale.update((info.key, info.slice.replaces) if info.slice else (info.key,))

    async def _catch_up(self, *, move_up: bool) -> None:
        """`move_up` also publishes runs in which only position or estimate changed, and workers."""
        async with self._turn:
            if self._recount:
                self._count()
            pending = set(self._stale)
            if move_up:
                pending |= {
                    key for key, _ in self._positions.items() ^ self._shown_positions.items()
                }
                pending |= self.forecasts.changed
                names = self.workers.items.keys() | self._local.clusters.summaries.keys()
                await _in_slices(self._publish_worker, names)
            placed = sorted(pending & self._positions.keys(), key=lambda k: (self._positions[k], k))
            await _in_slices(self._publish_run, (*sorted(pending.difference(placed)), *placed))

    def _count(self) -> None:
        self._recount = False
        infos = self._local.workloads.summaries.values()
        self._positions = positions.positions(
            infos, self._local.queue_config.current, self._local.stored_usage()
        )
        self._placed = Counter(info.winner for info in infos if info.reservation)
        config = self._local.queue_config.current
        found = mismatches.queues_without_check(config, self._local.nodes.summaries.values())
        if found != self._without_check:
            self._without_check = found
            self._stale.update(self._local.workloads.summaries)

    def _publish_run(self, key: str) -> None:
        info = self._local.workloads.summaries.get(key)
        position = self._positions.get(key) if info and info.waiting else None
        self._shown_positions.pop(key, None)
        if position:
            self._shown_positions[key] = position
        if key in self._stale or key not in self.runs.items:
            self._stale.discard(key)
            run = self._describe(key, position) or self._describe_unqueued(key)
        else:
            run = orjson.loads(self.runs.items[key].raw)
            put(run["status"], "position", position)
        self.forecasts.changed.discard(key)
        if run:
            self._add_estimate(run["status"], info)
            self.runs.put(run)
        else:
            self.runs.remove(key)

    def _add_estimate(self, status: Json, info: WorkloadInfo | None) -> None:
        for field in estimates.FIELDS:
            status.pop(field, None)
        if info and info.waiting and status["state"] == RunState.PENDING:
            status |= self.forecasts.shown.get(info.key, {})
        elif info and status["state"] in (RunState.STARTING, RunState.RUNNING):
            put(status, "estimatedEnd", estimates.end_of(info))

    def _describe(self, key: str, position: int | None) -> Json | None:
        local = self._local
        if (workload := local.workload(key)) is None or not local.slices.is_shown(key):
            return None
        info = local.workloads.summaries[key]
        lq = local.queue_config.local_queues.summaries.get(info.local_queue)
        cluster = local.clusters.get(info.winner or "") or {}
        worker = self.fleet.by_name.get(info.winner or "")
        try:
            run = runs.describe(
                workload,
                runs.job_of(workload, local.jobs.of(key, workload, local.queue_config.current)),
                feeds=lq.cluster_queue if lq else None,
                position=position,
                link=conditions.state_of(cluster, conditions.ACTIVE),
                copy=worker.copy(key) if worker else None,
            )
        except (LookupError, TypeError, ValueError) as error:
            log.error(
                'Workload "%s" is malformed and is left out of the view: %s',
                key,
                error,
                extra=about("Workload", key),
            )
            return None
        causes = [*worker.missing_dependencies.get(key, {}).values()] if worker else []
        causes += [worker.refused_sizes.get(key, "")] if worker else []
        growths = filter(None, map(local.workload, local.slices.growths(key)))
        causes += [
            self._reasons.current(each.key, growth.explain(each, workload))
            for each in growths
            if workload.may_run
        ]
        if not workload.is_finished and not workload.is_true(PODS_READY):
            causes.append(self._without_check.get(run["spec"].get("clusterQueue"), ""))
        causes.append(self._reasons.current(key, run["status"].get("reason", "")))
        put(run["status"], "reason", ". ".join(filter(None, causes)))
        return run

    def _describe_unqueued(self, key: str) -> Json | None:
        local, config = self._local, self._local.queue_config.current
        job = (
            None
            if key in local.workloads.summaries
            else next(local.jobs.of(key, None, config), None)
        )
        if job is None or is_deleting(job.obj) or local.jobs.parent_of(job.obj):
            return None
        if not local.scope.includes(job, local.namespace_labels(job) or {}):
            return None
        queue = config.local_queues.get(join_key(namespace_of(job.obj), job.queue_name))
        return unqueued.describe(job, local.priorities, queue.cluster_queue if queue else None)

    def _publish_worker(self, name: str) -> None:
        if cluster := self._local.clusters.get(name):
            worker = self.fleet.by_name.get(name)
            capacity = worker.capacity() if worker and worker.synced else None
            queues = worker.queues if worker and worker.synced else None
            self.workers.put(workers.describe(cluster, capacity, self._placed[name], queues))
        else:
            self.workers.remove(name)

    def _touch(self, keys: Iterable[str]) -> None:
        self._recount = self.forecasts.outdated = True
        for key in keys:
            known = key in self._local.workloads.summaries or key in self.runs.items
            if known or self._local.jobs.has(key):
                self._stale.add(key)
            else:
                self._stale.discard(key)

    def _slice_changed(self, _: str, old: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        if (info := new or old) and info.slice:
            self._touch([info.slice.replaces])  # whose Run tells of it

    def _class_changed(self, *_: object) -> None:
        self._touch(self._local.jobs.workload_keys() - self._local.workloads.summaries.keys())

    def _worker_changed(self, name: str, *_: object) -> None:
        self._touch(k for k, info in self._local.workloads.summaries.items() if info.winner == name)

    def _queue_changed(
        self, queue: str, old: LocalQueueSpec | None, new: LocalQueueSpec | None
    ) -> None:
        if old != new:
            infos = self._local.workloads.summaries.items()
            self._touch(key for key, info in infos if info.local_queue == queue)
        elif self._local.configuration.admission_fair_sharing:
            self._touch([])  # its status may have changed the order


async def _in_slices(publish: Callable[[str], None], keys: Iterable[str]) -> None:
    slice_end = time.monotonic() + TIME_SLICE
    for key in keys:
        publish(key)
        if time.monotonic() > slice_end:
            await asyncio.sleep(0)
            slice_end = time.monotonic() + TIME_SLICE
