"""Assembles one job from a Pod, or from the Pods of a group.

The job has the `metadata` of its oldest pod, and each pod's `status` by name. Its `spec` has:

- `pods`, as they are stored, and `size`, how many it should have;
- `podSets`, and the names of the pods that they do not cover: `excess` and `mismatched`;
- `suspend` and `managedBy`, which are not stored anywhere, but follow from the Workload.
"""

from collections import Counter

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, dig, is_deleting, labels_of, with_metadata
from fleetqueue.api.resources import POD
from fleetqueue.integrations.pods import pod_info, statuses
from fleetqueue.integrations.pods.pod_info import name_of, role_of
from fleetqueue.workload import claims, requests
from fleetqueue.workload.model import Workload


def local_job(pods: list[Json], workload: Workload | None, for_fleet: bool) -> Json:
    pods = sorted((_in_stored_role(pod, workload) for pod in pods), key=pod_info.age)
    started = not all(map(pod_info.is_gated, pods))
    candidates = sorted(filter(pod_info.counts_toward_group, pods), key=pod_info.is_gated)
    size, first = pod_info.group_size(pods[0]), pods[0]
    settled = workload and (started or workload.is_reserved or len(candidates) < size)
    if workload and (settled or _is_prebuilt(first)):
        pod_sets = _as_recorded(workload, candidates)
    else:
        pod_sets = _as_submitted([p for p in candidates if _agree(p, first)][:size], size)
    excess, mismatched = _surplus(candidates, pod_sets, first)
    pods = [pod for pod in pods if name_of(pod) not in (*excess, *mismatched)] or [first]
    job = _job(pods, size, pod_sets)
    job["status"] = statuses.of(
        [p for p in pods if pod_info.counts_toward_group(p) or not is_deleting(p)]
    )
    job["spec"].update(excess=excess, mismatched=mismatched)
    set_run_policy(job, workload, for_fleet)
    return job


def set_run_policy(job: Json, workload: Workload | None, for_fleet: bool) -> None:
    spec, may_run = job["spec"], bool(workload and workload.may_run)
    if all(map(pod_info.is_gated, spec["pods"])) and (for_fleet or (workload and workload.winner)):
        spec.update(managedBy=names.MULTIKUEUE_CONTROLLER, suspend=not may_run)
    else:
        spec["suspend"] = bool(startable(job)) if may_run else not stoppable(spec["pods"])


def job_without_workload(pods: list[Json], size: int) -> Json:
    """Assembles a job from the Pods alone, as a manager must for those on a worker."""
    pods = sorted(pods, key=pod_info.age)
    job = _job(pods, size, _as_submitted(pods, size))
    job["status"] = statuses.of([pod for pod in pods if not is_deleting(pod)])
    if all(map(is_deleting, pods)):
        job["metadata"] = pods[0]["metadata"]
    return job


def startable(job: Json) -> list[Json]:
    spec = job["spec"]
    surplus = {*spec.get("excess", ()), *spec.get("mismatched", ())}
    return [
        pod
        for pod in spec["pods"]
        if pod_info.is_gated(pod) and name_of(pod) not in surplus
        if not (is_deleting(pod) or pod_info.has_ended(pod))
    ]


def stoppable(pods: list[Json]) -> list[Json]:
    return [pod for pod in pods if pod_info.may_be_running(pod) and not is_deleting(pod)]


def _in_stored_role(pod: Json, workload: Workload | None) -> Json:
    """A stored Workload's pod sets may be named by `role_hash`. Its new pods must find theirs."""
    if not (workload and pod_info.is_gated(pod)) or role_of(pod) in workload.sizes:
        return pod
    if (role := pod_info.role_hash(pod)) not in workload.sizes:
        return pod
    return with_metadata(pod, annotations=annotations_of(pod) | {names.ROLE_ANNOTATION: role})


def _job(pods: list[Json], size: int, pod_sets: list[Json]) -> Json:
    metadata = {k: v for k, v in pods[0]["metadata"].items() if k != "deletionTimestamp"}
    spec = {"pods": pods, "size": size, "podSets": pod_sets, "suspend": not stoppable(pods)}
    return {"apiVersion": POD.api_version, "kind": POD.kind, "metadata": metadata, "spec": spec}


def _as_submitted(pods: list[Json], size: int) -> list[Json]:
    eager = pods and pod_info.is_fast_admitted(pods[0])
    counts = {role_of(pods[0]): size} if eager else Counter(map(role_of, pods))
    firsts = {role_of(pod): pod for pod in reversed(pods)}
    return [_pod_set(firsts[role], counts[role]) for role in sorted(counts)]


def _as_recorded(workload: Workload, pods: list[Json]) -> list[Json]:
    """Takes the pod sets from the Workload, because pods come and go, and starting changes them."""
    pod_sets = {p["name"]: p for p in workload.pod_sets}
    sizes = _sizes(list(pod_sets.values()))
    for pod in pods:
        # These cannot be held back, so a difference must show as a job that is out of step.
        binding = pod_info.may_be_running(pod) or _is_prebuilt(pod) or not pod_info.group_of(pod)
        if binding and not _fits(pod, sizes):
            role = role_of(pod)
            pod_sets[role] = _pod_set(pod, dig(pod_sets, role, "count") or 1)
    return list(pod_sets.values())


def _surplus(pods: list[Json], pod_sets: list[Json], first: Json) -> tuple[list[str], list[str]]:
    places, sizes = {p["name"]: p["count"] for p in pod_sets}, _sizes(pod_sets)
    claimed = {p["name"]: claims.of_pod(dig(p, "template", "spec")) for p in pod_sets}
    excess, mismatched = [], []
    for pod in pods:
        role, waits = role_of(pod), pod_info.is_gated(pod) and not pod_info.has_ended(pod)
        is_charged = _fits(pod, sizes) and claims.of_pod(pod["spec"]) == claimed[role]
        if waits and not (is_charged and _agree(pod, first)):
            mismatched.append(name_of(pod))
        elif waits and places[role] <= 0:
            excess.append(name_of(pod))
        else:
            places[role] = places.get(role, 0) - 1
    return excess, mismatched


def _fits(pod: Json, sizes: dict[str, dict[str, int] | None]) -> bool:
    # The manager has compared what it sends. This cluster's LimitRanges and webhooks may have
    # added to that since, as they do to the pods of any other kind.
    role = role_of(pod)
    sent = names.ORIGIN_LABEL in labels_of(pod) and _is_prebuilt(pod)
    return role in sizes and (sent or sizes[role] == _size(pod))


def _pod_set(pod: Json, count: int) -> Json:
    return {"name": role_of(pod), "count": count, "template": pod_info.template_of(pod)}


def _agree(pod: Json, first: Json) -> bool:
    queues = {labels_of(each).get(names.QUEUE_LABEL) for each in (pod, first)}
    return len(queues) == 1 and pod_info.group_size(pod) == pod_info.group_size(first)


def _is_prebuilt(pod: Json) -> bool:
    return names.PREBUILT_WORKLOAD in annotations_of(pod) | labels_of(pod)


def _size(pod: Json) -> dict[str, int] | None:
    try:
        return requests.pod_requests(pod["spec"], {}, {})
    except (ValueError, TypeError, AttributeError, KeyError):
        return None  # a hand-written Workload can hold anything as a template


def _sizes(pod_sets: list[Json]) -> dict[str, dict[str, int] | None]:
    return {pod_set["name"]: _size(pod_set["template"]) for pod_set in pod_sets}
