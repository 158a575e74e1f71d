"""What a simulated node remembers of one pod, for its decisions and its logs."""

import math
from dataclasses import dataclass, field

from fleetqueue.api.objects import Json, annotations_of, is_deleting
from fleetqueue.sandbox.simulated import kills, pods, statuses
from fleetqueue.sandbox.simulated.events import Recorder


@dataclass
class Run:
    """The time from one start of a pod's containers to their end."""

    started: float
    ended: float = math.inf


@dataclass
class PodMemory:
    recorder: Recorder
    seen: float
    runs: dict[int, Run] = field(default_factory=dict)
    """The last two, by restart count."""
    writing: Json | None = None
    """A status on its way, which clients may see before the node has its reply."""
    _deleted: float | None = None
    _kill: tuple[str | None, float] = None, -math.inf

    def observe(self, pod: Json, node_stopped: float, now: float) -> pods.Times:
        if is_deleting(pod) and self._deleted is None:
            self._deleted = now
        if (kill := annotations_of(pod).get(kills.KILL)) != self._kill[0]:
            self._kill = kill, now
        if pods.has_ended(pod):
            self.end(now)
        run = self.runs.get(statuses.restarts(pod))
        if run is None and pod["status"]["phase"] == "Running":
            run = self.runs[statuses.restarts(pod)] = Run(now)  # someone else wrote that
        started = run.started if run else now
        return pods.Times(self.seen, started, self._deleted, self._kill[1], node_stopped)

    def expect(self, pod: Json, status: Json, ended: float, now: float) -> None:
        """Remember a status before it is written, because the reply may be lost."""
        self.writing = status
        before, after = statuses.restarts(pod), statuses.restarts({"status": status})
        if before in self.runs:
            self.runs[before].ended = ended
        if status["phase"] == "Running" and (after > before or pod["status"]["phase"] != "Running"):
            self.runs[after] = Run(now)
            self.runs.pop(after - 2, None)

    def end(self, now: float) -> None:
        for run in self.runs.values():
            run.ended = min(run.ended, now)
