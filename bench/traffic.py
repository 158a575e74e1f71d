"""Plays the users, who submit Jobs, and the workers, on which a Job ends as soon as it starts."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import TypeVar

from bench.arena import Arena
from e2e.support import manifests
from e2e.support.manifests import JOB, QUEUE_LABEL
from fleetqueue.api import conditions
from fleetqueue.api.objects import Json, key_of
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.api.times import format_time
from fleetqueue.kube.client import Client

AT_ONCE = 8
TIMEOUT = 1800
MERGE = "application/merge-patch+json"

T = TypeVar("T")


class Traffic:
    def __init__(self, manager: Client, workers: list[Client], namespace: str) -> None:
        self.manager, self.workers, self.namespace = manager, workers, namespace
        self.started: dict[str, asyncio.Future[float]] = defaultdict(asyncio.Future)
        self.completed: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self.ends_jobs = True
        self.running: asyncio.Queue[tuple[str, Client]] = asyncio.Queue()
        """Unless `ends_jobs`, the jobs that have started, with their workers."""
        self._runs: dict[str, str] = {}

    def job(self, name: str) -> Json:
        metadata = {"labels": {QUEUE_LABEL: "q"}}
        return JOB.new(f"{self.namespace}/{name}", metadata=metadata, spec=manifests.job_spec())

    async def submit(self, name: str) -> None:
        await self.manager.create(JOB, self.job(name))

    async def until_done(self, names: Iterable[str]) -> None:
        """Complete on the manager, with nothing left on any worker."""
        for name in names:
            await self.completed[name].wait()
        for worker in self.workers:
            for path in (kind.collection(self.namespace) for kind in (WORKLOAD, JOB)):
                while (await worker.request("GET", path, {"limit": "1"}))["items"]:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)

    async def follow_manager(self) -> None:
        async for job in self._jobs(self.manager):
            if conditions.is_true(job, "Complete"):
                self.completed[job["metadata"]["name"]].set()

    async def follow_worker(self, worker: Client, tasks: asyncio.TaskGroup) -> None:
        async for job in self._jobs(worker):
            name, uid = job["metadata"]["name"], job["metadata"]["uid"]
            if job["spec"].get("suspend") or self._runs.get(name) == uid:
                continue
            if self._runs.setdefault(name, uid) != uid:
                raise RuntimeError(f'Job "{name}" ran twice')
            self.started[name].set_result(time.monotonic())
            if self.ends_jobs:
                tasks.create_task(complete(worker, key_of(job)))
            else:
                self.running.put_nowait((name, worker))

    async def _jobs(self, client: Client) -> AsyncIterator[Json]:
        path, params = JOB.collection(self.namespace), {"watch": "true", "resourceVersion": "0"}
        while True:
            async for event in client.stream(path, params, TIMEOUT):
                yield event["object"]


@asynccontextmanager
async def connected(arena: Arena) -> AsyncIterator[list[Client]]:
    """Administrators' clients, which the audit logs leave out. The manager's comes first."""
    async with AsyncExitStack() as stack:
        clients = (Client.connect(arena.provider.endpoint(name)) for name in arena.names)
        yield [await stack.enter_async_context(aclosing(client)) for client in clients]


@asynccontextmanager
async def traffic(arena: Arena, namespace: str) -> AsyncIterator[Traffic]:
    async with (
        connected(arena) as (manager, *workers),
        asyncio.timeout(TIMEOUT),
        asyncio.TaskGroup() as tasks,
    ):
        result = Traffic(manager, workers, namespace)
        watches = [result.follow_manager(), *(result.follow_worker(w, tasks) for w in workers)]
        following = [tasks.create_task(watch) for watch in watches]
        yield result
        for task in following:
            task.cancel()


async def forget(arena: Arena, namespace: str) -> None:
    """Delete the manager's finished Jobs and Workloads, so that no later measure pays for them."""
    options = {"propagationPolicy": "Background"}
    async with connected(arena) as (manager, *_):
        for kind in (JOB, WORKLOAD):
            await manager.request("DELETE", kind.collection(namespace), body=options, timeout=600)


async def complete(cluster: Client, key: str) -> Json:
    now = format_time(time.time())
    ended = [
        {"type": kind, "status": "True", "reason": "CompletionsReached", "lastTransitionTime": now}
        for kind in ("SuccessCriteriaMet", "Complete")
    ]
    status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": ended}
    path = f"{JOB.path(key)}/status"
    return await cluster.request("PATCH", path, body={"status": status}, content_type=MERGE)


async def for_each(
    items: Iterable[T], step: Callable[[T], Awaitable[object]], at_once: int = AT_ONCE
) -> None:
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await step(item)

    await asyncio.gather(*(work() for _ in range(at_once)))


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}-{number}" for number in range(count)]
