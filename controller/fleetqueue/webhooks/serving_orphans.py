"""A StatefulSet or LeaderWorkerSet that is created over the pods of `delete --cascade=orphan`.

It adopts those pods, so it must have their Workloads too, or it would need a second quota. The
Workloads' names come from a UID, so the new object is given that of the first.
"""

from collections.abc import Sequence

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, with_metadata
from fleetqueue.integrations.pods import pod_info
from fleetqueue.integrations.pods import serving as groups
from fleetqueue.integrations.serving import WithGroups
from fleetqueue.integrations.templates import canonical
from fleetqueue.webhooks import serving_revisions
from fleetqueue.workload.model import Workload


def is_orphan(workload: Workload) -> bool:
    return workload.may_run and not workload.owners and names.JOB_UID_LABEL in workload.labels


def fault(kind: WithGroups, obj: Json, orphans: Sequence[Workload]) -> str | None:
    """`orphans` are named for an object of this kind and name."""
    for orphan in orphans:
        _, number = kind.named_by(orphan.name) or ("", 0)
        job = groups.without_pods(kind, obj, number)
        asked = [(p.name, p.size, _shape(p.template)) for p in job.pod_sets]
        charged = [(p["name"], p["count"], _shape(p["template"])) for p in orphan.pod_sets]
        if (job.queue_name, asked) != (orphan.spec.get("queueName"), charged):
            return (
                f'spec: it would adopt the pods of Workload "{orphan.name}", which have quota in '
                "another queue, size or placement; create it as it was, or delete those pods first"
            )
    return None


def adopting(kind: WithGroups, obj: Json, orphans: Sequence[Workload]) -> Json:
    """Returns a new object as it should be stored."""
    if not orphans:
        return with_first_uid(obj, None)  # an exported manifest may have one
    first = orphans[0]
    stamp = annotations_of(first.pod_sets[0]["template"]).get(names.SHAPE_ANNOTATION)
    uid = first.annotations.get(names.FIRST_UID_ANNOTATION, first.labels[names.JOB_UID_LABEL])
    return with_first_uid(serving_revisions.with_stamp(kind, obj, stamp), uid)


def with_first_uid(obj: Json, uid: str | None) -> Json:
    if annotations_of(obj).get(names.FIRST_UID_ANNOTATION) == uid:
        return obj
    wanted = annotations_of(obj) | {names.FIRST_UID_ANNOTATION: uid}
    return with_metadata(obj, annotations={k: v for k, v in wanted.items() if v is not None})


def _shape(template: Json) -> str:
    return pod_info.role_hash(canonical(template))
