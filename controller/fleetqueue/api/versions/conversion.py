"""The kinds whose fields differ between versions. v1alpha1 has the fields of v1beta1."""

from collections.abc import Callable
from typing import NamedTuple

from fleetqueue.api.objects import Json, Resource, annotations_of, clone, dig, put
from fleetqueue.api.resources import CLUSTER_QUEUE, LOCAL_QUEUE, MULTIKUEUE_CLUSTER

PATH = "/convert"
SPELLED_ANNOTATION = "fleetqueue.io/v1beta1-spelling"
"""On a ClusterQueue: which of its fields were written in a form that only v1beta1 has. They read
back in that form, so that `kubectl apply` and GitOps tools see no drift."""

_STOP = "MayStopSearch"
_OLD_WORDS_FOR_STOP = {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"}


class Conversion(NamedTuple):
    """Each function edits its argument. `upgrade` leaves what is already v1beta2 as it is."""

    upgrade: Callable[[Json], None]
    downgrade: Callable[[Json], None]
    downgrade_schema: Callable[[Json], None]


def convert(obj: Json, api_version: str) -> Json:
    resource = next((resource for resource in CONVERTED if resource.describes(obj)), None)
    result = clone(obj) | {"apiVersion": api_version}
    if resource and obj["apiVersion"] != api_version:
        if api_version == resource.api_version:
            CONVERTED[resource].upgrade(result)
        elif obj["apiVersion"] == resource.api_version:
            CONVERTED[resource].downgrade(result)
    return result


def _rename(parent: Json | None, old: str, new: str) -> None:
    if parent and old in parent:
        parent[new] = parent.pop(old)


def _upgrade_cluster_queue(obj: Json) -> None:
    spec, spelled = obj.get("spec") or {}, []
    _rename(spec, "cohort", "cohortName")
    # As in Kueue, the plain list replaces a strategy.
    if checks := spec.pop("admissionChecks", None):
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": name} for name in checks]}
        spelled.append("admissionChecks")
    for field, word in _OLD_WORDS_FOR_STOP.items():
        if dig(spec, "flavorFungibility", field) == word:
            spec["flavorFungibility"][field] = _STOP
            spelled.append(field)
    if spelled:
        obj["metadata"].setdefault("annotations", {})[SPELLED_ANNOTATION] = ",".join(spelled)


def _downgrade_cluster_queue(obj: Json) -> None:
    spec, annotations = obj.get("spec") or {}, annotations_of(obj)
    spelled = annotations.pop(SPELLED_ANNOTATION, "").split(",")
    put(obj["metadata"], "annotations", annotations)
    _rename(spec, "cohortName", "cohort")
    rules = dig(spec, "admissionChecksStrategy", "admissionChecks")
    if "admissionChecks" in spelled and rules and all(rule.keys() == {"name"} for rule in rules):
        spec["admissionChecks"] = [rule["name"] for rule in rules]
        del spec["admissionChecksStrategy"]
    for field, word in _OLD_WORDS_FOR_STOP.items():
        if field in spelled and dig(spec, "flavorFungibility", field) == _STOP:
            spec["flavorFungibility"][field] = word


def _downgrade_cluster_queue_schema(schema: Json) -> None:
    spec = schema["properties"]["spec"]["properties"]
    _rename(spec, "cohortName", "cohort")
    rules = spec["admissionChecksStrategy"]["properties"]["admissionChecks"]
    spec["admissionChecks"] = {
        "description": "AdmissionChecks for every flavor. They replace admissionChecksStrategy.",
        "type": "array",
        "items": clone(rules["items"]["properties"]["name"]),
        "maxItems": rules["maxItems"],
        "x-kubernetes-list-type": "set",
    }
    for field, word in _OLD_WORDS_FOR_STOP.items():
        spec["flavorFungibility"]["properties"][field]["enum"].append(word)


def _upgrade_cluster(obj: Json) -> None:
    if "spec" in obj and "clusterSource" not in obj["spec"]:
        obj["spec"] = {"clusterSource": obj["spec"]}


def _downgrade_cluster(obj: Json) -> None:
    if "spec" in obj:
        obj["spec"] = obj["spec"].get("clusterSource", {})


def _downgrade_cluster_schema(schema: Json) -> None:
    schema["properties"]["spec"] = schema["properties"]["spec"]["properties"]["clusterSource"]


CONVERTED: dict[Resource, Conversion] = {
    CLUSTER_QUEUE: Conversion(
        _upgrade_cluster_queue, _downgrade_cluster_queue, _downgrade_cluster_queue_schema
    ),
    LOCAL_QUEUE: Conversion(
        lambda obj: _rename(obj.get("status"), "flavorUsage", "flavorsUsage"),
        lambda obj: _rename(obj.get("status"), "flavorsUsage", "flavorUsage"),
        lambda schema: _rename(
            schema["properties"]["status"]["properties"], "flavorsUsage", "flavorUsage"
        ),
    ),
    MULTIKUEUE_CLUSTER: Conversion(_upgrade_cluster, _downgrade_cluster, _downgrade_cluster_schema),
}
