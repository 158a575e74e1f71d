"""Who submitted a job: the user whom the API server names in the request that queues it.

Whatever a manifest says is overwritten, and a later edit is undone. Neither is refused, so that an
exported manifest can be applied again. A CronJob's Jobs have their submitter from its template.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, clone, controller_of, dig, labels_of, put
from fleetqueue.api.resources import WORKLOAD

Handler = Callable[..., Awaitable[None]]
IsQueued = Callable[[Json], bool]

# The second names a Workload's attempts, so with another's value they would not be charged.
KEPT = (names.SUBMITTER_ANNOTATION, names.FIRST_SLICE_UID_ANNOTATION)
# A Workload that passed for another's growth would be charged only for the difference.
SLICE_LINKS = (names.SLICE_NAME_ANNOTATION, names.REPLACEMENT_ANNOTATION)
# The second, if kube-controller-manager runs without --use-service-account-credentials.
CRON_JOB_CONTROLLER = (
    "system:serviceaccount:kube-system:cronjob-controller",
    "system:kube-controller-manager",
)


def has_queue_label(obj: Json) -> bool:
    return names.QUEUE_LABEL in labels_of(obj)


def is_marked_job(obj: Json) -> bool:
    """As the webhooks select jobs. They see a Pod only if it has the label."""
    prebuilt = names.PREBUILT_WORKLOAD in labels_of(obj) | annotations_of(obj)
    return has_queue_label(obj) or (prebuilt and obj["kind"] != "Pod")


def always(_: Json) -> bool:
    return True


def stamped(old: Json | None, new: Json, user: str | None, is_queued: IsQueued) -> Json:
    """Returns the metadata to store."""
    metadata = dict(new["metadata"])
    edits_workload = old is not None and WORKLOAD.describes(new)
    if old is None and user in CRON_JOB_CONTROLLER and dig(controller_of(new), "kind") == "CronJob":
        user = annotations_of(new).get(names.SUBMITTER_ANNOTATION, user)
    if is_queued(new):
        known = annotations_of(old) if old and is_queued(old) else {KEPT[0]: user}
        annotations = dict(annotations_of(new))
        for key in (*KEPT, *SLICE_LINKS) if edits_workload else KEPT:
            put(annotations, key, known.get(key))
        put(metadata, "annotations", annotations)
    if old and edits_workload and names.ORIGIN_LABEL not in labels_of(old):
        # It would pass for a manager's copy, which is not charged here.
        put(
            metadata, "labels", {k: v for k, v in labels_of(new).items() if k != names.ORIGIN_LABEL}
        )
    return metadata


def stamping(is_queued: IsQueued, handler: Handler | None = None) -> Handler:
    """A mutating handler that stamps what `handler` has made of the object."""

    async def stamp(**review: Any) -> None:
        if handler:
            await handler(**review)
        old = dict(review["old"]) if review["old"] else None
        user = dig(review, "userinfo", "username")
        review["patch"].fns.append(
            lambda body: body.update(metadata=stamped(old, body, user, is_queued))
        )

    return stamp


def stamped_template(old: Json | None, new: Json, user: str | None) -> Json:
    """A CronJob's template to store. It names the last user who changed what its Jobs are."""
    if old and _submitted_by(None, old) == _submitted_by(None, new):
        return old
    return _submitted_by(user, new)


def _submitted_by(user: str | None, template: Json) -> Json:
    template = clone(template)
    metadata = template["metadata"] = template.get("metadata") or {}
    annotations = annotations_of(template)
    put(annotations, names.SUBMITTER_ANNOTATION, user)
    put(metadata, "annotations", annotations)
    return template


async def stamp_cron_job(**review: Any) -> None:
    old, new = (dig(dict(review[state] or {}), "spec", "jobTemplate") for state in ("old", "body"))
    template = stamped_template(old, new, dig(review, "userinfo", "username"))
    review["patch"].fns.append(lambda body: body["spec"].update(jobTemplate=template))
