"""The loops that only the holder of the Lease runs."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from functools import partial

from prometheus_client import REGISTRY

from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers.drain import Drains
from fleetqueue.controllers.events import Journal
from fleetqueue.controllers.metrics.gauges import Gauges
from fleetqueue.controllers.multikueue import fence, outage_clock
from fleetqueue.controllers.multikueue.sync import MirrorLoop
from fleetqueue.controllers.queue_status import StatusLoop
from fleetqueue.controllers.scheduler import SchedulingLoop
from fleetqueue.controllers.workload import LifecycleLoop


async def lead(
    local: LocalCluster, guests: Iterable[Callable[[Workers], Coroutine[None, None, None]]] = ()
) -> None:
    """Call it once, when the caches are synced. `guests` share the connections to the workers."""
    workers = Workers(local)
    scheduling = SchedulingLoop(local, workers)
    lifecycle = LifecycleLoop(local, workers, scheduling)
    MirrorLoop(local, workers, lifecycle.queue.add)
    status = StatusLoop(local, workers)
    workers.companions += [fence.renew, partial(outage_clock.keep_count, local)]
    drains = Drains(local, workers)
    REGISTRY.register(drains.gauges)
    REGISTRY.register(Gauges(local, workers, status.tally, scheduling.refused))
    others = Journal(local, workers), fence.FenceLoop(local)
    async with asyncio.TaskGroup() as group:
        for loop in (workers, scheduling, lifecycle, status, drains, *others):
            group.create_task(loop.run())
        for guest in guests:
            group.create_task(guest(workers))
