"""What the webhooks change in a Deployment, StatefulSet or LeaderWorkerSet, and what they refuse.

Any change to a pod template replaces the pods. So one that already runs outside its queue is marked
only in an edit that replaces its pods anyway, or when it has none. A Deployment can also be given a
queue while none of its pods is ready.
"""

from collections.abc import Sequence

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, clone, dig, labels_of, put
from fleetqueue.integrations import serving
from fleetqueue.integrations.pods import pod_info
from fleetqueue.integrations.pods import serving as groups
from fleetqueue.integrations.serving import ServingKind, WithGroups
from fleetqueue.integrations.templates import canonical
from fleetqueue.webhooks import admission_gates, submission
from fleetqueue.workload.model import Workload

INHERITED = {
    "labels": (names.QUEUE_LABEL, names.PRIORITY_CLASS_LABEL, names.MAX_EXECUTION_LABEL),
    "annotations": (
        *names.SELECTOR_ANNOTATIONS,
        names.ON_WORKER_LOST_ANNOTATION,
        names.GATED_BY_ANNOTATION,
        names.AFTER_ANNOTATION,
        names.FLAVOR_ANNOTATION,
    ),
}
"""What the pods of a Deployment get from it, since each of them is a job."""

# Kueue adds these too, and taking them away would replace the pods.
_OF_KUEUE = {
    "labels": (names.MANAGED_LABEL,),
    "annotations": (names.SERVING_GROUP_ANNOTATION, names.POD_INDEX_OFFSET_ANNOTATION),
}
_QUEUE = f"metadata.labels[{names.QUEUE_LABEL}]"
_AT_ZERO = "scale it to zero first"


def queue_of(obj: Json) -> str:
    return labels_of(obj).get(names.QUEUE_LABEL, "")


def form_fault(kind: ServingKind, obj: Json) -> str | None:
    """A mutating webhook sees a custom resource before its schema has been checked."""
    try:
        job = groups.without_pods(kind, obj)
        many = isinstance(kind, WithGroups) and kind.groups(obj) > serving.MAX_GROUPS
        kind.is_marked(obj)
    except (TypeError, AttributeError, LookupError, ValueError):
        return submission.malformed(kind.resource.kind)
    if many:
        return f"spec.replicas: a queued {obj['kind']} can have at most {serving.MAX_GROUPS}"
    return submission.job_fault(job)


def marked(kind: ServingKind, old: Json | None, new: Json) -> tuple[Json, str | None]:
    """Returns the object as it should be stored, and a warning."""
    result, was_marked = clone(new), old is not None and kind.is_marked(old)
    if not queue_of(new):
        return _without_marks(kind, new, old) if old and was_marked else new, None
    if old and not was_marked and _has_pods(old) and not _may_join(kind, old, new):
        if all(map(queue_of, _templates(kind, old))):
            return new, None  # they are queued as plain Pods
        remedy = "restart it" if _is_per_pod(kind) else "scale it to zero and apply it again"
        return new, f"its pods started outside the queue, and take NO quota; to queue it, {remedy}"
    same_pods = old and _templates_match(kind, old, new)
    if old and was_marked and _marks(kind, old) == _marks(kind, new) and same_pods:
        for template, earlier in zip(_templates(kind, result), _templates(kind, old), strict=True):
            template["metadata"] = earlier["metadata"]
        return result, None
    for template in _templates(kind, result):
        metadata = template["metadata"] = template.get("metadata") or {}
        for field, wanted in _marks(kind, new).items():
            stale = _marks(kind, old)[field] if old and was_marked else {}
            kept = {k: v for k, v in (metadata.get(field) or {}).items() if k not in stale}
            put(metadata, field, kept | wanted)
    restarts = old and same_pods and _has_pods(old)
    return result, "its pods are replaced, because they inherit this change" if restarts else None


def update_fault(
    kind: ServingKind, old: Json, new: Json, workloads: Sequence[Workload]
) -> str | None:
    """`workloads` are those of its groups."""
    if not (queue_of(old) and kind.is_marked(old)):
        joins = queue_of(new) and not queue_of(old) and _has_pods(old)
        if joins and not _may_join(kind, old, new):
            return f"{_QUEUE}: the pods that it has would take no quota; {_AT_ZERO}"
        return None
    if not queue_of(new):
        return (
            f"{_QUEUE}: cannot be removed while it has pods; {_AT_ZERO}" if _has_pods(old) else None
        )
    runs = dig(old, "status", "readyReplicas") or any(each.is_reserved for each in workloads)
    if runs and queue_of(old) != queue_of(new):
        return f"{_QUEUE}: cannot change while it runs; {_AT_ZERO}"
    if fault := admission_gates.update_fault(old, new):
        return fault
    return (
        None
        if _is_per_pod(kind) or not _has_pods(old)
        else _resize_fault(kind, old, new, workloads)
    )


def _resize_fault(
    kind: ServingKind, old: Json, new: Json, workloads: Sequence[Workload]
) -> str | None:
    before, after = (shapes(kind, each) for each in (old, new))
    for path in before | after:
        if before.get(path) != after.get(path):
            return (
                f"{path}: the resources and placement of queued pods cannot change in a rollout; "
                + _AT_ZERO
            )
    if isinstance(kind, serving.StatefulSet):
        return scale_fault(old, serving.replicas(new), workloads)
    if len({each["spec"]["leaderWorkerTemplate"].get("size", 1) for each in (old, new)}) > 1:
        return f"spec.leaderWorkerTemplate.size: cannot change while it has pods; {_AT_ZERO}"
    return None


def scale_fault(stateful_set: Json, replicas: int, workloads: Sequence[Workload]) -> str | None:
    reserved = [sum(each.sizes.values()) for each in workloads if each.is_reserved]
    harmless = (0, serving.replicas(stateful_set), *reserved)
    if not reserved or replicas in harmless or not _has_pods(stateful_set):
        return None
    return (
        f"spec.replicas: it has quota for {reserved[0]} pods, which were admitted together; "
        "scale it to zero first, or change it while `fleetqueue hold` stops it"
    )


def _is_per_pod(kind: ServingKind) -> bool:
    return not isinstance(kind, WithGroups)


def _has_pods(obj: Json) -> bool:
    return bool(serving.replicas(obj) or dig(obj, "status", "replicas"))


def _may_join(kind: ServingKind, old: Json, new: Json) -> bool:
    """A group would wait for the nodes that its own old pods hold, and replace them one by one."""
    is_idle = not (queue_of(old) or dig(old, "status", "readyReplicas"))
    return _is_per_pod(kind) and (is_idle or kind.templates(old) != kind.templates(new))


def _marks(kind: ServingKind, obj: Json) -> dict[str, dict[str, str]]:
    inherited = {
        field: {k: v for k, v in (obj["metadata"].get(field) or {}).items() if k in keys}
        if _is_per_pod(kind)
        else {}
        for field, keys in INHERITED.items()
    }
    inherited["annotations"][names.PARENT_ANNOTATION] = kind.framework
    return inherited


def _templates(kind: ServingKind, obj: Json) -> list[Json]:
    return list(kind.templates(obj).values())


def _templates_match(kind: ServingKind, old: Json, new: Json) -> bool:
    """True if they differ at most in marks that the edit leaves out, as `kubectl replace` does."""
    before, after = (
        canonical(_templates(kind, _without_marks(kind, each, old))) for each in (old, new)
    )
    return before == after and all(
        (dig(now, "metadata", field) or {}).items() <= (dig(was, "metadata", field) or {}).items()
        for was, now in zip(_templates(kind, old), _templates(kind, new), strict=True)
        for field in INHERITED
    )


def _without_marks(kind: ServingKind, obj: Json, old: Json) -> Json:
    result = clone(obj)
    # What a Deployment has only on its template is its user's, and has an effect there.
    inherited = _marks(kind, old) if _is_per_pod(kind) else INHERITED
    for template in _templates(kind, result):
        metadata = template["metadata"] = template.get("metadata") or {}
        for field, keys in inherited.items():
            marks = {*keys, *_OF_KUEUE[field], names.PARENT_ANNOTATION, names.SHAPE_ANNOTATION}
            put(
                metadata,
                field,
                {k: v for k, v in (metadata.get(field) or {}).items() if k not in marks},
            )
    return result


def shapes(kind: ServingKind, obj: Json) -> dict[str, object]:
    return {
        path: (
            pod_info.role_hash(canonical(template)),
            {
                k: v
                for k, v in annotations_of(template).items()
                if k.startswith(names.TOPOLOGY_PREFIX)
            },
        )
        for path, template in kind.templates(obj).items()
    }
