"""Adding labels, annotations, node selectors and tolerations to a template, and undoing it."""

from collections.abc import Collection, Iterable

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, dig, labels_of, put
from fleetqueue.integrations.child_jobs import APPLIED_ANNOTATION

ADDED_LABELS = (names.POD_SET_LABEL, names.LOCAL_QUEUE_LABEL, names.CLUSTER_QUEUE_LABEL)
_ADDED_ANNOTATIONS = (names.WORKLOAD_ANNOTATION, APPLIED_ANNOTATION)


def add_to_template(template: Json, additions: Iterable[Json]) -> None:
    add(template.setdefault("metadata", {}), template["spec"], additions)


def add(metadata: Json, pod: Json, additions: Iterable[Json]) -> None:
    maps = (metadata, "labels"), (metadata, "annotations"), (pod, "nodeSelector")
    for addition in additions:
        for parent, field in maps:
            put(parent, field, (parent.get(field) or {}) | (addition.get(field) or {}))
        present = pod.get("tolerations") or []
        added = [t for t in addition.get("tolerations") or () if t not in present]
        put(pod, "tolerations", present + added)


def is_marked(metadata: Json) -> bool:
    """Kueue adds the annotation only where topology-aware scheduling is on."""
    labelled = dig(metadata, "labels", names.POD_SET_LABEL)
    return bool(labelled or dig(metadata, "annotations", names.WORKLOAD_ANNOTATION))


def take_out(template: Json, original: Json, generated_labels: Collection[str]) -> None:
    generated = {k: v for k, v in labels_of(template).items() if k in generated_labels}
    labels, annotations = labels_of(original) | generated, annotations_of(original)
    metadata = template.setdefault("metadata", {})
    put(metadata, "labels", {k: v for k, v in labels.items() if k not in ADDED_LABELS})
    put(
        metadata,
        "annotations",
        {k: v for k, v in annotations.items() if k not in _ADDED_ANNOTATIONS},
    )
    for field in ("nodeSelector", "tolerations"):
        put(template["spec"], field, dig(original, "spec", field))
