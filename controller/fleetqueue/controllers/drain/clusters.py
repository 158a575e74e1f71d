"""Worker clusters as members. The Workload and sync controllers cordon them and stop their jobs."""

import asyncio
from collections.abc import Collection, Sequence

from fleetqueue.api.models.drain import MemberKind
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.drain import occupants
from fleetqueue.drain.occupants import EvictPod, Occupant
from fleetqueue.kube.controller import Source


class Clusters:
    kind: MemberKind = "Clusters"

    def __init__(self, local: LocalCluster, workers: Workers) -> None:
        self.store = local.clusters
        self.synced = asyncio.Event()
        self.progress: Sequence[Source[...]] = workers, workers.workloads, workers.jobs
        self._local, self._workers = local, workers

    async def run(self) -> None:
        self.synced.set()

    def occupants(self, draining: Collection[str]) -> dict[str, list[Occupant]]:
        return {name: self._occupants_of(name) for name in draining}

    def evict_pods(self, evictions: Collection[EvictPod]) -> None:
        """A worker's pods go with their jobs."""

    def workload_evicted(self, key: str) -> None:
        """The Workload itself says all that there is to know."""

    def _occupants_of(self, name: str) -> list[Occupant]:
        worker, store = self._workers.by_name.get(name), self._local.workloads
        if worker is None or not worker.synced:
            state = worker.state if worker else None
            return [occupants.unconfirmed(state.message if state and not state.holds else None)]
        recorded = {
            key: workload
            for key, info in store.summaries.items()
            if info.reservation and name in info.workers and (workload := self._local.workload(key))
        }
        views = {key: worker.view(key) for key in sorted(worker.keys() - recorded.keys())}
        found = [key for key, view in views.items() if view.copy or view.job or not view.synced]
        return occupants.on_worker(name, recorded, found)
