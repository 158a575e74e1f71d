"""Adds an admission's node selectors, tolerations and labels to a job, and removes them again."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from fleetqueue.api import names, quantity
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.objects import Json, annotations_of, dig, labels_of, put
from fleetqueue.integrations import child_jobs
from fleetqueue.integrations.interface import Resizable, Suspendable
from fleetqueue.integrations.job import Job
from fleetqueue.workload.model import Workload

TOPOLOGY_GATE = {"name": names.TOPOLOGY_GATE}

_ADDED_LABELS = (names.POD_SET_LABEL, names.LOCAL_QUEUE_LABEL, names.CLUSTER_QUEUE_LABEL)
_ADDED_ANNOTATIONS = (
    names.WORKLOAD_ANNOTATION,
    names.SLICE_NAME_ANNOTATION,
    child_jobs.APPLIED_ANNOTATION,
)


def started(job: Job, workload: Workload, flavors: Mapping[str, ResourceFlavorSpec]) -> Job:
    """Returns the job unsuspended, at its admitted size, and tied to its flavors' nodes."""
    result = job.with_run_policy(suspend=False)
    if job.delegated or job.prepared:
        return result  # a delegated job makes no pods here; its worker adds its own flavors
    assignments = workload.status["admission"]["podSetAssignments"]
    job.kind.prepare(result.obj, {a["name"]: _additions(a, workload, flavors) for a in assignments})
    if isinstance(job.kind, Resizable) and (sizes := workload.admitted_sizes):
        for pod_set in job.pod_sets:
            if pod_set.min_size and pod_set.name in sizes:
                job.kind.resize(result.obj, pod_set.name, sizes[pod_set.name])
    return result


def conflict(job: Job, workload: Workload, flavors: Mapping[str, ResourceFlavorSpec]) -> str | None:
    """Why it cannot be started: a check would replace a value of the user's, or of an admission."""
    updates = [(c["name"], u) for c in workload.checks for u in c.get("podSetUpdates") or ()]
    if not updates or job.delegated or job.prepared:
        return None
    assigned = {a["name"]: a for a in workload.status["admission"]["podSetAssignments"]}
    for name, _, template, _ in job.pod_sets:
        for field in ("labels", "annotations", "nodeSelector"):
            parent = "spec" if field == "nodeSelector" else "metadata"
            values = dict(dig(template, parent, field) or {})
            for nodes in flavors_of(assigned.get(name, {}), flavors):
                values |= nodes.get(field) or {}
            for check, update in (each for each in updates if each[1]["name"] == name):
                for key, value in (update.get(field) or {}).items():
                    if values.setdefault(key, value) != value:
                        return (
                            f'Admission check "{check}" sets {field} {key}={value} on pod set '
                            f'"{name}", which has {values[key]}; change one, and submit it again'
                        )
    return None


def restored(job: Job, workload: Workload | None) -> Job:
    """Returns the job with the templates and the size that its Workload recorded."""
    result = job.copy()
    asked = {p["name"]: p for p in (workload.pod_sets if workload else ())}
    if isinstance(job.kind, Suspendable):
        job.kind.restore(result.obj, {name: each["template"] for name, each in asked.items()})
    partial = any("minCount" in pod_set for pod_set in asked.values())
    if isinstance(job.kind, Resizable) and workload and partial and job.prepared:
        admitted = workload.admitted_sizes
        for name, size, _, _ in job.pod_sets:
            # Any other size is the user's edit, and the job is queued again at that size.
            ours = size == admitted.get(name) or not workload.is_reserved
            if ours and name in asked:
                job.kind.resize(result.obj, name, asked[name]["count"])
    return result


class EditsPodTemplates(Suspendable):
    """A job whose pod templates can be edited while it is suspended."""

    keeps_child_jobs = False
    """True if the job's controller resumes the Jobs that it suspended; see `child_jobs`."""

    def templates(self, job: Json) -> Mapping[str, Json]:
        """Returns the job's own pod templates, not copies, by pod set."""
        return {pod_set.name: pod_set.template for pod_set in self.pod_sets(job)}

    def generated_labels(self, job: Json) -> Collection[str]:
        """Returns the template labels that the API server generated for this one object."""
        return ()

    def prepare(self, job: Json, added: Mapping[str, Sequence[Json]]) -> None:
        for name, template in self.templates(job).items():
            add(template.setdefault("metadata", {}), template["spec"], added[name])
            if self.keeps_child_jobs:
                child_jobs.record_applied(template)

    def is_prepared(self, job: Json) -> bool:
        return any(is_marked(each.get("metadata") or {}) for each in self.templates(job).values())

    def restore(self, job: Json, originals: Mapping[str, Json]) -> None:
        generated = self.generated_labels(job)
        for name, template in self.templates(job).items():
            original, metadata = originals.get(name, template), template.setdefault("metadata", {})
            kept = {key: value for key, value in labels_of(template).items() if key in generated}
            put(metadata, "labels", _without(labels_of(original) | kept, _ADDED_LABELS))
            put(metadata, "annotations", _without(annotations_of(original), _ADDED_ANNOTATIONS))
            for field in ("nodeSelector", "tolerations"):
                put(template["spec"], field, dig(original, "spec", field))
            remove_topology_gate(template["spec"])

    def normalize(self, job: Json) -> None:
        generated = self.generated_labels(job)
        for template in self.templates(job).values():
            labels = _without(labels_of(template), generated)
            put(template.setdefault("metadata", {}), "labels", labels)


def add(metadata: Json, pod_spec: Json, additions: Iterable[Json]) -> None:
    """Merges in each addition, which has the form of an admission check's `podSetUpdate`."""
    maps = (metadata, "labels"), (metadata, "annotations"), (pod_spec, "nodeSelector")
    for addition in additions:
        for parent, field in maps:
            put(parent, field, (parent.get(field) or {}) | (addition.get(field) or {}))
        for field in ("tolerations", "schedulingGates"):
            present = pod_spec.get(field) or []
            added = [item for item in addition.get(field) or () if item not in present]
            put(pod_spec, field, present + added)


def remove_topology_gate(pod_spec: Json) -> None:
    gates = pod_spec.get("schedulingGates") or ()
    put(pod_spec, "schedulingGates", [gate for gate in gates if gate != TOPOLOGY_GATE])


def is_marked(metadata: Json) -> bool:
    """True if a template or pod has been started by an admission, ours or Kueue's."""
    # Kueue adds the annotation only where topology-aware scheduling is on.
    labelled = dig(metadata, "labels", names.POD_SET_LABEL)
    return bool(labelled or dig(metadata, "annotations", names.WORKLOAD_ANNOTATION))


def canonical(node: Any, field: str = "") -> Any:
    """For comparing. A controller's writes and webhooks respell quantities and empty fields."""
    if field in ("requests", "limits") and isinstance(node, dict):
        return {name: _amount(amount) for name, amount in node.items()}
    if field in ("labels", "annotations", "nodeSelector"):
        return node  # an empty value counts here
    if field == "sizeLimit":
        return _amount(node)
    if isinstance(node, dict):
        fields = ((key, canonical(value, key)) for key, value in node.items())
        return {key: value for key, value in fields if value}
    return [canonical(item) for item in node] if isinstance(node, list) else node


def _amount(stated: object) -> str:
    try:
        return str(quantity.parse(stated))
    except ValueError:
        return str(stated)  # its schema will refuse it


def _without(entries: Mapping[str, str], keys: Collection[str]) -> dict[str, str]:
    return {key: value for key, value in entries.items() if key not in keys}


def _additions(
    assignment: Json, workload: Workload, flavors: Mapping[str, ResourceFlavorSpec]
) -> list[Json]:
    name, queue = assignment["name"], workload.spec.get("queueName", "")
    values = name, queue, workload.status["admission"]["clusterQueue"]
    marks: Json = {
        "labels": {
            k: v
            for k, v in zip(_ADDED_LABELS, values, strict=True)
            if len(v) <= names.MAX_LABEL_VALUE
        },
        "annotations": {names.WORKLOAD_ANNOTATION: workload.name},
    }
    from_checks = [
        update
        for check in workload.checks
        for update in check.get("podSetUpdates") or ()
        if update["name"] == name
    ]
    if workload.is_slice:
        marks["annotations"][names.SLICE_NAME_ANNOTATION] = workload.slice_name
        marks["schedulingGates"] = [{"name": names.ELASTIC_GATE}]
        from_checks = [each | {"nodeSelector": {}} for each in from_checks]  # added at the gate
    pinning = _pinning(assignment, workload, flavors)
    return [*flavors_of(assignment, flavors), *from_checks, marks, *pinning]


def _pinning(
    assignment: Json, workload: Workload, flavors: Mapping[str, ResourceFlavorSpec]
) -> list[Json]:
    """The gate holds each pod until it is given its domain."""
    # A pod set that starts empty has no domains until it grows.
    empty = workload.is_slice and not workload.sizes.get(assignment["name"])
    used = (assignment.get("flavors") or {}).values() if empty else ()
    may_get_some = any(flavors[name].topology_name for name in used if name in flavors)
    if not (may_get_some or assignment["name"] in workload.topology_assignments):
        return []
    asked = next(p for p in workload.pod_sets if p["name"] == assignment["name"])
    stated = {"required", "preferred", "unconstrained"} & set(asked.get("topologyRequest") or ())
    # Kueue tells the pods that it has placed by these annotations.
    implied = {} if stated else {names.UNCONSTRAINED_ANNOTATION: "true"}
    # The API server refuses a gated pod that names its node, and that node is its domain anyway.
    gates = [] if dig(asked, "template", "spec", "nodeName") else [TOPOLOGY_GATE]
    return [{"schedulingGates": gates, "annotations": implied}]


def flavors_of(assignment: Json, flavors: Mapping[str, ResourceFlavorSpec]) -> list[Json]:
    used = sorted(set((assignment.get("flavors") or {}).values()))
    return [_nodes_of(flavors[flavor]) for flavor in used if flavor in flavors]


def _nodes_of(flavor: ResourceFlavorSpec) -> Json:
    stated = flavor.model_dump(by_alias=True, exclude_none=True)
    return {"nodeSelector": flavor.node_labels, "tolerations": stated.get("tolerations")}
