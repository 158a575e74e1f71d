"""Simulated nodes: they take the pods that the real scheduler binds through their phases."""

import asyncio
import math
import time
from contextlib import suppress
from typing import Any, NamedTuple

from fleetqueue.api import conditions
from fleetqueue.api.objects import Json, dig, join_key, namespace_of
from fleetqueue.api.resources import CONFIG_MAP, NODE, POD, SECRET
from fleetqueue.kube.client import Client, KubeError
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.sandbox import SandboxError
from fleetqueue.sandbox.simulated import logs, pods, references, startup
from fleetqueue.sandbox.simulated.events import Recorder
from fleetqueue.sandbox.simulated.memory import PodMemory
from fleetqueue.sandbox.simulated.nodes import Nodes

SWITCH_SECONDS = 30


class _Pod(NamedTuple):
    uid: str
    node: str | None
    pending: bool
    ready: bool


def _summarize(pod: Json) -> _Pod:
    pending, ready = pod["status"]["phase"] == "Pending", conditions.is_true(pod, "Ready")
    return _Pod(pod["metadata"]["uid"], dig(pod, "spec", "nodeName"), pending, ready)


class Kubelet:
    """Stands in for the kubelet of every node of one cluster."""

    def __init__(self, client: Client) -> None:
        self.stopped: set[str] = set()
        """The names of the nodes that `stop_node` has stopped."""
        self._client = client
        self._nodes = Nodes(client, self.stopped)
        self._pods = Store(POD, _summarize, lambda pod: pod.node)
        self._contents = {r.kind: Store(r, references.keys_of) for r in (CONFIG_MAP, SECRET)}
        self._queue = WorkQueue("Pod", self._reconcile, concurrency=8)
        self._memories: dict[str, PodMemory] = {}
        self._waiting: set[str] = set()
        self._in_hand: set[str] = set()
        self._stopped_at: dict[str, float] = {}
        self._synced = asyncio.Event()
        self._pods.listeners.append(self._pod_changed)
        for store in (self._nodes.store, *self._contents.values()):
            store.listeners.append(self._available_changed)

    async def run(self) -> None:
        stores: list[Store[Any]] = [self._pods, self._nodes.store, *self._contents.values()]
        informers = [Informer(store) for store in stores]
        async with logs.serving(self._look_up, self.stopped) as port, asyncio.TaskGroup() as tasks:
            for informer in informers:
                tasks.create_task(informer.run(self._client))
            for informer in informers:
                await informer.synced.wait()
            tasks.create_task(self._nodes.run(port))
            tasks.create_task(self._queue.run())
            self._synced.set()

    async def stop_node(self, name: str) -> None:
        """Simulate a power cut. Returns once the Node and its pods show as not ready."""
        await self._switch(name, on=False)

    async def start_node(self, name: str) -> None:
        """Simulate a reboot. Returns once the Node shows as ready."""
        await self._switch(name, on=True)

    async def _switch(self, name: str, *, on: bool) -> None:
        try:
            async with asyncio.timeout(SWITCH_SECONDS):
                await self._require_node(name)
                if on:
                    self.stopped.discard(name)
                elif name not in self.stopped:
                    self.stopped.add(name)
                    self._stopped_at[name] = time.time()
                for key in self._pods.indexed(name):
                    self._queue.add(key)
                while not await self._shows_switch(name):  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
        except (KubeError, TimeoutError) as error:
            cause = str(error) or f"it took no write in {SWITCH_SECONDS} s"
            advice = "check its cluster's API server and try again"
            raise SandboxError(f'cannot update Node "{name}": {cause}; {advice}') from None

    async def _require_node(self, name: str) -> None:
        await self._synced.wait()
        if (node := await self._client.get(NODE, name)) is None:
            known = ", ".join(sorted(self._nodes.store.summaries)) or "none"
            raise SandboxError(f'the cluster has no Node "{name}"; it has {known}')
        self._nodes.store.remember_created(node)

    async def _shows_switch(self, name: str) -> bool:
        with suppress(KubeError):
            await self._nodes.sync(name)
            keys = self._pods.indexed(name) if name in self.stopped else ()
            return not any(key in self._in_hand or self._pods.summaries[key].ready for key in keys)
        return False

    def _look_up(self, key: str) -> tuple[Json, PodMemory] | None:
        pod, memory = self._pods.get(key), self._memories.get(key)
        if pod is None or memory is None:
            return None
        return pod | {"status": memory.writing or pod["status"]}, memory

    def _pod_changed(self, key: str, old: _Pod | None, new: _Pod | None) -> None:
        if old and not (new and new.uid == old.uid) and (memory := self._memories.pop(key, None)):
            memory.end(time.time())
        self._waiting.discard(key)
        if new and new.node:
            if key not in self._memories:
                self._memories[key] = PodMemory(Recorder(self._client, new.node), time.time())
            if new.pending:
                self._waiting.add(key)
            self._queue.add(key)

    def _available_changed(self, _: str, old: object, new: object) -> None:
        if old != new:
            for key in self._waiting:
                self._queue.add(key)

    async def _reconcile(self, key: str) -> None:
        if (pod := self._pods.get(key)) is None or (memory := self._memories.get(key)) is None:
            return
        node = pod["spec"]["nodeName"]
        self._in_hand.add(key)
        try:
            if key in self._waiting and "containerStatuses" not in pod["status"]:
                await self._confirm_missing(pod)
            now = time.time()
            times = memory.observe(pod, self._stopped_at.get(node, -math.inf), now)
            if node in self.stopped:
                decision = pods.decide_while_stopped(pod, now)
            else:
                decision = pods.decide(pod, times, self._available(node), now)
            if math.isfinite(decision.wake_at):
                self._queue.add_after(key, decision.wake_at - now)
            await memory.recorder.record(pod, decision.events)
            if decision.status:
                memory.expect(pod, decision.status, decision.ended, now)
                # Guarded by the resource version, so a status that someone else wrote stands.
                changed = pod | {"status": decision.status}
                self._pods.remember_updated(await self._client.update(POD, changed, "/status"))
            if decision.remove:
                options = {
                    "gracePeriodSeconds": 0,
                    "preconditions": {"uid": pod["metadata"]["uid"]},
                }
                await self._client.request("DELETE", POD.path(key), body=options)
        finally:
            memory.writing = None
            self._in_hand.discard(key)

    def _available(self, node: str) -> startup.Available:
        contents = {kind: store.summaries for kind, store in self._contents.items()}
        return startup.Available(contents, self._nodes.store.summaries.get(node, frozenset()))

    async def _confirm_missing(self, pod: Json) -> None:
        """Read what the cache lacks, because it may have been made just before the pod."""
        for kind, name, keys in references.of_pod(pod):
            store, key = self._contents[kind], join_key(namespace_of(pod), name)
            cached = key in store.summaries and store.summaries[key].issuperset(keys)
            if not cached and (found := await self._client.get(store.resource, key)):
                store.remember_created(found)
