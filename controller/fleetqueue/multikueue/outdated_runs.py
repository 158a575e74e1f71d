"""Notices a run on a worker that is not that of the manager's job as it is now.

Its copy is marked, because the evidence goes with the run. Then its result does not count, and the
job is queued again.
"""

from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.pods import pod_info
from fleetqueue.multikueue import late_writes, remote_pods
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.workload.model import Workload


def is_run_outdated(view: WorkerView, workload: Workload, job: Job) -> bool:
    """True if the winner's copy has yet to be marked."""
    copy, remote = view.copy, view.job
    if copy is None or view.run_is_outdated:
        return False
    if not job.group:
        # A worker that runs Kueue lets a late job, from before an edit, take a later copy.
        if remote is None or workload.is_slice or not late_writes.is_for_another(copy, remote):
            return False
        digest = names.SPEC_HASH_ANNOTATION
        return annotations_of(remote.obj).get(digest) != workload.annotations.get(digest)
    if not view.is_ending or job.decided or job.is_serving:
        return False
    if remote and view.job_is_credible:
        merged = job.merged_status(remote_pods.as_adopted(copy, remote, job))
        if remote.has_pods or merged != job.status:
            return False  # the other pods' results are copied first, so that they do not run again
    # The group's result cannot be given to a pod that is missing here, so nothing would end it.
    is_incomplete = workload.is_stopping and all(map(pod_info.has_ended, job.parts))
    return is_incomplete or remote_pods.has_outdated_result(copy, remote, job)
