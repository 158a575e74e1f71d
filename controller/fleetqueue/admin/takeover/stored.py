"""What Kueue has stored, and the CRDs that take it from Kueue's to ours without a loss."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import (
    Json,
    Resource,
    annotations_of,
    clone,
    dig,
    key_of,
    labels_of,
    with_metadata,
)
from fleetqueue.api.resources import CRD, WORKLOAD
from fleetqueue.api.versions import conversion, spelling

CATEGORY = "fleetqueue"
KEEP = {"helm.sh/resource-policy": "keep"}
_ENVELOPE = ("apiVersion", "kind", "metadata")
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
# Reports that Kueue itself stopped making with v1beta2.
_RETIRED_STATUS = ("pendingWorkloadsStatus", "flavors")
_GENERATED = "controller-gen.kubebuilder.io/version"
# cert-manager would go on putting Kueue's authority in the CRD.
_KUEUES_MARKS = (_GENERATED, "cert-manager.io/", "app.kubernetes.io/", "helm.sh/chart")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_ONE_FIXED_FIELD = {
    "manager": "fleetqueue-takeover",
    "operation": "Update",
    "apiVersion": CRD.api_version,
    "fieldsType": "FieldsV1",
    "fieldsV1": {"f:spec": {"f:group": {}}},
}


def is_ours(crd: Json) -> bool:
    categories = dig(crd, "spec", "names", "categories") or ()
    return CATEGORY in categories and _GENERATED not in annotations_of(crd)


def needs_migration(crd: Json) -> bool:
    return not is_ours(crd) and crd["status"]["storedVersions"] != [WORKLOAD.version]


def resource_of(crd: Json) -> Resource:
    """Return the CRD's kind, in the version that is stored."""
    spec = crd["spec"]
    api_version = f"{spec['group']}/{_stored_version(crd)['name']}"
    return Resource(api_version, spec["names"]["kind"], spec["names"]["plural"])


def schema_of(crd: Json) -> Json:
    schema: Json = _stored_version(crd)["schema"]["openAPIV3Schema"]
    return schema


def _stored_version(crd: Json) -> Json:
    return next(dict(version) for version in crd["spec"]["versions"] if version["storage"])


def opened(crd: Json, ours: Json) -> Json:
    """Change Kueue's CRD to show each object as it is stored, without Kueue's webhook.

    Objects then come in either shape, so only v1beta2 is served, and nothing is pruned."""
    newest = ours["spec"]["versions"][0] | {"schema": {"openAPIV3Schema": _ANYTHING}}
    newest.pop("selectableFields", None)
    older = [
        {"name": name, "served": False, "storage": False, "schema": newest["schema"]}
        for name in crd["status"]["storedVersions"]
        if name != newest["name"]
    ]
    spec = crd["spec"] | {"versions": [newest, *older], "conversion": {"strategy": "None"}}
    return crd | {"spec": spec}


def swapped(crd: Json, ours: Json) -> Json:
    """Replace Kueue's CRD with ours, and clear its field managers: see `unowned`."""

    def without_kueues(marks: dict[str, str]) -> dict[str, str]:
        return {k: v for k, v in marks.items() if not k.startswith((*_KUEUES_MARKS, _LAST_APPLIED))}

    labels, annotations = without_kueues(labels_of(crd)), without_kueues(annotations_of(crd))
    bare = with_metadata(crd, labels=labels, annotations=annotations | KEEP, managedFields=[{}])
    return bare | {"spec": ours["spec"]}


def unowned(crd: Json) -> Json:
    """Leave one harmless field manager, so that Helm or kubectl can apply without conflicts.

    With no field manager at all, the API server would make one up and give it every field.
    """
    return with_metadata(crd, managedFields=[_ONE_FIXED_FIELD])


def upgraded(obj: Json) -> Json:
    """Convert an object to v1beta2, whatever its fields and its apiVersion are now."""
    older = obj | {"apiVersion": f"{WORKLOAD.group}/v1beta1"}
    result = conversion.convert(older, WORKLOAD.api_version)
    for field in _RETIRED_STATUS:
        (result.get("status") or {}).pop(field, None)
    if not WORKLOAD.describes(result):
        return result
    return clone(spelling.both(spelling.current(result)))


def pruned(node: Any, schema: Json, path: str = "") -> Iterator[str]:
    """The fields that an API server with this schema would drop."""
    if isinstance(node, list):
        for item in node:
            yield from pruned(item, schema.get("items", {}), f"{path}[]")
    elif isinstance(node, dict) and "properties" in schema:
        for name, value in node.items():
            if name not in schema["properties"]:
                yield f"{path}.{name}"
            elif path or name not in _ENVELOPE:
                yield from pruned(value, schema["properties"][name], f"{path}.{name}")


def order_annotations(waiting: Iterable[Json]) -> dict[str, str]:
    """Keep the order of Workloads that were made in the same second. Kueue sorts them by UID."""
    seconds: dict[str, list[Json]] = defaultdict(list)
    for workload in waiting:
        seconds[workload["metadata"]["creationTimestamp"]].append(workload)
    return {
        # From the UID alone, so that a second run agrees with the first.
        key_of(workload): f"{second}/{int(workload['metadata']['uid'][:8], 16)}"
        for second, tied in seconds.items()
        for workload in tied
        if len(tied) > 1 and names.SUBMITTED_ANNOTATION not in annotations_of(workload)
    }


def is_pending(workload: Json) -> bool:
    return not any(
        conditions.is_true(workload, c) for c in (conditions.FINISHED, conditions.ADMITTED)
    )
