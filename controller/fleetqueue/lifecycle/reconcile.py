"""The next step for one Workload and its job, on the cluster that they were submitted to.

Apart from evictions for a preemptor, a drain or a fence, all writes to either are decided here.
The rules are tried in order, and the first that has something to do decides.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fleetqueue.api import conditions
from fleetqueue.api.actions import (
    Action,
    BackOff,
    Create,
    Delete,
    Update,
    UpdateStatus,
    WakeAt,
    Warn,
)
from fleetqueue.api.config import Configuration
from fleetqueue.api.objects import (
    is_deleting,
)
from fleetqueue.integrations.job import Job
from fleetqueue.lifecycle import (
    admission_checks,
    ending,
    eviction,
    on_hold,
    pods_ready,
    remaining_pods,
    replacement,
    retention,
    start,
    suspension,
)
from fleetqueue.lifecycle.start import Start
from fleetqueue.multikueue import adoption, dispatch, remote_pods, worker_lost
from fleetqueue.nodes.model import PodInfo
from fleetqueue.provisioning.check import Observed
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler import registry
from fleetqueue.scheduler.plan import Grant, Nomination, Verdict, Waiting
from fleetqueue.workload import attempts, from_job, info, model
from fleetqueue.workload.model import Workload
from fleetqueue.workload.status import StatusUpdate

CONNECTING_POLL = 0.5


@dataclass(frozen=True)
class Snapshot:
    workload: Workload | None
    job: Job | None
    queue_config: QueueConfig
    fleet: dispatch.Fleet
    priorities: from_job.Priorities
    verdict: Verdict | None = None
    owner_gone: bool = False
    """True if the Workload's job has been deleted, or is no longer queued."""
    owner_of_another: Job | None = None
    """Its job, if that is queued through a different Workload."""
    other_jobs: Sequence[Job] = ()
    """Jobs that name this Workload as prebuilt, though it belongs to another."""
    configuration: Configuration = field(default_factory=Configuration)
    pods: Sequence[PodInfo] = ()
    """Those on this cluster that were started on its quota, and have not ended."""
    start: Start = field(default_factory=Start)
    requests: Observed = field(default_factory=Observed)
    scaled_to_zero: bool = False


def decide(snapshot: Snapshot, now: float) -> list[Action]:
    for other in snapshot.other_jobs:
        if not other.suspended and not other.outcome:
            return suspension.suspend(other)
    workload = snapshot.workload
    if workload is None:
        return _enqueue(snapshot, now)
    if (over := _when_over(snapshot, workload, now)) is not None:
        return over
    kept = snapshot.configuration.object_retention_policies.workloads
    if workload.is_finished:
        job = snapshot.job
        return [*retention.expire(workload, job, kept, now), *retention.expire_job(job, now)]
    if snapshot.scaled_to_zero:
        return on_hold.decide(workload, snapshot.fleet, snapshot.pods, now)
    if restored := _take_lost_result(snapshot, now):
        return restored
    snapshot = _after_restore(snapshot, workload)
    if edited := _follow_job(snapshot, workload) or _follow_deactivation(workload):
        return [Update(edited.stored)]
    if edited := start.with_failed_workers(workload, snapshot.start, now):
        return [Update(edited.stored)]
    update = StatusUpdate(workload, now)
    follow_ups = [*_advance(snapshot, update), *_warn_of_unknown_class(snapshot, workload)]
    follow_ups += start.wake_to_return(workload)
    follow_ups += adoption.report(
        update, workload, snapshot.job, snapshot.fleet, snapshot.queue_config
    )
    step = update.write() or _steer_job(snapshot, workload, now)
    return [*(step or retention.expire(workload, snapshot.job, kept, now)), *follow_ups]


def _enqueue(snapshot: Snapshot, now: float) -> list[Action]:
    job = snapshot.job
    if job is None or job.outcome or is_deleting(job.obj):
        return retention.expire_job(job, now)
    if stopping := suspension.bring_to_rest(job, None, now):
        return stopping
    if job.prebuilt_workload or job.has_pods:
        return []
    if not job.pod_sets:
        return [Warn(job.obj, "ErrWorkloadCompose", from_job.NO_PODS)]
    if gating := suspension.gate_if_elastic(job):
        return gating
    copied_labels = snapshot.configuration.integrations.label_keys_to_copy
    try:
        return [
            Create(
                from_job.new_workload(
                    job, snapshot.priorities, copied_labels, registry.ANNOTATIONS
                ).stored
            )
        ]
    except from_job.UnknownPriorityClass as error:
        return [Warn(job.obj, "PriorityClassNotFound", str(error))]


def _when_over(snapshot: Snapshot, workload: Workload, now: float) -> list[Action] | None:
    job = snapshot.job
    finished, reserved = workload.is_finished, workload.is_reserved
    gone = snapshot.owner_gone or (is_deleting(job.obj) if job else workload.is_deleting)
    if job and not gone and finished and not job.outcome and not job.suspended:
        return suspension.suspend(job)  # its quota is gone
    update = StatusUpdate(workload, now)
    if reserved and not finished and (gone or (job and job.outcome)):
        waiting = _await_pods(snapshot, update, None if gone else job)
        if waiting is not None:
            return waiting
        update = StatusUpdate(workload, now)
    if finished or (workload.is_deleting and (gone or not reserved)):
        return _let_go(workload, None if gone else job) or None
    if job and (outcome := job.outcome):
        dispatch.finish(update, outcome)
    elif (owner := snapshot.owner_of_another) and not (reserved or attempts.stored(workload)):
        return replacement.deletion(workload, owner)
    elif gone:
        update.finish("OwnerNotFound", "The job was deleted or taken out of its queue")
    elif job and job.prebuilt_workload and not job.is_as_large_as(workload):
        if snapshot.pods:
            return _await_pods(snapshot, update, job) if job.suspended else suspension.suspend(job)
        update.finish("OutOfSync", "The prebuilt workload is out of sync with its user job")
    return [*update.write()] or None


def _await_pods(snapshot: Snapshot, update: StatusUpdate, job: Job | None) -> list[Action] | None:
    if view := snapshot.fleet.views.get(update.workload.winner or ""):
        return ending.await_worker(update, job, view, snapshot.queue_config)
    return ending.await_local_pods(update, job, snapshot.pods, snapshot.queue_config)


def _let_go(workload: Workload, job: Job | None) -> list[Action]:
    if workload.has_finalizer:
        return [Update(workload.without_finalizer().stored)]
    finish = workload.state_of(conditions.FINISHED)
    if job and finish and finish.reason == "OwnerNotFound" and not workload.is_deleting:
        return [
            Delete(workload.stored)
        ]  # the job is back in a queue, and needs this name for a new one
    return []


def _take_lost_result(snapshot: Snapshot, now: float) -> list[Action]:
    job, outcome = snapshot.job, snapshot.fleet.lost_result
    if not (outcome and job and job.delegated):
        return []
    if not job.kind.shows_outcome and snapshot.workload:
        dispatch.finish(update := StatusUpdate(snapshot.workload, now), outcome)
        return [*update.write()]
    status = job.idle_status(outcome, now)
    return [] if status == job.status else [UpdateStatus(job.with_status(status))]


def _after_restore(snapshot: Snapshot, workload: Workload) -> Snapshot:
    """A job that runs already, or may, does not get the scheduler's verdict."""
    if running := adoption.verdict(workload, snapshot.fleet, snapshot.queue_config):
        return replace(snapshot, verdict=running)
    if held := snapshot.fleet.held:  # it keeps any quota that it has
        verdict = None if workload.is_reserved else Waiting("Inadmissible", held)
        return replace(snapshot, verdict=verdict)
    return snapshot


def _follow_job(snapshot: Snapshot, workload: Workload) -> Workload | None:
    """The Workload after an edit of its job or its priority class; None if it is up to date."""
    job, priorities = snapshot.job, snapshot.priorities
    if workload.is_deleting:
        return None
    if job is None or job.prebuilt_workload:
        changed = from_job.with_class_priority(workload, priorities)
        if changed or job is None:
            return changed
    policy = snapshot.queue_config.on_worker_lost(workload.local_queue)
    if workload.owner_uid is None:
        owned = from_job.owned_by(workload, job)
        return from_job.with_annotations_of(owned, job, registry.ANNOTATIONS, policy) or owned
    if job.prebuilt_workload:
        return from_job.with_annotations_of(workload, job, registry.ANNOTATIONS, policy)
    at_rest = job.suspended and not job.prepared and not workload.is_reserved
    if at_rest and from_job.was_edited(job, workload):
        return from_job.with_spec_of(workload, job)
    changed = from_job.with_priority_of(workload, job, priorities)
    return (
        from_job.with_annotations_of(changed or workload, job, registry.ANNOTATIONS, policy)
        or changed
    )


def _warn_of_unknown_class(snapshot: Snapshot, workload: Workload) -> list[Action]:
    job = snapshot.job
    if job is None or job.prebuilt_workload:
        return []
    if name := from_job.awaited_class(workload, job, snapshot.priorities):
        message = f'WorkloadPriorityClass "{name}" not found; the job keeps its old priority'
        return [Warn(job.obj, "PriorityClassNotFound", message)]
    return []


def _follow_deactivation(workload: Workload) -> Workload | None:
    targeted = workload.is_active and workload.is_true(conditions.DEACTIVATION_TARGET)
    return workload.with_spec(active=False) if targeted else None


def _advance(snapshot: Snapshot, update: StatusUpdate) -> list[Action]:
    """Move the status on as far as it can go in one write."""
    workload, job = update.workload, snapshot.job
    fleet = snapshot.fleet
    worker_lost.report(update, fleet.views.get(workload.winner or ""), fleet.settings)
    was_stopping = workload.is_stopping
    update.await_replacements(
        bool(job and job.awaits_replacements), job.eviction_reason if job else None
    )
    due = None if was_stopping else eviction.replacements_due(workload)
    if not workload.is_active:
        update.deactivate()
    elif cause := eviction.deactivation_cause(update):
        update.target_deactivation(*cause)
        warning = Warn(workload.stored, "AdmissionCheckRejected", f"Deactivated due to {cause[1]}")
        return [warning] if cause[0] == "AdmissionCheck" else []
    elif (
        workload.is_reserved
        and not was_stopping
        and (cause := eviction.eviction_cause(workload, job, snapshot.queue_config))
    ):
        update.evict(*cause)
    elif workload.is_reserved and due is not None and update.now >= due:
        update.evict("PodsNotReplaced", update.why_no_pods)
    elif workload.is_reserved and isinstance(snapshot.verdict, Waiting):
        update.evict("NoWorkerFits", snapshot.verdict.message)
        update.release()  # it has not started anywhere, so there is nothing to wait for
        return []

    _reclaim(snapshot, update)
    if workload.is_stopping:
        stop = _release_when_stopped(snapshot, update) if was_stopping else []
        return [*stop, *_end_back_off(update)] if workload.is_stopping else stop
    if fleet.connecting and not fleet.unrecorded_winner(workload):
        return [WakeAt(update.now + CONNECTING_POLL)]
    if not workload.is_reserved:
        return _wait_for_quota(snapshot, update)
    return [*_pass_checks(snapshot, update), *([] if due is None else [WakeAt(due)])]


def _job_with_the_pods(snapshot: Snapshot, workload: Workload) -> Job | None:
    """A remote job may be smaller than the local one, and starts from nothing on each worker."""
    job = snapshot.job
    if not (job and job.delegated and job.kind.shows_pods) or job.group:
        return job  # of a group, only the pods that have yet to run are sent
    view = snapshot.fleet.views.get(workload.winner or "")
    return view.job if view and view.job_is_credible else None


def _reclaim(snapshot: Snapshot, update: StatusUpdate) -> None:
    """Give back the quota of pods that are done and need no replacement."""
    if snapshot.job is None or snapshot.job.decided:
        return
    workload, job = update.workload, _job_with_the_pods(snapshot, update.workload)
    # A manager may shrink a copy, which outdates this count.
    is_stale = workload.is_copy and workload.has_shrunk and not workload.is_stuck
    done = workload.reclaimable_pods if workload.is_reserved and not is_stale else {}
    if job and not job.decided and (spare := job.reclaimable_pods):
        asked = workload.sizes
        for pod_set in (p for p in job.pod_sets if p.name in spare and p.name in asked):
            left = pod_set.size - spare[pod_set.name]
            done[pod_set.name] = max(asked[pod_set.name] - left, done.get(pod_set.name, 0))
    update.reclaim(done if workload.is_stuck else remote_pods.reclaimable(workload, done))


def _release_when_stopped(snapshot: Snapshot, update: StatusUpdate) -> list[Action]:
    job, fleet = snapshot.job, snapshot.fleet
    if (waiting := dispatch.await_stop(update.workload, fleet, update.now)) is not None:
        winner = update.workload.winner or ""
        remaining_pods.relay(update, winner, fleet.views[winner].copy)
        return [*waiting, *_warn_if_stuck(job, update.workload)]
    if job and job.suspended and snapshot.pods:
        quiet_until = update.workload.since(conditions.EVICTED) + remaining_pods.MARGIN
        waiting = remaining_pods.report(update, snapshot.pods, quiet_until)
        return [*waiting, *_warn_if_stuck(job, update.workload)]
    # A kind that we do not serve has a controller of its own, which gives the quota back.
    if suspension.is_at_rest(job) if job else update.workload.controller is None:
        update.release()
    return []


def _end_back_off(update: StatusUpdate) -> list[Action]:
    """A job's own controller may set Requeued to false before the job has stopped."""
    requeued = update.workload.state_of(conditions.REQUEUED)
    if (due := update.requeue_at) is None or requeued is None or requeued.holds:
        return []
    if update.now < due:
        return [WakeAt(due)]
    update.requeue()
    return []


def _warn_if_stuck(job: Job | None, workload: Workload) -> list[Action]:
    state = workload.state_of(model.WAITING_FOR_PODS)
    stuck = workload.is_stuck
    return [Warn(job.obj, state.reason, state.message)] if job and state and stuck else []


def _wait_for_quota(snapshot: Snapshot, update: StatusUpdate) -> list[Action]:
    on_hold.lift(update)
    update.forget_reservation()  # someone else may have removed only `admission`
    if not update.workload.is_active:
        # By the first, a manager tells that its copy will not be admitted.
        reason = "Inadmissible" if update.workload.is_copy else "Pending"
        update.wait(reason, _deactivation_message(update.workload))
        return []
    update.reactivate()
    _follow_checks(snapshot, update)
    if lacks_pods := update.workload.is_true(model.WAITING_FOR_REPLACEMENTS):
        update.wait("Inadmissible", update.why_no_pods)
    if (due := update.requeue_at) is not None:
        if update.now < due:
            return [WakeAt(due)]
        update.requeue()
    elif isinstance(snapshot.verdict, Waiting) and not lacks_pods:
        update.wait(*snapshot.verdict)
        if snapshot.verdict.reason != "Inadmissible":
            update.requeue()
        if queue := snapshot.queue_config.local_queues.get(update.workload.local_queue):
            _require_checks(update, snapshot.queue_config, queue.cluster_queue)
            check = snapshot.queue_config.multikueue_check(queue.cluster_queue)
            if check and snapshot.job and update.check(check):
                dispatch.reject_if_local_only(update, snapshot.job, check)
    elif isinstance(snapshot.verdict, Grant) and _can_take_grant(snapshot, update):
        update.reserve(snapshot.verdict.assignment.admission)
        return _pass_checks(snapshot, update)
    return []


def _follow_checks(snapshot: Snapshot, update: StatusUpdate) -> None:
    """Its first checks are listed along with its first verdict, which saves a write."""
    queue = snapshot.queue_config.local_queues.get(update.workload.local_queue)
    if queue and update.workload.checks:
        _require_checks(update, snapshot.queue_config, queue.cluster_queue)


def _can_take_grant(snapshot: Snapshot, update: StatusUpdate) -> bool:
    # A grant is for the pods that the stored Workload needs, and the job may need more again.
    granted_without = snapshot.workload.reclaimable_pods if snapshot.workload else {}
    same_size = granted_without == update.workload.reclaimable_pods
    has_pods = not update.workload.is_true(model.WAITING_FOR_REPLACEMENTS)
    return same_size and has_pods and (not snapshot.job or suspension.is_at_rest(snapshot.job))


def _deactivation_message(workload: Workload) -> str:
    state = workload.state_of(conditions.EVICTED)
    return f"{state.message if state else ''}; set spec.active to true to queue it again"


def _pass_checks(snapshot: Snapshot, update: StatusUpdate) -> list[Action]:
    workload, queue_config = update.workload, snapshot.queue_config
    queue = workload.cluster_queue or ""
    if not workload.is_true(conditions.ADMITTED):
        _require_checks(update, queue_config, queue)
    if promise := worker_lost.fence_promise(workload):
        update.promise_fence(promise)
    rules, worker = snapshot.configuration.pods_ready_rules, workload.winner or ""
    winner = snapshot.fleet.views.get(worker)
    if rules and winner and (cause := pods_ready.follow_worker(update, worker, winner.copy, rules)):
        return [BackOff(worker, cause)]
    job = snapshot.job
    if job and job.delegated and not admission_checks.dispatching_check(workload, queue_config):
        update.evict("AdmissionCheck", f"ClusterQueue {queue} has no MultiKueue check")
        return []
    context = admission_checks.Context(
        queue_config, job, snapshot.fleet, _offer(snapshot), snapshot.requests
    )
    follow_ups = admission_checks.advance(update, context)
    if not workload.is_stopping:
        update.admit_if_ready()
    if rules and workload.may_run:
        job = _job_with_the_pods(snapshot, workload)
        winner = snapshot.fleet.views.get(workload.winner or "")
        if winner is None or winner.synced:  # an outage has its own time-out
            follow_ups += pods_ready.supervise(update, job or snapshot.job, rules)
    if workload.may_run and (job := _job_with_the_pods(snapshot, workload)):
        follow_ups += start.supervise(update, job, snapshot.start, rules)
    left = eviction.time_left(update)
    return follow_ups if left is None else [*follow_ups, WakeAt(update.now + left)]


def _offer(snapshot: Snapshot) -> Nomination | None:
    verdict = snapshot.verdict
    if isinstance(verdict, Grant):
        return Nomination(verdict.workers)
    return verdict if isinstance(verdict, Nomination) else None


def _require_checks(update: StatusUpdate, queue_config: QueueConfig, queue: str) -> None:
    if queue in queue_config.cluster_queues:
        admission = update.workload.admission
        flavors = {flavor for flavor, _ in info.usage_of(admission)} if admission else set()
        # Between two reservations, a flavor's check must not forget how often it has failed.
        retried = (c["name"] for c in update.workload.checks if c.get("retryCount"))
        kept = () if admission else {*retried, *queue_config.checks_on_every_flavor(queue)}
        update.require_checks(queue_config.required_checks(queue, flavors, kept))


def _steer_job(snapshot: Snapshot, workload: Workload, now: float) -> list[Action]:
    """Make the job agree with the stored Workload."""
    job, fleet = snapshot.job, snapshot.fleet
    if job is None:
        return []
    cause = workload.true_state(conditions.EVICTED)
    if cause and workload.is_stopping and not job.suspended:
        return [*suspension.stop(job, workload), Warn(job.obj, "Stopped", cause.message)]
    if workload.may_run:
        if job.suspended:
            return suspension.start(job, workload, snapshot.queue_config, now)
        return dispatch.copy_remote_status(workload, job, fleet, now)
    if job.suspended and dispatch.await_stop(workload, fleet, now) is not None:
        return dispatch.copy_remote_status(workload, job, fleet, now)
    return suspension.bring_to_rest(job, workload, now, pods_remain=bool(snapshot.pods))
