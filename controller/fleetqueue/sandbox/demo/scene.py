"""What the demo has seen of the fleet, and what that means."""

from dataclasses import dataclass, field
from enum import Enum

from fleetqueue.api import conditions
from fleetqueue.api.objects import Json, dig


class Fate(Enum):
    """What became of a job on one worker."""

    NOT_SENT = ""
    OFFERED = "offered"
    WITHDRAWN = "copy withdrawn"
    STARTING = "starting"
    RUNNING = "running"
    DONE = "done"
    PREEMPTED = "made way"
    STALE = "stale copy"
    STALE_REMOVED = "stale copy gone"


@dataclass
class Copy:
    """A job's Workload and Job on one worker."""

    has_workload: bool = False
    has_job: bool = False
    ready_pods: int = 0
    was_offered: bool = False
    ran: bool = False
    succeeded: bool = False

    @property
    def exists(self) -> bool:
        return self.has_workload or self.has_job

    def see_workload(self, workload: Json | None) -> None:
        self.has_workload = workload is not None
        self.was_offered |= self.has_workload

    def see_job(self, job: Json | None) -> None:
        self.has_job = job is not None
        self.ready_pods = dig(job, "status", "ready") or 0
        self.ran |= bool(self.ready_pods or dig(job, "status", "succeeded"))
        self.succeeded |= job is not None and conditions.is_true(job, "Complete")


@dataclass
class Run:
    """One job, across the fleet."""

    name: str
    pods: int
    gpus_per_pod: int
    seconds: int
    urgent: bool = False
    pinned_to: str | None = None
    submitted: bool = False
    reason: str = ""
    preempted: bool = False
    has_quota: bool = False
    complete: bool = False
    winner: str | None = None
    past_winners: list[str] = field(default_factory=list)
    copies: dict[str, Copy] = field(default_factory=dict)

    def see_workload(self, workload: Json | None) -> None:
        if workload is None or conditions.is_true(workload, conditions.FINISHED):
            return
        self.has_quota = conditions.is_true(workload, conditions.QUOTA_RESERVED)
        quota = conditions.state_of(workload, conditions.QUOTA_RESERVED)
        self.reason = quota.message if quota and not quota.holds else ""
        self.preempted |= conditions.is_true(workload, conditions.PREEMPTED)
        winner = dig(workload, "status", "clusterName")
        if self.winner and winner != self.winner:
            self.past_winners.append(self.winner)
        self.winner = winner

    def see_job(self, job: Json | None) -> None:
        self.submitted = job is not None
        self.complete = job is not None and conditions.is_true(job, "Complete")

    @property
    def state(self) -> str:
        if self.complete:
            return "complete"
        if self.winner:
            return f"{'moved to' if set(self.past_winners) - {self.winner} else 'on'} {self.winner}"
        if self.past_winners:
            return "preempted" if self.preempted else "queued again"
        if self.has_quota:
            return "finding a worker"
        return "queued" if self.submitted else ""

    def fate(self, worker: str) -> Fate:
        copy = self.copies[worker]
        if worker == self.winner:
            if copy.succeeded:
                return Fate.DONE
            return Fate.RUNNING if copy.ran else Fate.STARTING
        if worker in self.past_winners and self.preempted:
            return Fate.PREEMPTED
        if worker in self.past_winners:
            return Fate.STALE if copy.exists else Fate.STALE_REMOVED
        if copy.exists:
            return Fate.OFFERED
        return Fate.WITHDRAWN if copy.was_offered else Fate.NOT_SENT

    def offered_to(self) -> list[str]:
        return [worker for worker, copy in self.copies.items() if copy.was_offered]

    def is_running(self) -> bool:
        return self.winner is not None and self.fate(self.winner) is Fate.RUNNING

    def has_one_copy(self) -> bool:
        """Whether it was offered to other workers, and is now on the winner alone."""
        losers = [worker for worker in self.copies if worker != self.winner]
        return self.is_running() and all(self.fate(w) is Fate.WITHDRAWN for w in losers)


@dataclass
class Scene:
    workers: list[str]
    runs: list[Run]
    connected: dict[str, bool] = field(default_factory=dict)
    """As the manager sees it."""
    cut: str | None = None

    def __post_init__(self) -> None:
        for run in self.runs:
            run.copies = {worker: Copy() for worker in self.workers}

    def gpus_in_use(self, worker: str) -> int:
        return sum(run.copies[worker].ready_pods * run.gpus_per_pod for run in self.runs)

    def link(self, worker: str) -> str:
        if worker == self.cut:
            return "cut off"
        return "connected" if self.connected.get(worker) else "connecting"

    def unfinished(self) -> list[str]:
        """Jobs that are not both complete on the manager and seen to run on their winner."""
        return [
            run.name
            for run in self.runs
            if not (run.complete and run.winner and run.copies[run.winner].ran)
        ]

    def leftovers(self) -> list[str]:
        return [
            f"{run.name} on {worker}"
            for run in self.runs
            for worker, copy in run.copies.items()
            if copy.exists
        ]
