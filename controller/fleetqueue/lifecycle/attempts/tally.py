"""Adds up what the pods of one attempt did.

Pods that are still there speak for themselves. Those that have gone are summed in memory, and in a
checkpoint in the open attempt, from which the next process goes on.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from pydantic import Field

from fleetqueue.api.models.attempts import Attempt, Part
from fleetqueue.api.objects import Json, dig
from fleetqueue.api.times import parse_time
from fleetqueue.nodes.pod_runs import Crash, PodRun, first_cause
from fleetqueue.workload import attempts
from fleetqueue.workload.model import AnyWorkload


class Present(Part):
    """The started pods of one pod set that existed at a checkpoint."""

    count: int
    running: int
    seconds: float


_NOBODY = Present.model_construct(count=0, running=0, seconds=0)


class Checkpoint(Part):
    time: int
    present: dict[str, Present] = Field(default_factory=dict)
    gone: dict[str, float] = Field(default_factory=dict)
    """The seconds of the pods that had gone, by pod set."""
    gone_until: float | None = None
    counted: int | None = None
    """How many pods its job had counted as ended."""
    version: str | None = None
    """The resource version from which a watch tells what has become of the pods since."""


class LogSource(Part):
    pod: str
    container: str
    rank: int | None = None
    uid: str | None = None
    """Left out for a success whose name is random, which spares the read that checks it."""
    follow: bool | None = None
    previous: bool | None = None
    """True if the container has been restarted since it failed."""


class Record(Attempt):
    """An attempt, with what only the operators read."""

    checkpoint: Checkpoint | None = None
    """While it is open."""
    emptied: dict[str, Json] | None = None
    """While it is open: the last assignments of an elastic job's pod sets that now have no pod."""
    pod_seconds: dict[str, float] | None = None
    """On a copy, by pod set. The manager multiplies them by what it has charged."""
    log_sources: list[LogSource] | None = None
    """On a copy that has succeeded. They spare the manager a list of the pods."""


@dataclass(frozen=True)
class Tally:
    seconds: Mapping[str, float] = field(default_factory=dict)
    """By pod set."""
    started: float | None = None
    ended: float | None = None
    nodes: frozenset[str] = frozenset()
    crash: Crash | None = None
    estimated: bool = False

    def __add__(self, other: "Tally") -> "Tally":
        seconds = Counter(self.seconds)
        seconds.update(other.seconds)
        return Tally(
            seconds,
            min(filter(None, (self.started, other.started)), default=None),
            max(filter(None, (self.ended, other.ended)), default=None),
            frozenset(sorted(self.nodes | other.nodes)[: attempts.MAX_NODES]),
            first_cause(self.crash, other.crash),
            self.estimated or other.estimated,
        )


def own_pods(workload: AnyWorkload, pods: Iterable[PodRun]) -> list[PodRun]:
    """Without those that ended for an earlier attempt, or an earlier Workload of that name."""
    listed = attempts.stored(workload)
    earlier = [each["endedAt"] for each in listed if "endedAt" in each]
    # A slice of an elastic job is younger than its attempt.
    began = min([workload.metadata["creationTimestamp"], *(each["admittedAt"] for each in listed)])
    since = parse_time(earlier[-1] if earlier else began)
    return [p for p in pods if p.ended is None or max(p.created, p.started or 0) >= since]


def of_pods(pods: Sequence[PodRun], until: float) -> Tally:
    """A pod that has not been seen to end counts `until` then."""
    started = [pod for pod in pods if pod.started is not None]
    seconds = Counter[str]()
    for pod in started:
        seconds.update({pod.pod_set: _seconds(pod, pod.ended or until)})
    crashes = sorted((pod.crash for pod in pods if pod.crash), key=lambda crash: crash.ended)
    return Tally(
        seconds,
        min((pod.started or 0 for pod in started), default=None),
        max((pod.ended or until for pod in started), default=None),
        frozenset(pod.node for pod in started),
        reduce(first_cause, crashes, None),
        any(pod.ended is None for pod in started),
    )


def of_record(record: Record) -> Tally:
    """All that a closed attempt says, or what an open one says apart from its pods' times."""
    started = parse_time(record.started_at) if record.started_at else None
    ended = parse_time(record.ended_at) if record.ended_at else None
    # Nothing says when it failed, so any failure that a pod still shows comes before it.
    crash = Crash(started or 0, started or 0, record.failure) if record.failure else None
    nodes = frozenset(record.nodes or ())
    return Tally(record.pod_seconds or {}, started, ended, nodes, crash, bool(record.estimated))


def counts(workload: AnyWorkload) -> dict[str, int]:
    """The pods that were admitted, by pod set."""
    sizes, listed = workload.sizes, dig(workload.admission, "podSetAssignments") or ()
    return {a["name"]: a.get("count", sizes.get(a["name"], 0)) for a in listed}


def checkpoint(
    pods: Sequence[PodRun], gone: Tally, now: float, version: str | None, counted: int
) -> Checkpoint:
    time = int(max([now, *(pod.created for pod in pods)]))
    return Checkpoint(
        time=time,
        present=_present(pods, time),
        gone={**gone.seconds},
        gone_until=gone.ended,
        counted=counted or None,
        version=version,
    )


def is_outdated(known: Checkpoint | None, pods: Sequence[PodRun], gone: Tally) -> bool:
    """True if it lacks something that the pods could not tell the next process."""
    running = sum(pod.started is not None and pod.ended is None for pod in pods)
    if known is None:
        return bool(running or gone.seconds)
    return gone.seconds != known.gone or running > sum(p.running for p in known.present.values())


def recovered(record: Record, pods: Sequence[PodRun], until: float) -> Tally:
    """The checkpoint's pods that have gone. Those that were running count `until` then."""
    if (known := record.checkpoint) is None:
        return Tally()
    gone = replace(of_record(record), seconds=known.gone, ended=known.gone_until)
    left, lost = _present(pods, known.time), lost_since(known, pods)
    for pod_set, then in known.present.items():
        if then.count > (still := left.get(pod_set, _NOBODY)).count:
            ran_on = lost[pod_set]
            seconds = max(then.seconds - still.seconds, 0) + ran_on * max(until - known.time, 0)
            gone += Tally({pod_set: seconds}, ended=until if ran_on else None, estimated=True)
    return gone


def lost_since(known: Checkpoint, pods: Sequence[PodRun]) -> dict[str, int]:
    """How many of the pods that were running at the checkpoint have gone, by pod set."""
    left = _present(pods, known.time)
    return {
        pod_set: max(min(then.count - still.count, then.running - still.running), 0)
        for pod_set, then in known.present.items()
        for still in [left.get(pod_set, _NOBODY)]
    }


def assumed(pod_set: str, started: float, until: float) -> Tally:
    """For a pod that nobody has seen."""
    return Tally({pod_set: max(until - started, 0)}, started, max(until, started), estimated=True)


def _present(pods: Sequence[PodRun], time: int) -> dict[str, Present]:
    by_set: dict[str, list[PodRun]] = {}
    for pod in pods:
        if pod.started is not None and pod.created <= time:
            by_set.setdefault(pod.pod_set, []).append(pod)
    return {
        name: Present(
            count=len(own),
            running=sum(pod.ended is None or pod.ended > time for pod in own),
            seconds=sum(_seconds(pod, min(pod.ended or time, time)) for pod in own),
        )
        for name, own in by_set.items()
    }


def _seconds(pod: PodRun, end: float) -> float:
    return max(int(end - (pod.started or end)), 0)
