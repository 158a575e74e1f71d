"""What the manager knows of a worker, as far as one Workload goes."""

from dataclasses import dataclass

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import is_deleting
from fleetqueue.integrations.job import Job, Outcome
from fleetqueue.multikueue import late_writes
from fleetqueue.workload import model
from fleetqueue.workload.model import Workload, WorkloadCopy

FIRST_BACKOFF = 2.0
LONGEST_BACKOFF = 120.0


@dataclass(frozen=True, slots=True)
class WorkerBackoff:
    """The worker would not take the copy or the job, and is left alone for a while."""

    message: str
    until: float
    count: int = 1


def next_backoff(earlier: WorkerBackoff | None, message: str, now: float) -> WorkerBackoff:
    if earlier and now < earlier.until:
        return earlier
    count = earlier.count + 1 if earlier else 1
    delay = min(FIRST_BACKOFF * 2 ** min(count - 1, 20), LONGEST_BACKOFF)
    return WorkerBackoff(message, now + delay, count)


@dataclass(frozen=True, slots=True)
class WorkerView:
    synced: bool = True
    """True if `copy` and `job` are current. If not, they are None."""
    lost_since: float | None = None
    """None while connected, and also during a first attempt or a change of credentials."""
    copy: WorkloadCopy | None = None
    job: Job | None = None
    backoff: WorkerBackoff | None = None
    job_in_doubt: bool = False
    """True if we have asked for the job to be created, and do not know yet whether it was."""
    unsent: str | None = None
    """The reservation for which this process made the copy, and has sent no job."""
    out_of_service: bool = False
    has_multikueue_cluster: bool = True
    namespace_deleted_at: float | None = None

    def backing_off(self, now: float) -> WorkerBackoff | None:
        return self.backoff if self.backoff and now < self.backoff.until else None

    def refusal(self, workload: Workload) -> str | None:
        """Why it has refused the job, or a pod of a group, in this admission, which then ends.

        That outlasts the back-off: a second try could start the job just as it is evicted.
        """
        if not (self.backoff and workload.is_true(conditions.ADMITTED)):
            return None
        is_recent = self.backoff.until >= workload.since(conditions.ADMITTED) + 1  # whole seconds
        return self.backoff.message if is_recent and (not self.job or self.job.group) else None

    @property
    def is_torn_down(self) -> bool:
        """True if the job, or its namespace before the job had finished, is being deleted."""
        if self.job and is_deleting(self.job.obj):
            return True
        if self.namespace_deleted_at is None:
            return False
        if self.copy and self.copy.is_finished:
            return self.namespace_deleted_at <= self.copy.since(conditions.FINISHED)
        return True

    @property
    def job_is_credible(self) -> bool:
        """A job that is torn down counts its pods as failed. That can fake no success."""
        job = self.job
        if job is None or self.run_is_outdated:
            return False
        return not self.is_torn_down or bool(job.outcome and job.outcome.succeeded)

    @property
    def run_is_outdated(self) -> bool:
        """True once the copy is marked as having run something other than the manager's job."""
        return self.copy is not None and names.OUTDATED_RUN_ANNOTATION in self.copy.annotations

    @property
    def outcome(self) -> Outcome | None:
        """The result as the copy tells it, for when the job cannot."""
        finished = self.copy.true_state(conditions.FINISHED) if self.copy else None
        trusted = ("Succeeded",) if self.is_torn_down else ("Succeeded", "Failed")
        if finished is None or finished.reason not in trusted or self.run_is_outdated:
            return None
        return Outcome(finished.reason == "Succeeded", finished.message)

    @property
    def is_ending(self) -> bool:
        """True if a result is on its way to the manager. Such a job is never moved."""
        return bool(self.outcome or (self.job and self.job_is_credible and self.job.decided))

    def current_copy(self, workload: Workload) -> WorkloadCopy | None:
        """The copy, unless it is left over from an earlier reservation or policy."""
        if self.copy is None or self.copy.attempt not in (None, workload.attempt):
            return None
        unfenced = workload.on_worker_lost == model.FENCE and not self.copy.fence_seconds
        return None if unfenced and self.job is None else self.copy

    def has_later_run(self, workload: Workload) -> bool:
        """True if the job is here for a reservation that a restored Workload has yet to reach."""
        job, copy = self.job, self.copy
        if not (job and copy) or is_deleting(job.obj) or late_writes.is_for_another(copy, job):
            return False
        uid, _, evictions = (copy.attempt or "").partition("/")
        # An eviction is counted when it begins, while the reservation before it still stands.
        present = workload.evictions - workload.is_stopping
        return uid == workload.origin_uid and evictions.isdecimal() and int(evictions) > present

    def has_unrecorded_run(self, workload: Workload) -> bool:
        """True if the job is here for the present reservation of a Workload that names no winner.

        A winner goes only with its reservation, so the job has been adopted, or the Workload has
        been restored to a time before it started.
        """
        if (job := self.job) is None or is_deleting(job.obj):
            return False
        copy = self.current_copy(workload)
        if copy is None or copy.attempt is None or late_writes.is_for_another(copy, job):
            return False
        if workload.is_reserved:
            return not (workload.winner or workload.is_stopping)
        # A job that its worker has stopped has no run to keep.
        return workload.is_waiting and (copy.is_reserved or self.is_ending)
