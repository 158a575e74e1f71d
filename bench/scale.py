"""fleetqueue alone, at one size and at ten times that: waiting jobs."""

import asyncio
import http.client
import threading
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

from bench import backlog, seeding
from bench.arena import Arena, Fleetqueue, cpu_seconds
from bench.traffic import Traffic, complete, numbered, traffic
from e2e.support import costs, manifests
from e2e.support.team import Team
from e2e.support.waiting import eventually
from fleetqueue.api.objects import Json
from fleetqueue.api.resources import (
    CLUSTER_QUEUE,
    LOCAL_QUEUE,
)
from fleetqueue.api.view import RUN
from fleetqueue.kube.client import ApiError

FINISHES = 20
LARGE_JOBS, CHANGING_JOBS = 500, 50
READY_PAUSE = 0.1
PROBE_PAUSE = 0.01
SERVER_IDLE_SHARE, PROBED_IDLE_SHARE = 0.25, 0.15
MIB = 1 << 20

Figures = dict[str, float]


async def waiting_jobs(arena: Arena, sizes: list[int]) -> dict[int, Figures]:
    ours, manager = Fleetqueue(arena), arena.manager.name
    team, other = _one_job_a_worker(arena), arena.team()
    results, waiting, made = {}, 1, 0
    async with traffic(arena, team.name) as users:
        users.ends_jobs = False
        large = {"spec": manifests.job_spec(seeding.GPUS_A_WORKER)}
        for name in numbered("first", len(arena.workers)):
            await users.manager.create(manifests.JOB, users.job(name) | large)
            await users.started[name]
        # It sorts last among its twins, and so goes on waiting.
        await users.manager.create(manifests.JOB, users.job("zygote") | large)
        await backlog.until_waiting(users, team, waiting)
        await backlog.until_idle([ours.process(manager)])
        memory = await _memory_for_large_jobs(arena, users, team)
        for size in sizes:
            ours.kill(manager)
            new = range(made, made + size - waiting)
            await _seed(arena, seeding.copies(arena, team.key("zygote"), new))
            # The last of them go on waiting, since the first start first.
            changing = list(seeding.copies(arena, team.key("zygote"), new[-CHANGING_JOBS:]))
            results[size] = await _restart(arena, users, team, other, size, changing)
            waiting, made = size - FINISHES, new.stop
    results[sizes[0]]["Manager's memory for a job with 200 KB of environment, KiB"] = memory
    return results


async def _seed(arena: Arena, objects: Iterable[Json]) -> None:
    await asyncio.to_thread(seeding.store, arena, arena.manager.name, objects)
    await backlog.until_idle([arena.process(f"{arena.manager.name}-apiserver")], SERVER_IDLE_SHARE)


async def _memory_for_large_jobs(arena: Arena, users: Traffic, team: Team) -> float:
    """The difference between two fresh processes. It leaves the operator running, without them."""
    ours, manager = Fleetqueue(arena), arena.manager.name

    async def fresh_process(waiting: int) -> int:
        await asyncio.to_thread(ours.start, manager)
        await backlog.until_waiting(users, team, waiting, seeding.QUEUES)
        await backlog.until_idle([ours.process(manager)], PROBED_IDLE_SHARE)
        return ours.process(manager).memory_info().rss

    ours.kill(manager)
    await _seed(arena, seeding.copies(arena, team.key("zygote"), range(LARGE_JOBS), large=True))
    full = await fresh_process(LARGE_JOBS + 1)
    ours.kill(manager)
    await asyncio.to_thread(seeding.remove_large, arena, team.name)
    await _seed(arena, ())
    return (full - await fresh_process(1)) / LARGE_JOBS / 1024


async def _restart(
    arena: Arena, users: Traffic, team: Team, other: Team, size: int, changing: list[Json]
) -> Figures:
    ours, manager = Fleetqueue(arena), arena.manager.name
    async with longest_hold(arena) as holds:
        async with asyncio.TaskGroup() as group:
            listed = group.create_task(_list_while_busy(arena, changing))
            restart = await backlog.restart(arena, ours, other, f"after-{size}", ends_jobs=True)
        await backlog.until_waiting(users, team, size, seeding.QUEUES)
        await backlog.until_idle([ours.process(manager)], PROBED_IDLE_SHARE)
        at_rest = {
            "Manager's CPU from its start until it is idle, s": cpu_seconds(
                [ours.process(manager)]
            ),
            "Manager's memory, MiB": ours.process(manager).memory_info().rss / MIB,
        }
        if b"pending_workloads" not in await asyncio.to_thread(_get, arena, "/metrics"):
            raise RuntimeError("the manager has served no metrics")
        await _read_the_view(users)
        await backlog.until_idle([ours.process(manager)], PROBED_IDLE_SHARE)
    return {
        "Restart until all is listed, s": listed.result(),
        "Restart until a new job starts, s": restart,
        "Longest hold of the event loop, ms": 1000 * max(holds),
        **at_rest,
        **await _finish_some(arena, users),
    }


async def _list_while_busy(arena: Arena, objects: list[Json]) -> float:
    """Seconds until the manager is ready. Until then, each of these objects changes every second.

    That is done in etcd, because the webhooks refuse changes while no replica is up.
    """

    def is_ready() -> bool:
        with suppress(OSError):
            return bool(_get(arena, "/readyz"))
        return False

    began, changes = time.monotonic(), 0
    while not await asyncio.to_thread(is_ready):
        if time.monotonic() - began >= changes:
            changes += 1
            for obj in objects:
                obj["metadata"]["annotations"]["example.com/progress"] = str(changes)
            await asyncio.to_thread(seeding.store, arena, arena.manager.name, objects)
        await asyncio.sleep(READY_PAUSE)
    return time.monotonic() - began


async def _read_the_view(users: Traffic) -> None:
    """The first look describes every job, and makes a forecast."""
    while True:
        try:
            await users.manager.request("GET", RUN.collection(), {"limit": "500"}, timeout=300)
            return
        except ApiError as error:
            if error.code not in (503, 504):  # the API server has yet to see that the view is back
                raise


def _get(arena: Arena, path: str) -> bytes:
    """From the manager's operator. Empty unless it succeeds."""
    address = urlsplit(arena.provider.operator_url(arena.manager.name)).netloc
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request("GET", path)
        answer = connection.getresponse()
        return answer.read() if answer.status == 200 else b""


def _one_job_a_worker(arena: Arena) -> Team:
    """The manager's quota is ample, so that no job is spared a look at the workers."""
    team = arena.team()
    ample = {team.name: {manifests.GPU: 1000, "cpu": 10_000}}
    small = {team.name: {manifests.GPU: seeding.GPUS_A_WORKER, "cpu": 64}}
    for cluster in (arena.manager, *arena.workers):
        groups = [manifests.resource_group(ample if cluster is arena.manager else small)]
        cluster.patch(CLUSTER_QUEUE, team.cluster_queue(), {"spec": {"resourceGroups": groups}})
    for name in seeding.QUEUES[1:]:
        checks = manifests.checks(team.name)
        team.queue(arena.manager, name=name, quotas=ample, admissionChecksStrategy=checks)
        for worker in arena.workers:
            queue = LOCAL_QUEUE.new(team.key(name), spec={"clusterQueue": team.cluster_queue()})
            team.make(worker, LOCAL_QUEUE, queue)
    return team


async def _finish_some(arena: Arena, users: Traffic) -> Figures:
    """Each finish lets one waiting job start."""
    process = [Fleetqueue(arena).process(arena.manager.name)]
    offsets, before = costs.ends(arena.provider, arena.names), cpu_seconds(process)
    for _ in range(FINISHES):
        name, worker = await users.running.get()
        await complete(worker, f"{users.namespace}/{name}")
        await users.completed[name].wait()
    await backlog.until_idle(process)  # a new reason is written only after a second
    spent = cpu_seconds(process) - before
    writes, _ = costs.since(arena.provider, offsets)
    here, _ = costs.since(arena.provider, {arena.manager.name: offsets[arena.manager.name]})
    to_workloads = sum(count for request, count in here.items() if "workloads" in request)
    return {
        "Writes to the manager's Workloads for the same": to_workloads / FINISHES,
        "Manager's CPU for a finish and the next start, ms": 1000 * spent / FINISHES,
        "Operators' writes for the same": writes.total() / FINISHES,
    }


@asynccontextmanager
async def longest_hold(arena: Arena) -> AsyncIterator[list[float]]:
    """Yields, for each of a run of health probes, the CPU time that the manager's loop spent first.

    That leaves out the time for which the API servers had the cores. A probe may wait for more than
    one step, and miss the part of one that fell in the pause before it.
    """
    url = arena.provider.operator_url(arena.manager.name)
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    holds, ending = [], threading.Event()

    def answers() -> bool:
        try:
            connection.request("GET", "/healthz")
            return connection.getresponse().read() is not None
        except OSError:
            connection.close()
            return False

    def probe() -> None:
        eventually(answers)  # the operator may be starting
        pid = Fleetqueue(arena).process(arena.manager.name).pid
        statistics = Path(f"/proc/{pid}/task/{pid}/schedstat")
        with closing(connection):
            while not holds or not ending.wait(PROBE_PAUSE):
                before = int(statistics.read_text().split()[0])
                if not answers():
                    raise ConnectionError("the manager's operator has stopped")
                holds.append((int(statistics.read_text().split()[0]) - before) / 1e9)

    probing = asyncio.create_task(asyncio.to_thread(probe))
    try:
        yield holds
    finally:
        ending.set()
        await probing
