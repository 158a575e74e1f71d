"""`blockAdmission`: one Workload starts at a time, so that two cannot each hold half the nodes."""

from fleetqueue.scheduler.framework import Waiting

NOT_READY = Waiting("Waiting", "waiting for all admitted workloads to be in PodsReady condition")


class Gate:
    def __init__(self) -> None:
        self.enabled = False
        self.starting: set[str] = set()
        """Workloads that have quota, or a grant, and pods that are not ready."""
        self._held_back: set[str] = set()

    def holds_back(self, queue: str) -> bool:
        if closed := self.enabled and bool(self.starting):
            self._held_back.add(queue)
        return closed

    def let_through(self) -> set[str]:
        """The queues that were held back, once nothing is starting."""
        if self.starting or not self._held_back:
            return set()
        queues, self._held_back = self._held_back, set()
        return queues
