"""Keeps the status of DrainPools, and runs a DrainController for each kind of member."""

import asyncio
from collections.abc import Iterable
from typing import Any

from fleetqueue.api.actions import UpdateStatus
from fleetqueue.api.models.drain import DrainPoolSpec
from fleetqueue.api.resources import DRAIN_POOL
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import writer
from fleetqueue.controllers.drain.clusters import Clusters
from fleetqueue.controllers.drain.controller import DrainController
from fleetqueue.controllers.drain.metrics import DrainGauges
from fleetqueue.controllers.drain.nodes import Nodes
from fleetqueue.drain import pools
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.kube.workqueue import WorkQueue

STATUS_DELAY = 0.5


class DrainPoolController(Controller):
    def __init__(self, local: LocalCluster, workers: Workers) -> None:
        self.queue = WorkQueue("DrainPool", self.reconcile)
        self._local = local
        self._specs = Store(DRAIN_POOL, lambda obj: DrainPoolSpec.model_validate(obj["spec"]))
        self._drains = [DrainController(local, Clusters(local, workers), self._specs)]
        if local.configuration.fleetqueue.drain.nodes:
            self._drains.append(DrainController(local, Nodes(local), self._specs))
        self.gauges = DrainGauges(self._drains)

    def watches(self) -> list[Watch[Any]]:
        return [
            Watch(self._specs, self._all, after=STATUS_DELAY),
            *(Watch(drain.passes, self._all, after=STATUS_DELAY) for drain in self._drains),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        informer = Informer(self._specs)
        group.create_task(informer.run(self._local.client))
        await informer.synced.wait()
        for drain in self._drains:
            group.create_task(drain.run())

    def _all(self, *_: object) -> Iterable[str]:
        return self._specs.summaries

    async def reconcile(self, name: str) -> None:
        obj = self._specs.get(name)
        if obj is None:
            return
        drain = next((each for each in self._drains if each.kind == obj["spec"]["members"]), None)
        if drain is None:
            wanted = pools.switched_off(obj, self._local.clock.now())
        elif pool := next((pool for pool in drain.pools() if pool.name == name), None):
            wanted = pools.with_status(obj, pool, self._local.clock.now())
        else:
            return  # its members are still being listed
        if wanted != obj:
            await writer.write(self._local.client, [self._specs], UpdateStatus(wanted))
