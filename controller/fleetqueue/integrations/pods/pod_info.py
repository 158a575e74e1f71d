"""Reads the group, role and state of one Pod."""

import hashlib

import orjson

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import Json, annotations_of, dig, finalizers_of, is_deleting, labels_of

GATE = {"name": names.POD_GATE}
ENDED = ("Succeeded", "Failed")
TERMINATION_TARGET = "TerminationTarget"
EVICTED_DUE_TO = "WorkloadEvictedDueTo"

_ROLE_FIELDS = (
    *("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "priority"),
    *("runtimeClassName", "overhead", "resources", "resourceClaims"),
)


def name_of(pod: Json) -> str:
    return str(pod["metadata"].get("name", ""))


def group_of(pod: Json) -> str | None:
    return annotations_of(pod).get(names.POD_GROUP) or labels_of(pod).get(names.POD_GROUP)


def group_size(pod: Json) -> int:
    """Returns 1 outside a group, and 0 if the annotation is not a number."""
    text = annotations_of(pod).get(names.POD_GROUP_SIZE_ANNOTATION, "") if group_of(pod) else "1"
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def role_of(pod: Json) -> str:
    """Returns the name of the pod's pod set."""
    if not group_of(pod):
        return "main"
    return annotations_of(pod).get(names.ROLE_ANNOTATION) or _role_name(pod["spec"])


def _role_name(spec: Json) -> str:
    """The one that Kueue gives, so that a pod can replace one from before a take-over."""
    shape = {field: spec.get(field) for field in _ROLE_FIELDS if field != "resources"}
    for field in ("containers", "initContainers"):
        shape[field] = [
            {"ports": c.get("ports"), "resources": {"requests": _requests(c)}}
            for c in spec.get(field) or ()
        ] or None
    if "resources" in spec:
        shape["resources"] = dig(spec, "resources", "requests")
    # Below the top, the fields stay in the API server's order.
    return hashlib.sha256(orjson.dumps({"spec": dict(sorted(shape.items()))})).hexdigest()[:8]


def _requests(container: Json) -> Json | None:
    """A limit stands for a missing request, as it will once the API server has stored the pod."""
    limits, requests = (dig(container, "resources", each) or {} for each in ("limits", "requests"))
    return dict(sorted((limits | requests).items())) or None


def role_hash(pod: Json) -> str:
    """The same for pods that need the same, whatever the order of their fields."""
    spec = pod["spec"]
    shape = {field: spec.get(field) for field in _ROLE_FIELDS} | {
        field: [(c.get("resources"), c.get("restartPolicy")) for c in spec.get(field) or ()]
        for field in ("containers", "initContainers")
    }
    return hashlib.sha256(orjson.dumps(shape, option=orjson.OPT_SORT_KEYS)).hexdigest()[:8]


def template_of(pod: Json) -> Json:
    asked = {k: v for k, v in annotations_of(pod).items() if k.startswith(names.TOPOLOGY_PREFIX)}
    spec = {field: value for field, value in pod["spec"].items() if field != "schedulingGates"}
    return {"metadata": {"annotations": asked} if asked else {}, "spec": spec}


def short_uid(pod: Json) -> str:
    """Enough to tell the pods of a group apart, in an annotation that may list thousands."""
    return str(pod["metadata"]["uid"][-10:])


def age(pod: Json) -> tuple[str, str]:
    return pod["metadata"].get("creationTimestamp") or "", name_of(pod)


def phase_of(pod: Json) -> str:
    return dig(pod, "status", "phase") or "Pending"


def has_ended(pod: Json) -> bool:
    return phase_of(pod) in ENDED


def is_gated(pod: Json) -> bool:
    return GATE in (pod["spec"].get("schedulingGates") or ())


def has_finalizer(pod: Json) -> bool:
    """True while our finalizer keeps the pod, so that its result is not lost."""
    return names.POD_FINALIZER in finalizers_of(pod)


def may_be_running(pod: Json) -> bool:
    """True if the pod has been ungated and has not ended. It may be terminating."""
    never_will = is_deleting(pod) and not pod["spec"].get("nodeName")
    return not (is_gated(pod) or has_ended(pod) or never_will)


def is_serving(pod: Json) -> bool:
    return annotations_of(pod).get(names.SERVING_GROUP_ANNOTATION) == "true"


def is_fast_admitted(pod: Json) -> bool:
    """True if its group's size is taken from its annotation, and not from the pods that exist."""
    return annotations_of(pod).get(names.FAST_ADMISSION_ANNOTATION) == "true"


def is_in_parents_group(pod: Json) -> bool:
    """True for a pod of a StatefulSet or LeaderWorkerSet, on the cluster that has that parent."""
    return is_serving(pod) and names.PARENT_ANNOTATION in annotations_of(pod)


def is_marked_for_eviction(pod: Json) -> bool:
    return conditions.find(pod, TERMINATION_TARGET) is not None


def was_evicted(pod: Json) -> bool:
    return is_deleting(pod) and is_marked_for_eviction(pod)


def counts_toward_group(pod: Json) -> bool:
    """True if the pod needs no replacement. A pod that we stopped does, even if it exits with 0."""
    if is_deleting(pod):
        is_done = phase_of(pod) == "Succeeded" and not is_marked_for_eviction(pod)
        return is_done and has_finalizer(pod) and not is_serving(pod)
    return phase_of(pod) != "Failed"
