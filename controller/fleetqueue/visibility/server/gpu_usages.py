"""`gpuusages`: each cluster's GPUs. A worker's nodes and pods are listed on demand, not watched."""

import asyncio

from aiohttp import web

from fleetqueue.api.config.queueing import Resources
from fleetqueue.api.objects import Json
from fleetqueue.api.resources import DEVICE_CLASS, NODE, POD
from fleetqueue.api.times import format_time
from fleetqueue.api.view import GPU_USAGE, THIS_CLUSTER
from fleetqueue.clusters.device_cache import DeviceCache
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.kube.client import ApiError, Client, KubeError
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.nodes import devices
from fleetqueue.nodes.model import LIVE_PODS, PodInfo
from fleetqueue.visibility import columns
from fleetqueue.visibility.gpu_usage import Reporter
from fleetqueue.visibility.gpus import node_use
from fleetqueue.visibility.gpus.node_use import NodeUse
from fleetqueue.visibility.server import query, tables
from fleetqueue.visibility.server.replies import StatusError, not_found, reply
from fleetqueue.workload.claims import DeviceClass

ANSWER_SECONDS = 8.0
READS_AT_ONCE = 4
# Everyone shares a reading for this many times as long as it took, so viewers cannot add up.
REUSE_FACTOR, SHORTEST_REUSE, LONGEST_REUSE = 10, 2.0, 120.0

_Reading = asyncio.Task[tuple[float, list[NodeUse] | str]]
"""When the nodes were read, and their use or why that is unknown."""


class GpuUsages:
    def __init__(self, local: LocalCluster, fleet: Workers) -> None:
        self._local, self._fleet = local, fleet
        self._readings: dict[str, _Reading] = {}
        self._turns = asyncio.Semaphore(READS_AT_ONCE)

    async def answer(self, request: web.Request) -> web.Response:
        if query.flag(request, "watch"):
            raise StatusError(405, f"{GPU_USAGE.plural} cannot be watched; list them again")
        name = request.match_info.get("name") or query.sole_name(request)
        items = await self.items(name)
        for item in items if query.flag(request, "omitNodes") else ():
            del item["status"]["nodes"]
        if "name" in request.match_info and not items:
            raise not_found(GPU_USAGE, name)
        if table := tables.asked_for(request, columns.GPU_USAGES):
            return reply(table.of(items, {}))
        if "name" in request.match_info:
            return reply(items[0])
        typed = {"apiVersion": GPU_USAGE.api_version, "kind": f"{GPU_USAGE.kind}List"}
        return reply({**typed, "metadata": {}, "items": items})

    async def items(self, only: str = "") -> list[Json]:
        names = [name for name in sorted(self._fleet.by_name) if only in ("", name)]
        readings = {name: self._reading(name) for name in names}
        if readings:
            await asyncio.wait(readings.values(), timeout=ANSWER_SECONDS)
        reporter, now = Reporter(self._local, self._fleet), self._local.clock.now()
        for _ in reporter.prepare():
            await asyncio.sleep(0)
        items = []
        if only in ("", THIS_CLUSTER) and (own := reporter.of_this_cluster())["flavors"]:
            items.append(_item(THIS_CLUSTER, now, own))
        for name, reading in readings.items():
            slow = now, "its nodes are still being read; ask again"
            read_at, nodes = reading.result() if reading.done() else slow
            cause = nodes if isinstance(nodes, str) else ""
            worker = self._fleet.by_name.get(name)
            status = worker and reporter.of_worker(
                worker, None if isinstance(nodes, str) else nodes
            )
            if not status:
                status, cause = {"flavors": [], "nodes": []}, cause or "its queues cannot be read"
            items.append(_item(name, read_at, status | ({"reason": cause} if cause else {})))
            await asyncio.sleep(0)  # queueing shares the event loop
        return items

    def _reading(self, name: str) -> _Reading:
        loop = asyncio.get_running_loop()

        def expire(_: _Reading) -> None:
            reuse = min(max(REUSE_FACTOR * (loop.time() - start), SHORTEST_REUSE), LONGEST_REUSE)
            loop.call_later(reuse, self._readings.pop, name)

        if name not in self._readings:
            start, self._readings[name] = loop.time(), asyncio.create_task(self._read(name))
            self._readings[name].add_done_callback(expire)
        return self._readings[name]

    async def _read(self, name: str) -> tuple[float, list[NodeUse] | str]:
        async with self._turns:
            now, worker = self._local.clock.now(), self._fleet.by_name.get(name)
            if not (worker and worker.synced):
                return now, "it cannot be reached"
            try:
                return now, await _list_nodes(worker.client, self._local.configuration.resources)
            except KubeError as error:
                if isinstance(error, ApiError) and error.code == 403:
                    return (
                        now,
                        "the manager may not list its nodes and pods; run `fleetqueue join` again",
                    )
                return now, f"its nodes cannot be read: {error}"


async def _list_nodes(client: Client, rules: Resources) -> list[NodeUse]:
    classes = Store(DEVICE_CLASS, DeviceClass.of) if rules.device_class_mappings else None
    claims = DeviceCache(rules, classes)
    informers = [Informer(s, missing_on=(403, 404)) for s in (classes, *claims.stores) if s]
    for informer in informers:
        await informer.sync(client)
    if any(informer.missing for informer in informers):
        claims = DeviceCache(rules)  # without their claims, all devices would look free
    nodes = Store(NODE, claims.node, keeps_objects=False)
    pods = Store(POD, lambda obj: claims.pod(PodInfo.of(obj), obj), keeps_objects=False)
    await Informer(nodes).sync(client)
    names = devices.quota_names(rules)
    if any(node_use.has_gpus(node, names) for node in nodes.summaries.values()):
        await Informer(pods, fields=LIVE_PODS).sync(client)
    return node_use.of_pods(nodes.summaries, pods.summaries.values(), rules)


def _item(name: str, read_at: float, status: Json) -> Json:
    return GPU_USAGE.new(name, metadata={"creationTimestamp": format_time(read_at)}, status=status)
