"""Makes one worker match what the manager has recorded for one Workload.

A nominee gets a copy of the Workload, the winner gets the job too, and any other worker gets
nothing. Because a job is sent only to a stored winner, a crash can never leave two.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fleetqueue.api import min_run_time, names
from fleetqueue.api.actions import Action, BackOff, Create, Delete, Update, WakeAt
from fleetqueue.api.conditions import ADMITTED, DEACTIVATION_TARGET, EVICTED, FINISHED
from fleetqueue.api.objects import (
    Json,
    annotations_of,
    dig,
    is_deleting,
    key_of,
    labels_of,
)
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.integrations import elastic, templates
from fleetqueue.integrations.job import Job, spec_hash
from fleetqueue.multikueue import copy_flavors, early_copy, remote_pods, resizing, worker_lost
from fleetqueue.multikueue.outdated_runs import is_run_outdated
from fleetqueue.multikueue.shared_workers import Identity
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.queues.config import QueueConfig
from fleetqueue.workload import attempts, binding, model, status
from fleetqueue.workload.model import Workload, WorkloadCopy

# A losing copy runs nothing, so a worker that is slow to delete one delays the job only this long.
LOSER_TIMEOUT = 3.0

_NAME_TAKEN = "an earlier job of the same name is still being deleted"
_FOR_THE_MANAGER = (
    names.DELEGATED_ANNOTATION,
    names.JOB_LABELS_ANNOTATION,
    names.FENCE_ANNOTATION,
    names.FAILED_ON_ANNOTATION,
    names.AFTER_ANNOTATION,
    names.SUCCEEDED_ANNOTATION,
    names.FLAVOR_ANNOTATION,
    names.MIN_RUN_TIME_ANNOTATION,
)


@dataclass(frozen=True)
class Snapshot:
    worker: str
    identity: Identity
    view: WorkerView
    workload: Workload | None
    job: Job | None
    """The manager's Workload and job."""
    is_deferred: bool = False
    """The Workload's reservation has yet to be stored."""
    ineligible: str = ""
    """Why a plugin filters this worker out, though it is nominated."""
    name_taken: bool = False
    """An earlier job of ours with the same name is still on the worker."""
    copy_elsewhere: bool = False
    job_elsewhere: bool = False
    """Another reachable worker that is in service still has a copy, or the job."""
    prerequisites: Sequence[Json] = ()
    """The namespace and LocalQueue, where they are missing and we are to make them."""
    keep_finished_for: float = 0
    fence_seconds: int = worker_lost.SHORTEST_LEASE
    min_run_time: float = 0
    """That of the Workload's ClusterQueue."""
    orphan_in_the_way: bool = False
    """The earlier job of the same name is an orphan, which may yet be adopted."""
    flavors: binding.Binding = ()
    """The flavors that a copy must get."""
    queues: QueueConfig | None = None
    """The worker's, if it may not read which flavors those are, and has to be steered."""
    is_growth: bool = False
    predecessor: WorkloadCopy | None = None
    """For a slice that is to grow its job: the copy that the job runs on."""
    growth: Workload | None = None
    """For the current slice: the one that is to replace it."""
    pods: Mapping[str, int] | None = None
    """While an elastic job shrinks: its pods on the worker, by pod set."""

    @property
    def marks(self) -> dict[str, str]:
        return {names.WORKER_ANNOTATION: self.worker, names.MANAGER_ANNOTATION: self.identity.uid}


def decide(snapshot: Snapshot, now: float) -> list[Action]:
    if snapshot.workload and snapshot.is_growth:
        return _offer_growth(snapshot, snapshot.workload, now)
    return _follow_workload(snapshot, now)


def _follow_workload(snapshot: Snapshot, now: float) -> list[Action]:
    workload, job = snapshot.workload, snapshot.job
    if workload and not workload.is_finished and snapshot.view.has_unrecorded_run(workload):
        return []
    if workload is None:
        return remove(snapshot.view)
    runs_only_here = workload.winner != snapshot.worker and not snapshot.job_elsewhere
    if runs_only_here and workload.is_wanted and snapshot.view.has_later_run(workload):
        return _adopt_later_run(snapshot.view, workload)
    if not workload.is_reserved:
        return _withdraw(snapshot.view, workload)
    if workload.is_finished:
        until = workload.since(FINISHED) + snapshot.keep_finished_for
        ran_here = workload.winner == snapshot.worker and snapshot.view.is_ending
        return [WakeAt(until)] if ran_here and now < until else remove(snapshot.view)
    if workload.winner == snapshot.worker:
        return _on_winner(snapshot, workload, now)
    if job is None or is_deleting(job.obj):
        return []  # once that is confirmed, the Workload is evicted, finished or deleted
    if snapshot.worker in workload.nominees:
        return _nominate(snapshot, workload, now)
    return _withdraw(snapshot.view, workload)


def _on_winner(snapshot: Snapshot, workload: Workload, now: float) -> list[Action]:
    view, job = snapshot.view, snapshot.job
    if job and view.copy and is_run_outdated(view, workload, job):
        return [Update(view.copy.with_annotations({names.OUTDATED_RUN_ANNOTATION: "true"}).stored)]
    if workload.is_stopping:
        return _stop(view, workload, now)
    if job is None or is_deleting(job.obj) or view.run_is_outdated:
        return []  # the Workload is evicted, finished or deleted next
    return _run(snapshot, workload, job, now) or _follow_priority(view, workload)


def _offer_growth(snapshot: Snapshot, growth: Workload, now: float) -> list[Action]:
    view, predecessor = snapshot.view, snapshot.predecessor
    actions = resizing.follow_growth(view, growth, snapshot.worker, predecessor)
    if actions is not None:
        return actions or _follow_priority(view, growth)
    if backoff := view.backing_off(now):
        return [WakeAt(backoff.until)]
    return [Create(_copy_of(snapshot, growth))] if predecessor and predecessor.may_run else []


def _adopt_later_run(view: WorkerView, workload: Workload) -> list[Action]:
    assert view.copy
    if workload.winner or workload.is_stopping or not (workload.is_reserved or workload.is_waiting):
        return []  # it first finds that the run which it remembers is over
    return [Update(view.copy.with_annotations({names.ATTEMPT_ANNOTATION: workload.attempt}).stored)]


def _nominate(snapshot: Snapshot, workload: Workload, now: float) -> list[Action]:
    view = snapshot.view
    copy = view.current_copy(workload)
    if view.job or (view.copy and copy is None):
        return remove(view)
    if early_copy.is_outdated(view, workload):
        return _withdraw(view, workload)
    if copy and (failure := copy.true_state(FINISHED)):
        return [BackOff(snapshot.worker, failure.message), *remove(view)]
    if copy and not copy.is_active:
        # A check has rejected it there, or it has run into a limit while the manager was away.
        cause = copy.true_state(DEACTIVATION_TARGET) or copy.true_state(EVICTED)
        message = "its copy was deactivated there" + (f": {cause.message}" if cause else "")
        return [BackOff(snapshot.worker, message), *remove(view)]
    if copy and (violation := binding.violation(copy, snapshot.flavors)):
        return [BackOff(snapshot.worker, violation), *remove(view)]
    if copy and not copy.is_reserved and set(snapshot.flavors) != set(binding.of(copy)):
        return _withdraw(view, workload)  # a worker has gained or lost that flavor since
    if copy:
        return _follow_priority(view, workload)
    if backoff := view.backing_off(now):
        return [WakeAt(backoff.until)]
    if reason := _why_not_sent(snapshot):
        return [BackOff(snapshot.worker, reason)]
    return [
        Create(
            snapshot.prerequisites[0] if snapshot.prerequisites else _copy_of(snapshot, workload)
        )
    ]


def _why_not_sent(snapshot: Snapshot) -> str:
    if snapshot.orphan_in_the_way:
        return "a job of the same name, whose Workload is lost, is there until the next sweep"
    if snapshot.name_taken and snapshot.view.backoff:
        return _NAME_TAKEN
    return snapshot.ineligible


def _run(snapshot: Snapshot, workload: Workload, job: Job, now: float) -> list[Action]:
    view = snapshot.view
    if view.copy is None or not view.copy.may_run or early_copy.is_outdated(view, workload):
        return []
    if view.refusal(workload):
        return []
    if view.job:
        stays = not (view.is_ending or is_deleting(view.job.obj))
        return _follow_edits(snapshot, workload, job, view.job, now) if stays else []
    # A copy with an owner has had its job. Creating it again could repeat finished work.
    if view.copy.owner_uid or job.decided or not workload.may_run:
        return []
    admitted_at = workload.since(ADMITTED)
    if snapshot.name_taken and now >= admitted_at + worker_lost.STOP_TIMEOUT:
        return [BackOff(snapshot.worker, _NAME_TAKEN)]
    if snapshot.name_taken:
        return [WakeAt(admitted_at + worker_lost.STOP_TIMEOUT)]
    if snapshot.job_elsewhere:
        return []
    deadline = admitted_at + LOSER_TIMEOUT
    if snapshot.copy_elsewhere and now < deadline:
        return [WakeAt(deadline)]
    return [Create(_remote_job(snapshot, workload, job))]


def _follow_edits(
    snapshot: Snapshot, workload: Workload, job: Job, remote: Job, now: float
) -> list[Action]:
    if job.group:  # its pods are sent one by one, and may be replaced while it runs
        assert snapshot.view.copy
        wanted = _remote_job(snapshot, workload, job)
        return remote_pods.follow(snapshot.view.copy, remote, workload, job, wanted)
    edited = remote.with_synced_fields_of(job)
    if edited is remote and workload.is_slice:
        view, growth = snapshot.view, snapshot.growth
        return resizing.follow_size(view, workload, job, growth, snapshot.pods, now)
    return [] if edited is remote else [Update(edited.obj)]


def _stop(view: WorkerView, workload: Workload, now: float) -> list[Action]:
    job, copy = view.job, view.copy
    if view.is_ending:
        # Its result goes to the manager first. Pods that outlast it are the worker's to stop.
        outlasted = copy and copy.is_true(model.WAITING_FOR_PODS)
        return _deactivate(copy, workload, now) if outlasted else []
    if job and job.suspended and copy and copy.is_stopping and not copy.is_finished:
        return []  # the worker gives the quota back when it has seen the last pod go
    has_gone = job is None or is_deleting(job.obj)
    if copy and attempts.is_closed(copy) and attempts.running_number(workload):
        # The worker's record goes to the manager first. The copy would be collected with the job.
        return [] if has_gone else _deactivate(copy, workload, now)
    if job is None or has_gone:
        return remove(view)
    deadline = workload.since(EVICTED) + worker_lost.STOP_TIMEOUT
    if (job.suspended and not job.has_pods) or (not job.suspended and now >= deadline):
        # Unchanged, or it may have finished in this very moment.
        return [replace(_deletion(job), unchanged=True)]
    wake: list[Action] = [] if job.suspended else [WakeAt(deadline)]
    return [*_deactivate(copy, workload, now), *wake]


def _deactivate(copy: WorkloadCopy | None, workload: Workload, now: float) -> list[Action]:
    if copy is None or not copy.is_active or copy.is_true(DEACTIVATION_TARGET):
        return []
    eviction = workload.state_of(EVICTED)
    message = f"Evicted on manager: {eviction.message if eviction else ''}"
    return [*status.target_deactivation(copy, "EvictedOnManagerCluster", message, now)]


def remove(view: WorkerView) -> list[Action]:
    if view.job and not is_deleting(view.job.obj):
        return [_deletion(view.job)]
    if view.copy is None:
        return []
    if view.copy.has_finalizer:
        return [Update(view.copy.without_finalizer().stored)]
    # A slice may have been admitted in this very moment, and have a running job.
    return [] if view.copy.is_deleting else [Delete(view.copy.stored, unchanged=view.copy.is_slice)]


def _withdraw(view: WorkerView, workload: Workload) -> list[Action]:
    """A copy that could yet be nominated again may have a job by the time a late delete lands."""
    settled = workload.winner or workload.is_finished
    if settled or view.job or view.current_copy(workload) is None:
        return remove(view)
    return [replace(a, unchanged=True) if isinstance(a, Delete) else a for a in remove(view)]


def _deletion(job: Job) -> Delete:
    # In the foreground the job stays visible until its pods are gone.
    return Delete(job.obj, "Background" if job.is_surely_idle else "Foreground")


def _follow_priority(view: WorkerView, workload: Workload) -> list[Action]:
    copy = view.copy
    if copy is None or copy.spec.get("priority") == workload.spec.get("priority"):
        return []
    kinds = {dig(each.spec, "priorityClassRef", "kind") for each in (copy, workload)}
    if copy.is_reserved and kinds != {"WorkloadPriorityClass"}:
        return []  # stock Kueue refuses the change
    return [Update(copy.with_priority_of(workload).stored)]


def _copy_of(snapshot: Snapshot, workload: Workload) -> Json:
    stored = workload.stored
    # A stock worker would finish a Workload that bears a job's UID and has no owner.
    metadata = _remote_metadata(snapshot, stored, names.JOB_UID_LABEL, *_FOR_THE_MANAGER)
    metadata["annotations"][names.ATTEMPT_ANNOTATION] = workload.attempt
    job = attempts.job_of(workload)
    metadata["annotations"][names.JOB_ANNOTATION] = f"{job['kind']}/{job['name']}"
    if workload.on_worker_lost == model.FENCE:
        metadata["annotations"][names.FENCE_ANNOTATION] = str(snapshot.fence_seconds)
    metadata["annotations"] |= min_run_time.annotation(snapshot.min_run_time)
    metadata["annotations"] |= binding.annotation(snapshot.flavors)
    metadata["annotations"] |= resizing.marks_for_copy(workload, snapshot.predecessor)
    if snapshot.job and snapshot.job.group:
        metadata["annotations"] |= remote_pods.recorded_successes(workload)
    if snapshot.is_deferred:
        metadata["annotations"] |= early_copy.mark(workload)
    spec = copy_flavors.steered(
        stored["spec"], workload.local_queue, snapshot.flavors, snapshot.queues
    )
    return WORKLOAD.new(workload.key, metadata=metadata, spec=spec)


def job_for_dry_run(snapshot: Snapshot) -> Json | None:
    """None unless the job is to be placed, and the worker has nothing of it."""
    workload, job = snapshot.workload, snapshot.job
    if not (workload and job) or workload.winner or snapshot.view.copy or snapshot.view.job:
        return None
    obj = _remote_job(snapshot, workload, job)
    # A worker refuses a job that names a copy which is not there.
    for marks in (labels_of(obj), annotations_of(obj)):
        marks.pop(names.PREBUILT_WORKLOAD, None)
    return obj


def _remote_job(snapshot: Snapshot, workload: Workload, job: Job) -> Json:
    original = templates.restored(job, workload).with_run_policy(suspend=True).portable()
    if workload.is_slice:  # a worker adds the gate if it can lift it
        original = elastic.with_gates(original, gated=False)
    metadata = _remote_metadata(
        snapshot, job.obj, names.LAST_APPLIED_ANNOTATION, names.PREBUILT_WORKLOAD
    )
    copy = snapshot.view.copy  # one that has been adopted may have another name
    name = copy.name if copy and job.group else workload.name
    metadata["annotations"][names.PREBUILT_WORKLOAD] = name
    if len(name) <= names.MAX_LABEL_VALUE:  # before 0.18, Kueue reads only the label
        metadata["labels"][names.PREBUILT_WORKLOAD] = name
    if digest := workload.annotations.get(names.SPEC_HASH_ANNOTATION):
        if job.is_serving:  # a rollout leaves its Workload as it is, and adoption goes by this
            digest = spec_hash(job.workload_pod_sets())
        metadata["annotations"][names.SPEC_HASH_ANNOTATION] = digest
    return job.kind.resource.new(key_of(job.obj), metadata=metadata, spec=original.obj["spec"])


def _remote_metadata(snapshot: Snapshot, obj: Json, *left_out: str) -> Json:
    labels = {k: v for k, v in labels_of(obj).items() if k not in left_out}
    annotations = {k: v for k, v in annotations_of(obj).items() if k not in left_out}
    return {
        "labels": labels | {names.ORIGIN_LABEL: snapshot.identity.origin},
        "annotations": annotations | snapshot.marks,
    }
