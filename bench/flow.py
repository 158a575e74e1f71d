"""Jobs that flow through a fleet with room for all: in a burst, and one at a time."""

import asyncio
import statistics
import time
from collections import Counter
from typing import NamedTuple

from bench.arena import Arena, Contender, cpu_seconds
from bench.traffic import for_each, forget, numbered, traffic
from e2e.support import costs

WARM_UP_JOBS = 20
# Long enough for late writes, such as Events and queue status, to be counted.
SETTLE_SECONDS = 2
PAUSE_SECONDS = 0.25


class Burst(NamedTuple):
    """All but the rate are for one job."""

    jobs_a_second: float
    writes: dict[str, float]
    reads: dict[str, float]
    operators_ms: float
    servers_ms: float


async def burst(arena: Arena, contender: Contender, jobs: int) -> Burst:
    groups = [contender.process(name) for name in arena.names], arena.servers()
    async with traffic(arena, arena.team().name) as users:
        await for_each(warming := numbered("warm", WARM_UP_JOBS), users.submit)
        await users.until_done(warming)
        await asyncio.sleep(SETTLE_SECONDS)
        offsets = costs.ends(arena.provider, arena.names)
        cpu, start = [cpu_seconds(group) for group in groups], time.monotonic()
        await for_each(names := numbered("job", jobs), users.submit)
        await users.until_done(names)
        seconds = time.monotonic() - start
        spent = [cpu_seconds(group) - before for group, before in zip(groups, cpu, strict=True)]
        await asyncio.sleep(SETTLE_SECONDS)
    writes, reads = costs.since(arena.provider, offsets)
    await forget(arena, users.namespace)

    def a_job(requests: Counter[str]) -> dict[str, float]:
        return {request: count / jobs for request, count in requests.most_common()}

    return Burst(jobs / seconds, a_job(writes), a_job(reads), *(1000 * s / jobs for s in spent))


async def start_delay_ms(arena: Arena, jobs: int) -> float:
    """The median, from sending a Job to the manager until it is unsuspended on a worker."""
    delays = []
    async with traffic(arena, arena.team().name) as users:
        for name in numbered("job", jobs):
            await asyncio.sleep(PAUSE_SECONDS)
            sent = time.monotonic()
            await users.submit(name)
            delays.append(await users.started[name] - sent)
            await users.until_done([name])
    return 1000 * statistics.median(delays)
