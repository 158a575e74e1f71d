"""Sends a job's dependencies ahead of it. They are read when needed, never cached."""

from collections.abc import Iterable
from typing import Any

from fleetqueue.api.actions import Create, Warn
from fleetqueue.api.objects import join_key
from fleetqueue.api.resources import SERVICE
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.clusters.workers import Workers
from fleetqueue.controllers import writer
from fleetqueue.kube.client import ApiError
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.multikueue import dependencies
from fleetqueue.multikueue.dependencies import Dependency
from fleetqueue.workload.model import WorkloadCopy

RETRY_SECONDS = 3.0


async def send(local: LocalCluster, worker: Worker, key: str, copy: WorkloadCopy) -> None:
    """What is missing stops no job: an AppWrapper or a CSI driver may be about to create it."""
    needed = dependencies.of(copy, local.configuration.fleetqueue.placement)
    if needed:
        worker.missing_dependencies[key] = dict.fromkeys(
            await _send(local, worker, copy, needed), ""
        )


class DependencyController(Controller):
    """Names the dependencies that neither cluster has, and sends each once the manager has it."""

    def __init__(self, local: LocalCluster, workers: Workers, worker: Worker) -> None:
        name = f'On worker "{worker.name}", the dependencies of Workload'
        self.queue = WorkQueue(name, self.reconcile, kind="Workload")
        self._local, self._workers, self._worker = local, workers, worker

    def watches(self) -> list[Watch[Any]]:
        return [Watch(self._worker.remote_changes, self._if_concerned, after=RETRY_SECONDS)]

    def _if_concerned(self, key: str) -> list[str]:
        worker = self._worker
        return [key] if key in worker.missing_dependencies or worker.has_copy(key) else []

    async def reconcile(self, key: str) -> None:
        local, worker, view = self._local, self._worker, self._worker.view(key)
        if not view.synced:
            return
        known = worker.missing_dependencies.get(key)
        if not (view.copy and view.job and dependencies.are_awaited(view, local.clock.now())):
            worker.missing_dependencies.pop(key, None)
            if known:
                self._workers.remote_changes.emit(key)
            return
        needed = dependencies.of(view.copy, local.configuration.fleetqueue.placement)
        # Nothing is known of a job that another leader sent.
        missing = await _send(local, worker, view.copy, needed if known is None else known)
        worker.missing_dependencies[key] = missing
        if missing:
            self.queue.add_after(key, RETRY_SECONDS)
        if missing != (known or {}):
            self._workers.remote_changes.emit(key)
            await self._warn(key, filter(None, missing.values()))

    async def _warn(self, key: str, messages: Iterable[str]) -> None:
        local = self._local
        for job in local.jobs.of(key, local.workload(key), local.queue_config.current):
            for message in messages:
                await writer.warn(local, Warn(job.obj, "DependencyMissing", message))


async def _send(
    local: LocalCluster, worker: Worker, copy: WorkloadCopy, needed: Iterable[Dependency]
) -> dict[Dependency, str]:
    """Returns those that the worker still lacks, each with what to tell the user, if anything."""
    missing = {}
    for dependency in needed:
        resource, key = dependency.resource, join_key(copy.namespace, dependency.name)
        original = None
        try:
            original = await local.client.get(resource, key)
            remote = await worker.client.get(resource, key)
            action = dependencies.delivery(original, remote, copy) if original else None
            if action:
                write = worker.client.create if isinstance(action, Create) else worker.client.update
                await write(resource, action.obj)
            elif not (original or remote):
                missing[dependency] = dependency.absence(worker.name)
        except ApiError as error:
            # Services are sent unasked, so a worker that does not allow that still takes the job.
            if resource != SERVICE or error.code != 403:
                raise
            if original:
                missing[dependency] = dependency.refusal(worker.name)
    return missing
