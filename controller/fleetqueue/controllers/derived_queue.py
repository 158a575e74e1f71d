"""Keeps the ClusterQueue and the flavors that `join` derived in step with this cluster's nodes."""

import asyncio
from dataclasses import replace
from typing import Any

from fleetqueue.api.actions import Create, Update
from fleetqueue.api.names import DERIVED_QUEUE
from fleetqueue.api.objects import Json
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.nodes import derived_queue

GATHER_SECONDS = 2.0
# Longer than a reboot or a replacement takes, during which a node may be deleted or show no GPU.
SHRINK_AFTER = 600.0


class DerivedQueueController(Controller):
    def __init__(self, local: LocalCluster) -> None:
        self.queue = WorkQueue("Derived ClusterQueue", self.reconcile, kind="ClusterQueue")
        self._local = local
        self._smaller: tuple[Json, float] | None = None
        """What the quota would be for the present nodes, and since when."""

    def watches(self) -> list[Watch[Any]]:
        config = self._local.queue_config
        return [
            Watch(self._local.nodes, _if_changed, after=GATHER_SECONDS),
            Watch(config.cluster_queues, _if_changed, after=GATHER_SECONDS),
            Watch(config.flavors, lambda *_: [DERIVED_QUEUE], after=GATHER_SECONDS),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        self.queue.add(DERIVED_QUEUE)

    async def reconcile(self, key: str) -> None:
        local, config = self._local, self._local.queue_config
        stored = config.cluster_queues.get(key)
        if stored is None or not derived_queue.follows_nodes(stored):
            self._smaller = None
            return
        flavors = {name: config.flavors.get(name) or {} for name in config.flavors.summaries}
        snapshot = derived_queue.Snapshot(stored, local.nodes.summaries, flavors, config.current)
        derived = derived_queue.derive(snapshot, shrink=self._may_shrink(snapshot))
        for name, flavor in derived.flavors.items():
            if flavor != flavors.get(name):
                action = Update(flavor) if name in flavors else Create(flavor)
                await writer.write(local.client, [config.flavors], action)
        if derived.queue != stored:
            await writer.write(local.client, [config.cluster_queues], Update(derived.queue))

    def _may_shrink(self, snapshot: derived_queue.Snapshot) -> bool:
        idle = replace(snapshot, queue=snapshot.queue | {"status": {}})
        least, most = (derived_queue.derive(idle, shrink=s).queue["spec"] for s in (True, False))
        now = self._local.clock.monotonic()
        if least == most:
            self._smaller = None
            return False
        if self._smaller is None or self._smaller[0] != least:
            self._smaller = least, now
        left = self._smaller[1] + SHRINK_AFTER - now
        # Jobs may still hold some of what is to go.
        self.queue.add_after(DERIVED_QUEUE, left if left > 0 else SHRINK_AFTER)
        return left <= 0


def _if_changed(_: str, old: object, new: object) -> list[str]:
    return [DERIVED_QUEUE] if old != new else []
