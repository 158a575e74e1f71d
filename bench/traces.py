"""Waits on real traces, beside admission by quota alone: `python -m bench.traces FILE...`."""

import argparse
import gc
import math
import random
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fleetqueue.api import config
from fleetqueue.api.names import HOSTNAME_LABEL
from fleetqueue.api.objects import Json
from fleetqueue.cli import COLLECTOR_THRESHOLD
from fleetqueue.sandbox.layout import Layout, Nodes, Worker
from fleetqueue.sandbox.replay import clusters, report, trace
from fleetqueue.sandbox.replay.clusters import ClusterSpec
from fleetqueue.sandbox.replay.engine import Replay
from fleetqueue.sandbox.replay.trace import Job

HOUR = 3600
LIMITS = [hours * HOUR for hours in (1, 4, 12, 24, 72, 168, 336, 720, 2000)]
GPUS, LOAD, LEAST_NODES = 8, 0.7, 8
SETTINGS = config.parse(b"")
BASELINE, OURS = "Quota only", "With a Topology"
COLUMNS = (
    *("Trace", "Admission", "Mean wait, h", "Multi-node, h", "Ratio", "Multi-node ratio"),
    *("Reserved, not running", "Reserved starts kept", "CPU, s"),
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.traces", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="with none, only the forecast is timed")
    parser.add_argument("--jobs", type=int, help="replay only the first so many of each")
    parser.add_argument("--apart", action="store_true", help="leave out the fleet of them all")
    options = parser.parse_args()
    gc.set_threshold(COLLECTOR_THRESHOLD)
    traces = {
        path.stem: trace.with_limits(trace.read(path.read_bytes()).jobs, LIMITS)
        for path in options.files
    }
    sizes = {name: nodes_for(jobs) for name, jobs in traces.items()}
    traces = {name: jobs[: options.jobs] for name, jobs in traces.items()}
    if traces:
        print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    apart = [_compare(f"{name}, {sizes[name]} nodes", traces[name], sizes[name]) for name in traces]
    if len(traces) > 1 and not options.apart:
        together = sorted((job for jobs in traces.values() for job in jobs), key=lambda j: j[0])
        whole = {"waits": {group: _mean_of(apart, group) for group in ("all", "multi-node")}}
        _print_row("All", "Apart", whole, whole)
        _print_row("All", "One fleet", _replay(together, fleet(list(sizes.values()))), whole)
    for pinned in (False, True):
        where = "with" if pinned else "without"
        print(f"\nA forecast of 1,000 jobs on 1,000 nodes, {where} a Topology: {_forecast(pinned)}")


def nodes_for(jobs: Sequence[Job]) -> int:
    work, span = sum(job.gpus * job.duration for job in jobs), jobs[-1][0] - jobs[0][0]
    return max(math.ceil(work / span / LOAD / GPUS), LEAST_NODES)


def fleet(sizes: Sequence[int], *, pinned: bool = True) -> list[ClusterSpec]:
    workers = [Worker(name=f"w{n}", nodes=[Nodes(count=size)]) for n, size in enumerate(sizes)]
    manager, *specs = clusters.of(Layout(workers=workers), SETTINGS)
    return [manager, *(map(_with_topology, specs) if pinned else specs)]


def _with_topology(spec: ClusterSpec) -> ClusterSpec:
    flavors = {
        name: flavor.model_copy(update={"topology_name": "hosts"})
        for name, flavor in spec.queues.flavors.items()
    }
    topologies = {"hosts": (HOSTNAME_LABEL,)}
    return spec._replace(queues=replace(spec.queues, flavors=flavors, topologies=topologies))


def _compare(name: str, jobs: Sequence[Job], nodes: int) -> Json:
    plain, pinned = (fleet([nodes], pinned=pinned)[1:] for pinned in (False, True))
    baseline = _replay(jobs, plain, quota_only=True)
    _print_row(name, BASELINE, baseline, baseline)
    _print_row(name, "Default", _replay(jobs, plain), baseline)
    _print_row(name, "MostAllocated", _replay(jobs, plain, packs=True), baseline)
    _print_row(name, OURS, ours := _replay(jobs, pinned), baseline)
    return ours


def _replay(
    jobs: Sequence[Job],
    specs: Sequence[ClusterSpec],
    *,
    packs: bool = False,
    quota_only: bool = False,
) -> Json:
    began = time.process_time()
    replay = Replay(jobs, specs, SETTINGS, packs=packs, quota_only=quota_only)
    report.play(replay, 0 if quota_only else report.FORECASTS)
    found = report.of(replay, report.capacity(specs))
    if left := found["unfinished"]:
        print(f"{len(left)} jobs never ran, such as {left[0]}", file=sys.stderr)
    return found | {"seconds": time.process_time() - began}


def _mean_of(reports: Sequence[Json], group: str) -> Json:
    waits = [each["waits"][group] for each in reports if group in each["waits"]]
    return {"mean": sum(w["mean"] * w["jobs"] for w in waits) / sum(w["jobs"] for w in waits)}


def _print_row(name: str, admission: str, found: Json, baseline: Json) -> None:
    ours, theirs = (
        [each["waits"].get(group, {}).get("mean", 0) for group in ("all", "multi-node")]
        for each in (found, baseline)
    )
    cells = [name, admission, *(f"{hours:.2f}" for hours in ours)]
    cells += [f"{a / b:.2f}" if b else "" for a, b in zip(ours, theirs, strict=True)]
    if hours := found.get("gpuHours"):
        promises = found["reservations"]
        kept = promises["jobs"] and f"{promises['jobs'] - promises['late']} of {promises['jobs']}"
        share = hours["reservedNotRunning"] / hours["running"]
        cells += [f"{share:.2%}", kept or "", f"{found['seconds']:.1f}"]
    print(f"| {' | '.join(cells + [''] * (len(COLUMNS) - len(cells)))} |", flush=True)


def _forecast(pinned: bool) -> str:
    """The nodes are full of jobs of every size, and as many kinds of job wait."""
    draw, jobs = random.Random(0), list[Job]()
    sizes = [1] * 8 + [2] * 3 + [4] * 3 + [8] * 3 + [16, 32, 64]

    def add(submitted: float, gpus: int) -> None:
        limit = draw.randint(HOUR, 48 * HOUR)
        jobs.append(Job(submitted, limit, gpus, limit=limit))

    free = 1000 * GPUS
    for gpus in sorted((draw.choice(sizes) for _ in range(900)), reverse=True):
        add(0, gpus)
        free -= gpus
    for _ in range(free // 2):
        add(0, 2)
    for _ in range(1000):
        add(1, draw.choice(sizes))
    specs = fleet([1000], pinned=pinned)[1:]
    replay = Replay(jobs, specs, SETTINGS, packs=True)
    next(come for come in replay.steps() if come and come[0].job.submitted)
    began = time.process_time()
    known = sum(each.start is not None for each in replay.forecast().estimates.values())
    return f"{known:,} starts in {time.process_time() - began:.2f} s"


if __name__ == "__main__":
    main()
