"""Translates a write to a job into writes to its Pods."""

from collections.abc import Iterator

from fleetqueue.api import names
from fleetqueue.api.actions import Create, Delete, Update, UpdateStatus, Write
from fleetqueue.api.objects import (
    Json,
    annotations_of,
    clone,
    dig,
    is_deleting,
    key_of,
    labels_of,
    put,
    without_finalizer,
)
from fleetqueue.api.resources import POD
from fleetqueue.integrations import templates
from fleetqueue.integrations.pods import assembly, pod_info, replaced, statuses
from fleetqueue.integrations.pods.pod_info import name_of

_MARKS = (names.PREBUILT_WORKLOAD, names.WORKER_ANNOTATION, names.SPEC_HASH_ANNOTATION)
# Kueue would ungate a pod whose parent it cannot find.
_NOT_SENT = (names.LAST_APPLIED_ANNOTATION, names.PREBUILT_WORKLOAD, names.PARENT_ANNOTATION)
# The worker's API server fills these in from its own classes, and refuses any others.
_FILLED_IN = ("priority", "preemptionPolicy", "overhead")


def of(action: Write) -> Iterator[Write]:
    job = action.obj
    pods = job["spec"]["pods"]
    match action:
        case Create():
            yield from (Create(_for_worker(pod, job)) for pod in _to_run(job))
        case Update() if job["spec"]["suspend"]:
            for pod in assembly.stoppable(pods):
                is_kept = replaced.may_be_kept(pod) and pod_info.is_marked_for_eviction(pod)
                yield from [Delete(pod)] if is_kept else discard(pod)
        case Update():
            added = job["spec"].get("added", {})
            for pod in assembly.startable(job) if added else ():
                yield Update(_ungated(pod, added[pod_info.role_of(pod)]))
        case UpdateStatus():
            stored = statuses.of(pods)
            for pod in pods:
                if (status := job["status"].get(name_of(pod))) not in (None, stored[name_of(pod)]):
                    yield UpdateStatus(statuses.onto(pod, status))
        case Delete():
            yield from (Delete(p, unchanged=action.unchanged) for p in pods if not is_deleting(p))


def remote_writes(wanted: Json, remote: Json) -> Iterator[Write]:
    stale = stale_pods(wanted, remote)
    yield from (Delete(pod) for pod in stale if not is_deleting(pod))
    if any(pod_info.phase_of(pod) == "Succeeded" for pod in stale):
        return  # while it has its place, the worker would delete a replacement as one too many
    there = set(map(name_of, remote["spec"]["pods"]))
    yield from (Create(_for_worker(p, wanted)) for p in _to_run(wanted) if name_of(p) not in there)


def for_kueue(wanted: Json, remote: Json) -> Iterator[Write]:
    """`remote_writes` for a worker that runs Kueue, which keeps its finalizer on deleted pods.

    Kueue stops a group that has one pod too many. It also reclaims the quota of a success for good,
    and ungates nothing once that pod has gone. So such a pod stays, and its replacement waits.
    """
    stale = stale_pods(wanted, remote)
    is_full = any(_is_counted_by_kueue(pod) and not pod_info.is_fast_admitted(pod) for pod in stale)
    for write in remote_writes(wanted, remote):
        if not (is_full and isinstance(write, Create)):
            yield write
    for pod in filter(is_deleting, stale):
        if pod_info.is_serving(pod) or not _is_counted_by_kueue(pod):  # a server has no result
            yield from remove_finalizer(pod)


def _is_counted_by_kueue(pod: Json) -> bool:
    never_ran = is_deleting(pod) and not pod["spec"].get("nodeName")
    return not never_ran and pod_info.phase_of(pod) != "Failed"


def stale_pods(job: Json, remote: Json) -> list[Json]:
    """The remote pods whose local ones have been deleted or replaced."""
    local = {
        name_of(pod): pod
        for pod in job["spec"]["pods"]
        if not is_deleting(pod) or pod_info.counts_toward_group(pod)
    }
    return [
        pod
        for pod in remote["spec"]["pods"]
        if name_of(pod) not in local or is_predecessor(pod, local[name_of(pod)])
    ]


def is_predecessor(remote: Json, local: Json) -> bool:
    """True if the remote pod was sent for an earlier pod of the local one's name."""
    made_for = annotations_of(remote).get(names.STANDS_FOR_ANNOTATION)
    return made_for not in (None, local["metadata"]["uid"]) and not is_for_later_pod(remote, local)


def is_for_later_pod(remote: Json, local: Json) -> bool:
    """True if the manager has been restored to a time before it created the remote one's pod."""
    return annotations_of(remote).get(names.POD_CREATED_ANNOTATION, "") > pod_info.age(local)[0]


def remove_finalizer(pod: Json) -> list[Write]:
    return (
        [Update(without_finalizer(pod, names.POD_FINALIZER))] if pod_info.has_finalizer(pod) else []
    )


def discard(pod: Json) -> list[Write]:
    """Removes the finalizer first, or a clean exit on SIGTERM would count as success."""
    return [*remove_finalizer(pod), Delete(pod)]


def _to_run(job: Json) -> list[Json]:
    return [p for p in job["spec"]["pods"] if not (pod_info.has_ended(p) or is_deleting(p))]


def _ungated(pod: Json, added: list[Json]) -> Json:
    pod, gates = clone(pod), pod["spec"]["schedulingGates"]
    templates.add(pod["metadata"], pod["spec"], added)
    pinned = any(templates.TOPOLOGY_GATE in each.get("schedulingGates", ()) for each in added)
    lifted = [pod_info.GATE] if pinned else [pod_info.GATE, templates.TOPOLOGY_GATE]
    put(pod["spec"], "schedulingGates", [gate for gate in gates if gate not in lifted])
    return pod


def _for_worker(pod: Json, job: Json) -> Json:
    """The remote pod keeps its gate, so it cannot run on a worker that does not queue Pods."""
    labels = {k: v for k, v in labels_of(pod).items() if k not in _NOT_SENT}
    labels |= {k: v for k, v in labels_of(job).items() if k in (names.ORIGIN_LABEL, *_MARKS)}
    annotations = {k: v for k, v in annotations_of(pod).items() if k not in _NOT_SENT}
    annotations |= {k: v for k, v in annotations_of(job).items() if k in _MARKS}
    annotations[names.STANDS_FOR_ANNOTATION] = pod["metadata"]["uid"]
    annotations[names.POD_CREATED_ANNOTATION] = pod_info.age(pod)[0]
    if pod_info.is_in_parents_group(pod):
        if copy := annotations.get(names.PREBUILT_WORKLOAD):
            annotations[names.POD_GROUP] = copy  # an adopted one is named after an earlier parent
        # Its parent may have been edited while it waited.
        size = sum(pod_set["count"] for pod_set in job["spec"]["podSets"])
        annotations[names.POD_GROUP_SIZE_ANNOTATION] = str(size)
        labels[names.QUEUE_LABEL] = labels_of(job)[names.QUEUE_LABEL]
    spec = clone({field: value for field, value in pod["spec"].items() if field not in _FILLED_IN})
    templates.remove_topology_gate(spec)  # a worker that would lift it adds it again
    _unmerge_label_keys([spec.get("affinity"), spec.get("topologySpreadConstraints")])
    return POD.new(key_of(pod), metadata={"labels": labels, "annotations": annotations}, spec=spec)


def _unmerge_label_keys(node: object) -> None:
    """The API server adds these keys to the selector, and refuses a pod that has them there."""
    if isinstance(node, dict):
        keys = {*node.get("matchLabelKeys", ()), *node.get("mismatchLabelKeys", ())}
        tests = dig(node, "labelSelector", "matchExpressions") or []
        for key in keys:
            if merged := [index for index, test in enumerate(tests) if test["key"] == key]:
                del tests[merged[-1]]
        node = [value for field, value in node.items() if field != "labelSelector"]
    for child in node if isinstance(node, list) else ():
        _unmerge_label_keys(child)
