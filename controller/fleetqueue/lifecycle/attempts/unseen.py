"""Estimates the pods that were deleted before anybody had seen them.

A pod set has a place for each pod that was admitted. A pod that was created long after its place
had become free has replaced one. A job that counts its ended pods tells of the others.
"""

import heapq
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from fleetqueue.api.times import parse_time
from fleetqueue.integrations.job import Job
from fleetqueue.lifecycle.attempts import tally
from fleetqueue.lifecycle.attempts.tally import Record, Tally
from fleetqueue.nodes.pod_runs import PodRun
from fleetqueue.workload.model import AnyWorkload

# How long a job's controller takes to create a pod, and all the first pods of a pod set.
PROMPTLY, FIRST_PODS = 10, 60
# After a failure, the Job controller waits this long, and twice as long after each further one.
BACKOFF, LONGEST_BACKOFF = 10, 600


@dataclass
class _Places:
    gaps: list[tuple[float, float]] = field(default_factory=list)
    """From when to when a place had no known pod, before it had one again."""
    unused: int = 0
    """Those that never had a known pod."""
    vacated: deque[float] = field(default_factory=deque)
    """Since when each of the others has had none, if it has none now."""


def _places(count: int, pods: Sequence[PodRun], since: float, filled: float, lost: int) -> _Places:
    """The first pods had been created at `filled`. `lost` places had pods that have gone."""
    places, running = _Places(unused=count), list[tuple[float, bool]]()
    failures, replaced_by = 0, -math.inf
    for pod in sorted(pods, key=lambda each: each.created):
        while running and running[0][0] <= pod.created + 1:
            end, has_failed = heapq.heappop(running)
            wait = min(BACKOFF * 2 ** min(failures, 10), LONGEST_BACKOFF) if has_failed else 0
            failures, replaced_by = failures + has_failed, max(replaced_by, end + wait)
            places.vacated.append(end)
        if pod.created <= since or (places.unused > lost and pod.created <= filled + PROMPTLY):
            places.unused, filled = max(places.unused - 1, 0), max(filled, pod.created)
        elif places.vacated and pod.created <= replaced_by + PROMPTLY:
            places.vacated.pop()
            replaced_by = max(replaced_by, pod.created)
        elif places.unused:
            places.gaps.append((since, pod.created))
            places.unused, lost = places.unused - 1, max(lost - 1, 0)
        elif places.vacated:
            places.gaps.append((places.vacated.popleft(), pod.created))
        heapq.heappush(running, (pod.ended or math.inf, pod.crash is not None))
    places.vacated += sorted(end for end, _ in running if end < math.inf)
    return places


def since_checkpoint(
    workload: AnyWorkload, record: Record, pods: Sequence[PodRun], job: Job | None, until: float
) -> Tally:
    """All the pods that have gone, for when nobody has watched since the checkpoint."""
    known = record.checkpoint
    assert known
    spans: dict[str, list[tuple[float, float]]] = {}
    lost = tally.lost_since(known, pods)
    since = max(known.time, _began(job) or 0)  # a copy can be admitted long before its job comes
    deleted = parse_time(workload.metadata["deletionTimestamp"]) if workload.is_deleting else 0
    left_no_trace = deleted > known.time + PROMPTLY and not (pods or known.present or known.gone)
    for name, count in tally.counts(workload).items():
        own = [p for p in _of_set(workload, name, pods) if (p.ended or math.inf) > known.time]
        gone = lost.pop(name, 0)
        places = _places(count, own, since, since, gone)
        unreplaced = count if left_no_trace else gone - len(places.gaps)
        spans[name] = places.gaps + [(known.time, until)] * unreplaced
    spans |= {name: [(known.time, until)] * gone for name, gone in lost.items()}
    ended = [pod for pod in pods if pod.ended and pod.ended > known.time - PROMPTLY]
    counted = (job.ended_pods if job else 0) - (known.counted or 0)
    found = _with_counted(spans, counted, ended, min(since, until), until)
    return tally.recovered(record, pods, known.time) + found


def among_listed(
    workload: AnyWorkload,
    pods: Sequence[PodRun],
    job: Job | None,
    started: float | None,
    until: float,
    stopped: float | None,
) -> Tally:
    """Those that a list at the end lacks. All had `started`, if that is known."""
    began = _began(job)
    first = min((pod.created for pod in pods), default=None)
    if (started := started or first or (began if job and job.ended_pods else None)) is None:
        return Tally()
    started = max(started, began or 0)
    lacks_counted = bool(job and job.ended_pods > sum(pod.ended is not None for pod in pods))
    is_too_late = stopped and all((pod.ended or until) < stopped - PROMPTLY for pod in pods)
    spans = {}
    for name, count in tally.counts(workload).items():
        own = _of_set(workload, name, pods)
        since = min([started, *(pod.created for pod in own)])
        since = min(since, began) if began and lacks_counted else since
        filled = since if lacks_counted else min(started, since + FIRST_PODS)
        places = _places(count, own, since, filled, 0)
        free = [*[since] * places.unused, *(places.vacated if is_too_late else ())]
        spare = job.reclaimable_pods.get(name, 0) if job and is_too_late else 0
        spans[name] = places.gaps + [(time, until) for time in free[: max(len(free) - spare, 0)]]
    ended = [pod for pod in pods if pod.ended]
    return _with_counted(spans, job.ended_pods if job else 0, ended, began or started, until)


def _began(job: Job | None) -> float | None:
    return parse_time(job.status["startTime"]) if job and job.status.get("startTime") else None


def _of_set(workload: AnyWorkload, name: str, pods: Sequence[PodRun]) -> list[PodRun]:
    """Kueue does not always label pods with their pod set."""
    return [pod for pod in pods if pod.pod_set == name or len(workload.pod_sets) == 1]


def _with_counted(
    spans: dict[str, list[tuple[float, float]]],
    counted: int,
    ended: Sequence[PodRun],
    since: float,
    until: float,
) -> Tally:
    """Pods that only their job has counted ran as long as its others, or else share the time."""
    if spans and (missing := counted - len(ended) - sum(map(len, spans.values()))) > 0:
        times = [pod.ended - pod.started for pod in ended if pod.ended and pod.started]
        each = min(sum(times) / len(times) if times else (until - since) / missing, until - since)
        spans[next(iter(spans))] += [(since, since + each)] * missing
    return sum((tally.assumed(name, *span) for name, own in spans.items() for span in own), Tally())
