"""What a replay has shown."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Sequence

from fleetqueue.api.objects import Json
from fleetqueue.sandbox.nodes import GPU
from fleetqueue.sandbox.replay.clusters import ClusterSpec
from fleetqueue.sandbox.replay.engine import Outcome, Replay, Sample

HOUR = 3600
# A forecast costs as much as many admissions, so a long trace has one only for some of its jobs.
FORECASTS = 200
ESTIMATES_A_JOB = 4
_SIZES = ((1, 1), (2, 4), (5, 8), (9, 32), (33, 128), (129, 10**9))


def play(replay: Replay, forecasts: int = FORECASTS) -> None:
    to_skip = 0 if forecasts else math.inf
    for come in replay.steps():
        to_skip -= len(come)
        if to_skip < 0 and any(each.started is None for each in come):
            size = len(replay.forecast().estimates)
            to_skip = max(len(replay.outcomes) // forecasts, size // ESTIMATES_A_JOB)


def capacity(clusters: Sequence[ClusterSpec]) -> int:
    return sum(node.allocatable.get(GPU, 0) for each in clusters for node in each.nodes.values())


def of(replay: Replay, gpus: int) -> Json:
    """Times are in hours."""
    outcomes = list(replay.outcomes.values())
    started = [each for each in outcomes if each.started is not None]
    groups = {"all": started, "multi-node": [each for each in started if each.pods > 1]}
    for least, most in _SIZES:
        name = f"{least}" if least == most else f"{least}-{most}" if most < 10**9 else f"{least}+"
        groups[name] = [each for each in started if least <= each.gpus <= most]
    left = [each for each in outcomes if each.why_not]
    return {
        "jobs": len(outcomes),
        "gpus": gpus,
        "waits": {name: _waits(members) for name, members in groups.items() if members},
        **_use(replay.samples, gpus, max((each.started or 0 for each in started), default=0)),
        "clusters": dict(sorted(Counter(each.cluster for each in started).items())),
        "preemptions": sum(each.preemptions for each in outcomes),
        "timedOut": sum(each.timed_out for each in outcomes),
        "estimates": _errors([(each.estimate, each.started) for each in started]),
        "reservations": _errors([(each.promise, each.started) for each in started]),
        "unfinished": [
            {"line": each.job.line, "name": each.job.name, "message": each.why_not} for each in left
        ],
    }


def _waits(outcomes: Sequence[Outcome]) -> Json:
    hours = sorted(((each.started or 0) - each.job.submitted) / HOUR for each in outcomes)
    return {
        "jobs": len(hours),
        "mean": statistics.fmean(hours),
        "median": statistics.median(hours),
        "p95": hours[int(0.95 * len(hours))],
        "max": hours[-1],
    }


def _use(samples: Sequence[Sample], gpus: int, last_start: float) -> Json:
    # After the last start the machines only empty, however well they were used.
    end = last_start if last_start > samples[0].time else samples[-1].time
    running = in_time = not_running = idle = 0.0
    for sample, following in itertools.pairwise(samples):
        hours = (following.time - sample.time) / HOUR
        running += sample.running * hours
        in_time += sample.running * hours * (sample.time < end)
        not_running += sample.not_running * hours
        idle += min(gpus - sample.running, sample.waiting + sample.not_running) * hours
    offered = gpus * (end - samples[0].time) / HOUR
    return {
        "utilization": in_time / offered if offered else 0,
        "gpuHours": {"running": running, "reservedNotRunning": not_running, "idleWanted": idle},
    }


def _errors(pairs: Sequence[tuple[float | None, float | None]]) -> Json:
    early = sorted((told - start) / HOUR for told, start in pairs if told and start is not None)
    if not early:
        return {"jobs": 0}
    return {
        "jobs": len(early),
        "late": sum(hours < 0 for hours in early),
        "medianError": statistics.median(map(abs, early)),
        "mostLate": max(-early[0], 0),
    }
