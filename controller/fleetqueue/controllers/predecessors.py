"""Follows the jobs that Workloads wait for. Jobs that name none cost it no request."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fleetqueue.api import names
from fleetqueue.api.actions import WakeAt, Write
from fleetqueue.api.objects import annotations_of, dig, join_key, split_key
from fleetqueue.clusters.job_cache import JobCache
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.integrations.job import Job
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.lifecycle import predecessors as rules
from fleetqueue.lifecycle.predecessors import Predecessor
from fleetqueue.workload import predecessors
from fleetqueue.workload.info import WorkloadInfo
from fleetqueue.workload.model import GROUP_UID, Workload

GATHER_SECONDS = 0.2


@dataclass
class _Waiter:
    awaited: dict[str, str] = field(default_factory=dict)
    """The key of the job that each name means."""
    succeeded: set[str] = field(default_factory=set)
    missing_since: dict[str, float] = field(default_factory=dict)


class PredecessorController(Controller):
    """A success is noted in the listener that hears of it, because the job may be gone next."""

    def __init__(self, local: LocalCluster) -> None:
        self.queue = WorkQueue(
            "The predecessors of Workload", self.reconcile, concurrency=4, kind="Workload"
        )
        self._local = local
        self._waiters: dict[str, _Waiter] = {}
        self._awaiting: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        """By a job's key: each Workload that waits for it, with the name that it uses."""
        self._edges: dict[str, dict[str, str]] = {}
        self._follow_all()  # before any finished Workload is let go

    def watches(self) -> list[Watch[Any]]:
        jobs = self._local.jobs.entries
        return [
            Watch(self._local.workloads, self._workload_changed, after=GATHER_SECONDS),
            *(Watch(e.store, partial(self._job_changed, e), after=GATHER_SECONDS) for e in jobs),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        self._follow_all()
        for key in self._waiters:
            self.queue.add(key)

    def still_needs(self, workload: Workload | None) -> bool:
        """True until a success is stored with all who wait for it. This may be its last trace."""
        if not (self._awaiting and workload and workload.has_finalizer and workload.controller):
            return False
        ended = Predecessor(workload.controller["kind"].lower(), None, workload)
        if not ended.succeeded:
            return False
        needed = False
        for key, reference in self._awaiting.get(_job_key(workload), ()):
            found = self._find(workload.namespace, reference)
            is_meant = predecessors.split(reference)[0] in ("", ended.kind)
            if rules.has_succeeded(found or [ended] * is_meant):
                self._waiters[key].succeeded.add(reference)
                self.queue.add(key)
                needed |= key in self._local.workloads.summaries
        return needed

    async def reconcile(self, key: str) -> None:
        found, workload = self._follow(key), self._local.workload(key)
        if not (found and workload):
            return
        waiter, now = self._waiters[key], self._local.clock.now()
        waiter.missing_since = {r: waiter.missing_since.get(r, now) for r in found if not found[r]}
        cycle = rules.find_cycle(key, self._edges)
        succeeded = frozenset(waiter.succeeded)
        snapshot = rules.Snapshot(workload, found, succeeded, waiter.missing_since, cycle)
        for action in rules.decide(snapshot, now):
            if isinstance(action, WakeAt):
                self.queue.add_after(key, action.time - now)
            elif isinstance(action, Write):
                await writer.write(self._local.client, self._local.stores, action)

    def _follow_all(self) -> None:
        workloads = self._local.workloads.summaries
        waiting = [key for key, info in workloads.items() if _may_wait(info)]
        for key in (*waiting, *sorted(self._local.jobs.workload_keys() - workloads.keys())):
            self._follow(key)

    def _workload_changed(
        self, key: str, old: WorkloadInfo | None, new: WorkloadInfo | None
    ) -> Iterable[str]:
        woken = [key] if key in self._waiters or (new and _may_wait(new)) else []
        if woken and key not in self._waiters:
            self._follow(key)
        goes_on = old and new and not new.finished and (new.waiting or new.reservation)
        if self._awaiting and not goes_on:
            workload = self._local.workload(key)
            woken += self._look_at(_job_key(workload) if workload else key)
        return woken

    def _job_changed(
        self, entry: JobCache.Entry, key: str, old: str | None, new: str | None
    ) -> Iterable[str]:
        if (
            new
            and new != old
            and names.AFTER_ANNOTATION in annotations_of(entry.store.get(key) or {})
        ):
            self._follow(new)
        woken = [old] if old and old != new and old in self._waiters else []
        return woken + self._look_at(key, is_news=old != new)

    def _look_at(self, job_key: str, *, is_news: bool = True) -> list[str]:
        """Note whether the job has succeeded, and return who must hear of its change."""
        woken, found = [], dict[str, list[Predecessor]]()
        for key, reference in self._awaiting.get(job_key, ()):
            if reference not in found:
                found[reference] = self._find(split_key(job_key)[0], reference)
            if rules.has_succeeded(found[reference]):
                self._waiters[key].succeeded.add(reference)
            if is_news or any(each.succeeded is not None for each in found[reference]):
                woken.append(key)
        return woken

    def _follow(self, key: str) -> dict[str, list[Predecessor]]:
        """Bring the indexes up to date for one Workload, and return what it still waits for."""
        namespace, waiter = split_key(key)[0], self._waiters.pop(key, _Waiter())
        for reference, job_key in waiter.awaited.items():
            self._awaiting[job_key].discard((key, reference))
            if not self._awaiting[job_key]:
                del self._awaiting[job_key]
        self._edges.pop(key, None)
        if not (found := {r: self._find(namespace, r) for r in self._awaited_by(key)}):
            return {}
        waiter.awaited = {r: join_key(namespace, predecessors.split(r)[1]) for r in found}
        waiter.succeeded |= {r for r in found if rules.has_succeeded(found[r])}
        self._waiters[key] = waiter
        for reference, job_key in waiter.awaited.items():
            self._awaiting[job_key].add((key, reference))
        self._edges[key] = {p.workload.key: r for r in found for p in found[r] if p.workload}
        return found

    def _awaited_by(self, key: str) -> list[str]:
        local = self._local
        if workload := local.workload(key):
            is_over = workload.is_copy or workload.is_finished or workload.is_deleting
            return [] if is_over else predecessors.awaited(workload.annotations)
        job = next(local.jobs.of(key, None, local.queue_config.current), None)
        return predecessors.listed(annotations_of(job.obj)) if job and not job.outcome else []

    def _find(self, namespace: str, reference: str) -> list[Predecessor]:
        local, (wanted, name) = self._local, predecessors.split(reference)
        key, found = join_key(namespace, name), []
        group = local.workload(key)
        if group and group.owner_uid == GROUP_UID and not group.is_deleting:
            found.append(Predecessor("pod", None, group))
        for kind, _, store in local.jobs.entries:
            if (obj := store.get(key)) and not (group and store.summaries[key] == key and found):
                workload = local.workload(store.summaries[key])
                found.append(Predecessor(kind.resource.kind.lower(), Job.of(kind, obj), workload))
        return [each for each in found if wanted in ("", each.kind)]


def _may_wait(info: WorkloadInfo) -> bool:
    return not info.finished and info.may_have_predecessors


def _job_key(workload: Workload) -> str:
    name = None if workload.owner_uid == GROUP_UID else dig(workload.controller, "name")
    return join_key(workload.namespace, name or workload.name)
