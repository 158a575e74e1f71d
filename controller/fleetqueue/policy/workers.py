"""What the manager knows of a worker, as far as one Workload goes."""

from dataclasses import dataclass

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of
from fleetqueue.policy import workloads
from fleetqueue.policy.job import Job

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

    def refusing(self, now: float) -> Refusal | None:
        return self.refusal if self.refusal and now < self.refusal.until else None

    def current_copy(self, home: Json) -> Json | None:
        """The copy, unless it is left over from an earlier reservation."""
        attempt = workloads.attempt_of(home)
        stamp = annotations_of(self.copy or {}).get(names.ATTEMPT_ANNOTATION, attempt)
        return self.copy if stamp == attempt else None
