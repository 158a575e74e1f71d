"""Sends a job's ConfigMaps and Secrets ahead of it. They are read when needed, never cached."""

from fleetqueue.api.objects import Json, Resource, join_key, namespace_of
from fleetqueue.api.resources import SECRET
from fleetqueue.fleet.home import Home
from fleetqueue.fleet.worker import Worker
from fleetqueue.policy import luggage
from fleetqueue.policy.actions import Create

CONFIG_MAP = Resource("v1", "ConfigMap", "configmaps")


async def send(home: Home, worker: Worker, copy: Json) -> None:
    settings = home.configuration.fleetqueue.placement
    for resource, wanted in (
        (CONFIG_MAP, settings.copy_config_maps),
        (SECRET, settings.copy_secrets),
    ):
        for name in luggage.referenced(copy, resource.kind) if wanted else ():
            key = join_key(namespace_of(copy), name)
            if original := await home.client.get(resource, key):
                action = luggage.delivery(original, await worker.client.get(resource, key), copy)
                write = worker.client.create if isinstance(action, Create) else worker.client.update
                if action:
                    await write(resource, action.obj)
