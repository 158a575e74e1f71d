"""One job, made up from a Pod or from the Pods of a group.

Its `metadata` is that of its oldest pod, and its `status` holds each pod's by name. Its `spec` has:

- `pods`, as they are stored, and `size`, how many it should have;
- `podSets`, and the names of the pods that have no place in them: `excess` and `misfits`;
- `suspend` and `managedBy`, which are not stored anywhere, but follow from the Workload.
"""

from collections import Counter

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, dig, is_deleting, labels_of
from fleetqueue.api.resources import POD
from fleetqueue.integrations.pods import members, statuses
from fleetqueue.integrations.pods.members import name_of, role_of
from fleetqueue.workload import model, requests


def at_home(pods: list[Json], workload: Json | None, for_fleet: bool) -> Json:
    pods = sorted(pods, key=members.age)
    started = not all(map(members.is_gated, pods))
    candidates = sorted(filter(members.counts, pods), key=members.is_gated)
    size, first = members.group_size(pods[0]), pods[0]
    settled = workload and (started or model.is_reserved(workload) or len(candidates) < size)
    if workload and (settled or _is_prebuilt(first)):
        pod_sets = _as_recorded(workload, candidates)
    else:
        pod_sets = _as_submitted([p for p in candidates if _agree(p, first)][:size], size)
    excess, misfits = _without_place(candidates, pod_sets, first)
    pods = [pod for pod in pods if name_of(pod) not in (*excess, *misfits)] or [first]
    job = _job(pods, size, pod_sets)
    job["status"] = statuses.of([p for p in pods if members.counts(p) or not is_deleting(p)])
    spec, may_run = job["spec"], bool(workload and model.may_run(workload))
    spec.update(excess=excess, misfits=misfits)
    if not started and (for_fleet or (workload and model.winner_of(workload))):
        spec.update(managedBy=names.MULTIKUEUE_CONTROLLER, suspend=not may_run)
    elif may_run:
        spec["suspend"] = bool(startable(job))
    return job


def as_found(pods: list[Json], size: int) -> Json:
    """Without their Workload, as on a worker."""
    pods = sorted(pods, key=members.age)
    job = _job(pods, size, _as_submitted(pods, size))
    job["status"] = statuses.of([pod for pod in pods if not is_deleting(pod)])
    if all(map(is_deleting, pods)):
        job["metadata"] = pods[0]["metadata"]
    return job


def startable(job: Json) -> list[Json]:
    spec = job["spec"]
    placeless = {*spec.get("excess", ()), *spec.get("misfits", ())}
    return [
        pod
        for pod in spec["pods"]
        if members.is_gated(pod) and name_of(pod) not in placeless
        if not (is_deleting(pod) or members.has_ended(pod))
    ]


def stoppable(pods: list[Json]) -> list[Json]:
    return [pod for pod in pods if members.is_at_work(pod) and not is_deleting(pod)]


def _job(pods: list[Json], size: int, pod_sets: list[Json]) -> Json:
    metadata = {k: v for k, v in pods[0]["metadata"].items() if k != "deletionTimestamp"}
    spec = {"pods": pods, "size": size, "podSets": pod_sets, "suspend": not stoppable(pods)}
    return {"apiVersion": POD.api_version, "kind": POD.kind, "metadata": metadata, "spec": spec}


def _as_submitted(pods: list[Json], size: int) -> list[Json]:
    eager = pods and annotations_of(pods[0]).get(names.FAST_ADMISSION_ANNOTATION) == "true"
    counts = {role_of(pods[0]): size} if eager else Counter(map(role_of, pods))
    firsts = {role_of(pod): pod for pod in reversed(pods)}
    return [_pod_set(firsts[role], counts[role]) for role in sorted(counts)]


def _as_recorded(workload: Json, pods: list[Json]) -> list[Json]:
    """Pods come and go, and starting changes them, so the Workload knows best what they were."""
    pod_sets = {p["name"]: p for p in workload["spec"]["podSets"]}
    sizes = _sizes(list(pod_sets.values()))
    for pod in pods:
        # These cannot be held back, so a difference must show as a job that is out of step.
        binding = members.is_at_work(pod) or _is_prebuilt(pod) or not members.group_of(pod)
        if binding and not _fits(pod, sizes):
            role = role_of(pod)
            pod_sets[role] = _pod_set(pod, dig(pod_sets, role, "count") or 1)
    return list(pod_sets.values())


def _without_place(
    pods: list[Json], pod_sets: list[Json], first: Json
) -> tuple[list[str], list[str]]:
    places, sizes = {p["name"]: p["count"] for p in pod_sets}, _sizes(pod_sets)
    excess, misfits = [], []
    for pod in pods:
        role, waits = role_of(pod), members.is_gated(pod) and not members.has_ended(pod)
        if waits and not (_fits(pod, sizes) and _agree(pod, first)):
            misfits.append(name_of(pod))
        elif waits and places[role] <= 0:
            excess.append(name_of(pod))
        else:
            places[role] = places.get(role, 0) - 1
    return excess, misfits


def _fits(pod: Json, sizes: dict[str, dict[str, int] | None]) -> bool:
    # The manager has compared what it sends. This cluster's LimitRanges and webhooks may have
    # added to that since, as they do to the pods of any other kind.
    role = role_of(pod)
    sent = names.ORIGIN_LABEL in labels_of(pod) and _is_prebuilt(pod)
    return role in sizes and (sent or sizes[role] == _size(pod))


def _pod_set(pod: Json, count: int) -> Json:
    return {"name": role_of(pod), "count": count, "template": members.template_of(pod)}


def _agree(pod: Json, first: Json) -> bool:
    queues = {labels_of(each).get(names.QUEUE_LABEL) for each in (pod, first)}
    return len(queues) == 1 and members.group_size(pod) == members.group_size(first)


def _is_prebuilt(pod: Json) -> bool:
    return names.PREBUILT_WORKLOAD in annotations_of(pod) | labels_of(pod)


def _size(pod: Json) -> dict[str, int] | None:
    try:
        return requests.pod_requests(pod["spec"], {}, {})
    except (ValueError, TypeError, AttributeError, KeyError):
        return None  # a hand-written Workload can hold anything as a template


def _sizes(pod_sets: list[Json]) -> dict[str, dict[str, int] | None]:
    return {pod_set["name"]: _size(pod_set["template"]) for pod_set in pod_sets}
