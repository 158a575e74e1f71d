"""The part of the Workload controller that is for elastic jobs."""

from collections.abc import Iterator

from fleetqueue.api.actions import Action, WakeAt, Write
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import pod_patches
from fleetqueue.controllers.scheduler import SchedulerController
from fleetqueue.lifecycle import elastic_gates, resizing
from fleetqueue.lifecycle.growth import Growth
from fleetqueue.lifecycle.reconcile import Snapshot
from fleetqueue.nodes.model import PodInfo
from fleetqueue.workload.info import Role, WorkloadInfo
from fleetqueue.workload.model import Workload


class Resizer:
    def __init__(self, local: LocalCluster, workers: Workers, scheduler: SchedulerController):
        self._local, self._workers, self._scheduler = local, workers, scheduler

    def decide(self, snapshot: Snapshot, now: float) -> list[Action]:
        workload, cache = snapshot.workload, self._local.slices
        if not (workload and workload.key in cache.slices and cache.is_shown(workload.key)):
            return []
        actions = resizing.decide(snapshot, self._gather(workload), now)
        due = elastic_gates.next_look(snapshot.pods, now)
        return actions if due is None else [*actions, WakeAt(due)]

    async def ungate(self, snapshot: Snapshot, done: list[Action], now: float) -> None:
        """Only on a snapshot that no write has outdated. Such a write wakes the key again."""
        workload = snapshot.workload
        if workload and workload.is_slice and not any(isinstance(each, Write) for each in done):
            await pod_patches.send(self._local, elastic_gates.decide(workload, snapshot.pods, now))

    def current_if_slice_changed(self, _: str, *infos: WorkloadInfo | None) -> Iterator[str]:
        for info in infos:
            found = info.slice if info else None
            if found and (current := self._local.slices.current(found.chain)):
                yield current

    def _gather(self, current: Workload) -> resizing.Slices:
        local, cache, worker = self._local, self._local.slices, current.winner
        own, chain = cache.slices[current.key], cache.chain(current.key)
        growths = [
            Growth(
                workload,
                self._scheduler.verdict(key),
                self._workers.view(worker, key) if worker else None,
                local.provisioning.of(key),
            )
            for key in cache.growths(current.key)
            if (workload := local.workload(key))
        ]
        replaced = [k for k in chain if cache.role(k) is Role.REPLACED and k != own.replaces]
        is_full = len(replaced) >= resizing.MAX_REPLACED and not current.is_copy
        oldest = local.workload(replaced[0]) if is_full else None
        return resizing.Slices(
            local.workload(own.replaces) if own.takes_over else None,
            growths,
            oldest if oldest and not oldest.is_deleting else None,
            chain,
            cache.running(current.key),
        )


def workload_if_gated(_: str, old: PodInfo | None, new: PodInfo | None) -> Iterator[str]:
    if new and new.elastic_gate:
        yield new.workload
