"""The next step for one Workload and its job, on the cluster that they were submitted to.

Apart from evictions for a preemptor, a drain or a fence, all writes to either are decided here.
The rules are tried in order, and the first that has something to do decides.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fleetqueue.api import conditions, names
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
    Json,
    controller_of,
    finalizers_of,
    is_deleting,
    without_finalizer,
)
from fleetqueue.integrations import templates
from fleetqueue.integrations.job import Job
from fleetqueue.lifecycle import ending, eviction, pods_ready, remaining_pods, retention
from fleetqueue.multikueue import dispatch, worker_lost
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.plan import Grant, Nomination, Verdict, Waiting
from fleetqueue.workload import fencing, from_job, model
from fleetqueue.workload.status import NO_PODS_LEFT, Record


@dataclass(frozen=True)
class Situation:
    workload: Json | None
    job: Job | None
    queue_config: QueueConfig
    fleet: dispatch.Fleet
    priorities: from_job.Priorities
    verdict: Verdict | None = None
    owner_gone: bool = False
    """The Workload's job has been deleted, or is no longer queued."""
    strays: Sequence[Job] = ()
    """Jobs that name this Workload as prebuilt, though it belongs to another."""
    configuration: Configuration = field(default_factory=Configuration)
    pods: Sequence[remaining_pods.PodInfo] = ()
    """Those on this cluster that were started on its quota, and have not ended."""


def decide(situation: Situation, now: float) -> list[Action]:
    for stray in situation.strays:
        if not stray.suspended and not stray.outcome:
            return _suspend(stray)
    workload = situation.workload
    if workload is None:
        return _enqueue(situation, now)
    if (over := _when_over(situation, workload, now)) is not None:
        return over
    kept = situation.configuration.object_retention_policies.workloads
    if model.is_finished(workload):
        job = situation.job
        return [*retention.expire(workload, job, kept, now), *retention.expire_job(job, now)]
    if edit := _follow_job(situation, workload) or _follow_deactivation(workload):
        return edit
    record = Record(workload, now)
    follow_ups = [*_advance(situation, record), *_warn_of_unknown_class(situation, workload)]
    step = record.write() or _steer_job(situation, workload, now)
    return [*(step or retention.expire(workload, situation.job, kept, now)), *follow_ups]


def _enqueue(situation: Situation, now: float) -> list[Action]:
    job = situation.job
    if job is None or job.outcome or is_deleting(job.obj):
        return retention.expire_job(job, now)
    if stopping := _bring_to_rest(job, None, now):
        return stopping
    if job.prebuilt_workload or job.has_pods:
        return []
    copied_labels = situation.configuration.integrations.label_keys_to_copy
    try:
        return [Create(from_job.new_workload(job, situation.priorities, copied_labels))]
    except from_job.UnknownPriorityClass as error:
        return [Warn(job.obj, "PriorityClassNotFound", str(error))]


def _when_over(situation: Situation, workload: Json, now: float) -> list[Action] | None:
    job = situation.job
    finished, reserved = model.is_finished(workload), model.is_reserved(workload)
    gone = situation.owner_gone or is_deleting(job.obj if job else workload)
    if job and not gone and finished and not job.outcome and not job.suspended:
        return _suspend(job)  # its quota is gone
    record = Record(workload, now)
    if reserved and not finished and (gone or (job and job.outcome)):
        waiting = _await_pods(situation, record, None if gone else job)
        if waiting is not None:
            return waiting
        record = Record(workload, now)
    if finished or (is_deleting(workload) and (gone or not reserved)):
        return _let_go(workload, None if gone else job) or None
    if job and (outcome := job.outcome):
        record.finish("Succeeded" if outcome.succeeded else "Failed", outcome.message)
    elif gone:
        record.finish("OwnerNotFound", "The job was deleted or taken out of its queue")
    elif job and job.prebuilt_workload and not job.is_as_large_as(workload):
        if situation.pods:
            return _await_pods(situation, record, job) if job.suspended else _suspend(job)
        record.finish("OutOfSync", "The prebuilt workload is out of sync with its user job")
    return record.write() or None


def _await_pods(situation: Situation, record: Record, job: Job | None) -> list[Action] | None:
    if view := situation.fleet.views.get(model.winner_of(record.workload) or ""):
        return ending.await_worker(record, job, view, situation.queue_config)
    return ending.await_local_pods(record, job, situation.pods, situation.queue_config)


def _let_go(workload: Json, job: Job | None) -> list[Action]:
    if names.IN_USE_FINALIZER in finalizers_of(workload):
        return [Update(without_finalizer(workload, names.IN_USE_FINALIZER))]
    finish = conditions.state_of(workload, conditions.FINISHED)
    if job and finish and finish.reason == "OwnerNotFound" and not is_deleting(workload):
        return [Delete(workload)]  # the job is back in a queue, and needs this name for a new one
    return []


def _follow_job(situation: Situation, workload: Json) -> list[Action]:
    job = situation.job
    if is_deleting(workload):
        return []
    if (job is None or job.prebuilt_workload) and (
        revalued := from_job.revalued(workload, situation.priorities)
    ):
        return [Update(revalued)]
    if job is None:
        return []
    policy = situation.queue_config.on_worker_lost(model.local_queue_of(workload))
    if from_job.owner_uid(workload) is None:
        adopted = from_job.adopted(workload, job)
        return [Update(from_job.remarked(adopted, job, policy) or adopted)]
    if job.prebuilt_workload:
        marked = from_job.remarked(workload, job, policy)
        return [Update(marked)] if marked else []
    at_rest = job.suspended and not job.prepared and not model.is_reserved(workload)
    if at_rest and from_job.was_edited(job, workload):
        return [Update(from_job.refitted(workload, job))]
    changed = from_job.reprioritised(workload, job, situation.priorities)
    changed = from_job.remarked(changed or workload, job, policy) or changed
    return [Update(changed)] if changed else []


def _warn_of_unknown_class(situation: Situation, workload: Json) -> list[Action]:
    job = situation.job
    if job is None or job.prebuilt_workload:
        return []
    if name := from_job.awaited_class(workload, job, situation.priorities):
        message = f'WorkloadPriorityClass "{name}" not found; the job keeps its old priority'
        return [Warn(job.obj, "PriorityClassNotFound", message)]
    return []


def _follow_deactivation(workload: Json) -> list[Action]:
    targeted = conditions.is_true(workload, conditions.DEACTIVATION_TARGET)
    if targeted and model.is_active(workload):
        return [Update(workload | {"spec": workload["spec"] | {"active": False}})]
    return []


def _advance(situation: Situation, record: Record) -> list[Action]:
    """Move the status on as far as it can go in one write."""
    workload, job = record.workload, situation.job
    fleet = situation.fleet
    worker_lost.report(record, fleet.views.get(model.winner_of(workload) or ""), fleet.settings)
    was_stopping = model.is_stopping(workload)
    record.await_replacements(bool(job and job.awaits_replacements))
    due = None if was_stopping else eviction.replacements_due(workload)
    if not model.is_active(workload):
        record.deactivate()
    elif cause := eviction.deactivation_cause(record):
        record.target_deactivation(*cause)
        return []
    elif (
        model.is_reserved(workload)
        and not was_stopping
        and (cause := eviction.eviction_cause(workload, job, situation.queue_config))
    ):
        record.evict(*cause)
    elif model.is_reserved(workload) and due is not None and record.now >= due:
        record.evict("PodsNotReplaced", NO_PODS_LEFT)
    elif model.is_reserved(workload) and isinstance(situation.verdict, Waiting):
        record.evict("NoWorkerFits", situation.verdict.message)
        record.release()  # it has not started anywhere, so there is nothing to wait for
        return []

    _reclaim(situation, record)
    if model.is_stopping(workload):
        return _release_when_stopped(situation, record) if was_stopping else []
    if not model.is_reserved(workload):
        return _wait_for_quota(situation, record)
    return [*_pass_checks(situation, record), *([] if due is None else [WakeAt(due)])]


def _job_with_the_pods(situation: Situation, workload: Json) -> Job | None:
    """On a worker it may be smaller than at home, and on each worker it starts from nothing."""
    if not (situation.job and situation.job.delegated) or situation.job.group:
        return situation.job  # of a group, only the pods that have yet to run are sent
    view = situation.fleet.views.get(model.winner_of(workload) or "")
    return view.job if view and view.job_is_credible else None


def _reclaim(situation: Situation, record: Record) -> None:
    """Give back the quota of pods that are done and need no replacement."""
    if situation.job is None or situation.job.decided:
        return
    workload, job = record.workload, _job_with_the_pods(situation, record.workload)
    done = model.reclaimable_of(workload) if model.is_reserved(workload) else {}
    if job and not job.decided and (spare := job.reclaimable_pods):
        asked = {pod_set["name"]: pod_set["count"] for pod_set in workload["spec"]["podSets"]}
        for pod_set in (p for p in job.pod_sets if p.name in spare and p.name in asked):
            left = pod_set.size - spare[pod_set.name]
            done[pod_set.name] = max(asked[pod_set.name] - left, done.get(pod_set.name, 0))
    record.reclaim(done)


def _release_when_stopped(situation: Situation, record: Record) -> list[Action]:
    job, fleet = situation.job, situation.fleet
    if (waiting := dispatch.await_stop(record.workload, fleet, record.now)) is not None:
        winner = model.winner_of(record.workload) or ""
        remaining_pods.relay(record, winner, fleet.views[winner].copy)
        return [*waiting, *_warn_if_stuck(job, record.workload)]
    if job and job.suspended and situation.pods:
        quiet_until = conditions.since(record.workload, conditions.EVICTED) + remaining_pods.MARGIN
        waiting = remaining_pods.report(record, situation.pods, quiet_until)
        return [*waiting, *_warn_if_stuck(job, record.workload)]
    # A kind that we do not serve has a controller of its own, which gives the quota back.
    if _is_at_rest(job) if job else controller_of(record.workload) is None:
        record.release()
    return []


def _warn_if_stuck(job: Job | None, workload: Json) -> list[Action]:
    state = conditions.state_of(workload, model.WAITING_FOR_PODS)
    stuck = model.is_stuck(workload)
    return [Warn(job.obj, state.reason, state.message)] if job and state and stuck else []


def _wait_for_quota(situation: Situation, record: Record) -> list[Action]:
    record.forget_reservation()  # someone else may have removed only `admission`
    if not model.is_active(record.workload):
        record.wait("Inadmissible", _deactivation_message(record.workload))
        return []
    record.reactivate()
    if conditions.is_true(record.workload, model.WAITING_FOR_REPLACEMENTS):
        record.wait("Inadmissible", NO_PODS_LEFT)
        return []
    if (due := record.requeue_at) is not None:
        if record.now < due:
            return [WakeAt(due)]
        record.requeue()
    elif isinstance(situation.verdict, Waiting):
        record.wait(*situation.verdict)
        if situation.verdict.reason != "Inadmissible":
            record.requeue()
        if queue := situation.queue_config.local_queues.get(model.local_queue_of(record.workload)):
            _require_checks(record, situation.queue_config, queue.cluster_queue)
            check = situation.queue_config.multikueue_check(queue.cluster_queue)
            if check and situation.job and record.check(check):
                dispatch.reject_if_tied_here(record, situation.job, check)
    elif isinstance(situation.verdict, Grant) and _can_take_grant(situation, record):
        record.reserve(
            situation.verdict.assignment.admission, situation.job.obj if situation.job else None
        )
        return _pass_checks(situation, record)
    return []


def _can_take_grant(situation: Situation, record: Record) -> bool:
    # A grant is for the pods that the stored Workload needs, and the job may need more again.
    granted_without = model.reclaimable_of(situation.workload or {})
    same_size = granted_without == model.reclaimable_of(record.workload)
    return same_size and (not situation.job or _is_at_rest(situation.job))


def _deactivation_message(workload: Json) -> str:
    state = conditions.state_of(workload, conditions.EVICTED)
    return f"{state.message if state else ''}; set spec.active to true to queue it again"


def _pass_checks(situation: Situation, record: Record) -> list[Action]:
    workload, queue_config = record.workload, situation.queue_config
    queue = model.cluster_queue_of(workload) or ""
    if not conditions.is_true(workload, conditions.ADMITTED):
        _require_checks(record, queue_config, queue)
    if promise := fencing.promise(workload):
        record.promise_fence(promise)
    follow_ups: list[Action] = []
    rules, worker = situation.configuration.pods_ready_rules, model.winner_of(workload) or ""
    winner = situation.fleet.views.get(worker)
    if rules and winner and (cause := pods_ready.follow_worker(record, worker, winner.copy, rules)):
        return [BackOff(worker, cause)]
    if check := _dispatching_check(workload, queue_config):
        follow_ups = dispatch.advance(
            record, situation.job, check, situation.fleet, _offer(situation)
        )
    elif situation.job and situation.job.delegated:
        record.evict("AdmissionCheck", f"ClusterQueue {queue} has no MultiKueue check")
        return []
    if not model.is_stopping(workload):
        record.admit_if_ready()
    if rules and model.may_run(workload):
        job = _job_with_the_pods(situation, workload)
        winner = situation.fleet.views.get(model.winner_of(workload) or "")
        if winner is None or winner.synced:  # an outage has its own time-out
            follow_ups += pods_ready.supervise(record, job or situation.job, rules)
    left = eviction.time_left(record)
    return follow_ups if left is None else [*follow_ups, WakeAt(record.now + left)]


def _offer(situation: Situation) -> Nomination | None:
    verdict = situation.verdict
    if isinstance(verdict, Grant):
        return Nomination(verdict.workers)
    return verdict if isinstance(verdict, Nomination) else None


def _dispatching_check(workload: Json, queue_config: QueueConfig) -> str | None:
    listed = [check["name"] for check in model.checks_of(workload)]
    known = next((name for name in listed if queue_config.is_multikueue(name)), None)
    if known or not model.winner_of(workload):
        return known
    # A job on a worker is still looked after when its AdmissionCheck has been deleted.
    return next((name for name in listed if name not in queue_config.checks), None)


def _require_checks(record: Record, queue_config: QueueConfig, queue: str) -> None:
    if queue in queue_config.cluster_queues:
        admission = record.workload["status"].get("admission")
        flavors = {flavor for flavor, _ in model.usage_of(admission)} if admission else set()
        record.require_checks(queue_config.required_checks(queue, flavors))


def _steer_job(situation: Situation, workload: Json, now: float) -> list[Action]:
    """Make the job agree with the stored Workload."""
    job, fleet = situation.job, situation.fleet
    if job is None:
        return []
    cause = conditions.find_true(workload, conditions.EVICTED)
    if cause and model.is_stopping(workload) and not job.suspended:
        return [*_suspend(job), Warn(job.obj, "Stopped", cause["message"])]
    if model.may_run(workload):
        if job.suspended:
            return _edit(job, templates.started(job, workload, situation.queue_config.flavors))
        return dispatch.copy_remote_status(workload, job, fleet, now)
    if job.suspended and dispatch.await_stop(workload, fleet, now) is not None:
        return dispatch.copy_remote_status(workload, job, fleet, now)
    return _bring_to_rest(job, workload, now)


def _is_at_rest(job: Job) -> bool:
    return job.suspended and not (job.has_pods or job.prepared or job.decided)


def _bring_to_rest(job: Job, workload: Json | None, now: float) -> list[Action]:
    if not job.suspended:
        return _suspend(job)
    if job.delegated and (job.has_pods or job.decided):
        # No worker will report on this job again.
        return [UpdateStatus(job.with_status(job.idle_status(None, now)))]
    if stopping := job.stopping_status():
        return [UpdateStatus(job.with_status(stopping))]
    if job.prepared and not job.has_pods and not job.decided:
        return _edit(job, templates.restored(job, workload))
    return []


def _suspend(job: Job) -> list[Action]:
    return [Update(job.with_run_policy(suspend=True).obj)]


def _edit(job: Job, wanted: Job) -> list[Action]:
    editable = job.editable_status()
    if wanted.pod_sets != job.pod_sets and editable != job.status:
        return [UpdateStatus(job.with_status(editable))]
    return [Update(wanted.obj)]
