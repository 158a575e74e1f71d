"""Checks edits to a queued job, so that none bypasses its queue or is silently lost."""

from fleetqueue.api import names
from fleetqueue.api.objects import is_deleting, labels_of
from fleetqueue.integrations import elastic, paths
from fleetqueue.integrations.job import Job
from fleetqueue.webhooks import admission_gates, submission
from fleetqueue.workload import requests
from fleetqueue.workload.model import Workload

_HOLD = "`fleetqueue hold` stops it"


def guarded(old: Job, new: Job, workload: Workload | None) -> tuple[Job, str | None]:
    """Returns the job as it should be stored, and a warning.

    Applying a manifest again would undo `suspend`, so that is kept and not refused.
    """
    if old.decided or new.delegated != old.delegated:
        return new, None
    may_run = bool(workload and workload.may_run)
    if old.is_elastic and _is_well_formed(new):
        new = elastic.with_gates(new)  # which a manifest that is applied again lacks
    if new.delegated and _is_well_formed(new):  # likewise
        new = (new.as_submitted() if old == old.as_submitted() else new).as_delegated()
    if workload and not old.suspended and _is_resized(old, new, workload) and not new.delegated:
        # In the same write, or its controller would add pods before it is evicted.
        return new.with_run_policy(suspend=True), "its size has changed, so it is queued again"
    new = new.reapplied(old, workload) if workload else new
    if old.suspended == new.suspended:
        return new, None
    if not new.suspended and old.queue_name != new.queue_name:
        return new, None  # for `fault` to refuse
    if new.suspended:
        allowed, remedy = not may_run, _HOLD
    else:
        allowed, remedy = may_run and (new.prepared or new.delegated), "it starts when admitted"
    if allowed:
        return new, None
    field = paths.spelled(new.suspend_path)
    warning = f"{field} is set by the job's queue, and stays {str(old.suspended).lower()}; {remedy}"
    return new.with_run_policy(suspend=old.suspended), warning


def _is_well_formed(job: Job) -> bool:
    return submission.job_fault(job) != submission.malformed(job.obj["kind"])


def _is_resized(old: Job, new: Job, workload: Workload) -> bool:
    """True if it must be queued again for that. An elastic job may change its number of pods."""
    if old.lacks_runtime or new.lacks_runtime:
        return False  # it is recorded again, and the sizes are compared then
    try:
        return (elastic.sized_like(old, new) if workload.is_slice else old).sizes != new.sizes
    except (TypeError, AttributeError, LookupError, ValueError):
        return False  # its schema has yet to be checked, and will refuse it


def fault(old: Job, new: Job, workload: Workload | None, *, has_default_queue: bool) -> str | None:
    moves_on = workload and workload.is_slice and old.prebuilt_workload and new.prebuilt_workload
    if old.prebuilt_workload != new.prebuilt_workload and not moves_on:
        return f"metadata.annotations[{names.PREBUILT_WORKLOAD}]: cannot be changed"
    if old.outcome:
        return None
    # A Pod on a manager is gated while it runs on a worker.
    runs = not old.suspended or bool(workload and workload.may_run)
    if old.queue_name != new.queue_name:
        place = f"metadata.labels[{names.QUEUE_LABEL}]"
        joins = not (old.queue_name or workload or old.is_plain_pods) and new.suspended
        if runs and not joins:
            return (
                f"{place}: cannot change while the job runs; "
                "set spec.active of its Workload to false, or suspend a job that has none"
            )
        if not new.suspended:
            return f"{place}: cannot change in the edit that unsuspends the job"
        if has_default_queue and not new.queue_name:
            return (
                f'{place}: cannot be removed in a namespace with a LocalQueue "default", '
                "where every job is queued; name another queue"
            )
    limit = names.MAX_EXECUTION_LABEL
    if runs and workload and labels_of(old.obj).get(limit) != labels_of(new.obj).get(limit):
        return f"metadata.labels[{limit}]: cannot change while the job runs; {_HOLD}"
    if not new.suspended and old.needs_quota and not new.needs_quota:
        return "spec: this edit would take a running job out of its queue; submit a new job"
    gate_fault = admission_gates.update_fault(old.obj, new.obj) if old.queue_name else None
    own_fault = elastic.update_fault(old, new, workload) or new.update_fault(old)
    return gate_fault or own_fault or _remote_spec_fault(old, new, workload)


def _remote_spec_fault(old: Job, new: Job, workload: Workload | None) -> str | None:
    """A worker gets a job's spec once for each admission, and a manager may not edit it there."""
    worker = workload.winner if workload and workload.may_run else None
    if not (workload and worker) or is_deleting(new.obj) or _is_resized(old, new, workload):
        return None
    old = elastic.sized_like(old, new) if workload.is_slice else old
    old = old.with_synced_fields_of(new)
    before, after = (j.with_run_policy(suspend=True).portable().parts[0] for j in (old, new))
    if before["spec"] == after["spec"]:
        return None
    field = paths.spelled(("spec", *paths.first_difference(before["spec"], after["spec"])))
    return (
        f'{field}: cannot change while the job runs on worker "{worker}", which would not see it; '
        f"{_HOLD}, and after the edit `fleetqueue release` starts it again"
    )


def move_fault(job: Job, for_fleet: bool) -> str | None:
    """Refuses a new queue that disagrees with the job's `managedBy`, which cannot change."""
    if job.is_plain_pods or job.delegated == for_fleet:
        return None
    there = "sends jobs to workers" if for_fleet else "runs jobs on this cluster"
    return (
        f'metadata.labels[{names.QUEUE_LABEL}]: LocalQueue "{job.queue_name}" {there}, and '
        "managedBy, which cannot change, says otherwise; submit the job again to that queue"
    )


def resize_fault(old: Job, new: Job, workload: Workload | None) -> str | None:
    """Refuses to resize a Pod in place, because queueing it again would delete it."""
    before, after = (requests.pod_requests(job.parts[0]["spec"], {}, {}) for job in (old, new))
    held = not old.suspended or bool(workload and workload.is_reserved)
    if before == after or not (held or old.group):
        return None
    return (
        "spec: the requests of a queued Pod cannot change once it has quota, or in a pod group; "
        "create a new Pod with those that it needs"
    )
