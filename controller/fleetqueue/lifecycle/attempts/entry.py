"""What the record says of one attempt: as it opens, while it runs, and once it is closed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fleetqueue.api.conditions import ADMITTED, EVICTED, FINISHED
from fleetqueue.api.models.attempts import Failure, ResourceUsage
from fleetqueue.api.objects import Json, dig
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.lifecycle.attempts import reading, tally
from fleetqueue.lifecycle.attempts.reading import Reading
from fleetqueue.lifecycle.attempts.tally import Record, Tally
from fleetqueue.lifecycle.reconcile import Snapshot
from fleetqueue.multikueue import worker_lost
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.nodes.pod_runs import PodRun
from fleetqueue.workload import attempts, info
from fleetqueue.workload.model import PODS_READY, AnyWorkload, Workload


@dataclass(frozen=True)
class Evidence:
    pods: Sequence[PodRun] = ()
    gone: Tally = field(default_factory=Tally)
    """The attempt's pods on this cluster, and the sum of those that have gone."""
    reading: Reading | None = None
    version: str | None = None
    """The resource version at which `pods` and `gone` were seen."""
    answer_due: float = 0.0
    """Until then, a worker that has not answered since this process started may yet."""


def opened(workload: Workload) -> Json:
    assert workload.admission and workload.cluster_queue
    earlier, held = attempts.stored(workload), _held(workload)
    record = Record(
        number=earlier[-1]["number"] + 1 if earlier else 1,
        cluster=workload.winner,
        queue=workload.spec.get("queueName", ""),
        cluster_queue=workload.cluster_queue,
        flavors=sorted({flavor for flavor, _ in held}) or None,
        pods=sum(_sizes(workload).values()),
        admitted_at=format_time(workload.since(ADMITTED)),
        usage=[
            ResourceUsage(flavor=flavor, resource=resource, amount=amount)
            for (flavor, resource), amount in sorted(held.items())
        ],
    )
    return attempts.dump(record)


def resized(workload: Workload, attempt: Json, now: float) -> Json:
    """With an elastic job's present size. What it has used at its last size is summed."""
    record, held = Record.model_validate(attempt), _held(workload)
    former = {(each.flavor, each.resource): each for each in record.usage or ()}
    amounts = dict.fromkeys(former, 0.0) | held
    if amounts == {key: each.amount for key, each in former.items()}:
        return attempt
    since = max(map(parse_time, filter(None, (record.started_at, record.resized_at))), default=now)
    seconds = max(int(now) - since, 0) if record.started_at else 0
    used = {key: (each.seconds or 0) + each.amount * seconds for key, each in former.items()}
    usage = [
        ResourceUsage(flavor=key[0], resource=key[1], amount=amount, seconds=used.get(key, 0))
        for key, amount in sorted(amounts.items())
    ]
    size = {"pods": sum(_sizes(workload).values()), "resized_at": format_time(int(now))}
    return attempts.dump(record.model_copy(update=size | {"usage": usage}))


def updated(
    snapshot: Snapshot,
    workload: Workload,
    attempt: Json,
    view: WorkerView | None,
    evidence: Evidence,
    now: float,
) -> Json:
    record = Record.model_validate(attempt)
    seen = sum(map(tally.of_record, reading.reports(view)), evidence.gone)
    pods = evidence.pods
    if workload.is_true(PODS_READY) and not (snapshot.workload or workload).is_true(PODS_READY):
        # Their watch may be behind the job's, which would cost a checkpoint of its own.
        pods = [p if p.started or p.ended else p._replace(started=now) for p in pods]
    seen += tally.of_pods(pods, now)
    runs = now if snapshot.job and snapshot.job.pods_running else None
    runs = workload.since(PODS_READY) if workload.is_true(PODS_READY) else runs
    started = format_time(seen.started) if seen.started else record.started_at
    known: Json = {
        "started_at": started or (format_time(runs) if runs else None),
        "nodes": sorted(seen.nodes) or record.nodes,
        "failure": seen.crash.failure if seen.crash else record.failure,
    }
    if seen.started and view is None:
        known["checkpoint"] = tally.checkpoint(pods, evidence.gone, now, evidence.version)
        known["estimated"] = evidence.gone.estimated or None
    return attempts.dump(record.model_copy(update=known))


def closed(
    before: Workload,
    after: Workload,
    attempt: Json,
    view: WorkerView | None,
    evidence: Evidence,
    now: float,
) -> Json:
    record = Record.model_validate(attempt)
    seen = _final_tally(before, record, view, evidence, now)
    succeeded = record.reason == attempts.SUCCEEDED
    failure = seen.crash.failure if seen.crash else record.failure
    known: Json = {
        "started_at": format_time(seen.started) if seen.started else None,
        "ended_at": format_time(seen.ended or now),
        "nodes": sorted(seen.nodes) or record.nodes,
        "failure": None if succeeded else _with_lines(failure, evidence.reading),
        "usage": _usage(before, record, seen),
        "estimated": seen.estimated or None,
        "checkpoint": None,
        "emptied": None,
        "resized_at": None,
    }
    if after.is_copy:
        known["pod_seconds"] = dict(seen.seconds)
    if after.is_copy and succeeded:
        known["log_sources"] = reading.direct_sources(after, evidence.pods, succeeded=True)
    return attempts.dump(record.model_copy(update=known))


def _final_tally(
    workload: Workload, record: Record, view: WorkerView | None, evidence: Evidence, now: float
) -> Tally:
    """From the best source that there is: the pods here, the worker's record, or a list of pods."""
    if view and view.synced and view.copy is None and evidence.reading:
        view = replace(view, copy=evidence.reading.copy)
    reports = reading.reports(view)
    seen = sum((tally.of_record(each) for each in reports if each.ended_at), evidence.gone)
    seen += tally.of_pods(evidence.pods, now)
    if reports[-1].ended_at if reports else evidence.pods or seen.started:
        return seen
    until, copy = _last_known(view, now) if view else latest_end(workload, now), view and view.copy
    listed = evidence.reading.pods if evidence.reading else None
    pods = tally.own_pods(copy, listed or ()) if copy else listed or ()
    seen += tally.of_pods(pods, until)
    if reports and reports[-1].checkpoint and listed is not None:
        return seen + tally.recovered(reports[-1], pods, until)
    if (started := record.started_at or (reports[-1].started_at if reports else None)) is None:
        return seen
    # All its pods had started, so those that the list lacks have been deleted.
    missing = Counter(_counts(workload))
    only = next(iter(missing)) if len(missing) == 1 else ""
    missing.subtract(only or pod.pod_set for pod in pods)
    return seen + tally.assumed(missing, seen.started or parse_time(started), until)


def _last_known(view: WorkerView, now: float) -> float:
    """The latest time at which the job can be said to have run on its worker."""
    if view.lost_since is not None:
        return view.lost_since
    if view.copy and view.copy.is_finished:
        return view.copy.since(FINISHED)
    ended = view.job.status.get("conditions") if view.job and view.job.outcome else None
    times = filter(None, (each.get("lastTransitionTime") for each in ended or ()))
    return max(map(parse_time, times), default=now)


def _with_lines(failure: Failure | None, read: Reading | None) -> Failure | None:
    if not (failure and read):
        return failure
    for (pod, container), lines in read.last_lines.items():
        if lines and pod == failure.pod and failure.container in (None, container):
            return failure.model_copy(update={"last_lines": list(lines)})
    return failure


def _usage(workload: Workload, record: Record, seen: Tally) -> list[ResourceUsage]:
    """Each pod's share is what its pod set was charged for it."""
    used: Counter[info.FlavorResource] = Counter()
    counts, unclaimed = _counts(workload), dict(seen.seconds)
    listed = {each["name"]: each for each in dig(workload.admission, "podSetAssignments") or ()}
    for name, assignment in (listed | (record.emptied or {})).items():
        seconds, count = unclaimed.pop(name, 0), assignment.get("count", counts.get(name, 0))
        for key, units in info.usage_of({"podSetAssignments": [assignment]}).items():
            used.update({key: _amount(key[1], units) * seconds / max(count, 1)})
    share = sum(unclaimed.values()) / max(record.pods, 1)  # pods of no known set count as average
    return [
        each.model_copy(
            update={"seconds": round(used[each.flavor, each.resource] + each.amount * share, 3)}
        )
        for each in record.usage or ()
    ]


def _counts(workload: Workload) -> dict[str, int]:
    sizes, listed = workload.sizes, dig(workload.admission, "podSetAssignments") or ()
    return {a["name"]: a.get("count", sizes.get(a["name"], 0)) for a in listed}


def _sizes(workload: Workload) -> dict[str, int]:
    """An elastic job shrinks within its admission."""
    asked = workload.sizes if workload.is_slice else {}
    return {name: min(count, asked.get(name, count)) for name, count in _counts(workload).items()}


def _held(workload: Workload) -> dict[info.FlavorResource, float]:
    held: dict[info.FlavorResource, float] = {}
    counts, sizes = _counts(workload), _sizes(workload)
    for each in dig(workload.admission, "podSetAssignments") or ():
        count, size = counts[each["name"]], sizes[each["name"]]
        for key, units in info.usage_of({"podSetAssignments": [each]}).items():
            left = units if size == count else units * size // count
            held[key] = round(held.get(key, 0) + _amount(key[1], left), 3)
    return held


def _amount(resource: str, units: int) -> float:
    return min(units, 2**63) / (1000 if resource == "cpu" else 1)


def latest_end(workload: AnyWorkload, now: float) -> float:
    """When pods that went unseen must have ended."""
    if not workload.is_stopping:
        return now
    return min(now, workload.since(EVICTED) + worker_lost.time_to_stop(workload))
