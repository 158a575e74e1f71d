"""Jobs that wait: what the manager's memory pays for each, and what they add to a restart."""

import asyncio
import itertools
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from bench.arena import Arena, Contender, Fleetqueue, cpu_seconds
from bench.traffic import MERGE, Traffic, connected, for_each, numbered, traffic
from e2e.support.cluster import Refused
from e2e.support.manifests import JOB
from e2e.support.team import Team
from fleetqueue.api.objects import dig, key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, WORKLOAD

IDLE_SHARE = 0.05
OFFER_PAUSE, REFUSAL_PAUSE = 0.3, 0.05


class Backlog(NamedTuple):
    kib_a_job: float
    restart_seconds: float


async def measure(arena: Arena, contender: Contender, jobs: int, rounds: int) -> list[Backlog]:
    waiting, urgent = arena.team(quota=1), arena.team()

    async def fresh_process(prefix: str) -> tuple[float, int]:
        """In one that has served a burst, the backlog could hide in memory that is free again."""
        seconds = await restart(arena, contender, urgent, prefix)
        await until_idle([contender.process(arena.manager.name)])
        return seconds, contender.process(arena.manager.name).memory_info().rss

    _, empty = await fresh_process("empty")
    async with traffic(arena, waiting.name) as users:
        users.ends_jobs = False
        await occupy(users)
        await for_each(numbered("job", jobs), users.submit)
        await until_waiting(users, waiting, jobs)
    await until_idle([contender.process(arena.manager.name)])
    samples = [await fresh_process(f"round-{number}-job") for number in range(rounds)]
    if isinstance(contender, Fleetqueue):
        await _clear(arena, contender, waiting)
    return [Backlog((memory - empty) / jobs / 1024, seconds) for seconds, memory in samples]


async def occupy(users: Traffic) -> None:
    """Take the room of a queue that has it for one job."""
    await users.submit("first")
    await users.started["first"]


async def until_waiting(
    users: Traffic, team: Team, wanted: int, queues: Sequence[str] = ("q",)
) -> None:
    while True:
        found = [await users.manager.get(CLUSTER_QUEUE, team.cluster_queue(q)) for q in queues]
        if sum(dig(queue, "status", "pendingWorkloads") or 0 for queue in found) == wanted:
            return
        await asyncio.sleep(0.5)


async def restart(
    arena: Arena, contender: Contender, team: Team, prefix: str, *, ends_jobs: bool = False
) -> float:
    """Seconds from starting the killed manager until a new job runs on a worker.

    Jobs are offered until one runs, because Kueue may leave one that comes too early waiting.
    Unless `ends_jobs`, they keep the workers' nodes.
    """
    async with traffic(arena, team.name) as users:
        users.ends_jobs = ends_jobs
        contender.kill(arena.manager.name)
        start = time.monotonic()
        starting = asyncio.create_task(asyncio.to_thread(contender.start, arena.manager.name))
        names, started = (f"{prefix}-{number}" for number in itertools.count()), []
        submitted = []
        while not started:
            # One try each, because our client's back-off would be measured otherwise.
            accepted = await asyncio.to_thread(_is_accepted, arena, users, name := next(names))
            submitted += [name] if accepted else []
            await asyncio.sleep(OFFER_PAUSE if accepted else REFUSAL_PAUSE)
            started = [at.result() for job, at in users.started.items() if job.startswith(prefix)]
        await starting
        if ends_jobs:
            await users.until_done(submitted)
    return min(started) - start


def _is_accepted(arena: Arena, users: Traffic, name: str) -> bool:
    with suppress(Refused):
        return bool(arena.manager.create(JOB, users.job(name)))
    return False


async def until_idle(process: list[psutil.Process], share: float = IDLE_SHARE) -> None:
    while True:
        before = cpu_seconds(process)
        await asyncio.sleep(1)
        if cpu_seconds(process) - before < share:
            return


async def _clear(arena: Arena, contender: Contender, team: Team) -> None:
    """So that Kueue, which comes next, does not inherit the backlog."""
    contender.kill(arena.manager.name)
    async with connected(arena) as (manager, *_):
        everything = {"propagationPolicy": "Background"}
        await manager.request("DELETE", JOB.collection(team.name), body=everything, timeout=600)

        async def release(key: str) -> None:
            patch = {"metadata": {"finalizers": None}}
            await manager.request("PATCH", WORKLOAD.path(key), body=patch, content_type=MERGE)

        await for_each(map(key_of, arena.manager.list(WORKLOAD, team.name)), release)
        await manager.request("DELETE", WORKLOAD.collection(team.name), timeout=600)
    contender.start(arena.manager.name)
