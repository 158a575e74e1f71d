"""What others than the operator may not write on a Workload, beyond what its schema refuses."""

from collections.abc import Iterator

from fleetqueue.api import labels, names, quantity, topology_assignment
from fleetqueue.api.conditions import QUOTA_RESERVED
from fleetqueue.api.objects import Json, dig
from fleetqueue.api.resources import WORKLOAD_PRIORITY_CLASS
from fleetqueue.webhooks import queue_faults
from fleetqueue.workload.model import Workload

ADMISSION_IS_FIXED = (
    "status.admission: cannot change while the Workload holds quota; remove it first"
)
_SET_LATER = ("topologyAssignment", "delayedTopologyRequest")


def of(workload: Workload) -> Iterator[str]:
    for index, pod_set in enumerate(workload.pod_sets):
        path = f"spec.podSets[{index}].template.metadata"
        yield from _of_metadata(path, dig(pod_set, "template", "metadata"))
    if sum("minCount" in pod_set for pod_set in workload.pod_sets) > 1:
        yield "spec.podSets: only one may have a minCount; remove it from the others"
    yield from _of_admission(workload)
    sizes = workload.sizes
    for name, count in workload.reclaimable_pods.items():
        yield from _unknown("status.reclaimablePods", name, workload)
        if count > sizes.get(name, count) and not workload.has_shrunk:
            yield f'status.reclaimablePods: pod set "{name}" has only {sizes[name]} pod(s)'
    for c, check in enumerate(workload.checks):
        for u, update in enumerate(check.get("podSetUpdates") or ()):
            path = f"status.admissionChecks[{c}].podSetUpdates[{u}]"
            yield from _unknown(f"{path}.name", update["name"], workload)
            yield from _of_metadata(path, update)
            yield from labels.faults(f"{path}.nodeSelector", update.get("nodeSelector"))
            yield from queue_faults.of_tolerations(path, update)


def of_fixed_fields(old: Workload, new: Workload) -> Iterator[str]:
    mark = names.SLICE_NAME_ANNOTATION  # it says that the job's pods are gated, and finds them
    if old.annotations.get(mark) != new.annotations.get(mark):
        remedy = f"submit the job again, with or without {names.ELASTIC_ANNOTATION}"
        yield f"metadata.annotations[{mark}]: cannot be changed; {remedy}"
    held = "while the Workload holds quota"
    for field in ("queueName", "maximumExecutionTimeSeconds") if old.is_reserved else ():
        if old.spec.get(field) != new.spec.get(field):
            yield f"spec.{field}: cannot change {held}; set spec.active to false first"
    if old.is_reserved and _fixed_part_of_class(old) != _fixed_part_of_class(new):
        remedy = "only one WorkloadPriorityClass may take the place of another"
        yield f"spec.priorityClassRef: {held}, {remedy}"


def of_edit(old: Workload, new: Workload) -> Iterator[str]:
    held = "while the Workload holds quota"
    if old.admission and new.admission:
        if _fixed_part(old.admission) != _fixed_part(new.admission):
            yield ADMISSION_IS_FIXED
        for name, count in old.reclaimable_pods.items():
            if new.reclaimable_pods.get(name, 0) < count and not new.has_shrunk:
                yield f'status.reclaimablePods: "{name}" cannot fall below {count} {held}'
    ready = {check["name"]: check for check in old.checks if check["state"] == "Ready"}
    for index, check in enumerate(new.checks):
        before = ready.get(check["name"], check) if check["state"] == "Ready" else check
        if (before.get("podSetUpdates") or []) != (check.get("podSetUpdates") or []):
            yield f"status.admissionChecks[{index}].podSetUpdates: cannot change while it is Ready"
    follows_its_job = names.REPLACEMENT_ANNOTATION in new.annotations
    if new.winner and not old.winner and new.winner not in old.nominees and not follows_its_job:
        yield "status.clusterName: must be one of the stored nominatedClusterNames"


def _of_admission(workload: Workload) -> Iterator[str]:
    if workload.is_true(QUOTA_RESERVED) and not workload.admission:
        yield f"status.admission: is needed while {QUOTA_RESERVED} is True; set that to False"
    for index, assignment in enumerate(dig(workload.admission, "podSetAssignments") or ()):
        path, count = f"status.admission.podSetAssignments[{index}]", assignment.get("count")
        yield from _unknown(f"{path}.name", assignment["name"], workload)
        domains = assignment.get(topology_assignment.FIELD)
        if domains is not None and topology_assignment.TopologyAssignment.of(domains) is None:
            yield f"{path}.topologyAssignment: needs a count and each level's value for each domain"
        for resource, amount in (assignment.get("resourceUsage") or {}).items():
            if count and quantity.parse_units(resource, amount) % count:
                yield f"{path}.resourceUsage[{resource}]: must be a multiple of count, {count}"


def _of_metadata(path: str, metadata: object) -> Iterator[str]:
    yield from labels.faults(f"{path}.labels", dig(metadata, "labels"))
    yield from labels.annotation_faults(f"{path}.annotations", dig(metadata, "annotations"))


def _unknown(path: str, name: str, workload: Workload) -> Iterator[str]:
    if name not in workload.sizes:
        yield f'{path}: "{name}" is no pod set; it has {", ".join(workload.sizes)}'


def _fixed_part_of_class(workload: Workload) -> tuple[str, ...]:
    reference = workload.spec.get("priorityClassRef") or {}
    kind = reference.get("kind", "")
    return (kind,) if kind == WORKLOAD_PRIORITY_CLASS.kind else (kind, reference.get("name", ""))


def _fixed_part(admission: Json) -> list[Json]:
    return [
        {key: value for key, value in each.items() if value and key not in _SET_LATER}
        for each in admission["podSetAssignments"]
    ]
