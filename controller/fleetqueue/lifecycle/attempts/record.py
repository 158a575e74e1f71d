"""Adds the attempt's record to what `reconcile.decide` has decided.

It goes into the status write of that step. It costs a write of its own only to close an attempt
before its evidence is deleted, and for a checkpoint. It holds a step back only to close an attempt,
and then for a few seconds at most.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from fleetqueue.api.actions import Action, UpdateStatus, WakeAt, Warn, Write
from fleetqueue.api.conditions import ADMITTED, EVICTED, FINISHED
from fleetqueue.api.models.attempts import Failure, ResourceUsage
from fleetqueue.api.objects import Json, dig, is_deleting
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.lifecycle import ending
from fleetqueue.lifecycle.attempts import causes, reading, tally
from fleetqueue.lifecycle.attempts.reading import Reading
from fleetqueue.lifecycle.attempts.tally import Record, Tally
from fleetqueue.lifecycle.reconcile import Snapshot
from fleetqueue.multikueue import worker_lost
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.nodes.pod_runs import PodRun
from fleetqueue.workload import attempts, info
from fleetqueue.workload.model import PODS_READY, AnyWorkload, Workload
from fleetqueue.workload.status import StatusUpdate

CHECKPOINT_SECONDS = 60


@dataclass(frozen=True)
class Evidence:
    pods: Sequence[PodRun] = ()
    gone: Tally = field(default_factory=Tally)
    """The attempt's pods on this cluster, and the sum of those that have gone."""
    reading: Reading | None = None


def recorded(
    snapshot: Snapshot, actions: list[Action], evidence: Evidence, now: float
) -> list[Action]:
    if (before := snapshot.workload) is None:
        return actions
    write = next((a for a in actions if isinstance(a, UpdateStatus) and _is(a, before)), None)
    after = Workload(write.obj) if write else before
    if (attempt := _open_attempt(before, after)) is None:
        return actions
    earlier = [each for each in attempts.stored(after) if each["number"] < attempt["number"]]
    view = snapshot.fleet.views.get(before.winner or "")
    is_over = _is_over(snapshot, after, view, now)
    if not (write or is_over):
        if (due := _checkpoint_due(attempt, evidence)) is None:
            return actions
        if now < due or any(isinstance(action, Write) for action in actions):
            return [*actions, WakeAt(due)]
    attempt = causes.of(after, attempt, view, is_over=is_over)
    told: list[Action] = []
    if not is_over:
        attempt = _updated(snapshot, after, attempt, view, evidence, now)
    elif (due := _held_until(view, evidence.reading, now)) is not None:
        return [*(a for a in actions if not isinstance(a, Write)), WakeAt(due)]
    else:
        attempt = _closed(before, after, attempt, view, evidence, now)
        told = _event(before, attempt)
    status = after.status | {attempts.FIELD: attempts.bounded([*earlier, attempt])}
    amended = UpdateStatus(after.with_status(status).stored)
    if write:
        return [*(amended if action is write else action for action in actions), *told]
    return [amended, *(a for a in actions if not isinstance(a, Write)), *told]


def latest_end(workload: AnyWorkload, now: float) -> float:
    """When pods that went unseen must have ended."""
    if not workload.is_stopping:
        return now
    return min(now, workload.since(EVICTED) + worker_lost.time_to_stop(workload))


def _is(action: Write, workload: Workload) -> bool:
    return WORKLOAD.describes(action.obj) and dig(action.obj, "metadata", "uid") == workload.uid


def _is_admitted(workload: Workload) -> bool:
    return workload.is_reserved and workload.is_true(ADMITTED) and not workload.is_finished


def _open_attempt(before: Workload, after: Workload) -> Json | None:
    if attempt := attempts.current(after):
        grown = _opened(after) if after.replaces and _is_admitted(after) else {}
        return attempt | {key: grown[key] for key in ("pods", "usage") if key in grown}
    if _is_admitted(after) and not _is_admitted(before):
        return _opened(after)
    return _opened(before) if attempts.running_number(before) else None


def _is_over(snapshot: Snapshot, workload: Workload, view: WorkerView | None, now: float) -> bool:
    if not _is_admitted(workload):
        return True
    job = snapshot.job
    if workload.is_deleting and (snapshot.owner_gone or job is None or is_deleting(job.obj)):
        # Nothing finishes it. It is let go once it has no pods to wait for.
        if view is None:
            return not snapshot.pods
        update = StatusUpdate(workload, now)
        if ending.await_worker(update, None, view, snapshot.queue_config) is None:
            return True
    if not (workload.is_stopping and view and view.copy) or view.is_ending:
        return False
    return attempts.is_closed(view.copy)  # it is deleted next


def _opened(workload: Workload) -> Json:
    assert workload.admission and workload.cluster_queue
    earlier, held = attempts.stored(workload), info.usage_of(workload.admission)
    record = Record(
        number=earlier[-1]["number"] + 1 if earlier else 1,
        cluster=workload.winner,
        cluster_queue=workload.cluster_queue,
        flavors=sorted({flavor for flavor, _ in held}) or None,
        pods=sum(_counts(workload).values()),
        admitted_at=format_time(workload.since(ADMITTED)),
        usage=[
            ResourceUsage(flavor=flavor, resource=resource, amount=_amount(resource, units))
            for (flavor, resource), units in sorted(held.items())
        ],
    )
    return attempts.dump(record)


def _checkpoint_due(attempt: Json, evidence: Evidence) -> float | None:
    if not (evidence.pods or evidence.gone.seconds):
        return None
    known = tally.Checkpoint.model_validate(c) if (c := attempt.get("checkpoint")) else None
    if not tally.is_outdated(known, evidence.pods, evidence.gone):
        return None
    return (known.time if known else parse_time(attempt["admittedAt"])) + CHECKPOINT_SECONDS


def _held_until(view: WorkerView | None, read: Reading | None, now: float) -> float | None:
    if read is None:
        return None
    if due := reading.report_due(view, read, now):
        return due
    if read.began is None or read.is_settled or now >= read.began + reading.READ_SECONDS:
        return None
    return read.began + reading.READ_SECONDS


def _updated(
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
    runs = workload.is_true(PODS_READY) or (snapshot.job and snapshot.job.pods_running)
    started = format_time(seen.started) if seen.started else record.started_at
    known: Json = {
        "started_at": started or (format_time(now) if runs else None),
        "nodes": sorted(seen.nodes) or record.nodes,
        "failure": seen.crash.failure if seen.crash else record.failure,
    }
    if seen.started and view is None:
        known["checkpoint"] = tally.checkpoint(pods, evidence.gone, now)
        known["estimated"] = evidence.gone.estimated or None
    return attempts.dump(record.model_copy(update=known))


def _closed(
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
    reports = reading.reports(view)
    seen = sum((tally.of_record(each) for each in reports if each.ended_at), evidence.gone)
    seen += tally.of_pods(evidence.pods, now)
    if reports[-1].ended_at if reports else evidence.pods or seen.started:
        return seen
    until, copy = now if view else latest_end(workload, now), view.copy if view else None
    if view and view.lost_since is not None:
        until = view.lost_since
    elif copy and copy.is_finished:
        until = copy.since(FINISHED)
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
    for assignment in dig(workload.admission, "podSetAssignments") or ():
        seconds, count = unclaimed.pop(assignment["name"], 0), counts[assignment["name"]]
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


def _amount(resource: str, units: int) -> float:
    return min(units, 2**63) / (1000 if resource == "cpu" else 1)


def _event(workload: Workload, attempt: Json) -> list[Action]:
    job = workload.users_job
    if job is None or attempt.get("reason") in (attempts.SUCCEEDED, causes.JOB_DELETED):
        return []
    return [Warn(job, "AttemptEnded", attempts.summary(attempt))]
