"""Makes the winner follow an elastic job's size.

Up, quota comes first: the manager reserves, the worker admits a copy of the new slice, and then the
job there is enlarged. Down, it comes last: the job is made smaller, its pods go, and then the
copy's counts fall, and the manager's with them.
"""

from collections.abc import Mapping

from fleetqueue.api import names
from fleetqueue.api.actions import Action, Delete, Update, WakeAt
from fleetqueue.api.objects import Json, annotations_of, is_deleting, labels_of, with_metadata
from fleetqueue.integrations import elastic
from fleetqueue.integrations.job import Job, spec_hash
from fleetqueue.multikueue import late_writes
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.workload import slices
from fleetqueue.workload.model import Workload, WorkloadCopy

PODS_POLL = 2.0


def marks_for_copy(workload: Workload, predecessor: WorkloadCopy | None) -> dict[str, str]:
    if predecessor:  # an adopted one has another name than the manager's
        return {
            names.REPLACEMENT_ANNOTATION: predecessor.key,
            names.SLICE_NAME_ANNOTATION: predecessor.slice_name,
        }
    return _never_out_of_sync(workload.key) if workload.is_slice else {}


def _never_out_of_sync(key: str) -> dict[str, str]:
    """Kueue finishes a prebuilt Workload whose job changes size, unless it replaces another."""
    return {names.REPLACEMENT_ANNOTATION: f"{key}.none"}


def follow_growth(
    view: WorkerView, growth: Workload, worker: str, running: WorkloadCopy | None
) -> list[Action] | None:
    """None if it needs a copy, and has none. `running` is the copy that the job runs on."""
    copy, is_offered = view.copy, growth.is_reserved and worker in (*growth.nominees, growth.winner)
    if copy is None:
        return None if is_offered else []
    if copy.is_deleting or (copy == running and copy.is_reserved):
        return []  # it has replaced the copy before it
    if is_offered and copy.sizes == growth.sizes and not copy.is_finished:
        return []
    if copy.has_finalizer:
        return [Update(copy.without_finalizer().stored)]
    return [Delete(copy.stored, unchanged=True)]


def follow_size(
    view: WorkerView,
    workload: Workload,
    job: Job,
    growth: Workload | None,
    pods: Mapping[str, int] | None,
    now: float,
) -> list[Action]:
    """`pods` are those on the worker that are past their gate. See `needs_pods`."""
    copy, remote = view.copy, view.job
    assert copy and remote
    if remote.suspended or not elastic.runs_on_slices(remote):
        return []
    edited = _edited(remote, copy, workload, job)
    if copy.replaces is None and (edited.obj != remote.obj or pods is not None):
        return [Update(copy.with_annotations(_never_out_of_sync(copy.key)).stored)]
    if edited.obj != remote.obj:
        return [Update(edited.obj)]
    if pods is None:
        return []
    least = _least(view, workload, job, growth)
    sizes = {name: min(n, max(least[name], pods.get(name, 0))) for name, n in copy.sizes.items()}
    shrunk = copy.with_spec(podSets=slices.with_counts(copy, sizes))
    return [Update(shrunk.stored) if sizes != copy.sizes else WakeAt(now + PODS_POLL)]


def needs_pods(view: WorkerView, workload: Workload, job: Job, growth: Workload | None) -> bool:
    """True if the copy is larger than it need be."""
    if not (view.copy and view.copy.may_run and view.job) or is_deleting(view.job.obj):
        return False
    return workload.may_run and _least(view, workload, job, growth) != view.copy.sizes


def _least(
    view: WorkerView, workload: Workload, job: Job, growth: Workload | None
) -> dict[str, int]:
    assert view.copy and view.job
    wanted = elastic.counts(view.job if elastic.scales_itself(job) else job)
    reserved = (growth if growth and growth.is_reserved else workload).sizes
    return {
        name: min(size, wanted.get(name, size), reserved.get(name, size))
        for name, size in view.copy.sizes.items()
    }


def _edited(remote: Job, copy: WorkloadCopy, workload: Workload, job: Job) -> Job:
    if not elastic.scales_itself(job):
        held = copy.sizes
        most = {name: min(size, held.get(name, size)) for name, size in workload.sizes.items()}
        remote = elastic.sized_like(remote, job, most)
    return Job(remote.kind, _tied(remote.obj, copy, job))


def _tied(obj: Json, copy: WorkloadCopy, job: Job) -> Json:
    labels, annotations = dict(labels_of(obj)), dict(annotations_of(obj))
    for marks in (labels, annotations):
        if names.PREBUILT_WORKLOAD in marks:
            marks[names.PREBUILT_WORKLOAD] = copy.name
    if names.SPEC_HASH_ANNOTATION in annotations:  # by which a restored manager would adopt it
        annotations[names.SPEC_HASH_ANNOTATION] = spec_hash(job.workload_pod_sets())
    tied = with_metadata(obj, labels=labels, annotations=annotations)
    return late_writes.tied_to(copy, tied) if names.COPY_UID_ANNOTATION in annotations else tied
