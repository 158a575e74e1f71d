"""fleetqueue alone, at one size and at ten times that: waiting jobs, and workers."""

import asyncio
import http.client
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from urllib.parse import urlsplit

from bench import backlog
from bench.arena import Arena, Fleetqueue, cpu_seconds
from bench.traffic import Traffic, complete, traffic
from e2e.support import costs, manifests
from e2e.support.waiting import eventually
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, MULTIKUEUE_CONFIG

FINISHES = 20
# Every watch is renewed once in this time.
IDLE_SECONDS = 60
PROBE_PAUSE = 0.01
MIB = 1 << 20

Figures = dict[str, float]


async def waiting_jobs(arena: Arena, sizes: list[int]) -> dict[int, Figures]:
    ours, manager = Fleetqueue(arena), arena.manager.name
    team, other = arena.team(quota=1), arena.team()
    results, waiting, submitted = {}, 0, 0
    async with traffic(arena, team.name) as users:
        users.ends_jobs = False
        await backlog.occupy(users)
        for size in sizes:
            async with longest_hold(arena) as holds:
                new = range(submitted, submitted + size - waiting)
                await backlog.grow(users, team, new, size)
                await backlog.until_idle(arena, ours)
                memory = ours.process(manager).memory_info().rss / MIB
                finishing = await _finish_some(arena, users)
            waiting, submitted = size - FINISHES, new.stop
            restart = await backlog.restart(arena, ours, other, f"after-{size}-jobs")
            async with longest_hold(arena) as later_holds:
                await backlog.until_idle(arena, ours)
            results[size] = {
                "Manager's memory, MiB": memory,
                **finishing,
                "Longest hold of the event loop, ms": 1000 * max(holds + later_holds),
                "Restart until a new job starts, s": restart,
            }
    return results


async def _finish_some(arena: Arena, users: Traffic) -> Figures:
    """Each finish lets one waiting job start."""
    process = [Fleetqueue(arena).process(arena.manager.name)]
    offsets, before = costs.ends(arena.provider, arena.names), cpu_seconds(process)
    for _ in range(FINISHES):
        name, worker = await users.running.get()
        await complete(worker, f"{users.namespace}/{name}")
        await users.completed[name].wait()
    users.running.put_nowait(await users.running.get())
    spent = cpu_seconds(process) - before
    writes, _ = costs.since(arena.provider, offsets)
    return {
        "Manager's CPU for a finish and the next start, ms": 1000 * spent / FINISHES,
        "Operators' writes for the same": writes.total() / FINISHES,
    }


async def workers(arena: Arena, sizes: list[int]) -> dict[int, Figures]:
    """Beyond the real ones, a worker is one more connection to one of the same API servers."""
    team, ours, results = arena.team(), Fleetqueue(arena), {}
    process = ours.process(arena.manager.name)
    names = list(arena.provider.workers)
    for size in sizes:
        async with longest_hold(arena) as holds:
            for number in range(len(names), size):
                secret = f"{names[number % len(arena.workers)]}-kubeconfig"
                names.append(f"alias-{number}")
                team.make(
                    arena.manager,
                    MULTIKUEUE_CLUSTER,
                    manifests.multikueue_cluster(names[-1], secret),
                )
            arena.manager.patch(MULTIKUEUE_CONFIG, team.name, {"spec": {"clusters": names}})
            await asyncio.to_thread(eventually, arena.connected, size, 300)
            await backlog.until_idle(arena, ours)
        before = cpu_seconds([process])
        await asyncio.sleep(IDLE_SECONDS)
        results[size] = {
            "Manager's idle CPU, % of a core": 100
            * (cpu_seconds([process]) - before)
            / IDLE_SECONDS,
            "Manager's memory, MiB": process.memory_info().rss / MIB,
            "Longest hold of the event loop, ms": 1000 * max(holds),
        }
    return results


@asynccontextmanager
async def longest_hold(arena: Arena) -> AsyncIterator[list[float]]:
    """Yields, for each of a run of health probes, the CPU time that the manager's loop spent first.

    That leaves out the time for which the API servers had the cores. It is an upper bound, because
    a probe may wait for more than one step.
    """
    pid = Fleetqueue(arena).process(arena.manager.name).pid
    statistics = Path(f"/proc/{pid}/task/{pid}/schedstat")
    url = arena.provider.operator_url(arena.manager.name)
    holds, ending = [], threading.Event()

    def busy_seconds() -> float:
        return int(statistics.read_text().split()[0]) / 1e9

    def probe() -> None:
        with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
            while not holds or not ending.wait(PROBE_PAUSE):
                before = busy_seconds()
                connection.request("GET", "/healthz")
                connection.getresponse().read()
                holds.append(busy_seconds() - before)

    probing = asyncio.create_task(asyncio.to_thread(probe))
    try:
        yield holds
    finally:
        ending.set()
        await probing
