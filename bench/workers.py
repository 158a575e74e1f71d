"""One manager with a hundred workers, and with a thousand.

The first worker has an API server to itself, and runs the jobs. Every other MultiKueueCluster, with
a Secret of its own, is one more connection to one of the remaining API servers.
"""

import asyncio
import re
import time

from bench.arena import Arena, Fleetqueue, cpu_seconds
from bench.scale import MIB, Figures, longest_hold
from bench.traffic import TIMEOUT, connected, for_each, numbered, traffic
from e2e.support import manifests
from e2e.support.team import Team
from fleetqueue.api import conditions, names
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, MULTIKUEUE_CONFIG, SECRET
from fleetqueue.clusters.connection import CONNECTED
from fleetqueue.kube.client import Client

SIZES = [100, 1000]
API_SERVERS = 3
# In this time, the watches of Workloads and jobs are renewed, and every sweep comes round.
IDLE_SECONDS = 60
# For what follows the last connection, such as the status of the AdmissionCheck.
SETTLE_SECONDS = 3
JOBS = 50
IDLE_PERCENT = "Manager's idle CPU, % of a core"


async def measure(arena: Arena, sizes: list[int]) -> dict[int, Figures]:
    team, ours, results = arena.team(), Fleetqueue(arena), {}
    preferred = {"metadata": {"annotations": {names.WEIGHT_ANNOTATION: "1000"}}}
    arena.manager.patch(MULTIKUEUE_CLUSTER, arena.workers[0].name, preferred)
    fleet = list(arena.provider.workers)
    async with connected(arena) as (manager, *_):
        for size in sizes:
            ours.kill(arena.manager.name)
            new = numbered(f"of-{size}", size - len(fleet))
            await _add(arena, manager, new)
            fleet += new
            arena.manager.patch(MULTIKUEUE_CONFIG, team.name, {"spec": {"clusters": fleet}})
            results[size] = await _start_and_idle(arena, manager, fleet)
            idle = results[size][IDLE_PERCENT] / 100
            results[size] |= await _run_jobs(arena, team, f"among-{size}", idle)
    return results


async def _add(arena: Arena, manager: Client, new: list[str]) -> None:
    shared = [arena.direct_access(worker.name) for worker in arena.workers[1:]]

    async def add(number: int) -> None:
        name, access = new[number], shared[number % len(shared)]
        await manager.create(SECRET, manifests.kubeconfig_secret(name, access))
        await manager.create(MULTIKUEUE_CLUSTER, manifests.multikueue_cluster(name, name))

    await for_each(range(len(new)), add)


async def _start_and_idle(arena: Arena, manager: Client, fleet: list[str]) -> Figures:
    ours, servers = Fleetqueue(arena), arena.servers()
    logged = len(arena.provider.operator_log(arena.manager.name))
    began, servers_before = time.monotonic(), cpu_seconds(servers)
    starting = asyncio.create_task(asyncio.to_thread(ours.start, arena.manager.name))
    async with longest_hold(arena) as holds, asyncio.timeout(TIMEOUT):
        await _until_active(manager, fleet)
        await starting
        seconds, process = time.monotonic() - began, ours.process(arena.manager.name)
        figures = {
            "Start until all are Active, s": seconds,
            "Manager's CPU until then, s": cpu_seconds([process]),
            "API servers' and etcd's CPU until then, s": cpu_seconds(servers) - servers_before,
        }
        await asyncio.sleep(SETTLE_SECONDS)
    before = cpu_seconds([process])
    await asyncio.sleep(IDLE_SECONDS)
    idle = (cpu_seconds([process]) - before) / IDLE_SECONDS
    log = arena.provider.operator_log(arena.manager.name)[logged:]
    return figures | {
        "Connections or watches that failed on the way": _failed_connections(log, fleet),
        "Longest hold of the event loop until then, ms": 1000 * max(holds),
        IDLE_PERCENT: 100 * idle,
        "Manager's memory, MiB": process.memory_info().rss / MIB,
        "Manager's open sockets": len(process.net_connections("tcp")),
    }


async def _until_active(manager: Client, fleet: list[str]) -> None:
    awaited, params = set(fleet), {"watch": "true", "resourceVersion": "0"}
    while awaited:
        async for event in manager.stream(MULTIKUEUE_CLUSTER.collection(), params, TIMEOUT):
            if conditions.is_true(event["object"], conditions.ACTIVE):
                awaited.discard(key_of(event["object"]))
            if not awaited:
                break


def _failed_connections(log: str, fleet: list[str]) -> int:
    """A status can be an earlier process's, and does not show a loss that was made good."""
    states = re.findall(r'MultiKueueCluster "([^"]+)": (.*)', log)
    latest = dict(states)
    if down := [name for name in fleet if latest.get(name) != CONNECTED.message]:
        raise RuntimeError(f'MultiKueueCluster "{down[0]}" is not connected: {latest.get(down[0])}')
    return sum(state != CONNECTED.message for _, state in states)


async def _run_jobs(arena: Arena, team: Team, prefix: str, idle: float) -> Figures:
    process = [Fleetqueue(arena).process(arena.manager.name)]
    async with traffic(arena, team.name) as users:
        began, before = time.monotonic(), cpu_seconds(process)
        for name in numbered(prefix, JOBS):
            await users.submit(name)
            await users.until_done([name])
        spent = cpu_seconds(process) - before - idle * (time.monotonic() - began)
    return {"Manager's CPU for a job, beyond its idle CPU, ms": 1000 * spent / JOBS}
