"""What admission adds to a job's pod templates, and taking it out again."""

from fleetqueue.api import names
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.objects import Json, annotations_of, dig, labels_of, put
from fleetqueue.policy import workloads
from fleetqueue.policy.catalog import Catalog
from fleetqueue.policy.job import Job

_ADDED_LABELS = (names.POD_SET_LABEL, names.LOCAL_QUEUE_LABEL, names.CLUSTER_QUEUE_LABEL)
_MAX_LABEL = 63


def started(job: Job, workload: Json, catalog: Catalog) -> Job:
    """Unsuspended, and tied to the nodes of its flavors."""
    result = job.with_run_policy(suspend=False)
    if job.delegated or job.prepared:
        return result  # a delegated job makes no pods here; its worker adds its own flavors
    admission = workload["status"]["admission"]
    for pod_set, assignment in zip(
        sorted(result.pod_sets, key=lambda pod_set: pod_set.name),
        sorted(admission["podSetAssignments"], key=lambda assignment: assignment["name"]),
        strict=True,
    ):
        values = pod_set.name, workload["spec"].get("queueName", ""), admission["clusterQueue"]
        marks = {
            "labels": {
                k: v for k, v in zip(_ADDED_LABELS, values, strict=True) if len(v) <= _MAX_LABEL
            },
            "annotations": {names.WORKLOAD_ANNOTATION: workload["metadata"]["name"]},
        }
        flavors = [
            _nodes_of(catalog.flavors[name])
            for name in sorted(set((assignment.get("flavors") or {}).values()))
            if name in catalog.flavors
        ]
        from_checks = [
            update
            for check in workloads.checks_of(workload)
            for update in check.get("podSetUpdates") or ()
            if update["name"] == pod_set.name
        ]
        for addition in (*flavors, *from_checks, marks):
            _add(pod_set.template, addition)
    return result


def restored(job: Job, workload: Json | None) -> Job:
    """With the templates that the user wrote, as far as the Workload still tells."""
    result = job.copy()
    originals = {p["name"]: p["template"] for p in dig(workload, "spec", "podSets") or ()}
    generated = job.kind.generated_labels(job.obj)
    for name, _, template in result.pod_sets:
        original = originals.get(name, template)
        labels = labels_of(original) | {
            key: value for key, value in labels_of(template).items() if key in generated
        }
        annotations = annotations_of(original)
        metadata = template.setdefault("metadata", {})
        put(metadata, "labels", {k: v for k, v in labels.items() if k not in _ADDED_LABELS})
        put(
            metadata,
            "annotations",
            {k: v for k, v in annotations.items() if k != names.WORKLOAD_ANNOTATION},
        )
        for field in ("nodeSelector", "tolerations"):
            put(template["spec"], field, dig(original, "spec", field))
    return result


def _nodes_of(flavor: ResourceFlavorSpec) -> Json:
    stated = flavor.model_dump(by_alias=True, exclude_none=True)
    return {"nodeSelector": flavor.node_labels, "tolerations": stated.get("tolerations")}


def _add(template: Json, addition: Json) -> None:
    metadata, pod = template.setdefault("metadata", {}), template["spec"]
    for parent, field in ((metadata, "labels"), (metadata, "annotations"), (pod, "nodeSelector")):
        put(parent, field, (parent.get(field) or {}) | (addition.get(field) or {}))
    present = pod.get("tolerations") or []
    added = [t for t in addition.get("tolerations") or () if t not in present]
    put(pod, "tolerations", present + added)
