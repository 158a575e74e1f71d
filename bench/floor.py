"""The limit that the API servers set: a job's eleven necessary writes, with no operator running."""

import asyncio
import time

from bench.arena import Arena, Fleetqueue
from bench.traffic import Traffic, complete, for_each, forget, numbered, traffic
from e2e.support.manifests import GPU, JOB, MULTIKUEUE
from fleetqueue.api.objects import Json, key_of
from fleetqueue.api.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, WORKLOAD
from fleetqueue.api.times import format_time
from fleetqueue.kube.client import Client
from fleetqueue.webhooks import registration


async def jobs_a_second(arena: Arena, jobs: int, rounds: int) -> list[float]:
    """Our operators are stopped meanwhile, and find nothing of these jobs afterwards."""
    team, ours, rates = arena.team(), Fleetqueue(arena), []
    for cluster in (arena.manager, *arena.workers):
        ours.kill(cluster.name)
        for resource in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS):
            cluster.delete(resource, registration.NAME)
    async with traffic(arena, team.name) as users:
        users.ends_jobs = False
        for turn, count in enumerate([jobs // 2, *[jobs] * rounds]):  # the first warms up
            names, start = numbered(f"job-{turn}", count), time.monotonic()
            await for_each(enumerate(names), lambda each: _carry(users, *each), at_once=16)
            await users.until_done(names)
            rates.append(count / (time.monotonic() - start))
    await forget(arena, team.name)
    await asyncio.gather(*(asyncio.to_thread(ours.start, name) for name in arena.names))
    return rates[1:]


async def _carry(users: Traffic, number: int, name: str) -> None:
    manager, worker = users.manager, users.workers[number % len(users.workers)]
    original = users.job(name)
    key, spec = key_of(original), original["spec"]
    held = original | {"spec": spec | {"suspend": True, "managedBy": MULTIKUEUE}}
    job = await manager.create(JOB, held)  # the user's write
    pod_set = {"name": "main", "count": 1, "template": job["spec"]["template"]}
    new = WORKLOAD.new(key, spec={"queueName": "q", "podSets": [pod_set]})
    workload = await _mark(manager, await manager.create(WORKLOAD, new), "QuotaReserved")
    await _mark(worker, await worker.create(WORKLOAD, new), "QuotaReserved", "Admitted")
    workload = await _mark(manager, workload, "QuotaReserved", "Admitted")
    await worker.create(JOB, original)
    job = await manager.update(JOB, job | {"spec": job["spec"] | {"suspend": False}})
    ended = await complete(worker, key)  # the Job controller's write
    await manager.update(JOB, job | {"status": ended["status"]}, "/status")
    await _mark(manager, workload, "QuotaReserved", "Admitted", "Finished")
    for resource in (JOB, WORKLOAD):
        await worker.request("DELETE", resource.path(key), body={"propagationPolicy": "Background"})


async def _mark(cluster: Client, workload: Json, *kinds: str) -> Json:
    holds = {"status": "True", "message": "", "lastTransitionTime": format_time(time.time())}
    share = {"name": "main", "count": 1, "flavors": {GPU: "gpu"}, "resourceUsage": {GPU: "1"}}
    status = {
        "conditions": [holds | {"type": kind, "reason": kind} for kind in kinds],
        "admission": {"clusterQueue": "gpus", "podSetAssignments": [share]},
    }
    return await cluster.update(WORKLOAD, workload | {"status": status}, "/status")
