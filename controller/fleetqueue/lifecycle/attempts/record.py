"""Adds the attempt's record to what `reconcile.decide` has decided.

It goes into the status write of that step. It costs a write of its own only to close an attempt
before its evidence is deleted, for a checkpoint, and for an elastic job's new size. It holds a step
back only to close an attempt, and then for a few seconds at most.
"""

from fleetqueue.api.actions import Action, UpdateStatus, WakeAt, Warn, Write
from fleetqueue.api.conditions import ADMITTED
from fleetqueue.api.models.attempts import Failure
from fleetqueue.api.objects import Json, dig, is_deleting
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.api.times import parse_time
from fleetqueue.lifecycle import ending
from fleetqueue.lifecycle.attempts import causes, charges, entry, reading, tally
from fleetqueue.lifecycle.attempts.entry import Evidence
from fleetqueue.lifecycle.reconcile import Snapshot
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.workload import attempts
from fleetqueue.workload.model import Workload
from fleetqueue.workload.sealing import Seal
from fleetqueue.workload.status import StatusUpdate

CHECKPOINT_SECONDS = 60


def recorded(
    snapshot: Snapshot, actions: list[Action], evidence: Evidence, now: float
) -> list[Action]:
    if (before := snapshot.workload) is None:
        return actions
    write = next((a for a in actions if isinstance(a, UpdateStatus) and _is(a, before)), None)
    after = Workload(write.obj) if write else before
    if (attempt := _open_attempt(before, after, now)) is None:
        return actions
    earlier = [each for each in attempts.stored(after) if each["number"] < attempt["number"]]
    view = snapshot.fleet.views.get(before.winner or "")
    is_over = _is_over(snapshot, after, view, now)
    if not (write or is_over):
        is_resized = "resizedAt" in attempt and attempt != attempts.current(after)
        is_urgent = is_resized and not after.is_copy  # the history charges the new size from now
        if (due := now if is_urgent else _checkpoint_due(snapshot, attempt, evidence)) is None:
            return actions
        if now < due or any(isinstance(action, Write) for action in actions):
            return [*actions, WakeAt(due)]
    attempt = causes.of(after, attempt, view, is_over=is_over, owner_gone=snapshot.owner_gone)
    attempt = evidence.seal().opened(attempt) if "failure" in attempt else attempt
    attempt = _with_copy(attempt, view or snapshot.fleet.views.get(after.winner or ""))
    told: list[Action] = []
    if not is_over:
        attempt = entry.updated(snapshot, after, attempt, view, evidence, now)
    elif due := reading.times_due(view, evidence.reading, evidence.answer_due, now):
        return [*(a for a in actions if not isinstance(a, Write)), WakeAt(due)]
    else:
        attempt = entry.closed(before, after, attempt, view, evidence, now)
        told = _event(before, attempt)
    attempt = evidence.seal().closed(attempt) if "failure" in attempt else attempt
    status = after.status | {attempts.FIELD: attempts.bounded([*earlier, attempt])}
    amended = UpdateStatus(after.with_status(status).stored)
    if write:
        return [*(amended if action is write else action for action in actions), *told]
    return [amended, *(a for a in actions if not isinstance(a, Write)), *told]


def with_late_lines(
    workload: Workload, number: int, read: reading.Reading, seal: Seal
) -> UpdateStatus | None:
    """For a failed container's log that could be read only after its attempt was closed."""
    *earlier, stored = attempts.stored(workload) or [{}]
    if stored.get("number") != number or "failure" not in stored or workload.is_copy:
        return None
    known = Failure.model_validate(seal.opened(stored)["failure"])
    if known.last_lines or (found := entry.with_output(known, read)) == known or not found:
        return None
    attempt = seal.closed(stored | {"failure": found.model_dump(by_alias=True, exclude_none=True)})
    status = workload.status | {attempts.FIELD: [*earlier, attempt]}
    return UpdateStatus(workload.with_status(status).stored)


def _with_copy(attempt: Json, view: WorkerView | None) -> Json:
    """A worker that keeps no record keeps no logs either."""
    copy = view.copy if view else None
    return attempt | {"copyUid": copy.uid} if copy and attempts.stored(copy) else attempt


def _is(action: Write, workload: Workload) -> bool:
    return WORKLOAD.describes(action.obj) and dig(action.obj, "metadata", "uid") == workload.uid


def _is_admitted(workload: Workload) -> bool:
    return workload.is_reserved and workload.is_true(ADMITTED) and not workload.is_finished


def _open_attempt(before: Workload, after: Workload, now: float) -> Json | None:
    if attempt := attempts.current(after):
        has_shed_pods = after.reclaimable_pods and not (after.is_copy or after.is_stopping)
        may_differ = (after.is_slice or has_shed_pods) and _is_admitted(after)
        return charges.resized(after, attempt, now) if may_differ else attempt
    if _is_admitted(after) and not _is_admitted(before):
        return entry.opened(after)
    return entry.opened(before) if attempts.running_number(before) else None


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


def _checkpoint_due(snapshot: Snapshot, attempt: Json, evidence: Evidence) -> float | None:
    if not (evidence.pods or evidence.gone.seconds):
        # No write has recorded the start, without which a lost worker's time would be free.
        is_unrecorded = "startedAt" not in attempt and snapshot.job and snapshot.job.pods_running
        wait = CHECKPOINT_SECONDS + reading.REPORT_SECONDS  # the worker's checkpoint tells the time
        return parse_time(attempt["admittedAt"]) + wait if is_unrecorded else None
    known = tally.Checkpoint.model_validate(c) if (c := attempt.get("checkpoint")) else None
    if not tally.is_outdated(known, evidence.pods, evidence.gone):
        return None
    return (known.time if known else parse_time(attempt["admittedAt"])) + CHECKPOINT_SECONDS


def _event(workload: Workload, attempt: Json) -> list[Action]:
    job = workload.users_job
    if job is None or attempt.get("reason") in (attempts.SUCCEEDED, causes.JOB_DELETED):
        return []
    return [Warn(job, "AttemptEnded", attempts.summary(attempt))]
