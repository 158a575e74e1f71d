"""An unreachable worker gets no jobs, and its jobs are no victims: they could not be stopped."""

from math import inf

from fleetqueue.scheduler.framework import Handle, Plugin
from fleetqueue.scheduler.requests import Constraints
from fleetqueue.scheduler.status import ClusterEvent, Code, Status
from fleetqueue.scheduler.workers import WorkerStatus
from fleetqueue.workload.info import WorkloadInfo

# A victim that is already stopping is waited for this long, or a blip would cost a second one.
STOPPING_GRACE = 10.0
_EVERY_KIND = "*"


class Unreachable(Plugin):
    events = frozenset({ClusterEvent.WORKER_STATUS})

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._lost: dict[str, frozenset[str]] = {}  # the kinds of job that cannot be seen on each
        self._grace_ends: dict[str, float] = {}  # infinity until `poll` has seen the time

    @classmethod
    def filter(cls, job: Constraints, worker: WorkerStatus) -> Status | None:
        return None if worker.connected else cls.refuse("is unreachable", Code.WAIT)

    def victim_filter(self, victim: WorkloadInfo) -> bool:
        if victim.winner not in self._lost:
            return True
        if self._lost[victim.winner].isdisjoint((_EVERY_KIND, victim.kind)):
            return True
        stopping = victim.reservation is not None and victim.reservation.stopping
        return stopping and victim.winner in self._grace_ends

    def observe_status(self, name: str, status: WorkerStatus) -> None:
        kinds = frozenset({_EVERY_KIND}) if status.connected is False else status.unread_kinds
        if kinds != self._lost.get(name, frozenset()):
            self._lost.pop(name, None)
            self._grace_ends.pop(name, None)
            if kinds:
                self._lost[name], self._grace_ends[name] = kinds, inf
            self.wake_at = 0

    def poll(self, now: float) -> None:
        if now < self.wake_at:
            return
        ends = self._grace_ends.items()
        self._grace_ends = {name: min(end, now + STOPPING_GRACE) for name, end in ends if end > now}
        self.wake_at = min(self._grace_ends.values(), default=inf)
        self.handle.notify(ClusterEvent.QUOTA_FREED, self.handle.local.queue_config.cluster_queues)
