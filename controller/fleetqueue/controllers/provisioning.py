"""Creates and deletes each Workload's ProvisioningRequests, and their PodTemplates.

The Workload's controller answers the check from these. The garbage collector takes the requests of
a Workload that has been deleted, such as a copy that lost.
"""

import asyncio
from collections.abc import Iterable
from typing import Any

from fleetqueue.api import names
from fleetqueue.api.actions import Delete, Warn
from fleetqueue.api.objects import Json, annotations_of, dig, key_of, labels_of, with_metadata
from fleetqueue.api.resources import POD_TEMPLATE, PROVISIONING_REQUEST, WORKLOAD
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.controllers import writer
from fleetqueue.kube.client import ApiError
from fleetqueue.kube.controller import Controller, Watch, its_key
from fleetqueue.kube.workqueue import WorkQueue
from fleetqueue.provisioning import requests
from fleetqueue.provisioning.requests import MADE_FOR_ANNOTATION, Wanted
from fleetqueue.workload.info import WorkloadInfo

CONCURRENCY = 4


class ProvisioningController(Controller):
    def __init__(self, local: LocalCluster) -> None:
        self.queue = WorkQueue(
            "ProvisioningRequest", self.reconcile, concurrency=CONCURRENCY, kind="Workload"
        )
        self._local, self._cache = local, local.provisioning
        self._has_check = asyncio.Event()

    def watches(self) -> list[Watch[Any]]:
        return [
            Watch(self._local.workloads, self._workload_changed),
            Watch(self._local.queue_config, self._config_changed),
            Watch(self._cache.availability, self._concerned),
            Watch(self._cache.changes, its_key),
        ]

    async def start(self, group: asyncio.TaskGroup) -> None:
        self._config_changed()
        group.create_task(self._watch(group))

    async def _watch(self, group: asyncio.TaskGroup) -> None:
        await self._has_check.wait()
        group.create_task(self._cache.informer.run(self._local.client))
        await self._cache.informer.synced.wait()
        self._cache.availability.emit()
        self._cache.store.announce_all()  # what was heard during the list could not be acted on
        for key in self._concerned():
            self._cache.changes.emit(key)

    async def reconcile(self, key: str) -> None:
        local, observed = self._local, self._cache.of(key).requests
        workload, refusals = local.workload(key), dict[str, str]()
        if workload is None or observed is None:
            self._cache.note_refusals(key, refusals)
            return
        refused = None
        for action in requests.decide(
            local.slices.added(workload), observed, local.queue_config.current
        ):
            if isinstance(action, Delete):
                await writer.write(local.client, [self._cache.store], action)
                continue
            # A request goes with its Workload, and the watch of requests may tell of that first.
            if dig(await local.client.get(WORKLOAD, key), "metadata", "uid") != workload.uid:
                return
            try:
                await self._create(action)
            except ApiError as error:
                refused = error
                message = f'Error creating ProvisioningRequest "{action.name}": {error}'
                refusals[action.name] = message
                await writer.warn(local, Warn(workload.stored, "FailedCreate", message))
        self._cache.note_refusals(key, refusals)
        if refused:
            raise refused

    async def _create(self, want: Wanted) -> None:
        local, (templates, request) = self._local, want.objects()
        stored = [await self._create_template(template) for template in templates]
        try:
            request = await local.client.create(PROVISIONING_REQUEST, request)
        except ApiError as error:
            # The reply to an earlier try may have been lost.
            found = error.code == 409 and await local.client.get(
                PROVISIONING_REQUEST, key_of(request)
            )
            if not (found and want.among({want.name: found})):
                raise
            request = found
        self._cache.store.remember_created(request)
        message = f'Created ProvisioningRequest: "{want.name}"'
        event = Warn(want.workload.stored, "ProvisioningRequestCreated", message, normal=True)
        await writer.warn(local, event)
        # Until now the Workload owned them, so that none is left behind by a crash.
        owner = {key: request[key] for key in ("apiVersion", "kind")}
        owner |= {"name": want.name, "uid": request["metadata"]["uid"], "controller": True}
        for template in stored:
            await local.client.update(
                POD_TEMPLATE, with_metadata(template, ownerReferences=[owner])
            )

    async def _create_template(self, template: Json) -> Json:
        client, key = self._local.client, key_of(template)
        found = await client.get(POD_TEMPLATE, key)
        if found and labels_of(found).get(names.MANAGED_LABEL):
            if _purpose(found) == _purpose(template):
                return found
            # That of an earlier request, which the garbage collector may take at any moment.
            guard = {"preconditions": {"uid": found["metadata"]["uid"]}}
            await client.request("DELETE", POD_TEMPLATE.path(key), body=guard)
        return await client.create(POD_TEMPLATE, template)

    def _config_changed(self) -> Iterable[str]:
        if any(
            check.is_provisioning for check in self._local.queue_config.checks.summaries.values()
        ):
            self._has_check.set()
            self._cache.informer.recheck()
        return self._concerned()

    def _concerned(self) -> list[str]:
        holders = self._local.holders() if self._has_check.is_set() else ()
        return [info.key for info in holders if self._awaits_check(info)]

    def _workload_changed(
        self, key: str, old: WorkloadInfo | None, new: WorkloadInfo | None
    ) -> Iterable[str]:
        if not self._has_check.is_set():
            return ()
        waits = self._awaits_check(old) or self._awaits_check(new)
        return (key,) if waits or self._cache.store.indexed(key) else ()

    def _awaits_check(self, info: WorkloadInfo | None) -> bool:
        """A check that is Ready counts until the Workload is admitted."""
        if info is None or info.reservation is None or info.reservation.admitted:
            return False
        config = self._local.queue_config.current
        return info.reservation.cluster_queue in config.provisioned_flavors


def _purpose(template: Json) -> object:
    made_for = annotations_of(template).get(MADE_FOR_ANNOTATION)
    return made_for, template["metadata"].get("ownerReferences")
