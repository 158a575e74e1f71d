"""Checks a job's ResourceClaimTemplates on a worker, and sends them. None is cached from there."""

from collections.abc import Iterable
from typing import Any

from fleetqueue.api.actions import Create
from fleetqueue.api.objects import Json, dig, join_key
from fleetqueue.api.resources import RESOURCE_CLAIM_TEMPLATE
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.kube.client import ApiError
from fleetqueue.kube.controller import Controller, Watch
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.multikueue import claim_templates
from fleetqueue.workload import claims
from fleetqueue.workload.model import WorkloadCopy

_REFUSALS = (400, 403, 404, 422)


async def conflict(
    local: LocalCluster, worker: Worker, namespace: str, templates: Iterable[Json]
) -> str | None:
    """Why a job with these pod templates cannot go to the worker."""
    pairs = await _read(local, worker, namespace, templates)
    return next(filter(None, (claim_templates.conflict(*pair) for pair in pairs)), None)


async def send(local: LocalCluster, worker: Worker, copy: WorkloadCopy) -> str | None:
    """Returns why the worker cannot have them, if so."""
    templates = (pod_set["template"] for pod_set in copy.pod_sets)
    for original, remote in await _read(local, worker, copy.namespace, templates):
        if cause := claim_templates.conflict(original, remote, copy):
            return cause
        if action := claim_templates.delivery(original, remote, copy):
            write = worker.client.create if isinstance(action, Create) else worker.client.update
            try:
                await write(RESOURCE_CLAIM_TEMPLATE, action.obj)
            except ApiError as error:
                if remote or error.code not in _REFUSALS:
                    raise
                name = original["metadata"]["name"]
                return f'it does not take ResourceClaimTemplate "{name}": {error}'
    return None


async def _read(
    local: LocalCluster, worker: Worker, namespace: str, templates: Iterable[Json]
) -> list[tuple[Json, Json | None]]:
    """Each that the manager has, with the worker's of that name."""
    if (store := local.queue_config.stores.get("claim_templates")) is None:
        return []
    pairs = []
    for name in claims.templates_of(dig(template, "spec") for template in templates):
        try:
            if original := store.get(key := join_key(namespace, name)):
                pairs.append((original, await worker.client.get(RESOURCE_CLAIM_TEMPLATE, key)))
        except ApiError as error:
            # With only the rights that Kueue has, the worker's own are used, as under Kueue.
            if error.code != 403:
                raise
    return pairs


class ClaimTemplateController(Controller):
    """Sends the templates of each copy that has no job yet. They need it as their owner."""

    def __init__(self, local: LocalCluster, worker: Worker) -> None:
        name = f'On worker "{worker.name}", the ResourceClaimTemplates of Workload'
        self.queue = WorkQueue(name, self.reconcile, kind="Workload")
        self._local, self._worker = local, worker

    def watches(self) -> list[Watch[Any]]:
        return [Watch(self._worker.remote_changes, self._if_concerned)]

    def _if_concerned(self, key: str) -> list[str]:
        return [key] if self._worker.has_copy(key) else []

    async def reconcile(self, key: str) -> None:
        view = self._worker.view(key)
        if view.copy is None or view.job or view.copy.owner_uid or view.copy.is_deleting:
            return
        if cause := await send(self._local, self._worker, view.copy):
            self._worker.note_refusal(key, cause)
