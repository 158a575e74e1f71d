"""The worker's end of the fence: it stops the fenced jobs of a manager that has fallen silent.

It times the renewals that it sees by its monotonic clock. For those from before it started, it
reads the times that its own API server has stamped, so a restart does not extend a lease.
"""

import asyncio
import math
from typing import Any

from fleetqueue.api import names
from fleetqueue.api.actions import Update
from fleetqueue.api.objects import Json, annotations_of, dig, join_key, with_metadata
from fleetqueue.api.resources import LEASE
from fleetqueue.api.times import parse_time
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.kube.client import FIELD_MANAGER
from fleetqueue.kube.clock import Clock
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.lifecycle import eviction
from fleetqueue.multikueue import shared_workers, worker_lost
from fleetqueue.workload.info import WorkloadInfo
from fleetqueue.workload.model import Workload


class FenceLeaseController(Controller):
    """Answers each manager's Lease, and notes when it was last renewed."""

    def __init__(self, local: LocalCluster) -> None:
        self.queue = WorkQueue("Lease", self.reconcile)
        self._local = local
        self.store: Store[Json] = Store(LEASE, lambda lease: lease.get("spec") or {})
        # By the key of a Lease and the manager that renewed it, or None for any of them.
        self._renewed_at: dict[tuple[str, str | None], float] = {}

    def watches(self) -> list[Watch[Any]]:
        return [Watch(self.store, self._lease_changed)]

    async def start(self, group: asyncio.TaskGroup) -> None:
        informer = Informer(
            self.store, namespace=self._local.namespace, selector=names.ORIGIN_LABEL
        )
        group.create_task(informer.run(self._local.client))

    async def reconcile(self, key: str) -> None:
        lease = self.store.get(key)
        if lease and names.FENCING_ANNOTATION not in annotations_of(lease):
            annotations = annotations_of(lease) | {names.FENCING_ANNOTATION: "true"}
            answered = Update(with_metadata(lease, annotations=annotations))
            await writer.write(self._local.client, [self.store], answered)

    async def last_renewal(self, copy: Workload) -> float:
        """When the manager of this copy was last heard, by the monotonic clock."""
        lease = worker_lost.lease_name(copy.labels[names.ORIGIN_LABEL])
        key = join_key(self._local.namespace, lease)
        manager = shared_workers.manager_of(copy.stored)
        if (key, manager) in self._renewed_at:
            return self._renewed_at[key, manager]
        stored = await self._local.client.get(LEASE, key)  # a Store drops the managedFields
        stamps = [
            _as_monotonic(entry["time"], self._local.clock)
            for entry in dig(stored, "metadata", "managedFields") or ()
            if entry["operation"] == "Apply"  # managers apply, and this operator updates
            and "time" in entry
            and (manager is None or entry["manager"] == f"{FIELD_MANAGER}-{manager}")
        ]
        return self._renewed_at.setdefault((key, manager), max(stamps, default=-math.inf))

    def _lease_changed(self, key: str, old: Json | None, new: Json | None) -> list[str]:
        if old is None:
            # The first sight of a Lease does not say when it was renewed, so that is read again.
            self._renewed_at = {of: at for of, at in self._renewed_at.items() if of[0] != key}
        elif new and new != old:
            for manager in (new.get("holderIdentity"), None):
                self._renewed_at[key, manager] = self._local.clock.monotonic()
        return [key]


class FenceController(Controller):
    """Deactivates a fenced copy when its manager has been silent for too long."""

    def __init__(self, local: LocalCluster, leases: FenceLeaseController) -> None:
        self.queue = WorkQueue("Fenced Workload", self.reconcile, concurrency=8, kind="Workload")
        self._local, self._leases = local, leases
        self._seen_at: dict[str, float] = {}  # a copy's arrival counts as a renewal

    def watches(self) -> list[Watch[Any]]:
        return [Watch(self._local.workloads, self._if_fenced)]

    async def start(self, group: asyncio.TaskGroup) -> None:
        for key, info in self._local.workloads.summaries.items():
            if info.fenced and (copy := self._local.workload(key)):
                created = copy.stored["metadata"]["creationTimestamp"]
                self._seen_at[key] = _as_monotonic(created, self._local.clock)
                self.queue.add(key)

    async def reconcile(self, key: str) -> None:
        copy, clock = self._local.workload(key), self._local.clock
        if copy is None or not copy.is_copy or (seconds := copy.fence_seconds) is None:
            return
        heard_at = max(self._seen_at[key], await self._leases.last_renewal(copy))
        if (left := heard_at + seconds - clock.monotonic()) > 0:
            self.queue.add_after(key, left)
            return
        for action in eviction.fence_off(copy, clock.now()):
            await writer.write(self._local.client, [self._local.workloads], action)

    def _if_fenced(self, key: str, _: WorkloadInfo | None, new: WorkloadInfo | None) -> list[str]:
        if not (new and new.fenced):
            self._seen_at.pop(key, None)
            return []
        self._seen_at.setdefault(key, self._local.clock.monotonic())
        return [key]


def _as_monotonic(stamp: str, clock: Clock) -> float:
    return clock.monotonic() - max(clock.now() - parse_time(stamp), 0)
