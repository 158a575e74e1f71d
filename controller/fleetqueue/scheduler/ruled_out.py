"""What a worker whose quota or nodes cannot be read has turned out not to admit.

Such a job would hold the manager's quota for ever. The manager cannot see a change to that worker's
queues either, so it asks again from time to time.
"""

import math
from dataclasses import dataclass

from fleetqueue.scheduler.status import Code, Status
from fleetqueue.workload.info import WorkloadInfo

# How long its answer must stand. A worker that has just become idle needs a moment to admit.
ANSWER_SECONDS = 15.0
RETRY_SECONDS: tuple[float, ...] = (30, 60, 120, 300, 600)
MAX_CLASSES = 4096

EXCEEDS_MAX_QUOTA = "ExceedsMaxQuota"
NO_MATCHING_FLAVOR = "NoMatchingFlavor"
NO_NODE_FITS = "NoNodeFits"
FINAL_REASONS = (
    *(EXCEEDS_MAX_QUOTA, NO_MATCHING_FLAVOR, NO_NODE_FITS),
    *("Inadmissible", "Misconfigured", "Suspended"),
)
"""The reasons of QuotaReserved=False that the end of other jobs would not cure."""


@dataclass
class _Entry:
    message: str
    count: int
    until: float | None


class RuledOut:
    """Kept by equivalence class, so that equal jobs need not each find out."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], _Entry] = {}
        self.next_retry = math.inf

    def add(self, info: WorkloadInfo, message: str, now: float) -> None:
        earlier = self._entries.pop(_key(info), None)
        if len(self._entries) >= MAX_CLASSES:
            del self._entries[next(iter(self._entries))]
        count = earlier.count + 1 if earlier else 0
        until = now + RETRY_SECONDS[min(count, len(RETRY_SECONDS) - 1)]
        self._entries[_key(info)] = _Entry(message, count, until)
        self.next_retry = min(self.next_retry, until)

    def admitted(self, info: WorkloadInfo) -> None:
        self._entries.pop(_key(info), None)

    def status(self, info: WorkloadInfo) -> Status | None:
        if (entry := self._entries.get(_key(info))) and entry.until:
            return Status(Code.UNSCHEDULABLE, "quota", f"does not admit it: {entry.message}")
        return None

    def is_on_trial(self, info: WorkloadInfo) -> bool:
        return _key(info) in self._entries

    def allow_retries(self, now: float) -> bool:
        """True if any is due."""
        if now < self.next_retry:
            return False
        for entry in self._entries.values():
            entry.until = entry.until if entry.until and entry.until > now else None
        self.next_retry = min(
            (e.until for e in self._entries.values() if e.until), default=math.inf
        )
        return True


def _key(info: WorkloadInfo) -> tuple[str, str]:
    return info.local_queue, info.equivalence_key
