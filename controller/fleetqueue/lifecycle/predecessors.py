"""What becomes of a Workload that waits for other jobs: it notes each success, or is stopped.

It is deactivated and not finished, so that its user can mend the cause and release it.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleetqueue.api.actions import Action, Update, WakeAt
from fleetqueue.api.conditions import EVICTED, FINISHED
from fleetqueue.integrations.job import Job
from fleetqueue.workload import predecessors, status
from fleetqueue.workload.model import Workload

# The jobs of one `kubectl apply` are created one by one, in any order.
GRACE_SECONDS = 60
MAX_CYCLE_SHOWN = 10
_RESULTS = {"Succeeded": True, "Failed": False, "FailedToStart": False, "OutOfSync": False}


class Predecessor(NamedTuple):
    """A job outside the queues has no Workload, and a pod group no single job."""

    kind: str
    job: Job | None
    workload: Workload | None

    @property
    def succeeded(self) -> bool | None:
        """None until it has ended."""
        if self.job and (outcome := self.job.outcome):
            return outcome.succeeded
        end = self.workload.true_state(FINISHED) if self.workload else None
        return _RESULTS.get(end.reason) if end else None

    @property
    def is_stopped(self) -> bool:
        """True if a limit or a check has deactivated it. A user who holds a job means to return."""
        if self.workload is None or self.workload.is_active:
            return False
        cause = self.workload.true_state(EVICTED)
        return cause is not None and cause.reason.startswith("DeactivatedDueTo")


class Snapshot(NamedTuple):
    workload: Workload
    found: Mapping[str, Sequence[Predecessor]]
    """The jobs that each awaited name could mean."""
    succeeded: frozenset[str]
    """The names whose jobs were seen to succeed. They may have been deleted since."""
    missing_since: Mapping[str, float]
    cycle: Sequence[str]
    """Names that lead from it back to itself."""


def has_succeeded(candidates: Sequence[Predecessor]) -> bool:
    return len(candidates) == 1 and candidates[0].succeeded is True


def decide(snapshot: Snapshot, now: float) -> list[Action]:
    workload = snapshot.workload
    if done := snapshot.succeeded.intersection(snapshot.found):
        record = predecessors.recorded(workload.annotations, done)
        return [Update(workload.with_annotations(record).stored)]
    if workload.is_reserved or not workload.is_wanted:
        return []  # an annotation that came too late stops nothing
    if cause := _why_never(snapshot, now):
        return [*status.target_deactivation(workload, *cause, now)]
    return [WakeAt(since + GRACE_SECONDS) for since in snapshot.missing_since.values()]


def find_cycle(start: str, edges: Mapping[str, Mapping[str, str]]) -> list[str]:
    """`edges` has, for each waiting Workload, those that it awaits and its names for them."""
    reached_from: dict[str, str] = {}
    unvisited = [start]
    while unvisited and start not in reached_from:
        for successor in edges.get(key := unvisited.pop(), ()):
            if successor not in reached_from:
                reached_from[successor] = key
                unvisited.append(successor)
    path, key = list[str](), start
    while start in reached_from and not (path and key == start):
        path.append(edges[reached_from[key]][key])
        key = reached_from[key]
    return path[::-1]


def _why_never(snapshot: Snapshot, now: float) -> tuple[str, str] | None:
    """The message goes on from "deactivated due to"."""
    if cycle := snapshot.cycle:
        steps = [cycle[-1], *cycle]
        shown = " after ".join(steps[:MAX_CYCLE_SHOWN]) + " ..." * (len(steps) > MAX_CYCLE_SHOWN)
        return "DependencyCycle", f"a cycle: {shown}; take one out of fleetqueue.io/after"
    for reference, candidates in snapshot.found.items():
        subject = f'job "{reference}", which must succeed first and'
        if len(candidates) > 1:
            choices = " or ".join(f"{each.kind}/{reference}" for each in candidates)
            return "DependencyAmbiguous", f"{subject} has namesakes; name {choices}"
        if candidates and candidates[0].succeeded is False:
            return "DependencyFailed", f"{subject} has failed"
        if candidates and candidates[0].is_stopped:
            return "DependencyFailed", f"{subject} was stopped"
        if now >= snapshot.missing_since.get(reference, now) + GRACE_SECONDS:
            return "DependencyNotFound", f"{subject} does not exist, or was deleted unfinished"
    return None
