"""Runs the state machine for one kind of member."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from fleetqueue.api.actions import Update, UpdateStatus, WakeAt, Warn
from fleetqueue.api.models.drain import DrainPoolSpec, MemberKind
from fleetqueue.api.objects import join_key
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.controllers.drain.slots import SlotStore
from fleetqueue.drain import machine, pools
from fleetqueue.drain.machine import Alert, RecordSlots, Slot, Step
from fleetqueue.drain.members import Answer, Member
from fleetqueue.drain.occupants import EvictPod, EvictWorkload, Occupant
from fleetqueue.kube.client import ApiError
from fleetqueue.kube.controller import Controller, Signal, Source, Watch
from fleetqueue.kube.store import Store
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.workload import attempts
from fleetqueue.workload.status import StatusUpdate

CONCURRENCY = 8
# Pods and Workloads change in bursts; their changes are gathered for this long.
PROGRESS_DELAY = 0.5


class Drainable(Protocol):
    """The nodes or the workers: where they are stored, and how to look into them."""

    kind: MemberKind
    store: Store[Any]
    synced: asyncio.Event

    @property
    def progress(self) -> Sequence[Source[...]]:
        """After a change in any of these, `occupants` may give another answer."""

    async def run(self) -> None: ...

    def occupants(self, draining: Collection[str]) -> Mapping[str, Sequence[Occupant]]:
        """Also stops following any other member."""

    def evict_pods(self, evictions: Collection[EvictPod]) -> None:
        """Keep trying these, and no others."""

    def workload_evicted(self, key: str) -> None: ...


class DrainController(Controller):
    """Its one key is the kind: members share budgets, so all of them are decided together."""

    def __init__(self, local: LocalCluster, target: Drainable, specs: Store[DrainPoolSpec]) -> None:
        self.queue = WorkQueue("The drain of", self.reconcile, kind="")
        self.kind = target.kind
        self.passes = Signal[[]]()
        self._local, self._target, self._specs = local, target, specs
        name = f"fleetqueue-drain-{target.kind.lower()}"
        self._slot_store = SlotStore(local.client, join_key(local.namespace, name))
        self._slots = asyncio.Semaphore(CONCURRENCY)
        self._members: dict[str, Member] = {}
        self._draining: list[str] = []
        self._alerted: set[Alert] = set()

    def watches(self) -> list[Watch[Any]]:
        return [
            Watch(self._target.store, self._member_changed),
            Watch(self._specs, lambda _, old, new: [self.kind] if old != new else []),
            Watch(self._local.workloads, self._if_draining, after=PROGRESS_DELAY),
            *(Watch(s, self._if_draining, after=PROGRESS_DELAY) for s in self._target.progress),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        for name in self._target.store.summaries:
            self._member_changed(name)
        group.create_task(self._target.run())
        await self._target.synced.wait()
        self.queue.add(self.kind)

    def pools(self) -> list[pools.Pool]:
        """Empty until the members are known."""
        if not self._target.synced.is_set():
            return []
        return pools.partition(self.kind, self._specs.summaries, self._members.values())

    def _member_changed(self, name: str, *_: object) -> list[str]:
        old = self._members.pop(name, None)
        if obj := self._target.store.get(name):
            self._members[name] = Member.of(obj).following(old)
        return [self.kind] if old != self._members.get(name) else []

    def _if_draining(self, *_: object) -> list[str]:
        return [self.kind] if self._draining else []

    async def reconcile(self, _: str) -> None:
        slots = await self._taken_slots()
        self._draining = [name for name, m in self._members.items() if m.state == "Draining"]
        snapshot = machine.Snapshot(self.pools(), slots, self._target.occupants(self._draining))
        steps = machine.decide(snapshot, self._local.clock.now())
        self._target.evict_pods([step for step in steps if isinstance(step, EvictPod)])
        self._alerted.intersection_update(step for step in steps if isinstance(step, Alert))
        # One member's failure must not hold up the others.
        outcomes = await asyncio.gather(*map(self._take, steps), return_exceptions=True)
        self.passes.emit()
        for error in filter(None, outcomes):
            raise error

    async def _taken_slots(self) -> dict[str, Slot]:
        if not self._slot_store.is_read and not any(m.asks for m in self._members.values()):
            return {}
        slots, store = await self._slot_store.read(), self._target.store
        for name, slot in slots.items():
            # Only the API server can tell a deleted member from one that the cache has yet to see.
            known = name in self._members and self._members[name].uid == slot.uid
            if not known and (obj := await self._local.client.get(store.resource, name)):
                store.remember_created(obj)
        return slots

    async def _take(self, step: Step) -> None:
        async with self._slots:
            match step:
                case WakeAt():
                    self.queue.add_after(self.kind, step.time - self._local.clock.now())
                case RecordSlots():
                    await self._slot_store.write(step.slots)
                    self.queue.add(self.kind)
                case Answer():
                    await self._answer(step)
                case EvictWorkload():
                    await self._evict(step)
                case Alert() if step not in self._alerted:
                    self._alerted.add(step)
                    await self._warn(step)

    async def _answer(self, answer: Answer) -> None:
        name, store = answer.member.name, self._target.store
        if obj := store.get(name):
            try:
                await writer.write(self._local.client, [store], Update(answer.applied_to(obj)))
            except ApiError as error:
                if error.code in (400, 403, 422):
                    await self._warn(Alert(name, "WriteRefused", str(error)))
                raise

    async def _warn(self, alert: Alert) -> None:
        if obj := self._target.store.get(alert.member):
            await writer.warn(self._local, Warn(obj, alert.reason, alert.message))

    async def _evict(self, eviction: EvictWorkload) -> None:
        member, store = self._members.get(eviction.member), self._local.workloads
        if member is None or member.asks_for_idle:
            return  # withdrawn while the evictions before this one were being written
        workload = self._local.workload(eviction.key)
        if workload and workload.can_be_evicted:
            update = StatusUpdate(workload, self._local.clock.now())
            update.evict(eviction.reason, eviction.message)
            drain = {"kind": self._target.kind.removesuffix("s"), "name": eviction.member}
            noted = attempts.with_cause(
                update.workload, eviction.reason, eviction.message, drain=drain
            )
            await writer.write(self._local.client, [store], UpdateStatus(noted.stored))
            self._target.workload_evicted(eviction.key)
