"""What the record says of one attempt: as it opens, while it runs, and once it is closed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from fleetqueue.api.conditions import ADMITTED, EVICTED, FINISHED
from fleetqueue.api.models.attempts import Failure, ResourceUsage
from fleetqueue.api.objects import Json
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.lifecycle.attempts import charges, reading, tally, unseen
from fleetqueue.lifecycle.attempts.reading import Reading
from fleetqueue.lifecycle.attempts.tally import Record, Tally
from fleetqueue.lifecycle.reconcile import Snapshot
from fleetqueue.multikueue import worker_lost
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.nodes.pod_runs import PodRun
from fleetqueue.workload import attempts
from fleetqueue.workload.model import PODS_READY, AnyWorkload, Workload
from fleetqueue.workload.sealing import Seal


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
    seal: Callable[[], Seal] = Seal


def opened(workload: Workload) -> Json:
    assert workload.admission and workload.cluster_queue
    earlier, held = attempts.stored(workload), charges.held_by(workload, charges.sizes_of(workload))
    record = Record(
        number=earlier[-1]["number"] + 1 if earlier else 1,
        cluster=workload.winner,
        queue=workload.spec.get("queueName", ""),
        cluster_queue=workload.cluster_queue,
        flavors=sorted({flavor for flavor, _ in held}) or None,
        pods=sum(charges.sizes_of(workload).values()),
        admitted_at=format_time(workload.since(ADMITTED)),
        usage=[
            ResourceUsage(flavor=flavor, resource=resource, amount=amount)
            for (flavor, resource), amount in sorted(held.items())
        ],
    )
    return attempts.dump(record)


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
        "failure": _failure(seen, record),
    }
    if view is None and not workload.winner:
        # Also before any pod has started, or the next process could not ask what it has missed.
        counted = snapshot.job.ended_pods if snapshot.job else 0
        known["checkpoint"] = tally.checkpoint(pods, evidence.gone, now, evidence.version, counted)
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
    usage = charges.by_pods(before, record, seen)
    if view and before.is_slice and record.resized_at and not record.copy_uid:
        # Nobody has watched the pods that went as it shrank.
        seen = replace(seen, estimated=True)
        usage = charges.by_size(record, seen.ended or now)
    known: Json = {
        "started_at": format_time(seen.started) if seen.started else None,
        "ended_at": format_time(seen.ended or now),
        "nodes": sorted(seen.nodes) or record.nodes,
        "failure": None if succeeded else with_output(_failure(seen, record), evidence.reading),
        "usage": usage,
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
    read = evidence.reading or Reading()
    view = _as_last_seen(view, read) if view else None
    reports = reading.reports(view)
    seen = sum((tally.of_record(each) for each in reports if each.ended_at), evidence.gone)
    seen += tally.of_pods(evidence.pods, now)
    if reports[-1].ended_at if reports else evidence.pods or seen.started:
        return seen
    until = _last_known(view, now) if view else latest_end(workload, now)
    return seen + _from_list(
        workload, record, view, read.pods, min(until, read.result_seen or until)
    )


def _as_last_seen(view: WorkerView, read: Reading) -> WorkerView:
    """With a copy that has been collected, or that had finished when its worker went away."""
    is_final = read.copy and (view.synced or read.copy.is_finished)
    return replace(view, copy=read.copy) if view.copy is None and is_final else view


def _from_list(
    workload: Workload,
    record: Record,
    view: WorkerView | None,
    listed: Sequence[PodRun] | None,
    until: float,
) -> Tally:
    """The pods that were listed, if any could be, and an estimate for those that were not."""
    copy, job = (view.copy, view.job) if view else (None, None)
    reports = reading.reports(view)
    pods = tally.own_pods(copy, listed or ()) if copy else listed or ()
    seen, known = tally.of_pods(pods, until), reports[-1].checkpoint if reports else None
    if known and (known.present or known.gone) and listed is not None:
        return seen + unseen.since_checkpoint(workload, reports[-1], pods, job, until)
    stops = [each.since(EVICTED) for each in (workload, copy) if each and each.is_true(EVICTED)]
    stopped = None if view and view.is_ending else min(stops, default=None)
    job = job if listed is not None and len(reports) < 2 else None  # or its counters say nothing
    started = _started(record, reports, view)
    return seen + unseen.among_listed(workload, pods, job, started, until, stopped)


def _started(record: Record, reports: Sequence[Record], view: WorkerView | None) -> float | None:
    started = record.started_at or (reports[-1].started_at if reports else None)
    if view and not view.synced and record.reason in (attempts.SUCCEEDED, attempts.FAILED):
        started = started or record.admitted_at  # it has run, though nobody has said since when
    return parse_time(started) if started else None


def _last_known(view: WorkerView, now: float) -> float:
    """The latest time at which the job can be said to have run on its worker."""
    if view.lost_since is not None:
        return view.lost_since
    if view.copy and view.copy.is_finished:
        return view.copy.since(FINISHED)
    ended = view.job.status.get("conditions") if view.job and view.job.outcome else None
    times = filter(None, (each.get("lastTransitionTime") for each in ended or ()))
    if view.copy and view.copy.is_true(EVICTED):
        now = min(now, view.copy.since(EVICTED) + worker_lost.time_to_stop(view.copy))
    return max(map(parse_time, times), default=now)


def _failure(seen: Tally, record: Record) -> Failure | None:
    """A failure that is known only from a record has no message, unless from this one."""
    found, known = seen.crash.failure if seen.crash else None, record.failure
    is_same = known and found == known.model_copy(update={"message": None})
    return known if is_same or not found else found


def with_output(failure: Failure | None, read: Reading | None) -> Failure | None:
    """With what its container printed. A copy's record has none of that."""
    if not (failure and read):
        return failure
    which = failure.pod, failure.container
    message = failure.message or read.message_of(*which)
    printed = (
        list(lines)
        for (pod, container), lines in read.last_lines.items()
        if lines and which in ((pod, container), (pod, None))
    )
    return failure.model_copy(
        update={"message": message, "last_lines": next(printed, failure.last_lines)}
    )


def latest_end(workload: AnyWorkload, now: float) -> float:
    """When pods that went unseen must have ended."""
    stops = [workload.since(EVICTED)] if workload.is_stopping else []
    stops += [parse_time(workload.metadata["deletionTimestamp"])] if workload.is_deleting else []
    return min(now, min(stops) + worker_lost.time_to_stop(workload)) if stops else now
