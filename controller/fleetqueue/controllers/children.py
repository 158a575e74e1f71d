"""Suspends a new job whose owner is queued and has no quota.

The webhook sees only children with a queue label, and no child has a Workload of its own.
"""

import asyncio
from functools import partial
from typing import Any

from fleetqueue.api.actions import Update, Warn
from fleetqueue.api.objects import is_deleting
from fleetqueue.clusters.job_cache import JobCache
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.integrations import templates
from fleetqueue.integrations.interface import PodGroups
from fleetqueue.integrations.job import Job
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.workqueue import WorkQueue


class ChildController(Controller):
    def __init__(self, local: LocalCluster) -> None:
        self.queue = WorkQueue("Child job", self.reconcile, kind="Job")
        self._local = local
        self._entries = [
            entry
            for entry in local.jobs.entries
            if not (isinstance(entry.kind, PodGroups) or entry.kind.is_external)
        ]

    def watches(self) -> list[Watch[Any]]:
        return [Watch(entry.store, partial(self._if_new_child, entry)) for entry in self._entries]

    async def start(self, group: asyncio.TaskGroup) -> None:
        """For those that came while nobody led."""
        for entry in self._entries:
            for key, workload_key in entry.store.summaries.items():
                if not workload_key and self._if_new_child(entry, key, None, workload_key):
                    self.queue.add_lazily(key)

    def _if_new_child(
        self, entry: JobCache.Entry, key: str, old: str | None, _: str | None
    ) -> list[str]:
        obj = entry.store.get(key) if old is None else None
        return [key] if obj and self._local.jobs.parent_of(obj) else []

    async def reconcile(self, key: str) -> None:
        local = self._local
        for kind, _, store in self._entries:
            child = Job(kind, obj) if (obj := store.get(key)) else None
            if child and _runs_unadmitted(child) and await self._owner_lacks_quota(child):
                stopped = child.with_run_policy(suspend=True)
                await writer.write(local.client, local.stores, Update(stopped.obj))
                cause = "Its owner is queued, and has no quota"
                await writer.warn(local, Warn(child.obj, "Suspended", cause, normal=True))

    async def _owner_lacks_quota(self, child: Job) -> bool:
        local, jobs = self._local, self._local.jobs
        owner = next(iter(await jobs.queued_ancestor(child.obj, local.client)), None)
        if owner is None or owner.kind.is_external or owner.delegated:
            return False
        # One that is leaving may make a child to clean up.
        if owner.outcome or is_deleting(owner.obj) or await jobs.is_child(owner.obj, local.client):
            return False
        labels, workload = local.namespace_labels(owner), local.workload(jobs.key_of(owner))
        is_queued = labels is not None and local.scope.includes(owner, labels)
        return is_queued and not (workload and workload.is_reserved)


def _runs_unadmitted(child: Job) -> bool:
    """What an owner makes while it runs has the marks of that admission."""
    marked = child.prepared or templates.is_marked(child.obj["metadata"])
    return not (child.suspended or child.outcome or marked)
