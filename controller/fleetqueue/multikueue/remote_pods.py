"""Which local pod each pod on a worker stands for, and the writes that keep the two in step.

A remote pod names the UID of the local pod that it was sent for. One that names another UID is a
predecessor, and has to go. But a restore gives pods new UIDs, so each pod that a copy has when it
is adopted goes to the first local pod of its name. The copy records that.
"""

from fleetqueue.api import names
from fleetqueue.api.actions import Action, Update
from fleetqueue.api.objects import Json, annotations_of, is_deleting, with_metadata
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.pods import pod_info, writes
from fleetqueue.integrations.pods.pod_info import name_of, short_uid
from fleetqueue.workload import attempts
from fleetqueue.workload.model import Workload, WorkloadCopy


def follow(
    copy: WorkloadCopy, remote: Job, workload: Workload, job: Job, wanted: Json
) -> list[Action]:
    """For a group that runs. `wanted` is the local job as it would be sent."""
    marks = recorded_successes(workload)
    if adopters := _adopters(copy, remote, job):
        pairs = (f"{pod}={adopter}" for pod, adopter in sorted(adopters.items()))
        marks[names.ADOPTED_PODS_ANNOTATION] = " ".join([_adoption(copy), *pairs])
    remote = as_adopted(copy, remote, job)
    stale = writes.stale_pods(job.obj, remote.obj)
    # The worker would count a success, also one by a clean exit on SIGTERM.
    counted = [p for p in stale if pod_info.phase_of(p) != "Failed" and not pod_info.is_serving(p)]
    disowned = set(map(short_uid, counted))
    if not disowned <= set(copy.annotations.get(names.DISOWNED_PODS_ANNOTATION, "").split()):
        marks[names.DISOWNED_PODS_ANNOTATION] = " ".join(sorted(disowned))
    if not marks.items() <= copy.annotations.items():
        return [Update(copy.with_annotations(marks).stored)]
    if not attempts.stored(copy):  # only a worker that runs fleetqueue keeps that record
        return [*writes.for_kueue(wanted, remote.obj)]
    return [*remote.remote_writes(wanted)]


def recorded_successes(workload: Workload) -> dict[str, str]:
    """An annotation for the copy. Any other pod may yet be replaced, so it keeps its quota."""
    pairs = (f"{name}={count}" for name, count in sorted(workload.reclaimable_pods.items()))
    return {names.RECLAIMABLE_PODS_ANNOTATION: " ".join(pairs)}


def reclaimable(workload: Workload, done: dict[str, int]) -> dict[str, int]:
    """On a worker: how many of these pods its manager will send no replacement for."""
    text = workload.annotations.get(names.RECLAIMABLE_PODS_ANNOTATION)
    if text is None or not workload.is_copy:
        return done
    pairs = (pair.partition("=") for pair in text.split())
    recorded = {name: int(count) for name, _, count in pairs if count.isdecimal()}
    return {name: min(count, recorded.get(name, 0)) for name, count in done.items()}


def as_adopted(copy: WorkloadCopy | None, remote: Job, job: Job) -> Job:
    """The remote job, with each adopted pod standing for its adopter.

    Pods that have no adopter yet are left out while they fit in the group's size: a StatefulSet
    creates its pods one by one.
    """
    if not (copy and (adopters := _adopters(copy, remote, job))):
        return remote
    uids = {short_uid(pod): pod["metadata"]["uid"] for pod in job.parts}
    pods = [pod for pod in remote.parts if adopters.get(short_uid(pod)) != ""]
    unclaimed = [pod for pod in remote.parts if adopters.get(short_uid(pod)) == ""]
    wanted = sum(map(pod_info.counts_toward_group, [*job.parts, *unclaimed]))
    pods = [
        _standing_for(pod, uids.get(adopter, adopter))
        if (adopter := adopters.get(short_uid(pod)))
        else pod
        for pod in pods
    ]
    pods += unclaimed if wanted > job.obj["spec"]["size"] else []
    return Job(remote.kind, remote.obj | {"spec": remote.obj["spec"] | {"pods": pods}})


def has_outdated_result(copy: WorkloadCopy, remote: Job | None, job: Job) -> bool:
    """For a group that has ended on its worker, but not here: true if a deleted pod had a part."""
    if names.DISOWNED_PODS_ANNOTATION in copy.annotations and not (remote and remote.outcome):
        return True  # the pods that are left do not account for it
    if remote is None:
        return False
    adopted = _adopters(copy, remote, job)
    # A restored manager has pods that were replaced later. Their replacements' results count.
    return any(
        not writes.is_for_later_pod(pod, max(job.parts, key=pod_info.age))
        for pod in writes.stale_pods(job.obj, as_adopted(copy, remote, job).obj)
        if adopted.get(short_uid(pod)) != ""
    )


def _adopters(copy: WorkloadCopy, remote: Job, job: Job) -> dict[str, str]:
    """For each pod that the copy was adopted with: its local pod, or "" if that is yet to come."""
    is_adopted = names.STANDS_FOR_ANNOTATION in copy.annotations or copy.attempt is None
    if not (is_adopted and job.is_plain_pods):
        return {}
    adoption, *pairs = copy.annotations.get(names.ADOPTED_PODS_ANNOTATION, "").split(" ")
    if adoption == _adoption(copy):
        known = {pod: adopter for pod, _, adopter in (pair.partition("=") for pair in pairs)}
    else:
        known = dict.fromkeys(map(short_uid, remote.parts), "")
    local = {name_of(pod): short_uid(pod) for pod in job.parts if not is_deleting(pod)}
    return known | {
        short_uid(pod): local.get(name_of(pod), "")
        for pod in remote.parts
        if known.get(short_uid(pod)) == ""
    }


def _adoption(copy: WorkloadCopy) -> str:
    """Tells one adoption from the next. A copy that Kueue made names no Workload."""
    return (copy.attempt or "kueue").partition("/")[0]


def _standing_for(pod: Json, uid: str) -> Json:
    marks = {names.STANDS_FOR_ANNOTATION: uid, names.POD_CREATED_ANNOTATION: ""}
    return with_metadata(pod, annotations=annotations_of(pod) | marks)
