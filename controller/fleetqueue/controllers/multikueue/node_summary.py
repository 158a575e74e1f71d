"""On a worker: publishes the summary of its nodes, when its managers could not work it out.

A manager sees every Workload come and go, and guesses where the pods of new ones are. So while
most nodes are free, jobs cause no write. A manager asks for the truth by renewing its Lease.
"""

import asyncio
import math
from collections.abc import Iterator
from typing import Any

import orjson

from fleetqueue.api.actions import Create, Update
from fleetqueue.api.models.nodes import NodeSummary
from fleetqueue.api.objects import Json, put
from fleetqueue.api.resources import NODE_SUMMARY, VALIDATING_WEBHOOKS
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.controllers.multikueue.fence import FenceLeaseController
from fleetqueue.controllers.scheduler import SchedulerController
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.nodes import pools, summary
from fleetqueue.nodes.model import HOSTNAME, NodeInfo, PodInfo
from fleetqueue.scheduler.node_capacity import Nodes
from fleetqueue.webhooks import registration
from fleetqueue.workload.info import WorkloadInfo

GATHER_SECONDS = 0.5
# Pods outside the queues may come and go all day.
OTHER_PODS_SECONDS = 5.0
# A large summary is made and written less often.
NODES_A_SECOND = 500
BYTES_A_SECOND = 32 * 1024

_WAKE = (summary.NAME,)


class NodeSummaryController(Controller):
    def __init__(
        self, local: LocalCluster, scheduler: SchedulerController, leases: FenceLeaseController
    ) -> None:
        self.queue = WorkQueue("NodeSummary", self.reconcile)
        self._local, self._scheduler, self._leases = local, scheduler, leases
        self._store = Store(NODE_SUMMARY, _content)
        self._informer = Informer(self._store, missing_on=(404,), patient=True)
        self._classes: summary.Classes | None = None
        self._is_outdated = True
        self._moved: set[str] = set()
        """The Workloads whose pods are not where the summary has them."""
        self._listed: set[str] = set()
        """Those that the summary has, or that a manager has asked about."""
        self._not_before = -math.inf

    def watches(self) -> list[Watch[Any]]:
        local = self._local
        return [
            Watch(local.nodes, self._node_changed, after=GATHER_SECONDS),
            Watch(local.queue_config, self._config_changed, after=GATHER_SECONDS),
            Watch(local.pods, self._queued_pod_changed, after=GATHER_SECONDS),
            Watch(local.pods, self._other_pod_changed, after=OTHER_PODS_SECONDS),
            Watch(local.workloads, self._workload_changed, after=GATHER_SECONDS),
            Watch(self._leases.store, self._lease_changed),
            Watch(self._store, self._summary_changed),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        group.create_task(self._informer.run(self._local.client))
        self.queue.add(summary.NAME)

    async def reconcile(self, key: str) -> None:
        await self._informer.synced.wait()
        await self._scheduler.caught_up.wait()
        nodes, stored = self._scheduler.nodes, self._store.get(key)
        has_manager = stored or self._leases.store.summaries
        if not has_manager or self._informer.missing:
            return None
        if (pause := self._not_before - self._local.clock.monotonic()) > 0:
            return self.queue.add_after(key, pause)
        if not (self._is_outdated or self._misleads(nodes)):
            return None
        self._is_outdated, self._moved = False, set()
        try:
            await self._publish(self._summarize(nodes), stored)
        except BaseException:
            self._is_outdated = True
            raise

    def _misleads(self, nodes: Nodes) -> bool:
        if any(key in nodes.cache.workloads for key in self._moved & self._listed):
            return True
        config, cache = self._local.queue_config.current, nodes.cache
        self._not_before = (
            self._local.clock.monotonic() + len(cache.inventory.nodes) / NODES_A_SECOND
        )
        return any(pools.is_crowded(name, config, cache, self._moved) for name in config.flavors)

    def _summarize(self, nodes: Nodes) -> Json:
        config, cache = self._local.queue_config.current, nodes.cache
        wanted = {key for flavor in config.flavors.values() for key in flavor.node_labels or ()}
        wanted |= {key for name in config.flavors for key in config.levels_of(name)} - {HOSTNAME}
        self._classes = self._classes or summary.classify(cache.inventory, wanted)
        holders = {info.key: info for info in self._local.holders()}
        placed = {key: info for key, info in holders.items() if nodes.is_placed(key)}
        content = summary.summarize(cache, self._classes, placed, holders, self._local.clock.now())
        put(content, "fixedFlavors", sorted(filter(nodes.is_fixed, config.flavors)))
        for_cpu = (name for name in config.flavors if nodes.is_fixed(name, for_cpu=True))
        put(content, "fixedForCpu", sorted(for_cpu))
        listed = {key for group in content["groups"] for key in group.get("workloads", ())}
        self._listed = listed | (self._listed & holders.keys())
        work = len(cache.inventory.nodes) / NODES_A_SECOND
        pause = max(work, len(orjson.dumps(content)) / BYTES_A_SECOND)
        self._not_before = self._local.clock.monotonic() + pause
        return content

    async def _publish(self, content: Json, stored: Json | None) -> None:
        if stored and _meaning(_content(stored)) == _meaning(content):
            return
        client = self._local.client
        metadata = stored["metadata"] if stored else {}
        # It goes when fleetqueue is uninstalled, or managers would trust it for ever.
        if not stored and (owner := await client.get(VALIDATING_WEBHOOKS, registration.NAME)):
            reference = {key: owner[key] for key in ("apiVersion", "kind")}
            reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
            metadata["ownerReferences"] = [reference]
        obj = NODE_SUMMARY.new(summary.NAME, metadata=metadata, **content)
        await writer.write(client, [self._store], Update(obj) if stored else Create(obj))

    def _outdate(self) -> tuple[str]:
        self._is_outdated = True
        return _WAKE

    def _config_changed(self) -> tuple[str]:
        self._classes = None
        return self._outdate()

    def _node_changed(self, _: str, old: NodeInfo | None, new: NodeInfo | None) -> Iterator[str]:
        if old != new:
            yield from self._config_changed()

    def _lease_changed(self, _: str, old: object, new: object) -> Iterator[str]:
        if old != new:
            self._listed.update(info.key for info in self._local.holders())
            yield summary.NAME

    def _summary_changed(self, _: str, old: Json | None, new: Json | None) -> Iterator[str]:
        if new is None:
            yield from self._outdate()

    def _queued_pod_changed(
        self, _: str, old: PodInfo | None, new: PodInfo | None
    ) -> Iterator[str]:
        if (pod := _came_or_left(old, new)) and self._holds_quota(pod.workload):
            self._moved.add(pod.workload)
            yield summary.NAME

    def _other_pod_changed(self, _: str, old: PodInfo | None, new: PodInfo | None) -> Iterator[str]:
        if (pod := _came_or_left(old, new)) and not self._holds_quota(pod.workload):
            yield from self._outdate()

    def _workload_changed(
        self, key: str, old: WorkloadInfo | None, new: WorkloadInfo | None
    ) -> Iterator[str]:
        if old and old.reservation and not (new and new.reservation):
            self._moved.discard(key)
            published = self._store.summaries.get(summary.NAME, {})
            if "unlistedBefore" in published or self._local.pods.indexed(key):
                yield from self._outdate()
        elif new and new.answer and self._moved:  # a guess may have brought this copy here
            yield from self._outdate()

    def _holds_quota(self, key: str) -> bool:
        info = self._local.workloads.summaries.get(key)
        return bool(info and info.reservation)


def _came_or_left(old: PodInfo | None, new: PodInfo | None) -> PodInfo | None:
    before, after = (pod.footprint if pod else None for pod in (old, new))
    return None if before == after else old or new


def _content(obj: Json) -> Json:
    return {
        key: value for key, value in obj.items() if key not in ("apiVersion", "kind", "metadata")
    }


def _meaning(content: Json) -> Json:
    return NodeSummary.model_validate(content).model_dump(exclude={"unlisted_before"})
