"""Beside Kueue: each contender in turn on the same API servers."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import uvloop

from bench import backlog, floor, flow
from bench.arena import Arena, Contender, Fleetqueue, arena, kueue

OURS, RIVAL, FLOOR = "fleetqueue", "Kueue", "No operator"
FLEETS = (2, 5)
BURST_JOBS, SINGLE_JOBS, WAITING_JOBS = 200, 11, 2000


class Sample(NamedTuple):
    measure: str
    contender: str
    value: float


def play(rounds: int, rival: tuple[Path, Path] | None, *, only_bursts: bool) -> Iterator[Sample]:
    """`rival` is Kueue's binary and the config/ directory of its source."""
    for workers in FLEETS:
        turn = _bursts if only_bursts or workers != FLEETS[0] else _everything
        with arena(workers) as servers:
            # First, so that the servers are warm for both contenders.
            for limit in uvloop.run(floor.jobs_a_second(servers, BURST_JOBS, rounds)):
                yield Sample(_rate(workers), FLOOR, limit)
            yield from turn(servers, OURS, Fleetqueue(servers), rounds)
            if rival:
                with kueue(servers, *rival) as operators:
                    yield from turn(servers, RIVAL, operators, rounds)


def _bursts(servers: Arena, name: str, contender: Contender, rounds: int) -> Iterator[Sample]:
    workers = len(servers.workers)
    for _ in range(rounds):
        burst = uvloop.run(flow.burst(servers, contender, BURST_JOBS))
        requests = ", ".join(f"{n:.2f} {what}" for what, n in (burst.writes | burst.reads).items())
        print(f"{name}, {workers} workers, for a job: {requests}", file=sys.stderr)
        figures = {
            _rate(workers): burst.jobs_a_second,
            f"Writes a job, {workers} workers": sum(burst.writes.values()),
            f"Reads a job, {workers} workers": sum(burst.reads.values()),
            f"Operators' CPU a job, {workers} workers, ms": burst.operators_ms,
            f"API servers' and etcd's CPU a job, {workers} workers, ms": burst.servers_ms,
        }
        yield from (Sample(measure, name, value) for measure, value in figures.items())


def _everything(servers: Arena, name: str, contender: Contender, rounds: int) -> Iterator[Sample]:
    yield from _bursts(servers, name, contender, rounds)
    for _ in range(rounds):
        delay = uvloop.run(flow.start_delay_ms(servers, SINGLE_JOBS))
        yield Sample("Submission to start, ms", name, delay)
    for waiting in uvloop.run(backlog.measure(servers, contender, WAITING_JOBS, rounds)):
        yield Sample("Manager's memory a waiting job, KiB", name, waiting.kib_a_job)
        yield Sample(f"Restart with {WAITING_JOBS:,} waiting, s", name, waiting.restart_seconds)


def _rate(workers: int) -> str:
    return f"Jobs a second, {workers} workers"
