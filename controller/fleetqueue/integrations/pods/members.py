"""Reading one Pod."""

import hashlib

import orjson

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, dig, finalizers_of, is_deleting, labels_of

GATE = {"name": names.POD_GATE}
ENDED = ("Succeeded", "Failed")

_ROLE_FIELDS = (
    *("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "priority"),
    *("runtimeClassName", "overhead", "resources", "resourceClaims"),
)


def name_of(pod: Json) -> str:
    return str(pod["metadata"].get("name", ""))


def group_of(pod: Json) -> str | None:
    return annotations_of(pod).get(names.POD_GROUP) or labels_of(pod).get(names.POD_GROUP)


def group_size(pod: Json) -> int:
    """1 outside a group, and 0 if it is not a number."""
    text = annotations_of(pod).get(names.POD_GROUP_SIZE_ANNOTATION, "") if group_of(pod) else "1"
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def role_of(pod: Json) -> str:
    """The name of its pod set."""
    if not group_of(pod):
        return "main"
    return annotations_of(pod).get(names.ROLE_ANNOTATION) or role_hash(pod)


def role_hash(pod: Json) -> str:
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


def age(pod: Json) -> tuple[str, str]:
    return pod["metadata"].get("creationTimestamp") or "", name_of(pod)


def phase_of(pod: Json) -> str:
    return dig(pod, "status", "phase") or "Pending"


def has_ended(pod: Json) -> bool:
    return phase_of(pod) in ENDED


def is_gated(pod: Json) -> bool:
    return GATE in (pod["spec"].get("schedulingGates") or ())


def is_pinned(pod: Json) -> bool:
    """Our finalizer keeps it, so that its result is not lost."""
    return names.POD_FINALIZER in finalizers_of(pod)


def is_at_work(pod: Json) -> bool:
    """It has been let go to a node, and has not ended. It may be terminating."""
    return not is_gated(pod) and not has_ended(pod)


def counts(pod: Json) -> bool:
    """Whether it fills a place in its group. One that was stopped may exit with 0 too."""
    if is_deleting(pod):
        return phase_of(pod) == "Succeeded" and is_pinned(pod)
    return phase_of(pod) != "Failed"
