"""What someone who may edit Workloads, but not create them, must leave as the operator wrote it.

Such a user holds and releases jobs. A Workload's size and rank come from its job.
"""

from collections.abc import Iterator

from fleetqueue.api import names
from fleetqueue.workload.model import Workload

SPEC = ("podSets", "priority", "priorityClassRef", "priorityClassName", "priorityClassSource")
LABELS = (names.JOB_UID_LABEL, names.ORIGIN_LABEL)
_OF_KUEUE = (
    names.ELASTIC_ANNOTATION,
    names.SLICE_NAME_ANNOTATION,
    names.REPLACEMENT_ANNOTATION,
    names.GROUP_WORKLOAD_ANNOTATION,
)
# Users may put these on a job. All our others are guarded, also those that have yet to be added.
_SET_BY_USERS = (
    *names.SELECTOR_ANNOTATIONS,
    names.AFTER_ANNOTATION,
    names.FLAVOR_ANNOTATION,
    names.ON_WORKER_LOST_ANNOTATION,
)


def fault(old: Workload, new: Workload) -> str | None:
    field = next(_changed(old, new), None)
    return field and f"{field}: only those who may create Workloads may change it; edit the job"


def _changed(old: Workload, new: Workload) -> Iterator[str]:
    yield from (f"spec.{field}" for field in SPEC if old.spec.get(field) != new.spec.get(field))
    for key in LABELS:
        if old.labels.get(key) != new.labels.get(key):
            yield f"metadata.labels[{key}]"
    for key in sorted({*old.annotations, *new.annotations}.difference(_SET_BY_USERS)):
        is_guarded = key.startswith("fleetqueue.io/") or key in _OF_KUEUE
        if is_guarded and old.annotations.get(key) != new.annotations.get(key):
            yield f"metadata.annotations[{key}]"
    # The garbage collector removes owners.
    if {owner["uid"] for owner in new.owners} - {owner["uid"] for owner in old.owners}:
        yield "metadata.ownerReferences"
