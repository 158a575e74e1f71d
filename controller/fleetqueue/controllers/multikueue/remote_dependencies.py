"""Sends a job's ConfigMaps and Secrets ahead of it. They are read when needed, never cached."""

from fleetqueue.api.actions import Create
from fleetqueue.api.objects import join_key
from fleetqueue.api.resources import CONFIG_MAP, SECRET
from fleetqueue.clusters.connection import Worker
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.multikueue import dependencies
from fleetqueue.workload.model import WorkloadCopy


async def send(local: LocalCluster, worker: Worker, copy: WorkloadCopy) -> None:
    settings = local.configuration.fleetqueue.placement
    for resource, wanted in (
        (CONFIG_MAP, settings.copy_config_maps),
        (SECRET, settings.copy_secrets),
    ):
        for name in dependencies.referenced(copy, resource.kind) if wanted else ():
            key = join_key(copy.namespace, name)
            if original := await local.client.get(resource, key):
                action = dependencies.delivery(
                    original, await worker.client.get(resource, key), copy
                )
                write = worker.client.create if isinstance(action, Create) else worker.client.update
                if action:
                    await write(resource, action.obj)
