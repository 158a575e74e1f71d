"""Removes Pods' finalizers, deletes excess Pods, and keeps a group's Workload owned by its Pods."""

from collections.abc import Iterator, Mapping

from fleetqueue.api import conditions, names
from fleetqueue.api.actions import Action, Delete, Update, UpdateStatus, WakeAt, Warn
from fleetqueue.api.objects import Json, dig, is_deleting
from fleetqueue.api.times import format_time, parse_time
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.pods import assembly, pod_info, replaced, writes
from fleetqueue.integrations.pods.pod_info import TERMINATION_TARGET, name_of
from fleetqueue.workload import from_job
from fleetqueue.workload.model import Workload

# The pods of a group are created one by one, and that is no cause for a warning.
GATHERING_SECONDS = 10
# If TerminationTarget cannot be written, the eviction goes on without it.
MARKING_SECONDS = 5


def decide(
    pods: list[Json], job: Job | None, workload: Workload | None, now: float
) -> list[Action]:
    kept = _kept(pods, workload, now)
    actions: list[Action] = [
        write
        for pod in _to_let_go(pods, job, workload, kept)
        for write in writes.remove_finalizer(pod)
    ]
    if not actions and job and workload and workload.is_stopping:
        actions += _mark_evicted(job, workload, now)
    if actions or job is None or not job.group:
        return actions
    wake = [WakeAt(min(kept.values()))] if kept else []
    return [*_handle_surplus(pods, job), *_reconcile_workload(job, workload, now), *wake]


def _kept(pods: list[Json], workload: Workload | None, now: float) -> dict[str, float]:
    """Until when each evicted pod waits for its replacement."""
    if workload is None or not workload.is_wanted:
        return {}
    times = ((name_of(pod), replaced.kept_until(pod)) for pod in pods)
    return {name: due for name, due in times if due is not None and now < due}


def _to_let_go(
    pods: list[Json], job: Job | None, workload: Workload | None, kept: Mapping[str, float]
) -> Iterator[Json]:
    over = workload is None or workload.is_finished
    leaving = not kept and all(map(is_deleting, pods))
    taken = (
        set(map(name_of, replaced.among(job.parts, workload)))
        if job and workload and job.group and not over
        else ()
    )
    marks = workload.annotations if workload and workload.is_copy else {}
    disowned = set(marks.get(names.DISOWNED_PODS_ANNOTATION, "").split())
    for pod in pods:
        counts = pod_info.counts_toward_group(pod) and pod_info.short_uid(pod) not in disowned
        is_gone = is_deleting(pod) and (leaving or not counts)
        is_done = (over and pod_info.has_ended(pod)) or name_of(pod) in taken
        if is_done or (is_gone and name_of(pod) not in kept):
            yield pod


def _mark_evicted(job: Job, workload: Workload, now: float) -> Iterator[Action]:
    """By this, the controller that made a pod tells an eviction from a failure or a deletion."""
    cause = workload.true_state(conditions.EVICTED)
    if cause is None or now > workload.since(conditions.EVICTED) + MARKING_SECONDS:
        return
    mark = {"type": TERMINATION_TARGET, "status": "True", "lastTransitionTime": format_time(now)}
    mark |= {"reason": pod_info.EVICTED_DUE_TO + cause.reason, "message": cause.message}
    for pod in assembly.stoppable(job.parts):
        if not pod_info.is_marked_for_eviction(pod):
            listed = [*(dig(pod, "status", "conditions") or ()), mark]
            yield UpdateStatus(pod | {"status": pod.get("status", {}) | {"conditions": listed}})


def _handle_surplus(pods: list[Json], job: Job) -> Iterator[Action]:
    spec = job.obj["spec"]
    for pod in pods:
        if name_of(pod) in spec["excess"]:
            yield from writes.discard(pod)
            yield Warn(pod, "ExcessPodDeleted", f'Pod group "{job.group}" has all its pods')
        elif name_of(pod) in spec["mismatched"]:
            yield Warn(
                pod,
                "NoPlaceInGroup",
                f'It stays gated, because pod group "{job.group}" has no place for it; give it the '
                "queue, the total count and the requests of the pod that it replaces",
            )


def _reconcile_workload(job: Job, workload: Workload | None, now: float) -> Iterator[Action]:
    if workload is None:
        due = parse_time(job.obj["metadata"]["creationTimestamp"]) + GATHERING_SECONDS
        cause = f'Pod group "{job.group}" waits for all of its {job.obj["spec"]["size"]} pods'
        if not job.is_whole:
            yield WakeAt(due) if now < due else Warn(job.obj, "ErrWorkloadCompose", cause)
        return
    if workload.is_deleting or (workload.owner_uid is None and job.may_own(workload)):
        return
    present = {pod["metadata"]["uid"] for pod in job.parts}
    owners = {owner["uid"] for owner in workload.owners}
    if workload.owner_uid != job.uid:
        cause = f'Workload "{job.group}" belongs to another job; give the pod group another name'
        yield Warn(job.obj, "WorkloadNameConflict", cause)
    elif not workload.is_finished:
        if present - owners or (workload.controller or {}).get("uid") not in present:
            yield Update(from_job.owned_by(workload, job).stored)
    elif not (present & owners or job.prebuilt_workload or workload.metadata.get("finalizers")):
        yield Delete(workload.stored)  # the name is used again, by new pods
