"""What a worker's nodes and pods cost its operator and its manager, on real API servers.

The nodes and pods are written straight into etcd. No scheduler runs, and no pod starts.
"""

import asyncio
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from bench import backlog, nodes, seeding
from bench.arena import Arena, Fleetqueue, cpu_seconds
from bench.scale import MIB, SERVER_IDLE_SHARE, Figures
from bench.traffic import MERGE, Traffic, complete, traffic
from e2e.support import costs, manifests
from e2e.support.team import Team
from e2e.support.waiting import eventually
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import NODE, NODE_SUMMARY
from fleetqueue.api.times import format_time
from fleetqueue.nodes import summary
from fleetqueue.sandbox import programs

IDLE_SECONDS = 60
# As often as a kubelet reports a status that has not changed.
HEARTBEAT_SECONDS = 300


async def measure(arena: Arena, sizes: list[int]) -> dict[int, Figures]:
    team, worker, sandbox = arena.team(), arena.workers[0], arena.provider.sandbox
    team.use_workers(worker)
    team.set_gpus(worker, 8 * min(sizes))  # no more than the nodes have, so the pool is fixed
    here, server = Fleetqueue(arena).process(arena.manager.name), arena.servers()[2]
    Fleetqueue(arena).kill(worker.name)
    # Its simulated kubelet would take every node and start every pod.
    supervisor = psutil.Process(sandbox.status().supervisor)
    supervisor.suspend()
    try:
        for node in worker.list(NODE):
            worker.delete(NODE, key_of(node))
        results, made = {}, 0
        random.seed(0)
        for size in sizes:
            objects = (o for n in range(made, size) for o in (nodes.node(n), *nodes.services(n)))
            await asyncio.to_thread(seeding.store, arena, worker.name, objects)
            await backlog.until_idle([server], SERVER_IDLE_SHARE)
            with _operator(arena) as there:
                results[size], made = await _measure(arena, team, size, here, there), size
        return results
    finally:
        supervisor.resume()


@contextmanager
def _operator(arena: Arena) -> Iterator[psutil.Process]:
    files, plan, name = arena.provider.sandbox.files, arena.provider.sandbox.plan, arena.names[1]
    command = programs.command(files, plan, plan.clusters[name], "operator")
    with (
        files.log(f"{name}-operator").open("a") as log,
        psutil.Popen(command, cwd=files.root, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


async def _measure(
    arena: Arena, team: Team, size: int, here: psutil.Process, there: psutil.Process
) -> Figures:
    def published() -> int:
        found = arena.workers[0].get(NODE_SUMMARY, summary.NAME) or {}
        is_fixed = team.name in found.get("fixedFlavors", ())
        return sum(group["count"] for group in found["groups"]) if is_fixed else 0

    began = time.monotonic()
    eventually(published, size, 600)
    figures = {"Start until the worker has published its nodes, s": time.monotonic() - began}
    await backlog.until_idle([here, there])
    async with traffic(arena, team.name) as users:
        figures |= await _while_idle(arena, users, size, here)
        figures |= await _run_a_gang(users, f"gang-{size}", here, there)
    return figures | {
        "Worker's peak memory, MiB": _peak_memory(there) / MIB,
        "Manager's memory, MiB": here.memory_info().rss / MIB,
    }


async def _while_idle(arena: Arena, users: Traffic, size: int, manager: psutil.Process) -> Figures:
    offsets, before = costs.ends(arena.provider, arena.names), manager.io_counters().read_chars
    for number in range(size * IDLE_SECONDS // HEARTBEAT_SECONDS):
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": format_time(time.time())}
        path, body = f"{NODE.path(f'node-{number}')}/status", {"status": {"conditions": [ready]}}
        beat = users.workers[0].request("PATCH", path, body=body, content_type=MERGE)
        await asyncio.gather(beat, asyncio.sleep(HEARTBEAT_SECONDS / size))
    received = manager.io_counters().read_chars - before
    writes, _ = costs.since(arena.provider, offsets)
    return {
        "Manager's idle traffic, bytes a second": received / IDLE_SECONDS,
        "Operators' writes while idle": writes.total(),
    }


async def _run_a_gang(
    users: Traffic, name: str, here: psutil.Process, there: psutil.Process
) -> Figures:
    users.ends_jobs, before = False, [cpu_seconds([each]) for each in (here, there)]
    job = users.job(name) | {"spec": manifests.job_spec(gpus=4, pods=nodes.GANG)}
    await users.manager.create(manifests.JOB, job)
    _, worker = await users.running.get()
    after = [cpu_seconds([each]) for each in (here, there)]
    await complete(worker, f"{users.namespace}/{name}")
    await users.until_done([name])
    return {
        f"{who}'s CPU to start a job of {nodes.GANG} pods, ms": 1000 * (end - start)
        for who, start, end in zip(("Manager", "Worker"), before, after, strict=True)
    }


def _peak_memory(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])
