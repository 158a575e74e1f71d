"""The Workloads of an elastic job, which Kueue calls slices.

One slice is current: the job and its pods run on it. To grow, the job gets another, which names the
current one as its predecessor. That one has the full size, but asks and is charged only for the
added pods. Once it is admitted it is current, and its predecessor is finished as replaced.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from fleetqueue.api import names, topology_assignment
from fleetqueue.api.conditions import ADMITTED
from fleetqueue.api.objects import Json, dig, put
from fleetqueue.api.quantity import format_amounts, parse_units
from fleetqueue.api.topology_assignment import Domain, TopologyAssignment
from fleetqueue.integrations import elastic
from fleetqueue.integrations.job import Job, spec_hash
from fleetqueue.workload import binding, requests
from fleetqueue.workload.binding import Bound
from fleetqueue.workload.model import AnyWorkload, Workload

Counts = Mapping[str, int]
"""Pods, by pod set."""
Domains = Counter[tuple[str, ...]]


def first(workload: Workload) -> Workload:
    marks = {names.ELASTIC_ANNOTATION: "true", names.SLICE_NAME_ANNOTATION: workload.name}
    return workload.with_annotations(marks)


def successor(current: Workload, name: str, counts: Counts) -> Workload:
    """The slice that asks for the growth. It has the templates as the user submitted them."""
    marks = {
        names.REPLACEMENT_ANNOTATION: current.key,
        names.SLICE_NAME_ANNOTATION: current.slice_name,
        names.FIRST_SLICE_UID_ANNOTATION: current.origin_uid,
    }
    inherited = ("namespace", "labels", "ownerReferences", "finalizers")
    metadata = {field: current.metadata[field] for field in inherited if field in current.metadata}
    metadata |= {"name": name, "annotations": current.annotations | marks}
    typed = {field: current.reference[field] for field in ("apiVersion", "kind")}
    grown = Workload(typed | {"metadata": metadata, "spec": current.spec})
    return with_start_of(resized(grown, counts), current)


def name_for(job: Job, current: Workload, taken: Sequence[str]) -> str:
    """Kueue's name, unless the job has grown without an edit, as under Ray's autoscaler."""
    generation = job.obj["metadata"].get("generation", 1)
    usual, other = (
        names.workload_name(job.kind.resource, job.obj["metadata"]["name"], job.uid, extra)
        for extra in (str(generation), f"{generation}_{current.uid}")
    )
    return other if usual in taken else usual


def with_start_of(workload: Workload, predecessor: Workload) -> Workload:
    earlier = predecessor.started_with
    pods = sum(predecessor.pods_left.values()) if earlier is None else earlier
    marks = {names.STARTED_WITH_ANNOTATION: str(pods)}
    if predecessor.is_true(ADMITTED):
        marks[names.STARTED_AT_ANNOTATION] = str(int(predecessor.running_since))
    return workload.with_annotations(marks)


def resized(workload: Workload, counts: Counts) -> Workload:
    pod_sets = with_counts(workload, counts)
    digest = {names.SPEC_HASH_ANNOTATION: spec_hash(pod_sets)}
    return workload.with_spec(podSets=pod_sets).with_annotations(digest)


def with_counts(workload: AnyWorkload, counts: Counts) -> list[Json]:
    return [each | {"count": counts.get(each["name"], each["count"])} for each in workload.pod_sets]


def can_replace(workload: Workload, predecessor: Workload) -> bool:
    """Only pods like those that run can be charged by their difference."""
    same_job = workload.owner_uid in (None, predecessor.owner_uid)
    if predecessor.is_finished or workload.local_queue != predecessor.local_queue or not same_job:
        return False
    try:
        return _pods(workload) == _pods(predecessor)
    except (ValueError, TypeError, AttributeError):
        return False  # a hand-written Workload can hold anything as a template


def added_pods(growth: Workload, current: Workload) -> dict[str, int]:
    held = current.pods_left
    return {name: max(pods - held[name], 0) for name, pods in growth.pods_left.items()}


def added(growth: Workload, current: Workload) -> Workload:
    """The growth as a Workload of the added pods alone, in the job's flavors, on its worker."""
    counts, held = added_pods(growth, current), _assignments(current)
    flavors = tuple(
        Bound(name, resource, flavor)
        for name, assignment in held.items()
        for resource, flavor in (assignment.get("flavors") or {}).items()
    )
    # It queues from now, and must not be kept away from its own job.
    dropped = names.SUBMITTED_ANNOTATION, names.AVOID_ANNOTATION, names.JOB_LABELS_ANNOTATION
    annotations = {k: v for k, v in growth.annotations.items() if k not in dropped}
    annotations |= binding.annotation(flavors) | {names.GROWS_ON_ANNOTATION: current.winner or ""}
    view = _scaled(growth, counts).with_metadata(annotations=annotations)
    before = current.topology_assignments
    domains = {
        name: _assignment(each, _domains(each) - _domains(before.get(name)))
        for name, each in growth.topology_assignments.items()
    }
    if not (view.admission and domains):
        return view
    admission = topology_assignment.with_assignments(view.admission, domains)
    return view.with_status(view.status | {"admission": admission})


def with_pods(workload: Workload, running: Counts) -> Workload:
    """The slice as it is charged: pods that it has given up keep their quota until they go."""
    return _scaled(workload, {n: max(p, running.get(n, 0)) for n, p in workload.pods_left.items()})


def is_shrinking(left: Counts, running: Counts) -> bool:
    return any(running.get(name, 0) > pods for name, pods in left.items())


def why_waiting(growth: Workload, current: Workload, running: Counts) -> str:
    """Why the growth cannot be queued, if it cannot."""
    if not current.may_run:
        return f'It grows the job of Workload "{current.name}", which is not running'
    if is_shrinking(current.pods_left, running):
        return "It waits for the pods that the job has given up to go"
    counts = added_pods(growth, current)
    for each in growth.pod_sets:
        if counts[each["name"]] and elastic.keeps_pods_together(each):
            return f'Pod set "{each["name"]}" asks for a topology domain, and so cannot grow'
    return ""


def has_taken_over(workload: AnyWorkload) -> bool:
    return workload.is_true(ADMITTED)


def full_admission(growth: Workload, current: Workload, granted: Json) -> Json | None:
    """The admission of the whole slice. None if what was `granted` is not for its added pods."""
    extra = {each["name"]: each for each in granted["podSetAssignments"]}
    counts, held = added_pods(growth, current), _assignments(current)
    if granted["clusterQueue"] != current.cluster_queue or held.keys() != counts.keys():
        return None
    if {name: each["count"] for name, each in extra.items()} != counts:
        return None
    listed = [
        _for(extra[name], size, counts[name])
        if counts[name]
        else _for(held[name], size, current.sizes[name])
        for name, size in growth.sizes.items()
    ]
    return granted | {"podSetAssignments": listed}


def joined(
    current: Workload, name: str, new: TopologyAssignment, occupied: Domains
) -> TopologyAssignment:
    """The domains of a pod set's added pods, after those of the pods that it has."""
    old = _domains(current.topology_assignments.get(name))
    return _assignment(new, _trimmed(old, current.pods_left[name], occupied) + _domains(new))


def _scaled(workload: Workload, counts: Counts) -> Workload:
    status = {key: value for key, value in workload.status.items() if key != "reclaimablePods"}
    if admission := workload.admission:
        sizes = workload.sizes
        listed = [
            _for(each, counts[name], sizes[name]) if name in sizes else each
            for name, each in _assignments(workload).items()
        ]
        status["admission"] = admission | {"podSetAssignments": listed}
    return workload.with_spec(podSets=with_counts(workload, counts)).with_status(status)


def _for(assignment: Json, pods: int, size: int) -> Json:
    """The assignment for that many pods. `size` stands in for a count that it lacks."""
    admitted = assignment.get("count") or size or 1
    usage = (assignment.get("resourceUsage") or {}).items()
    amounts = {name: parse_units(name, amount) * pods // admitted for name, amount in usage}
    result = assignment | {"count": pods}
    put(result, "resourceUsage", format_amounts(amounts))
    return result


def _assignments(workload: Workload) -> dict[str, Json]:
    return {each["name"]: each for each in dig(workload.admission, "podSetAssignments") or ()}


def _pods(workload: Workload) -> dict[str, Mapping[str, int]]:
    return {
        each["name"]: requests.pod_requests(dig(each, "template", "spec") or {}, {}, {})
        for each in workload.pod_sets
    }


def _domains(assignment: TopologyAssignment | None) -> Domains:
    places = Domains()
    for values, pods in assignment.domains if assignment else ():
        places[values] += pods
    return places


def _assignment(like: TopologyAssignment, places: Domains) -> TopologyAssignment:
    return like._replace(domains=tuple(Domain(*each) for each in places.items()))


def _trimmed(places: Domains, pods: int, occupied: Domains) -> Domains:
    """Without the places that an earlier shrinking has left empty, from the last rank down."""
    excess, kept = places.total() - pods, Domains(places)
    for in_use in (occupied, Domains()):
        for values in reversed(places):
            dropped = max(min(excess, kept[values] - in_use[values]), 0)
            kept[values] -= dropped
            excess -= dropped
    return +kept
