"""One adapter for each kind of job."""

from fleetqueue.kinds.batch import BatchJob
from fleetqueue.kinds.jobset import JobSet
from fleetqueue.policy.job import JobKind

ALL: tuple[JobKind, ...] = (BatchJob(), JobSet())
