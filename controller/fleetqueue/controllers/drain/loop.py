"""Runs the state machine for one kind of member."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from fleetqueue.api.actions import Update, UpdateStatus, WakeAt, Warn
from fleetqueue.api.models.drain import DrainPoolSpec, MemberKind
from fleetqueue.api.objects import join_key
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.controllers.drain.ledger import Ledger
from fleetqueue.drain import machine, occupants, pools
from fleetqueue.drain.machine import Alert, Claim, RecordClaims, Step
from fleetqueue.drain.members import Answer, Member
from fleetqueue.drain.occupants import EvictPod, EvictWorkload, Occupant
from fleetqueue.kube.client import ApiError
from fleetqueue.kube.store import Store
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.workload.status import Record

CONCURRENCY = 8
# Pods and Workloads change in bursts; their changes are gathered for this long.
PROGRESS_DELAY = 0.5


class Site(Protocol):
    """Where the members of one kind are, and how to look into them."""

    kind: MemberKind
    store: Store[Any]
    synced: asyncio.Event
    on_progress: Callable[..., None]
    """Called when `occupants` may give another answer."""

    async def run(self) -> None: ...

    def occupants(self, draining: Collection[str]) -> Mapping[str, Sequence[Occupant]]:
        """Also stops following any other member."""

    def evict_pods(self, evictions: Collection[EvictPod]) -> None:
        """Keep trying these, and no others."""

    def workload_evicted(self, key: str) -> None: ...


class DrainLoop:
    def __init__(
        self,
        local: LocalCluster,
        site: Site,
        specs: Store[DrainPoolSpec],
        on_pass: Callable[[], None],
    ) -> None:
        self.kind = site.kind
        self._local, self._site, self._specs, self._on_pass = local, site, specs, on_pass
        name = f"fleetqueue-drain-{site.kind.lower()}"
        self._ledger = Ledger(local.client, join_key(local.namespace, name))
        self._queue = WorkQueue("The drain of", self._reconcile)
        self._slots = asyncio.Semaphore(CONCURRENCY)
        self._members: dict[str, Member] = {}
        self._draining: list[str] = []
        self._alerted: set[Alert] = set()
        site.on_progress = self._progressed
        site.store.listeners.append(self._member_changed)
        local.workloads.listeners.append(self._progressed)
        specs.listeners.append(self._spec_changed)
        for name in site.store.summaries:
            self._member_changed(name)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._site.run())
            await self._site.synced.wait()
            self._queue.add(self.kind)
            await self._queue.run()

    def pools(self) -> list[pools.Pool]:
        """Empty until the members are known."""
        if not self._site.synced.is_set():
            return []
        return pools.partition(self.kind, self._specs.summaries, self._members.values())

    def _member_changed(self, name: str, *_: object) -> None:
        old = self._members.pop(name, None)
        if obj := self._site.store.get(name):
            self._members[name] = Member.of(obj).following(old)
        if old != self._members.get(name):
            self._queue.add(self.kind)

    def _spec_changed(self, _: str, old: DrainPoolSpec | None, new: DrainPoolSpec | None) -> None:
        if old != new:
            self._queue.add(self.kind)

    def _progressed(self, *_: object) -> None:
        if self._draining:
            self._queue.add_after(self.kind, PROGRESS_DELAY)

    async def _reconcile(self, _: str) -> None:
        claims = await self._claims()
        self._draining = [name for name, m in self._members.items() if m.state == "Draining"]
        snapshot = machine.Snapshot(self.pools(), claims, self._site.occupants(self._draining))
        steps = machine.decide(snapshot, time.time())
        self._site.evict_pods([step for step in steps if isinstance(step, EvictPod)])
        self._alerted.intersection_update(step for step in steps if isinstance(step, Alert))
        # One member's failure must not hold up the others.
        outcomes = await asyncio.gather(*map(self._take, steps), return_exceptions=True)
        self._on_pass()
        for error in filter(None, outcomes):
            raise error

    async def _claims(self) -> dict[str, Claim]:
        if not self._ledger.is_read and not any(m.asks for m in self._members.values()):
            return {}
        claims, store = await self._ledger.read(), self._site.store
        for name, claim in claims.items():
            # Only the API server can tell a deleted member from one that the cache has yet to see.
            known = name in self._members and self._members[name].uid == claim.uid
            if not known and (obj := await self._local.client.get(store.resource, name)):
                store.remember_created(obj)
        return claims

    async def _take(self, step: Step) -> None:
        async with self._slots:
            match step:
                case WakeAt():
                    self._queue.add_after(self.kind, step.time - time.time())
                case RecordClaims():
                    await self._ledger.write(step.claims)
                    self._queue.add(self.kind)
                case Answer():
                    await self._answer(step)
                case EvictWorkload():
                    await self._evict(step)
                case Alert() if step not in self._alerted:
                    self._alerted.add(step)
                    await self._warn(step)

    async def _answer(self, answer: Answer) -> None:
        name, store = answer.member.name, self._site.store
        if obj := store.get(name):
            try:
                await writer.write(self._local.client, [store], Update(answer.applied_to(obj)))
            except ApiError as error:
                if error.code in (400, 403, 422):
                    await self._warn(Alert(name, "WriteRefused", str(error)))
                raise

    async def _warn(self, alert: Alert) -> None:
        if obj := self._site.store.get(alert.member):
            await writer.warn(self._local.client, Warn(obj, alert.reason, alert.message))

    async def _evict(self, eviction: EvictWorkload) -> None:
        member, store = self._members.get(eviction.member), self._local.workloads
        if member is None or member.asks_for_idle:
            return  # withdrawn while the evictions before this one were being written
        workload = store.get(eviction.key)
        if workload and occupants.can_evict(workload):
            record = Record(workload, time.time())
            record.evict(eviction.reason, eviction.message)
            await writer.write(self._local.client, [store], UpdateStatus(record.workload))
            self._site.workload_evicted(eviction.key)
