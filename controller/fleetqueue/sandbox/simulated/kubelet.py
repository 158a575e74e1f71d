"""Simulated nodes: they take the pods that the real scheduler binds through their phases."""

import asyncio
import time

from fleetqueue.api.objects import Json, dig, is_deleting
from fleetqueue.api.resources import NODE, POD
from fleetqueue.kube.client import Client
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.sandbox.plan import HOST
from fleetqueue.sandbox.simulated import logs, pods


class Kubelet:
    """Stands in for the kubelet of every node of one cluster."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._pods: Store[str] = Store(POD, lambda pod: pod["metadata"]["uid"])
        self._pods.listeners.append(self._changed)
        self._queue = WorkQueue("Pod", self._reconcile, concurrency=8)
        # By UID. The pod's own timestamps are whole seconds, too coarse for short runs.
        self._started: dict[str, float] = {}
        self._deleted: dict[str, float] = {}

    async def run(self) -> None:
        async with logs.serving(self._started_pod) as port:
            await self._advertise(port)
            await asyncio.gather(Informer(self._pods).run(self._client), self._queue.run())

    async def _advertise(self, port: int) -> None:
        status = {
            "addresses": [{"type": "InternalIP", "address": HOST}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        for listed in (await self._client.request("GET", NODE.collection()))["items"]:
            await self._client.request(
                "PATCH",
                f"{NODE.path(listed['metadata']['name'])}/status",
                body={"status": status},
                content_type="application/merge-patch+json",
            )

    def _started_pod(self, key: str) -> tuple[Json, float] | None:
        pod = self._pods.get(key)
        started = self._started.get(pod["metadata"]["uid"]) if pod else None
        return (pod, started) if pod and started else None

    def _changed(self, key: str, old_uid: str | None, new_uid: str | None) -> None:
        if old_uid and old_uid != new_uid:
            self._started.pop(old_uid, None)
            self._deleted.pop(old_uid, None)
        self._queue.add(key)

    async def _reconcile(self, key: str) -> None:
        pod = self._pods.get(key)
        if pod is None or not dig(pod, "spec", "nodeName"):
            return
        uid, now = pod["metadata"]["uid"], time.time()
        started = self._started.setdefault(uid, now)
        deleted = self._deleted.setdefault(uid, now) if is_deleting(pod) else None
        match pods.decide(pod, started, deleted, now):
            case pods.WriteStatus(status):
                # Guarded by the resource version, so a status that someone else wrote stands.
                written = await self._client.update(POD, pod | {"status": status}, "/status")
                self._pods.remember_updated(written)
            case pods.WakeAt(due):
                self._queue.add_after(key, due - now)
            case pods.Remove():
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
                await self._client.request("DELETE", POD.path(key), body=options)
