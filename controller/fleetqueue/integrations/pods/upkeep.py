"""Removes Pods' finalizers, deletes excess Pods, and keeps a group's Workload owned by its Pods."""

from collections.abc import Iterator

from fleetqueue.api.actions import Action, Delete, Update, WakeAt, Warn
from fleetqueue.api.objects import Json, controller_of, finalizers_of, is_deleting
from fleetqueue.api.times import parse_time
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.pods import pod_info, writes
from fleetqueue.integrations.pods.pod_info import name_of
from fleetqueue.workload import from_job, model

# The pods of a group are created one by one, and that is no cause for a warning.
GATHERING_SECONDS = 10


def decide(pods: list[Json], job: Job | None, workload: Json | None, now: float) -> list[Action]:
    over = workload is None or model.is_finished(workload)
    leaving = all(map(is_deleting, pods))
    actions: list[Action] = [
        write
        for pod in pods
        if (over and pod_info.has_ended(pod))
        or (is_deleting(pod) and (leaving or not pod_info.counts_toward_group(pod)))
        for write in writes.remove_finalizer(pod)
    ]
    if actions or job is None or not job.group:
        return actions
    return [*_handle_surplus(pods, job), *_reconcile_workload(job, workload, now)]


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


def _reconcile_workload(job: Job, workload: Json | None, now: float) -> Iterator[Action]:
    if workload is None:
        due = parse_time(job.obj["metadata"]["creationTimestamp"]) + GATHERING_SECONDS
        cause = f'Pod group "{job.group}" waits for all of its {job.obj["spec"]["size"]} pods'
        if not job.is_whole:
            yield WakeAt(due) if now < due else Warn(job.obj, "ErrWorkloadCompose", cause)
        return
    if is_deleting(workload) or from_job.owner_uid(workload) is None:
        return
    present = {pod["metadata"]["uid"] for pod in job.parts}
    owners = {owner["uid"] for owner in workload["metadata"].get("ownerReferences") or ()}
    if from_job.owner_uid(workload) != job.uid:
        cause = f'Workload "{job.group}" belongs to another job; give the pod group another name'
        yield Warn(job.obj, "WorkloadNameConflict", cause)
    elif not model.is_finished(workload):
        if present - owners or (controller_of(workload) or {}).get("uid") not in present:
            yield Update(from_job.adopted(workload, job))
    elif not (present & owners or job.prebuilt_workload or finalizers_of(workload)):
        yield Delete(workload)  # the name is used again, by new pods
