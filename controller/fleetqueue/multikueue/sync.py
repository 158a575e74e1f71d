"""Makes one worker match what the manager has recorded for one Workload.

A nominee gets a copy of the Workload, the winner gets the job too, and any other worker gets
nothing. Because this acts on the stored record only, a crash can never leave two winners.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Action, BackOff, Create, Delete, Update, WakeAt
from fleetqueue.api.conditions import ADMITTED, DEACTIVATION_TARGET, EVICTED, FINISHED
from fleetqueue.api.objects import (
    Json,
    annotations_of,
    dig,
    finalizers_of,
    is_deleting,
    key_of,
    labels_of,
    without_finalizer,
)
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.api.versions import spelling
from fleetqueue.integrations import templates
from fleetqueue.integrations.job import Job
from fleetqueue.multikueue.shared_workers import Identity
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.workload import fencing, from_job, model
from fleetqueue.workload.status import Record

# A losing copy runs nothing, so a worker that is slow to delete one delays the job only this long.
LOSER_PATIENCE = 3.0
# If the worker's operator has not suspended an evicted job by then, the job is deleted instead.
STOP_PATIENCE = 10.0

_FOR_THE_MANAGER = (names.DELEGATED_ANNOTATION, names.JOB_LABELS_ANNOTATION, names.FENCE_ANNOTATION)
_PRIORITY_FIELDS = ("priority", "priorityClassRef", *spelling.OLD_PRIORITY_FIELDS)


@dataclass(frozen=True)
class Mirror:
    worker: str
    identity: Identity
    view: WorkerView
    workload: Json | None
    job: Job | None
    """The Workload and the job at home."""
    kind_missing: str = ""
    """Why the worker cannot take this kind of job, if so."""
    name_taken: bool = False
    """An earlier job of ours with the same name is still on the worker."""
    rival_copy: bool = False
    rival_job: bool = False
    """Another reachable worker that is in service still has a copy, or the job."""
    prerequisites: Sequence[Json] = ()
    """The namespace and LocalQueue, where they are missing and we are to make them."""
    keep_finished_for: float = 0
    fence_seconds: int = fencing.SHORTEST_LEASE
    orphan_in_the_way: bool = False
    """The earlier job of the same name is an orphan, which may yet be adopted."""

    @property
    def marks(self) -> dict[str, str]:
        return {names.WORKER_ANNOTATION: self.worker, names.MANAGER_ANNOTATION: self.identity.uid}


def decide(mirror: Mirror, now: float) -> list[Action]:
    workload, job = mirror.workload, mirror.job
    if workload and not model.is_finished(workload) and mirror.view.has_unrecorded_run(workload):
        return []
    if workload is None:
        return remove(mirror.view)
    if not model.is_reserved(workload):
        return _withdraw(mirror.view, workload)
    if model.is_finished(workload):
        until = conditions.since(workload, FINISHED) + mirror.keep_finished_for
        ran_here = model.winner_of(workload) == mirror.worker and mirror.view.is_ending
        return [WakeAt(until)] if ran_here and now < until else remove(mirror.view)
    if model.winner_of(workload) == mirror.worker and model.is_stopping(workload):
        return _stop(mirror.view, workload, now)
    if job is None or is_deleting(job.obj):
        return []  # once that is confirmed, the Workload is evicted, finished or deleted
    if model.winner_of(workload) == mirror.worker:
        return _run(mirror, workload, job, now) or _follow_priority(mirror.view, workload)
    if mirror.worker in model.nominees_of(workload):
        return _offer(mirror, workload, now)
    return _withdraw(mirror.view, workload)


def _offer(mirror: Mirror, workload: Json, now: float) -> list[Action]:
    view = mirror.view
    copy = view.current_copy(workload)
    if view.job or (view.copy and copy is None):
        return remove(view)
    if copy and (failure := conditions.find_true(copy, FINISHED)):
        return [BackOff(mirror.worker, failure["message"]), *remove(view)]
    if copy and not model.is_active(copy):
        # Admitted while the manager was away, it has run into a limit there without its job.
        return [BackOff(mirror.worker, "its copy was deactivated there"), *remove(view)]
    if copy:
        return _follow_priority(view, workload)
    if refusal := view.refusing(now):
        return [WakeAt(refusal.until)]
    if obstacle := _obstacle(mirror, workload):
        return [BackOff(mirror.worker, obstacle)]
    return [Create(mirror.prerequisites[0] if mirror.prerequisites else _copy_of(mirror, workload))]


def _obstacle(mirror: Mirror, workload: Json) -> str:
    if fencing.policy_of(workload) == fencing.FENCE and not mirror.view.can_fence:
        return fencing.CANNOT_FENCE
    if mirror.orphan_in_the_way:
        return "a job of the same name, whose Workload is lost, is there until the next sweep"
    return mirror.kind_missing


def _run(mirror: Mirror, workload: Json, job: Job, now: float) -> list[Action]:
    view = mirror.view
    if view.copy is None or not model.may_run(view.copy):
        return []
    if view.job:
        # The pods of a group are sent one by one, and may be replaced while it runs.
        if not job.group or view.is_ending or is_deleting(view.job.obj) or view.refusing(now):
            return []
        return [*view.job.remote_writes(_remote_job(mirror, workload, job))]
    # A copy with an owner has had its job. Creating it again could repeat finished work.
    if from_job.owner_uid(view.copy) or job.decided or not model.may_run(workload):
        return []
    if refusal := view.refusing(now):
        return [WakeAt(refusal.until)]
    admitted_at = conditions.since(workload, ADMITTED)
    if mirror.name_taken and now >= admitted_at + STOP_PATIENCE:
        return [BackOff(mirror.worker, "an earlier job of the same name is still being deleted")]
    if mirror.name_taken:
        return [WakeAt(admitted_at + STOP_PATIENCE)]
    if mirror.rival_job:
        return []
    deadline = admitted_at + LOSER_PATIENCE
    if mirror.rival_copy and now < deadline:
        return [WakeAt(deadline)]
    return [Create(_remote_job(mirror, workload, job))]


def _stop(view: WorkerView, workload: Json, now: float) -> list[Action]:
    job, copy = view.job, view.copy
    if view.is_ending:
        # Its result goes home first. Pods that outlast it are the worker's to stop.
        outlasted = conditions.is_true(copy or {}, model.WAITING_FOR_PODS)
        return _deactivate(copy, workload, now) if outlasted else []
    if job and job.suspended and copy and model.is_stopping(copy) and not model.is_finished(copy):
        return []  # the worker gives the quota back when it has seen the last pod go
    if job is None or is_deleting(job.obj):
        return remove(view)
    deadline = conditions.since(workload, EVICTED) + STOP_PATIENCE
    if (job.suspended and not job.has_pods) or (not job.suspended and now >= deadline):
        # Unchanged, or it may have finished in this very moment.
        return [replace(_deletion(job), unchanged=True)]
    wake: list[Action] = [] if job.suspended else [WakeAt(deadline)]
    return [*_deactivate(copy, workload, now), *wake]


def _deactivate(copy: Json | None, workload: Json, now: float) -> list[Action]:
    if copy is None or not model.is_active(copy) or conditions.is_true(copy, DEACTIVATION_TARGET):
        return []
    record = Record(copy, now)
    eviction = conditions.find(workload, EVICTED) or {}
    record.target_deactivation(
        "EvictedOnManagerCluster", f"Evicted on manager: {eviction.get('message', '')}"
    )
    return record.write()


def remove(view: WorkerView) -> list[Action]:
    if view.job and not is_deleting(view.job.obj):
        return [_deletion(view.job)]
    if view.copy is None:
        return []
    if names.IN_USE_FINALIZER in finalizers_of(view.copy):
        return [Update(without_finalizer(view.copy, names.IN_USE_FINALIZER))]
    return [] if is_deleting(view.copy) else [Delete(view.copy)]


def _withdraw(view: WorkerView, workload: Json) -> list[Action]:
    """A copy that could yet be nominated again may have a job by the time a late delete lands."""
    settled = model.winner_of(workload) or model.is_finished(workload)
    if settled or view.job or view.current_copy(workload) is None:
        return remove(view)
    return [replace(a, unchanged=True) if isinstance(a, Delete) else a for a in remove(view)]


def _deletion(job: Job) -> Delete:
    # In the foreground the job stays visible until its pods are gone.
    return Delete(job.obj, "Background" if job.is_surely_idle else "Foreground")


def _follow_priority(view: WorkerView, workload: Json) -> list[Action]:
    copy, local = view.copy, workload["spec"]
    if copy is None or copy["spec"].get("priority") == local.get("priority"):
        return []
    kinds = {dig(spec, "priorityClassRef", "kind") for spec in (copy["spec"], local)}
    if model.is_reserved(copy) and kinds != {"WorkloadPriorityClass"}:
        return []  # stock Kueue refuses the change
    spec = {key: value for key, value in copy["spec"].items() if key not in _PRIORITY_FIELDS}
    return [Update(copy | {"spec": spec | {k: local[k] for k in _PRIORITY_FIELDS if k in local}})]


def _copy_of(mirror: Mirror, workload: Json) -> Json:
    # A stock worker would finish a Workload that bears a job's UID and has no owner.
    metadata = _remote_metadata(mirror, workload, names.JOB_UID_LABEL, *_FOR_THE_MANAGER)
    metadata["annotations"][names.ATTEMPT_ANNOTATION] = model.attempt_of(workload)
    if fencing.policy_of(workload) == fencing.FENCE:
        metadata["annotations"][names.FENCE_ANNOTATION] = str(mirror.fence_seconds)
    return WORKLOAD.new(key_of(workload), metadata=metadata, spec=workload["spec"])


def _remote_job(mirror: Mirror, workload: Json, job: Job) -> Json:
    original = templates.restored(job, workload).with_run_policy(suspend=True).portable()
    metadata = _remote_metadata(
        mirror, job.obj, names.LAST_APPLIED_ANNOTATION, names.PREBUILT_WORKLOAD
    )
    metadata["annotations"][names.PREBUILT_WORKLOAD] = name = workload["metadata"]["name"]
    if len(name) <= names.MAX_LABEL_VALUE:  # before 0.18, Kueue reads only the label
        metadata["labels"][names.PREBUILT_WORKLOAD] = name
    if digest := annotations_of(workload).get(names.SPEC_HASH_ANNOTATION):
        metadata["annotations"][names.SPEC_HASH_ANNOTATION] = digest
    return job.kind.resource.new(key_of(job.obj), metadata=metadata, spec=original.obj["spec"])


def _remote_metadata(mirror: Mirror, obj: Json, *left_out: str) -> Json:
    labels = {k: v for k, v in labels_of(obj).items() if k not in left_out}
    annotations = {k: v for k, v in annotations_of(obj).items() if k not in left_out}
    return {
        "labels": labels | {names.ORIGIN_LABEL: mirror.identity.origin},
        "annotations": annotations | mirror.marks,
    }
