"""Both ends of the fence: a manager renews its Lease on each worker, and the worker enforces it."""

import asyncio
import logging
import time

from fleetqueue.api import names
from fleetqueue.api.actions import Update
from fleetqueue.api.objects import Json, annotations_of, join_key, labels_of, with_metadata
from fleetqueue.api.resources import LEASE
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.kube import backoff
from fleetqueue.kube.client import KubeError
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.lifecycle import eviction
from fleetqueue.multikueue import shared_workers
from fleetqueue.workload import fencing
from fleetqueue.workload.model import WorkloadInfo

log = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 5
IDLE_SECONDS = 60.0


async def renew(worker: Worker) -> None:
    """The Lease is renewed only for fenced jobs, and to answer a manager that has come."""
    changed = asyncio.Event()
    worker.workloads.listeners.append(
        lambda _, old, new: changed.set() if new and new.fence and not (old and old.fence) else None
    )
    worker.listeners.append(wake := lambda other: changed.set() if other is worker else None)
    try:
        while True:
            remotes = worker.workloads.summaries.values()
            fences = [
                r.fence for r in remotes if r.fence and (r.info.reservation or r.info.waiting)
            ]
            if worker.connected and (fences or worker.must_introduce_itself):
                await _renew(worker, needed=bool(fences))
            await backoff.sleep_unless(
                changed, min(fences, default=0) / RENEWALS_PER_LEASE or IDLE_SECONDS
            )
    finally:
        worker.listeners.remove(wake)


async def _renew(worker: Worker, *, needed: bool) -> None:
    try:
        await worker.renew_lease(worker.client)
    except KubeError as error:
        if needed:
            log.warning('Cannot renew the fence on worker "%s": %s', worker.name, error)


class FenceLoop:
    """On a worker: deactivates a fenced copy when its manager has been silent for too long."""

    def __init__(self, local: LocalCluster) -> None:
        self._local = local
        self._leases: Store[Json] = Store(LEASE, lambda lease: lease.get("spec") or {})
        # By the key of a Lease and the manager that renewed it, or None for any of them.
        self._heard_at: dict[tuple[str, str | None], float] = {}
        self._seen_at: dict[str, float] = {}  # by the key of a copy, whose arrival is word too
        self._answers = WorkQueue("Lease", self._answer)
        self._copies = WorkQueue("Fenced Workload", self._enforce, concurrency=8)
        self._leases.listeners.append(self._lease_changed)
        local.workloads.listeners.append(self._workload_changed)

    async def run(self) -> None:
        for key, info in self._local.workloads.summaries.items():
            self._workload_changed(key, None, info)
        informer = Informer(
            self._leases, namespace=self._local.namespace, selector=names.ORIGIN_LABEL
        )
        async with asyncio.TaskGroup() as group:
            group.create_task(informer.run(self._local.client))
            group.create_task(self._answers.run())
            group.create_task(self._copies.run())

    def _lease_changed(self, key: str, old: Json | None, new: Json | None) -> None:
        if new and new != old:
            for manager in (new.get("holderIdentity"), None):
                self._heard_at[key, manager] = time.monotonic()
        self._answers.add(key)

    def _workload_changed(self, key: str, _: WorkloadInfo | None, new: WorkloadInfo | None) -> None:
        if new and new.fenced:
            self._seen_at.setdefault(key, time.monotonic())
            self._copies.add(key)
        else:
            self._seen_at.pop(key, None)

    async def _answer(self, key: str) -> None:
        lease = self._leases.get(key)
        if lease and names.FENCING_ANNOTATION not in annotations_of(lease):
            annotations = annotations_of(lease) | {names.FENCING_ANNOTATION: "true"}
            answered = Update(with_metadata(lease, annotations=annotations))
            await writer.write(self._local.client, [self._leases], answered)

    async def _enforce(self, key: str) -> None:
        copy = self._local.workloads.get(key)
        if copy is None or (seconds := fencing.fence_of(copy)) is None:
            return
        left = max(self._seen_at[key], self._last_word(copy)) + seconds - time.monotonic()
        if left > 0:
            self._copies.add_after(key, left)
            return
        for action in eviction.fence_off(copy, time.time()):
            await writer.write(self._local.client, [self._local.workloads], action)

    def _last_word(self, copy: Json) -> float:
        lease = fencing.lease_name(labels_of(copy)[names.ORIGIN_LABEL])
        key = join_key(self._local.namespace, lease)
        return self._heard_at.get((key, shared_workers.manager_of(copy)), 0)
