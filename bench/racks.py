"""Topology-aware admission beside Kueue: each in turn admits the same Jobs in one cluster.

The nodes are only objects, and no pod is made. Every assignment is checked.
"""

import asyncio
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from pathlib import Path

import uvloop

from bench import backlog, rack_jobs
from bench.arena import Arena, Contender, Fleetqueue, arena, cpu_seconds, kueue
from bench.compare import OURS, RIVAL, Sample
from bench.flow import SETTLE_SECONDS, WARM_UP_JOBS
from bench.rack_jobs import A_NODE, NODES, POOL_LABEL, QUEUES, RACK_LABEL, RACK_OF, RackJob
from bench.traffic import connected, for_each, forget
from e2e.support import costs
from e2e.support.manifests import JOB
from e2e.support.team import Team
from e2e.support.waiting import eventually
from fleetqueue.api import conditions
from fleetqueue.api.names import HOSTNAME_LABEL
from fleetqueue.api.quantity import format_amounts
from fleetqueue.api.resources import LOCAL_QUEUE, NODE, TOPOLOGY, WORKLOAD
from fleetqueue.api.topology_assignment import assignments_in
from fleetqueue.kube.client import Client

QUEUES_A_COHORT = 6
TIMEOUT = 240


def play(rounds: int, rival: tuple[Path, Path] | None) -> Iterator[Sample]:
    """A sandbox must have a worker, which stays idle. The jobs run in the manager's own queues."""
    with arena(1) as servers:
        uvloop.run(_add_nodes(servers))
        team = _add_queues(servers)
        yield from _turn(servers, team, OURS, Fleetqueue(servers), rounds)
        if rival:
            with kueue(servers, *rival) as operators:
                yield from _turn(servers, team, RIVAL, operators, rounds)


async def _add_nodes(servers: Arena) -> None:
    async with connected(servers) as (cluster, *_):
        await for_each(RACK_OF, lambda name: cluster.create(NODE, rack_jobs.node(name)))


def _add_queues(servers: Arena) -> Team:
    """Each has twice its share of the nodes, and may borrow, so only the nodes are scarce."""
    team, cluster = Team(servers.manager, []), servers.manager
    levels = [{"nodeLabel": RACK_LABEL}, {"nodeLabel": HOSTNAME_LABEL}]
    team.make(cluster, TOPOLOGY, TOPOLOGY.new(team.name, spec={"levels": levels}))
    flavor = team.flavor(cluster, nodeLabels={POOL_LABEL: "gpu"}, topologyName=team.name)
    share = {name: units * (2 * NODES // QUEUES) for name, units in A_NODE.items()}
    for number in range(QUEUES):
        cohort = f"cohort-{number // QUEUES_A_COHORT}"
        quotas = {flavor: format_amounts(share)}
        team.queue(cluster, name=f"q{number}", quotas=quotas, cohortName=cohort)
    return team


def _turn(
    servers: Arena, team: Team, name: str, contender: Contender, rounds: int
) -> Iterator[Sample]:
    def active_queues() -> int:
        queues = servers.manager.list(LOCAL_QUEUE, team.name)
        return sum(conditions.is_true(queue, "Active") for queue in queues)

    eventually(active_queues, QUEUES, TIMEOUT)
    uvloop.run(_burst(servers, team, contender, rack_jobs.jobs(rounds)[:WARM_UP_JOBS]))
    for seed in range(rounds):
        print(f"{name} admits {len(jobs := rack_jobs.jobs(seed))} jobs", file=sys.stderr)
        figures = uvloop.run(_burst(servers, team, contender, jobs))
        yield from (Sample(measure, name, value) for measure, value in figures.items())


async def _burst(
    servers: Arena, team: Team, contender: Contender, jobs: Sequence[RackJob]
) -> dict[str, float]:
    """It starts on an empty cluster, with an idle operator."""
    operator = [contender.process(servers.manager.name)]
    async with connected(servers) as (cluster, *_), asyncio.timeout(TIMEOUT):
        await forget(servers, team.name)
        await asyncio.to_thread(
            eventually, lambda: len(servers.manager.list(WORKLOAD, team.name, limit=1)), 0, TIMEOUT
        )
        await backlog.until_idle(operator)
        offsets = costs.ends(servers.provider, [servers.manager.name])
        groups = operator, servers.servers()
        before, start = list(map(cpu_seconds, groups)), time.monotonic()
        await asyncio.gather(
            _until_unsuspended(cluster, team.name, len(jobs)),
            for_each(jobs, lambda job: cluster.create(JOB, job.manifest(team.name))),
        )
        seconds = time.monotonic() - start
        await asyncio.sleep(SETTLE_SECONDS)
        own, theirs = (cpu_seconds(g) - then for g, then in zip(groups, before, strict=True))
    writes, _ = costs.since(servers.provider, offsets)
    given = _nodes_by_job(servers, team)
    if faults := rack_jobs.faults([(job, given[job.name]) for job in jobs]):
        raise RuntimeError(f"invalid assignments: {'; '.join(faults)}")
    together = [rack_jobs.racks(given[job.name]) == 1 for job in jobs if job.rack == "preferred"]
    return {
        "Admissions a second": len(jobs) / seconds,
        "Operator's CPU an admission, ms": 1000 * own / len(jobs),
        "API servers' and etcd's CPU an admission, ms": 1000 * theirs / len(jobs),
        "Writes an admission": writes.total() / len(jobs),
        "Jobs that got the one rack they prefer, %": 100 * sum(together) / len(together),
        "Nodes in use": len(set().union(*given.values())),
    }


async def _until_unsuspended(cluster: Client, namespace: str, jobs: int) -> None:
    started: set[str] = set()
    path, params = JOB.collection(namespace), {"watch": "true", "resourceVersion": "0"}
    while True:
        async with aclosing(cluster.stream(path, params, TIMEOUT)) as events:
            async for event in events:
                if not event["object"]["spec"]["suspend"]:
                    started.add(event["object"]["metadata"]["name"])
                if len(started) == jobs:
                    return


def _nodes_by_job(servers: Arena, team: Team) -> dict[str, dict[str, int]]:
    found = {}
    for workload in servers.manager.list(WORKLOAD, team.name):
        [assignment] = assignments_in(workload["status"]["admission"]).values()
        [job] = workload["metadata"]["ownerReferences"]
        nodes = found[job["name"]] = dict[str, int]()
        for values, pods in assignment.domains:
            nodes[values[-1]] = nodes.get(values[-1], 0) + pods
    return found
