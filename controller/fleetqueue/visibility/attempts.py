"""A Run's `status.attempts`."""

from fleetqueue.api.objects import Json
from fleetqueue.workload import attempts, sealing
from fleetqueue.workload.model import Workload, WorkloadCopy


def describe(workload: Workload, copy: WorkloadCopy | None) -> list[Json]:
    """Of the one that runs, its worker knows more than the manager has had cause to store."""
    listed = attempts.as_json(workload)
    if attempts.current(workload) and copy and (there := attempts.current(copy)):
        listed[-1] |= {key: there[key] for key in ("nodes", "startedAt", "failure") if key in there}
    return [*map(sealing.without_output, listed)]


def with_failure(workload: Workload, message: str) -> str:
    """A job's controller says only that it has given up."""
    last = attempts.stored(workload)[-1:]
    failures = [attempts.failure_text(each["failure"]) for each in last if "failure" in each]
    return ". ".join(filter(None, (*failures, message)))
