"""Keeps the Node objects of simulated nodes: their heartbeats, conditions and addresses."""

import asyncio
import math
import time
import uuid

from fleetqueue.api import conditions
from fleetqueue.api.objects import Json, clone, dig, join_key
from fleetqueue.api.resources import LEASE, NODE
from fleetqueue.api.times import format_time
from fleetqueue.kube.client import Client
from fleetqueue.kube.store import Store
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.sandbox.plan import HOST
from fleetqueue.sandbox.simulated import images
from fleetqueue.sandbox.simulated.events import Event, Recorder

RENEW_SECONDS, LEASE_SECONDS = 10, 40

_HEALTHY = {
    "MemoryPressure": (
        "False",
        "KubeletHasSufficientMemory",
        "kubelet has sufficient memory available",
    ),
    "DiskPressure": ("False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    "PIDPressure": ("False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
    "Ready": ("True", "KubeletReady", "kubelet is posting ready status"),
}
_SILENT = "Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status."


def running_status(node: Json, port: int, boot: str, now: float) -> Json:
    status = clone(node.get("status", {}))
    status["addresses"] = [{"type": "InternalIP", "address": HOST}]
    status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": port}}
    status.setdefault("nodeInfo", {})["bootID"] = boot
    for kind, state in _HEALTHY.items():
        _set(status, kind, state, now, lastHeartbeatTime=format_time(now))
    return status


def stopped_status(node: Json, now: float) -> Json:
    """What the node controller writes at the end of its grace period."""
    status = clone(node.get("status", {}))
    for kind in _HEALTHY:
        _set(status, kind, _SILENT, now)
    return status


def _set(status: Json, kind: str, state: tuple[str, str, str], now: float, **more: str) -> None:
    if (condition := conditions.find({"status": status}, kind)) is None:
        condition = {"type": kind}
        status.setdefault("conditions", []).append(condition)
    if condition.get("status") != state[0]:
        condition["lastTransitionTime"] = format_time(now)
    fields = dict(zip(("status", "reason", "message"), state, strict=True))
    if not fields.items() <= condition.items():
        condition.update(fields, **more)


class Nodes:
    def __init__(self, client: Client, stopped: set[str]) -> None:
        self.store = Store(NODE, images.missing_on)
        self.store.listeners.append(self._changed)
        self._client, self._stopped = client, stopped
        self._queue = WorkQueue("Node", self.sync, concurrency=4)
        self._port = 0
        self._boots: dict[str, str] = {}
        self._renewed: dict[str, float] = {}
        self._recorders: dict[str, Recorder] = {}
        # Or a heartbeat that is under way could make a stopped node Ready again.
        self._locks: dict[str, asyncio.Lock] = {}

    async def run(self, port: int) -> None:
        self._port = port
        await self._queue.run()

    async def sync(self, name: str) -> None:
        async with self._locks.setdefault(name, asyncio.Lock()):
            if (node := self.store.get(name)) is None:
                return
            now = time.time()
            if name in self._stopped:
                self._boots.pop(name, None)
                self._renewed.pop(name, None)
                await self._post(node, stopped_status(node, now))
                return
            due = self._renewed.get(name, -math.inf) + RENEW_SECONDS - time.monotonic()
            # Asked for first, so that no back-off after a failure can outlast the grace period.
            self._queue.add_after(name, due if due > 0 else RENEW_SECONDS)
            if due <= 0:
                renewed = time.monotonic()
                await self._client.apply(LEASE, _lease(node, now), manager="kubelet")
                self._renewed[name] = renewed
            boot = self._boots.setdefault(name, str(uuid.uuid4()))
            await self._post(node, running_status(node, self._port, boot, now))

    def _changed(self, name: str, _: object, new: object) -> None:
        if new is None:
            for remembered in (self._boots, self._renewed, self._recorders, self._locks):
                remembered.pop(name, None)
        else:
            self._queue.add(name)

    async def _post(self, node: Json, status: Json) -> None:
        if status != node.get("status"):
            name = node["metadata"]["name"]
            written = await self._client.update(NODE, node | {"status": status}, "/status")
            self.store.remember_updated(written)
            recorder = self._recorders.setdefault(name, Recorder(self._client, name))
            await recorder.record(node, _events(node, written))


def _events(old: Json, new: Json) -> list[Event]:
    name, events = new["metadata"]["name"], []
    before, boot = (dig(node, "status", "nodeInfo", "bootID") for node in (old, new))
    if before and before != boot:
        events.append(
            Event("Warning", "Rebooted", f"Node {name} has been rebooted, boot id: {boot}")
        )
    if (ready := conditions.is_true(new, "Ready")) != conditions.is_true(old, "Ready"):
        reason, by = ("NodeReady", "kubelet") if ready else ("NodeNotReady", "node-controller")
        events.append(Event("Normal", reason, f"Node {name} status is now: {reason}", component=by))
    return events


def _lease(node: Json, now: float) -> Json:
    name, uid = node["metadata"]["name"], node["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}
    spec = {"holderIdentity": name, "leaseDurationSeconds": LEASE_SECONDS}
    return LEASE.new(
        join_key("kube-node-lease", name),
        metadata={"ownerReferences": [owner]},
        spec=spec | {"renewTime": format_time(now, micro=True)},
    )
