"""Ties a remote job to one copy of its Workload, so that a create that lands late starts nothing.

A create has no precondition, and its sender may be frozen, or the request held up, for any time.
But a copy serves one run and is then deleted, and its UID never comes back.
"""

from fleetqueue.api import names
from fleetqueue.api.conditions import ADMITTED
from fleetqueue.api.objects import (
    Json,
    annotations_of,
    controller_of,
    labels_of,
    with_metadata,
)
from fleetqueue.integrations.job import Job
from fleetqueue.workload.model import AnyWorkload, Workload, WorkloadCopy

# A worker's webhook trusts its cache, which may be stale, only this soon after a copy's admission.
# So after a create that got no answer, a manager keeps the job and its copy for a little longer.
CACHE_SECONDS = 10.0
KEEP_SECONDS = CACHE_SECONDS + 2


def tied_to(copy: WorkloadCopy, obj: Json) -> Json:
    mark = {names.COPY_UID_ANNOTATION: copy.uid}
    return with_metadata(obj, annotations=annotations_of(obj) | mark)


def is_for_another(copy: AnyWorkload, job: Job) -> bool:
    """Stock Kueue's jobs name no UID, and go by the copy's name alone."""
    uid = copy.uid
    return bool(annotations_of(job.obj).get(names.COPY_UID_ANNOTATION, uid) != uid)


def is_from_manager(job: Job) -> bool:
    """What a manager sends has no owner. A job's children may inherit its marks."""
    marked = job.prebuilt_workload and names.ORIGIN_LABEL in labels_of(job.obj)
    return bool(marked) and controller_of(job.obj) is None


def is_left_over(job: Job, copy: Workload) -> bool:
    """True if it must not adopt this copy, which would be collected with it. Caches can lag."""
    is_unowned = not copy.owner_uid and job.prebuilt_workload == copy.name  # not a further slice
    return is_unowned and is_from_manager(job) and is_for_another(copy, job)


def may_trust_cache(copy: Workload | None, now: float) -> bool:
    """True if no create for this copy can be late yet, whatever the cache has missed."""
    return copy is not None and abs(now - copy.since(ADMITTED)) < CACHE_SECONDS


def late_fault(job: Job, copy: Workload | None) -> str | None:
    """Why a worker must refuse a manager's job. `copy` is the Workload that the job names."""
    if copy is None or copy.is_deleting or is_for_another(copy, job):
        cause = "has been deleted"
    elif copy.is_finished:
        cause = "has finished"
    elif (owner := copy.owner_uid) and not (job.group and owner == job.uid):
        cause = "already has its job"
    else:
        return None
    return (
        f'Workload "{job.prebuilt_workload}", which a manager sent it for, {cause}; to run it as a '
        f"job of this cluster, remove {names.ORIGIN_LABEL} and {names.PREBUILT_WORKLOAD}"
    )
