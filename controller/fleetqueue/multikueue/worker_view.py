"""What the manager knows of a worker, as far as one Workload goes."""

import math
from dataclasses import dataclass

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import Json, annotations_of, is_deleting
from fleetqueue.integrations.job import Job, Outcome
from fleetqueue.multikueue import late_writes
from fleetqueue.workload import fencing, model

FIRST_BACKOFF = 2.0
LONGEST_BACKOFF = 120.0


@dataclass(frozen=True, slots=True)
class Refusal:
    """The worker would not take the copy or the job."""

    message: str
    until: float
    count: int = 1


def refused(earlier: Refusal | None, message: str, now: float) -> Refusal:
    if earlier and now < earlier.until:
        return earlier
    count = earlier.count + 1 if earlier else 1
    return Refusal(
        message, now + min(FIRST_BACKOFF * 2 ** min(count - 1, 20), LONGEST_BACKOFF), count
    )


@dataclass(frozen=True, slots=True)
class WorkerView:
    synced: bool = True
    """Whether `copy` and `job` are current. If not, they are None."""
    lost_since: float | None = None
    """None while connected, and also during a first attempt or a change of credentials."""
    copy: Json | None = None
    job: Job | None = None
    refusal: Refusal | None = None
    can_fence: bool = False
    job_in_doubt: bool = False
    """We have asked for the job to be created, and do not know yet whether it was."""
    unsent: str | None = None
    """The reservation for which this process made the copy, and has sent no job."""
    out_of_service: bool = False
    is_member: bool = True
    """False once its MultiKueueCluster has been deleted."""
    namespace_deleted_at: float | None = None

    def refusing(self, now: float) -> Refusal | None:
        return self.refusal if self.refusal and now < self.refusal.until else None

    @property
    def is_torn_down(self) -> bool:
        """True if the job, or its namespace before the job had finished, is being deleted."""
        if self.job and is_deleting(self.job.obj):
            return True
        if self.namespace_deleted_at is None:
            return False
        finished = conditions.is_true(self.copy or {}, conditions.FINISHED)
        ended_at = conditions.since(self.copy or {}, conditions.FINISHED) if finished else math.inf
        return self.namespace_deleted_at <= ended_at

    @property
    def job_is_credible(self) -> bool:
        """A job that is torn down counts its pods as failed. That can fake no success."""
        job = self.job
        return job is not None and (
            not self.is_torn_down or bool(job.outcome and job.outcome.succeeded)
        )

    @property
    def outcome(self) -> Outcome | None:
        """The result as the copy tells it, for when the job cannot."""
        finished = conditions.find_true(self.copy or {}, conditions.FINISHED) or {}
        trusted = ("Succeeded",) if self.is_torn_down else ("Succeeded", "Failed")
        if finished.get("reason") not in trusted:
            return None
        return Outcome(finished["reason"] == "Succeeded", finished["message"])

    @property
    def is_ending(self) -> bool:
        """Whether a result is on its way home. Such a job is never moved."""
        return bool(self.outcome or (self.job and self.job_is_credible and self.job.decided))

    def current_copy(self, local: Json) -> Json | None:
        """The copy, unless it is left over from an earlier reservation or policy."""
        attempt = model.attempt_of(local)
        stamp = annotations_of(self.copy or {}).get(names.ATTEMPT_ANNOTATION, attempt)
        unfenced = fencing.policy_of(local) == fencing.FENCE and not fencing.fence_of(
            self.copy or {}
        )
        return None if stamp != attempt or (unfenced and self.job is None) else self.copy

    def has_unrecorded_run(self, local: Json) -> bool:
        """Whether the job is here for the present reservation of a Workload that names no winner.

        A winner goes only with its reservation, so the job has been adopted, or the Workload has
        been restored to a time before it started.
        """
        copy, job = self.current_copy(local) or {}, self.job
        if job is None or is_deleting(job.obj):
            return False
        if names.ATTEMPT_ANNOTATION not in annotations_of(copy) or late_writes.is_for_another(
            copy, job
        ):
            return False
        if model.is_reserved(local):
            return not (model.winner_of(local) or model.is_stopping(local))
        return model.is_waiting(local)
