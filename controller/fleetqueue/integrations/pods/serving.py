"""A pod group of a StatefulSet or LeaderWorkerSet.

It is the job of `assembly.py`, but has the kind and metadata of that parent, and takes its pod sets
from it. The parent owns the Workload, which so outlasts an eviction, a hold and a rollout. The
parent stays on a manager: only its pods are sent to a worker, and show their status here.
"""

from collections.abc import Iterator, Mapping

from fleetqueue.api import names
from fleetqueue.api.actions import Action, Delete, Update, Warn, Write
from fleetqueue.api.objects import (
    Json,
    annotations_of,
    controller_of,
    is_deleting,
    labels_of,
    split_key,
    with_metadata,
)
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.pods import Pods, assembly, pod_info, statuses
from fleetqueue.integrations.pods.pod_info import name_of, role_of
from fleetqueue.integrations.serving import ServingKind, WithGroups
from fleetqueue.workload import from_job
from fleetqueue.workload.model import GROUP_UID, Workload
from fleetqueue.workload.status import StatusUpdate


class ServingPods(Pods):
    def __init__(self, parent_kind: ServingKind) -> None:
        self._parent_kind = parent_kind

    def pod_indexing(self, job: Json, pod_set: str) -> Mapping[str, str | int]:
        return self._parent_kind.pod_indexing(pod_set)

    def fault(self, job: Json) -> str | None:
        if any(pod_set.template["spec"].get("nodeName") for pod_set in self.pod_sets(job)):
            return "nodeName in its pod template: such a pod cannot wait; use a nodeSelector"
        return None

    def writes(self, action: Write) -> list[Write]:
        # Its controller would replace the pods at once.
        return [] if isinstance(action, Delete) else super().writes(action)


def without_pods(kind: ServingKind, parent: Json, group: int = 0) -> Job:
    pod_sets: list[Json] = [
        {"name": name, "count": count, "template": template}
        for name, count, template, _ in kind.pod_sets(parent, group)
    ]
    size = sum(each["count"] for each in pod_sets)
    spec = {"pods": [], "size": size, "podSets": pod_sets, "suspend": True}
    return Job(ServingPods(kind), parent | {"spec": spec, "status": {}})


def job_of(
    kind: WithGroups,
    parent: Json,
    group: int,
    pods: list[Json],
    workload: Workload | None,
    for_fleet: bool,
) -> Job | None:
    """None if the parent has no such group. `pods` are those that name its Workload."""
    pods = sorted(filter(pod_info.is_in_parents_group, pods), key=pod_info.age)
    if not (pods or (kind.is_marked(parent) and group < kind.groups(parent))):
        return None
    made_for = workload.labels.get(names.JOB_UID_LABEL) if workload else None
    if workload and not workload.owners and made_for == parent["metadata"]["uid"]:
        return None  # `--cascade=orphan`. As a second job of that Workload, it would be stopped
    job = without_pods(kind, _as_group(parent, kind.workload_key(parent, group)), group)
    spec = job.obj["spec"]
    if workload and (not spec["size"] or (workload.is_reserved and any(map(_works, pods)))):
        # Scaling must not stop the pods that run. The new size holds from the next admission.
        for pod_set in spec["podSets"]:
            pod_set["count"] = workload.sizes.get(pod_set["name"], 0)
        reserved = sum(pod_set["count"] for pod_set in spec["podSets"])
        spec["size"] = min(spec["size"] or reserved, reserved)
    spec["mismatched"] = list(_without_a_place(pods, spec["podSets"]))
    spec["pods"] = [pod for pod in pods if name_of(pod) not in spec["mismatched"]]
    job.obj["status"] = statuses.of([pod for pod in spec["pods"] if not is_deleting(pod)])
    assembly.set_run_policy(job.obj, workload, for_fleet)
    return job


def joined(kind: WithGroups, parent: Json, pod: Json) -> Json | None:
    """Returns a new pod as a member of its group, or None if it is not of this parent."""
    if (place := kind.place_of(parent, pod)) is None:
        return None
    group, role = place
    size = sum(pod_set.size for pod_set in kind.pod_sets(parent, group))
    annotations = {
        names.POD_GROUP: split_key(kind.workload_key(parent, group))[1],
        names.POD_GROUP_SIZE_ANNOTATION: str(max(size, 1)),
        names.ROLE_ANNOTATION: role,
        names.SERVING_GROUP_ANNOTATION: "true",
        # A Kueue worker would otherwise wait for pods that come only once the first is ready.
        names.FAST_ADMISSION_ANNOTATION: "true",
    }
    if offset := kind.first_index(parent, role):
        annotations[names.POD_INDEX_OFFSET_ANNOTATION] = str(offset)
    labels = labels_of(pod) | {names.QUEUE_LABEL: labels_of(parent)[names.QUEUE_LABEL]}
    member = with_metadata(pod, labels=labels, annotations=annotations_of(pod) | annotations)
    return Pods().gated(member)


def upkeep(
    pods: list[Json], job: Job | None, workload: Workload | None, now: float
) -> Iterator[Action]:
    if workload and workload.is_finished:
        # The group has been scaled away. It has no result, and may need this name again.
        if not (workload.is_copy or workload.is_deleting or workload.has_finalizer):
            yield Delete(workload.stored)
        return
    if job is None or workload is None or workload.is_deleting:
        return
    uid = job.obj["metadata"]["uid"]
    if workload.owner_uid == GROUP_UID and (workload.controller or {}).get("uid") != uid:
        yield Update(from_job.owned_by(workload, job).stored)  # Kueue has made it
    elif not workload.owners and not is_deleting(job.obj):
        yield from _adopt(job, workload, now)
    for pod in pods:
        if name_of(pod) in job.obj["spec"]["mismatched"] and workload.may_run:
            yield Warn(
                pod,
                "NoPlaceInGroup",
                f"It stays gated, because its {job.obj['kind']} has quota for "
                f"{sum(workload.sizes.values())} pods; `fleetqueue hold` and then "
                "`fleetqueue release` queue it at its new size",
            )


def replace_outdated(pods: list[Json]) -> list[Action]:
    """For pods that wait for the Workload of an earlier namesake, as after a restore."""
    waiting = (pod for pod in pods if pod_info.is_gated(pod) and not is_deleting(pod))
    return [Delete(p) for p in waiting if pod_info.is_in_parents_group(p) and controller_of(p)]


def _adopt(job: Job, orphan: Workload, now: float) -> Iterator[Action]:
    """For the Workload of pods that `--cascade=orphan` has left, and this parent has taken."""
    if (first := annotations_of(job.obj).get(names.FIRST_UID_ANNOTATION)) is None:
        return
    update = StatusUpdate(orphan, now)
    if not orphan.is_stopping:
        update.await_pods(None)
        if orphan.reclaimable_pods:
            update.evict("OutOfSync", "It had given back the quota of pods that it needs again")
    owned = from_job.owned_by(orphan, job).with_annotations({names.FIRST_UID_ANNOTATION: first})
    yield from update.write() or [Update(owned.stored)]


def _as_group(parent: Json, workload_key: str) -> Json:
    name = split_key(workload_key)[1]
    labels, annotations = (
        {key: value for key, value in entries.items() if key != names.PREBUILT_WORKLOAD}
        for entries in (labels_of(parent), annotations_of(parent))
    )
    annotations |= {names.POD_GROUP: name, names.SERVING_GROUP_ANNOTATION: "true"}
    if names.ORIGIN_LABEL in labels:
        annotations[names.PREBUILT_WORKLOAD] = name
    return with_metadata(parent, labels=labels, annotations=annotations)


def _works(pod: Json) -> bool:
    """A pod on a manager stays gated, and shows the phase of the one on the worker."""
    started = pod_info.may_be_running(pod) or pod_info.phase_of(pod) == "Running"
    return started and not is_deleting(pod)


def _without_a_place(pods: list[Json], pod_sets: list[Json]) -> Iterator[str]:
    places = {pod_set["name"]: pod_set["count"] for pod_set in pod_sets}
    live = (pod for pod in pods if not pod_info.has_ended(pod))
    # The shorter name has the lower index, which its controller removes last.
    for pod in sorted(
        live, key=lambda p: (pod_info.is_gated(p), not _works(p), len(name_of(p)), name_of(p))
    ):
        role = role_of(pod)
        if pod_info.is_gated(pod) and places.get(role, 0) <= 0:
            yield name_of(pod)
        places[role] = places.get(role, 0) - 1
