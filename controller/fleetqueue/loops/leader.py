"""The loops that only the holder of the Lease runs."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from functools import partial

from prometheus_client import REGISTRY

from fleetqueue.fleet.home import Home
from fleetqueue.fleet.workers import Workers
from fleetqueue.loops import fence, outages
from fleetqueue.loops.drain import Drains
from fleetqueue.loops.gauges import Gauges
from fleetqueue.loops.journal import Journal
from fleetqueue.loops.lifecycle import LifecycleLoop
from fleetqueue.loops.mirror import MirrorLoop
from fleetqueue.loops.scheduling import SchedulingLoop
from fleetqueue.loops.status import StatusLoop


async def lead(
    home: Home, guests: Iterable[Callable[[Workers], Coroutine[None, None, None]]] = ()
) -> None:
    """Call it once, when the caches are synced. `guests` share the connections to the workers."""
    workers = Workers(home)
    scheduling = SchedulingLoop(home, workers)
    lifecycle = LifecycleLoop(home, workers, scheduling)
    MirrorLoop(home, workers, lifecycle.queue.add)
    status = StatusLoop(home, workers)
    workers.companions += [fence.renew, partial(outages.keep_count, home)]
    drains = Drains(home, workers)
    REGISTRY.register(drains.gauges)
    REGISTRY.register(Gauges(home, workers, status.tally, scheduling.refused))
    others = Journal(home, workers), fence.FenceLoop(home)
    async with asyncio.TaskGroup() as group:
        for loop in (workers, scheduling, lifecycle, status, drains, *others):
            group.create_task(loop.run())
        for guest in guests:
            group.create_task(guest(workers))
