"""Nodes as members. The pods of a node are watched only while it is Draining."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from fleetqueue.api.models.drain import MemberKind
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import NODE, POD
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers.drain.evictor import PodEvictor
from fleetqueue.drain import occupants
from fleetqueue.drain.occupants import EvictPod, Occupant, Pod
from fleetqueue.kube.controller import Signal, Source
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store


@dataclass
class _Watch:
    pods: Store[Pod]
    listed: asyncio.Event
    task: asyncio.Task[None]
    outlived: set[str] = field(default_factory=set)
    """The UIDs of the pods whose Workload has been evicted."""


class Nodes:
    kind: MemberKind = "Nodes"

    def __init__(self, local: LocalCluster) -> None:
        self.store = Store(NODE, key_of)
        self._informer = Informer(self.store)
        self.synced = self._informer.synced
        self._changes = Signal[[]]()
        self.progress: Sequence[Source[...]] = [self._changes]
        self._local = local
        self._evictor = PodEvictor(local.client, self._changed)
        self._watches: dict[str, _Watch] = {}
        self._group = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._group:
            self._group.create_task(self._evictor.run())
            await self._informer.run(self._local.client)

    def occupants(self, draining: Collection[str]) -> dict[str, list[Occupant]]:
        for name in sorted(self._watches.keys() - draining):
            self._watches.pop(name).task.cancel()
        for name in sorted(draining - self._watches.keys()):
            pods = Store(POD, Pod.of)
            pods.listeners.append(self._changed)
            informer = Informer(pods, fields=f"spec.nodeName={name}")
            task = self._group.create_task(self._follow(informer))
            self._watches[name] = _Watch(pods, informer.synced, task)
        return {name: self._occupants_of(name, watch) for name, watch in self._watches.items()}

    def evict_pods(self, evictions: Collection[EvictPod]) -> None:
        self._evictor.want(evictions)

    def workload_evicted(self, key: str) -> None:
        for watch in self._watches.values():
            pods = watch.pods.summaries.values()
            watch.outlived.update(pod.uid for pod in pods if self._workload_of(pod) == key)

    def _workload_of(self, pod: Pod) -> str:
        first = pod.workload or ""
        return self._local.slices.current(first) or first

    async def _follow(self, informer: Informer) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(informer.run(self._local.client))
            await informer.synced.wait()
            self._changed()

    def _changed(self, *_: object) -> None:
        self._changes.emit()

    def _occupants_of(self, name: str, watch: _Watch) -> list[Occupant]:
        if not watch.listed.is_set():
            return [occupants.unconfirmed(None)]
        found = (
            occupants.on_node(
                name,
                pod,
                self._local.workload(self._workload_of(pod)),
                outlived=pod.uid in watch.outlived,
                refusal=self._evictor.refusal(pod),
            )
            for pod in watch.pods.summaries.values()
        )
        return [occupant for occupant in found if occupant]
