"""Chooses the topology domains of a Workload whose nodes had first to be provisioned."""

import asyncio
from collections.abc import Iterator
from typing import Any

from fleetqueue.api.actions import Warn
from fleetqueue.api.conditions import State
from fleetqueue.api.topology_assignment import TopologyAssignment, is_delayed
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.controllers.scheduler import SchedulerController
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.lifecycle import growth
from fleetqueue.scheduler.topology import delayed, diagnosis
from fleetqueue.workload.info import WorkloadInfo
from fleetqueue.workload.status import StatusUpdate

# Nodes that were provisioned together become ready within moments of each other.
NODE_SECONDS = 0.5
# Any pod may free the room. That is not worth a watch.
RETRY_SECONDS = 5.0
# Events say that it still waits, at intervals that double.
FIRST_EVENT_INTERVAL = 2.0


class DelayedTopologyController(Controller):
    def __init__(self, local: LocalCluster, scheduler: SchedulerController) -> None:
        self.queue = WorkQueue("Delayed topology", self.reconcile, kind="Workload")
        self._local, self._scheduler = local, scheduler
        self._waiting: dict[str, tuple[int, float]] = {}
        """How many Events each has had, and when the next is due."""

    def watches(self) -> list[Watch[Any]]:
        return [
            Watch(self._local.workloads, self._workload_if_due),
            Watch(self._local.nodes, lambda *_: sorted(self._waiting), after=NODE_SECONDS),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        for info in filter(self._is_due, self._local.holders()):
            self.queue.add(info.key)

    async def reconcile(self, key: str) -> None:
        await self._scheduler.caught_up.wait()
        events, due = self._waiting.pop(key, (0, 0.0))
        local, nodes = self._local, self._scheduler.nodes
        info, workload = local.workloads.summaries.get(key), local.workload(key)
        if not (info and workload and self._is_due(info)):
            return
        update = StatusUpdate(workload, local.clock.now())
        groups = delayed.groups(nodes, info, workload)
        spots = nodes.placer.place(nodes.cache.now, groups) if groups else {}
        if spots is None:
            message = (
                f"Its checks have passed, but the cluster {diagnosis.full(nodes.placer, groups)}"
            )
            update.await_nodes(State(True, "NoNodeFits", message))
            if warns := update.now >= due:
                events, due = events + 1, update.now + FIRST_EVENT_INTERVAL * 2**events
            self._waiting[key] = events, due  # before any write, during which a node may arrive
            if warns:
                message = f"{message} (warning {events})"
                await writer.warn(local, Warn(workload.stored, "SecondPassFailed", message))
            self.queue.add_after(key, min(due - update.now, RETRY_SECONDS))
        else:
            update.reassign(self._with_earlier_pods(key, nodes.placer.assignments(groups, spots)))
            update.settle_topology(spots)
        try:
            with nodes.reservations.holding(key, groups, spots or {}):
                for action in update.write():
                    await writer.write(local.client, [local.workloads], action)
        finally:
            if spots:
                self._scheduler.places_freed()

    def _with_earlier_pods(
        self, key: str, chosen: dict[str, TopologyAssignment]
    ) -> dict[str, TopologyAssignment]:
        """For a slice that grows a running job."""
        local = self._local
        if (first := local.slices.decided_with(key)) == key or not (
            current := local.workload(first)
        ):
            return chosen
        pods = [local.pods.summaries[pod] for pod in local.pods.indexed(first)]
        return growth.all_domains(current, chosen, pods)

    def _is_due(self, info: WorkloadInfo | None) -> bool:
        held = info and info.reservation
        if not held or held.admitted or held.stopping or held.unready_checks:
            return False
        on_worker = self._local.queue_config.current.multikueue_check(held.cluster_queue)
        return is_delayed(held.admission) and not on_worker

    def _workload_if_due(self, key: str, _: object, new: WorkloadInfo | None) -> Iterator[str]:
        if self._is_due(new):
            yield key
