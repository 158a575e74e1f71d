"""Drains this cluster's nodes and this manager's workers, each kind by a loop of its own."""

import asyncio
import time

from fleetqueue.api.actions import UpdateStatus
from fleetqueue.api.models.drain import DrainPoolSpec
from fleetqueue.api.resources import DRAIN_POOL
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import writer
from fleetqueue.controllers.drain.clusters import Clusters
from fleetqueue.controllers.drain.loop import DrainLoop
from fleetqueue.controllers.drain.metrics import DrainGauges
from fleetqueue.controllers.drain.nodes import Nodes
from fleetqueue.drain import pools
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.kube.workqueue import WorkQueue

STATUS_DELAY = 0.5


class Drains:
    def __init__(self, local: LocalCluster, workers: Workers) -> None:
        self._client = local.client
        self._specs = Store(DRAIN_POOL, lambda obj: DrainPoolSpec.model_validate(obj["spec"]))
        self._statuses = WorkQueue("DrainPool", self._write_status)
        self._loops = [DrainLoop(local, Clusters(local, workers), self._specs, self._recount)]
        if local.configuration.fleetqueue.drain.nodes:
            self._loops.append(DrainLoop(local, Nodes(local), self._specs, self._recount))
        self._specs.listeners.append(self._recount)
        self.gauges = DrainGauges(self._loops)

    async def run(self) -> None:
        informer = Informer(self._specs)
        async with asyncio.TaskGroup() as group:
            group.create_task(informer.run(self._client))
            await informer.synced.wait()
            group.create_task(self._statuses.run())
            for loop in self._loops:
                group.create_task(loop.run())

    def _recount(self, *_: object) -> None:
        for name in self._specs.summaries:
            self._statuses.add_after(name, STATUS_DELAY)

    async def _write_status(self, name: str) -> None:
        obj = self._specs.get(name)
        if obj is None:
            return
        loop = next((loop for loop in self._loops if loop.kind == obj["spec"]["members"]), None)
        if loop is None:
            wanted = pools.switched_off(obj, time.time())
        elif pool := next((pool for pool in loop.pools() if pool.name == name), None):
            wanted = pools.with_status(obj, pool, time.time())
        else:
            return  # its members are still being listed
        if wanted != obj:
            await writer.write(self._client, [self._specs], UpdateStatus(wanted))
