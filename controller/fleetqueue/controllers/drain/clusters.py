"""Worker clusters as members. The lifecycle and mirror loops do the cordoning and the stopping."""

import asyncio
from collections.abc import Callable, Collection

from fleetqueue.api.models.drain import MemberKind
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.drain import occupants
from fleetqueue.drain.occupants import EvictPod, Occupant


class Clusters:
    kind: MemberKind = "Clusters"

    def __init__(self, local: LocalCluster, workers: Workers) -> None:
        self.store = local.clusters
        self.synced = asyncio.Event()
        self.on_progress: Callable[..., None] = lambda: None
        self._local, self._workers = local, workers
        workers.listeners.append(self._changed)
        workers.companions.append(self._follow)

    async def run(self) -> None:
        self.synced.set()

    def occupants(self, draining: Collection[str]) -> dict[str, list[Occupant]]:
        return {name: self._occupants_of(name) for name in draining}

    def evict_pods(self, evictions: Collection[EvictPod]) -> None:
        """A worker's pods go with their jobs."""

    def workload_evicted(self, key: str) -> None:
        """The Workload itself says all that there is to know."""

    async def _follow(self, worker: Worker) -> None:
        for informer in worker.informers:
            informer.store.listeners.append(self._changed)

    def _changed(self, *_: object) -> None:
        self.on_progress()

    def _occupants_of(self, name: str) -> list[Occupant]:
        worker, store = self._workers.members.get(name), self._local.workloads
        if worker is None or not worker.synced:
            state = worker.state if worker else None
            return [occupants.unconfirmed(state.message if state and not state.holds else None)]
        recorded = {
            key: workload
            for key, info in store.summaries.items()
            if info.reservation and name in info.workers and (workload := store.get(key))
        }
        views = {key: worker.view(key) for key in worker.keys() - recorded.keys()}
        found = [key for key, view in views.items() if view.copy or view.job or not view.synced]
        return occupants.on_worker(name, recorded, found)
