"""The manager's side of MultiKueue: nominate workers, record a winner, notice when it fails.

This writes only the manager's Workload. `sync` makes each worker match that.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Action, BackOff, UpdateStatus, WakeAt
from fleetqueue.api.conditions import ADMITTED, EVICTED, FINISHED, QUOTA_RESERVED
from fleetqueue.api.config import MultiKueue
from fleetqueue.integrations.job import Job, Outcome
from fleetqueue.multikueue import early_copy, remote_pods, worker_lost
from fleetqueue.multikueue.outdated_runs import is_run_outdated
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.scheduler.diagnosis import diagnose
from fleetqueue.scheduler.plan import Nomination
from fleetqueue.scheduler.plugins.fencing import CANNOT_FENCE
from fleetqueue.scheduler.status import Code, Status
from fleetqueue.workload import binding, model
from fleetqueue.workload.model import Workload, WorkloadCopy
from fleetqueue.workload.status import StatusUpdate

INCREMENTAL_ROUND = 300.0
ANSWER_TIMEOUT = 6.0
# A job's last status comes by another watch than its copy's end, and goes with the job.
LAST_STATUS_SECONDS = 5.0
MAX_WORKERS_NAMED = 5


@dataclass(frozen=True)
class Fleet:
    """The workers that matter to one Workload."""

    settings: MultiKueue
    listed: Sequence[str]
    """The clusters of its queue, in their order. Empty once it has a winner."""
    views: Mapping[str, WorkerView]
    """A view of each of those, of the winner, and of any other that has a copy."""
    refusals: Mapping[str, Status] = field(default_factory=dict)
    """Why each of them that is not eligible is not."""
    connecting: bool = False
    """True while a worker that may have the job has yet to answer this leader, or its adoption."""
    lost_result: Outcome | None = None
    """From a worker's record, if the manager has been restored to a time before the job ended."""
    held: str = ""
    """Why the job must not be placed yet, after a restore."""
    flavors: binding.Binding = ()
    """Those that a copy must get."""

    def unrecorded_winner(self, workload: Workload) -> str | None:
        return next(
            (n for n, view in self.views.items() if view.has_unrecorded_run(workload)), None
        )

    @cached_property
    def candidates(self) -> Mapping[str, WorkerView]:
        """The eligible workers, and those that may be when they can be reached again."""
        ruled_out = {name for name, s in self.refusals.items() if s.code is not Code.WAIT}
        return {name: self.views[name] for name in self.listed if name not in ruled_out}

    def deadline(self, worker: str, workload: Workload) -> float | None:
        """When an unreachable worker is given up, which may be never."""
        return worker_lost.deadline(workload, self.views[worker], self.settings)


def advance(
    update: StatusUpdate, job: Job | None, check: str, fleet: Fleet, offer: Nomination | None = None
) -> list[Action]:
    """One step for a Workload that holds quota and is not being evicted."""
    workload = update.workload
    if winner := workload.winner:
        if job and not job.kind.shows_outcome and fleet.views[winner].outcome:
            return _finish_like_copy(update, fleet.views[winner])
        note = worker_lost.note_fence(workload, fleet.views[winner].copy)
        return [*note] or _supervise(update, check, winner, fleet)
    if reject_if_local_only(update, job, check):
        return []
    if any(c["state"] != "Ready" for c in workload.checks if c["name"] != check):
        update.nominate([])
        return []
    if fleet.held and not fleet.unrecorded_winner(workload):
        update.nominate([])
        update.set_check(check, "Pending", fleet.held)
        return []
    if winner := fleet.unrecorded_winner(workload) or _first_to_admit(workload, fleet):
        copy = fleet.views[winner].copy
        if note := worker_lost.note_fence(workload, copy):
            return [*note]
        update.assign(winner, check)
        update.settle_topology(copy.topology_assignments if copy else ())
        update.promise_fence(copy.state_of(model.FENCED) if copy else None)
        return []
    nominees, wake = _nominees(update, fleet, offer)
    update.nominate(nominees)
    current = update.check(check)
    due = workload.since(QUOTA_RESERVED) + ANSWER_TIMEOUT
    message = (offer and offer.message) or _why_unplaced(workload, fleet, overdue=update.now >= due)
    update.set_check(check, "Pending", message or (current["message"] if current else ""))
    return wake if message or update.now >= due else [*wake, WakeAt(due)]


def finish(update: StatusUpdate, outcome: Outcome) -> None:
    update.finish("Succeeded" if outcome.succeeded else "Failed", outcome.message)


def _finish_like_copy(update: StatusUpdate, view: WorkerView) -> list[Action]:
    """For a job whose status we copy, and cannot read."""
    assert view.copy and view.outcome
    if update.now < (due := view.copy.since(FINISHED) + LAST_STATUS_SECONDS):
        return [WakeAt(due)]
    finish(update, view.outcome)
    return []


def reject_if_local_only(update: StatusUpdate, job: Job | None, check: str) -> bool:
    if cause := _why_local_only(update.workload, job):
        update.set_check(check, "Rejected", cause)
    return cause is not None


def copy_remote_status(workload: Workload, job: Job, fleet: Fleet, now: float) -> list[Action]:
    winner = workload.winner
    if winner is None:
        return []
    view = fleet.views[winner]
    if is_run_outdated(view, workload, job):
        return []
    if view.job and view.job_is_credible:
        if job.suspended and not workload.is_stopping:
            return []  # it is unsuspended first, so that it never shows pods while suspended
        status = job.merged_status(remote_pods.as_adopted(view.copy, view.job, job))
        if job.group and status == job.status and view.outcome and not view.job.has_pods:
            # It has ended there before all its pods had arrived.
            status = job.idle_status(view.outcome, now)
    elif outcome := view.outcome:
        status = job.idle_status(outcome, now)
    else:
        return []
    return [] if status == job.status else [UpdateStatus(job.with_status(status))]


def await_stop(workload: Workload, fleet: Fleet, now: float) -> list[Action] | None:
    """None once the job has stopped on its worker, or the worker has been given up."""
    winner = workload.winner
    if winner is None:
        return None
    if (deadline := fleet.deadline(winner, workload)) is not None:
        return _wake_at(deadline) if now < deadline else None
    view = fleet.views[winner]
    # The copy is deleted last, so its absence also proves that no job is about to be created.
    gone = view.copy is None and view.job is None and not view.job_in_doubt
    due = worker_lost.stop_deadline(workload, view)
    return None if (view.synced and gone) or now >= due else _wake_at(due)


def _wake_at(deadline: float) -> list[Action]:
    return [WakeAt(deadline)] if deadline < math.inf else []


def _why_local_only(workload: Workload, job: Job | None) -> str | None:
    if job is None:
        owner = workload.controller
        kind = f' for owner kind "{owner["apiVersion"]}, Kind={owner["kind"]}"' if owner else ""
        return f"No multikueue adapter found{kind}"
    if not job.delegated:
        return (
            "The owner is not managed by Kueue: Expecting spec.managedBy to be "
            f'"{names.MULTIKUEUE_CONTROLLER}" not "{job.managed_by or ""}". '
            "It cannot be changed; delete the job and submit it again"
            + ("" if job.has_default_controller else " without it")
        )
    return None


def _first_to_admit(workload: Workload, fleet: Fleet) -> str | None:
    admitted = [
        (copy.since(ADMITTED), position, worker)
        for position, worker in enumerate(workload.nominees)
        if worker in fleet.candidates
        and (copy := fleet.views[worker].current_copy(workload))
        and copy.may_run
        and not early_copy.is_outdated(fleet.views[worker], workload)
        and not binding.violation(copy, fleet.flavors)
        and worker_lost.is_fence_promised(copy)
    ]
    return min(admitted)[-1] if admitted else None


def _nominees(
    update: StatusUpdate, fleet: Fleet, offer: Nomination | None
) -> tuple[list[str], list[Action]]:
    named = update.workload.nominees
    # A nominee that loses contact stays named, which spares a write to every waiting Workload.
    ready = {w for w, view in fleet.views.items() if view.synced and w not in fleet.refusals}
    offered = [w for w in fleet.candidates if w in ready or w in set(named)]
    match fleet.settings.dispatcher_name:
        case names.BEST_FIT if offer:
            named = list(offer.workers)
        case names.ALL_AT_ONCE:
            return offered, []
        case names.INCREMENTAL:
            start = update.workload.since(QUOTA_RESERVED)
            rounds = int(max(update.now - start, 0) // INCREMENTAL_ROUND) + 1
            count = rounds * fleet.settings.incremental_dispatcher_config.step_size
            kept = [worker for worker in named if worker in offered]
            count += sum(fleet.views[worker].lost_since is not None for worker in kept)
            chosen = (kept + [worker for worker in offered if worker not in kept])[:count]
            more = len(chosen) < len(offered)
            return chosen, [WakeAt(start + rounds * INCREMENTAL_ROUND)] if more else []
    return [w for w in named if w in fleet.candidates], []  # as chosen by best-fit or from outside


def _why_unplaced(workload: Workload, fleet: Fleet, *, overdue: bool) -> str | None:
    """None while a nominee has yet to answer, so that a prompt admission costs no extra write."""
    answers = []
    for worker in workload.nominees:
        view = fleet.views[worker]
        copy = view.current_copy(workload)
        if view.lost_since is not None:
            answer = "unreachable"
        elif copy is None and view.backoff:
            answer = view.backoff.message
        elif copy and copy.may_run and not worker_lost.is_fence_promised(copy):
            answer = CANNOT_FENCE
        elif copy and (state := copy.state_of(QUOTA_RESERVED)) and not state.holds:
            answer = state.message
        elif copy and (state := copy.true_state(model.WAITING_FOR_NODES)):
            answer = f"waits for nodes: {state.message}"
        elif not overdue:
            return None
        elif copy and copy.is_reserved:
            said = [c["message"] for c in copy.checks if c["state"] != "Ready" and c["message"]]
            answer = ": ".join(["waits for its admission checks there", *said[:1]])
        else:
            answer = "no answer; see that its operator is running"
        answers.append(f"{worker}: {answer}")
    if not answers:
        refused = fleet.refusals.keys() >= set(fleet.listed)
        asked = all(v.synced or v.lost_since is not None for v in fleet.candidates.values())
        return diagnose(fleet.refusals).message if refused and asked else None
    others = fleet.refusals.keys() - set(workload.nominees)
    answers += [f"{worker}: {fleet.refusals[worker].message}" for worker in sorted(others)]
    hidden = len(answers) - MAX_WORKERS_NAMED
    rest = f"; and {hidden} more" if hidden > 0 else ""
    return f"No worker has admitted it yet. {'; '.join(answers[:MAX_WORKERS_NAMED])}{rest}"


def _supervise(update: StatusUpdate, check: str, winner: str, fleet: Fleet) -> list[Action]:
    view = fleet.views[winner]
    if (deadline := fleet.deadline(winner, update.workload)) is not None:
        if update.now < deadline:
            # Unreachable is not dead: moving the job now would run it twice.
            return _wake_at(deadline)
        _retry(update, check, "Admitting remote lost")
    elif view.out_of_service and not view.is_ending:
        _retry(update, check, f'Worker cluster "{winner}" is out of service')
    elif view.synced and not view.is_ending:
        return _follow_copy(update, check, winner, view)
    return []


def _follow_copy(update: StatusUpdate, check: str, winner: str, view: WorkerView) -> list[Action]:
    retry = partial(_retry, update, check)

    def back_off(cause: str) -> list[Action]:
        retry(f'Worker cluster "{winner}" could not run the job: {cause}')
        return [BackOff(winner, cause)]

    if view.namespace_deleted_at is not None:
        return back_off(f'namespace "{update.workload.namespace}" is being deleted')
    if view.run_is_outdated:
        retry(f'Worker cluster "{winner}" has run a pod or a job that has since been replaced')
    elif view.copy is None or view.is_torn_down or early_copy.is_outdated(view, update.workload):
        retry("Admitting remote no longer exists")
    elif view.copy.is_out_of_time:
        update.target_deactivation(*model.OUT_OF_TIME)  # the worker's clock started first
    elif failure := view.copy.true_state(FINISHED):
        return back_off(f"{failure.reason}: {failure.message}")
    elif preemption := view.copy.true_state(conditions.PREEMPTED):
        message = f'Preempted on worker cluster "{winner}": {preemption.message}'
        update.preempt(preemption.reason, message)
    elif not (view.copy.may_run or _is_taking_over(view.copy)):
        evicted = view.copy.state_of(EVICTED)
        cause = f" ({evicted.message})" if evicted and evicted.holds else ""
        retry(f'Workload evicted on worker cluster: "{winner}"{cause}, resetting for re-admission')
    elif refusal := view.refusal(update.workload):
        retry(f'Worker cluster "{winner}" refused the job: {refusal}')
    return []


def _is_taking_over(copy: WorkloadCopy) -> bool:
    """Kueue finishes a slice as soon as its successor has quota, before that one's checks."""
    return copy.is_slice and copy.is_wanted and copy.phase is model.Phase.RESERVED


def _retry(update: StatusUpdate, check: str, cause: str) -> None:
    update.set_check(check, "Retry", f'{cause}, Previously: "Ready"')
