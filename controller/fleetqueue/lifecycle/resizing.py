"""The next step for the slices of one elastic job. It comes before those of `reconcile`.

All of a job's slices are decided under the key of the current one, so that what that holds cannot
change while its successor's reservation is being written.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Action, Create, Delete, Update, UpdateStatus, Write
from fleetqueue.api.objects import is_deleting, split_key
from fleetqueue.integrations import elastic
from fleetqueue.integrations.job import Job
from fleetqueue.lifecycle import growth, reconcile
from fleetqueue.lifecycle.growth import Growth
from fleetqueue.workload import attempts, slices
from fleetqueue.workload.model import SLICE_REPLACED, Workload
from fleetqueue.workload.status import StatusUpdate

# An autoscaler would leave one for each step, for as long as its cluster lives.
MAX_REPLACED = 10


@dataclass(frozen=True)
class Slices:
    """Those beside the current one."""

    predecessor: Workload | None = None
    """The one that it has replaced, until that has been finished."""
    growths: Sequence[Growth] = ()
    oldest: Workload | None = None
    """One that is no longer kept."""
    taken: Sequence[str] = ()
    """The keys of all."""
    running: Mapping[str, int] = field(default_factory=dict)


def decide(snapshot: reconcile.Snapshot, others: Slices, now: float) -> list[Action]:
    current, job = snapshot.workload, snapshot.job
    assert current
    if others.predecessor:
        return _take_over(current, others.predecessor, now)
    if others.oldest:
        return [Delete(others.oldest.stored)]
    # A copy's size is its manager's business, and a bare Workload's that of its author.
    is_ours = current.owner_uid is not None and not current.is_copy and current.is_slice
    has_ended = snapshot.owner_gone or (job and (job.outcome or is_deleting(job.obj)))
    for each in others.growths:
        if each.workload.is_deleting and each.workload.has_finalizer:
            return [Update(each.workload.without_finalizer().stored)]
        if is_ours and (has_ended or not current.is_reserved) and not each.workload.is_deleting:
            return [Delete(each.workload.stored)]
    if not current.is_reserved and current.started_with is not None and not current.is_copy:
        of_start = names.STARTED_WITH_ANNOTATION, names.STARTED_AT_ANNOTATION
        kept = {k: v for k, v in current.annotations.items() if k not in of_start}
        return [Update(current.with_metadata(annotations=kept).stored)]
    if is_ours and job and current.may_run and not (job.suspended or job.decided):
        return _follow_job(snapshot, others, current, job, now)
    return _advance(snapshot, others, current, now)


def _take_over(current: Workload, predecessor: Workload, now: float) -> list[Action]:
    """What has befallen the predecessor meanwhile was meant for the job."""
    if carried := attempts.carried_over(current, predecessor):
        return [UpdateStatus(carried.stored)]
    if current.is_slice and current.started_with is None:
        return [Update(slices.with_start_of(current, predecessor).stored)]
    if current.is_active and not predecessor.is_active:
        return [Update(current.with_spec(active=False).stored)]
    update = StatusUpdate(current, now)
    if target := predecessor.true_state(conditions.DEACTIVATION_TARGET):
        update.target_deactivation(target.reason, target.message)
    if current.can_be_evicted and predecessor.is_stopping:
        preemption = predecessor.true_state(conditions.PREEMPTED)
        cause = preemption or predecessor.true_state(conditions.EVICTED)
        assert cause
        (update.preempt if preemption else update.evict)(cause.reason, cause.message)
    end = StatusUpdate(attempts.without_record(predecessor), now)
    end.finish(SLICE_REPLACED, f'Replaced by Workload "{current.name}", as its job has grown')
    return [*(update.write() or end.write())]


def _follow_job(
    snapshot: reconcile.Snapshot, others: Slices, current: Workload, job: Job, now: float
) -> list[Action]:
    if not job.delegated:
        sized, most = job, elastic.counts(job)
    else:
        view = snapshot.fleet.views.get(current.winner or "")
        if not (view and view.copy and view.job and view.job_is_credible) or view.job.suspended:
            return _advance(snapshot, others, current, now)
        sized = view.job if elastic.scales_itself(job) else elastic.sized_like(view.job, job)
        if not elastic.runs_on_slices(view.job) and elastic.counts(sized) != current.sizes:
            update = StatusUpdate(current, now)
            update.evict("OutOfSync", "Its worker cannot resize a job, so it is queued again")
            return [*update.write()]
        most = view.copy.sizes  # which fall as the pods there go
    if not job.is_as_large_as(current) or elastic.counts(sized).keys() != current.sizes.keys():
        return _advance(snapshot, others, current, now)  # it is about to be evicted
    needed, held = elastic.pods_needed(sized), current.pods_left
    if shrinking := _shrink(current, most, needed, now):
        return shrinking
    grows = any(needed[name] > pods for name, pods in held.items())
    if grows and not others.growths:
        taken = [split_key(key)[1] for key in others.taken]
        name = slices.name_for(job, current, taken)
        return [Create(slices.successor(current, name, needed).stored)]
    for number, each in enumerate(others.growths):
        if edit := _edit(each.workload, current, needed if grows and not number else None):
            return [edit]
    return _advance(snapshot, others, current, now, needed)


def _edit(workload: Workload, current: Workload, wanted: Mapping[str, int] | None) -> Write | None:
    """Keeps a growth at what the job asks for. One that holds quota gives that back first."""
    if workload.is_deleting:
        return None
    if not workload.is_reserved and wanted is None:
        return Delete(workload.stored, unchanged=True)
    if not workload.is_reserved and wanted and workload.sizes != wanted:
        return Update(slices.resized(workload, wanted).with_spec(active=True).stored)
    if workload.priority != current.priority:
        fields = {field: current.spec.get(field) for field in ("priority", "priorityClassRef")}
        return Update(workload.with_spec(**fields).stored)
    return None


def _shrink(
    current: Workload, most: Mapping[str, int], needed: Mapping[str, int], now: float
) -> list[Action]:
    sizes = {name: min(size, most.get(name, size)) for name, size in current.sizes.items()}
    if sizes == current.sizes:
        return []
    # First the status. Taken from the smaller count, the pods that are done would leave too few.
    held, update = current.pods_left, StatusUpdate(current, now)
    done = {name: max(size - min(held[name], needed[name]), 0) for name, size in sizes.items()}
    update.reclaim(
        {
            name: min(pods, done[name])
            for name, pods in current.reclaimable_pods.items()
            if name in done
        }
    )
    return [*update.write()] or [Update(slices.resized(current, sizes).stored)]


def _advance(
    snapshot: reconcile.Snapshot,
    others: Slices,
    current: Workload,
    now: float,
    needed: Mapping[str, int] | None = None,
) -> list[Action]:
    job_state = growth.JobState(
        current, snapshot.queue_config, snapshot.pods, others.running, needed
    )
    steps = (growth.advance(each, job_state, now) for each in others.growths)
    return next(filter(None, steps), [])
