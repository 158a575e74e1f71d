"""Keeps a StatefulSet or LeaderWorkerSet from making pods other than those that it is charged for.

Below its `partition`, it makes pods from the template of its last complete rollout, which may be
larger than today's. So a template whose shape changes is stamped, and a pod must bear that stamp.
"""

import hashlib

import orjson

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, clone, dig, put
from fleetqueue.integrations import serving
from fleetqueue.integrations.serving import WithGroups
from fleetqueue.webhooks.serving import shapes

_REMEDY = "set it to 0 until the rollout is complete"


def stamped(kind: WithGroups, old: Json, new: Json) -> Json:
    """Any other edit keeps the stamp, since a new one would replace the pods."""
    is_reshaped = _shape(kind, old) != _shape(kind, new)
    return with_stamp(kind, new, _shape(kind, new) if is_reshaped else _stamp_of(kind, old))


def with_stamp(kind: WithGroups, obj: Json, stamp: str | None) -> Json:
    result = clone(obj)
    for template in kind.templates(result).values():
        wanted = annotations_of(template) | {names.SHAPE_ANNOTATION: stamp}
        kept = {key: value for key, value in wanted.items() if value is not None}
        put(template["metadata"], "annotations", kept)
    return result


def edit_fault(kind: WithGroups, old: Json, new: Json) -> str | None:
    """For an object that is to be stored as marked."""
    if not (dig(new, *kind.partition) and serving.replicas(new)):
        return None
    if kind.is_marked(old) and _shape(kind, old) == _shape(kind, new):
        return None
    path = ".".join(kind.partition)
    return f"{path}: the pods below it would keep a template that is not charged; {_REMEDY}"


def pod_fault(kind: WithGroups, parent: Json, pod: Json) -> str | None:
    if annotations_of(pod).get(names.SHAPE_ANNOTATION) == _stamp_of(kind, parent):
        return None
    return (
        "it is of an earlier revision, with other resources or placement than are charged. "
        f"If its {parent['kind']} has a {'.'.join(kind.partition)}, {_REMEDY}"
    )


def _stamp_of(kind: WithGroups, obj: Json) -> str | None:
    return annotations_of(next(iter(kind.templates(obj).values()))).get(names.SHAPE_ANNOTATION)


def _shape(kind: WithGroups, obj: Json) -> str:
    parts = shapes(kind, obj), dig(obj, "spec", "leaderWorkerTemplate", "size") or 1
    return hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()[:8]
