"""Gives the pods of pinned Workloads their domains, and replaces the nodes that fail under them."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fleetqueue.api.actions import Warn, Write
from fleetqueue.api.names import TOPOLOGY_GATE
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import pod_patches, writer
from fleetqueue.controllers.metrics.counters import Counters
from fleetqueue.controllers.scheduler import SchedulerController
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.lifecycle import failed_nodes, ungating
from fleetqueue.nodes.model import NodeInfo, PodInfo
from fleetqueue.scheduler.topology import damage, replacement
from fleetqueue.workload.info import WorkloadInfo
from fleetqueue.workload.model import Workload

CONCURRENCY = 4
# A job's pods come in a burst, and are better ranked together.
GATHER_SECONDS = 0.05
NODE_SECONDS = 0.2
# Nodes fail together, as when a rack loses power, so a failed one is listed before it is replaced.
REPLACE_SECONDS = 1.0
# While a pod has no node, any other pod may take or free its room. That is not worth a watch.
UNBOUND_SECONDS = 10.0


class TopologyAssignmentController(Controller):
    def __init__(
        self, local: LocalCluster, scheduler: SchedulerController, counters: Counters
    ) -> None:
        self.queue = WorkQueue("Topology", self.reconcile, concurrency=CONCURRENCY, kind="Workload")
        self._local, self._scheduler, self._counters = local, scheduler, counters
        self._replace_at: dict[str, float] = {}

    def watches(self) -> list[Watch[Any]]:
        return [
            Watch(self._local.workloads, _workload_if_pinned),
            Watch(self._local.pods, _workload_if_pod_needs_place, after=GATHER_SECONDS),
            Watch(self._local.nodes, self._pinned_if_node_changed, after=NODE_SECONDS),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        for key in self._pinned():
            self.queue.add(key)

    async def reconcile(self, key: str) -> None:
        await self._scheduler.caught_up.wait()
        if (workload := self._local.workload(key)) and workload.may_run:
            await self._replace_nodes(workload)
        else:
            self._replace_at.pop(key, None)
        if (workload := self._local.workload(key)) and workload.is_waiting:
            patches = ungating.fail_still_pinned(self._pods_of(key), self._local.clock.now())
            await pod_patches.send(self._local, patches)
        elif workload and workload.may_run:
            pods = self._pods_of(key)
            if any(pod.pinning and not pod.node for pod in pods):
                self.queue.add_after(key, UNBOUND_SECONDS)
                lost = {each.group.pod_set: each.lost for each in self._survey(workload, pods)}
                now = self._local.clock.now()
                patches = ungating.fail_stranded(workload, pods, lost, now)
                lifts = ungating.decide(workload, pods, lost, now)
                await pod_patches.send(self._local, patches + lifts)
                for _ in lifts:
                    self._counters.count_ungating(workload, TOPOLOGY_GATE)

    async def _replace_nodes(self, workload: Workload) -> None:
        local, nodes, pods = self._local, self._scheduler.nodes, self._pods_of(workload.key)
        damages = self._survey(workload, pods) if failed_nodes.can_move(workload, pods) else []
        key, now = workload.key, local.clock.now()
        if listing := failed_nodes.report(workload, damages, now):
            await writer.write(local.client, [local.workloads], *listing)
            self._replace_at.setdefault(key, now + REPLACE_SECONDS)
        if (due := self._replace_at.get(key, now)) > now or listing:
            self.queue.add_after(key, max(due - now, 0))
            return
        self._replace_at.pop(key, None)
        staying = [pod for pod in pods if pod.killed_at is None]  # only these keep their ranks
        found = replacement.find(
            nodes.placer, damages, is_unused=failed_nodes.is_unused(workload, staying)
        )
        moved, added = found or (None, {})
        groups = [each.group for each in damages]
        try:
            with nodes.reservations.holding(workload.key, groups, added):
                for action in failed_nodes.decide(
                    workload, damages, moved, pods, local.clock.now()
                ):
                    if isinstance(action, Warn):
                        await writer.warn(local, action)
                    elif isinstance(action, Write):
                        await writer.write(local.client, [local.workloads], action)
        finally:
            if added:
                self._scheduler.places_freed()

    def _survey(self, workload: Workload, pods: Sequence[PodInfo]) -> list[damage.Damage]:
        overdue = failed_nodes.overdue_before(workload, self._local.clock.now())
        nodes, assignments = self._scheduler.nodes, workload.topology_assignments
        found = (
            damage.survey(nodes.placer, group, assignments[group.pod_set], pods, overdue)
            for group in nodes.reservations.groups(workload.key)
            if group.pod_set in assignments
        )
        return [each for each in found if each]

    def _pods_of(self, key: str) -> list[PodInfo]:
        """Without those of an elastic job that have no quota yet, and so no place."""
        pods = (self._local.pods.summaries[pod] for pod in self._local.pods.indexed(key))
        return [pod for pod in pods if not pod.elastic_gate]

    def _pinned(self) -> list[str]:
        return [info.key for info in self._local.holders() if _is_pinned(info)]

    def _pinned_if_node_changed(
        self, name: str, old: NodeInfo | None, new: NodeInfo | None
    ) -> Iterable[str]:
        if old == new:
            return ()
        # One that waits for a replacement may find it on any node.
        reservations = self._scheduler.nodes.reservations
        bound = self._scheduler.nodes.cache.workloads
        return [
            key
            for key in self._pinned()
            if reservations.awaits_pods(key)
            or any(pod.node == name for pod in bound.get(key, {}).values())
        ]


def _is_pinned(info: WorkloadInfo | None) -> bool:
    reservation = info.reservation if info else None
    return reservation is not None and reservation.admitted and reservation.is_pinned


def _workload_if_pinned(key: str, _: object, new: WorkloadInfo | None) -> Iterator[str]:
    if _is_pinned(new):
        yield key


def _workload_if_pod_needs_place(_: str, old: PodInfo | None, new: PodInfo | None) -> Iterator[str]:
    """A pod that is gated or new, or leaves its place. Being bound or starting wakes nothing."""
    before, after = ((pod.workload, pod.killed_at) if pod else None for pod in (old, new))
    if new and new.workload and new.pinning and (new.pinning.is_gated or not (old or new.node)):
        yield new.workload
    elif old and old.workload and old.pinning and before != after:
        yield old.workload
