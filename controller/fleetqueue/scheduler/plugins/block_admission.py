"""`blockAdmission`: one Workload starts at a time, so that two cannot each hold half the nodes."""

from collections.abc import Container

from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler.framework import Handle, Plugin
from fleetqueue.scheduler.plan import QueuedWorkload
from fleetqueue.scheduler.status import ClusterEvent, Code, Status
from fleetqueue.workload.info import WorkloadInfo

_MESSAGE = "waiting for all admitted workloads to be in PodsReady condition"


class BlockAdmission(Plugin):
    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._enabled = False
        self._starting: set[str] = set()  # Workloads with quota, whose pods are not ready
        self._was_blocking = False

    def permit(self, workload: QueuedWorkload) -> Status | None:
        if self._enabled and self._starting:
            return self.refuse(_MESSAGE, Code.WAIT, reason="Waiting", by_other_jobs=True)
        return None

    def configure(self, config: QueueConfig, in_flight: Container[str]) -> None:
        rules = config.settings.pods_ready_rules
        self._enabled = rules is not None and rules.block_admission

    def observe(self, old: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        if new and new.reservation and not (new.reservation.ready or new.reservation.stuck):
            self._starting.add(new.key)
        elif old and old.reservation:
            self._starting.discard(old.key)

    def reserve(self, workload: QueuedWorkload) -> None:
        self._starting.add(workload.info.key)

    def unreserve(self, info: WorkloadInfo) -> None:
        self._starting.discard(info.key)

    def poll(self, now: float) -> None:
        was_blocking, self._was_blocking = (
            self._was_blocking,
            self._enabled and bool(self._starting),
        )
        if was_blocking and not self._was_blocking:
            self.handle.notify(
                ClusterEvent.PODS_READY, self.handle.local.queue_config.cluster_queues
            )
