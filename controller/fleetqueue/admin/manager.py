"""A manager cluster, as an administrator's commands see it."""

import base64
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

from fleetqueue.admin import AdminError
from fleetqueue.admin.access import rules
from fleetqueue.api import config
from fleetqueue.api.config import Configuration
from fleetqueue.api.documents import BadDocument
from fleetqueue.api.objects import Json, Resource, dig, join_key
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, NAMESPACE
from fleetqueue.clusters import kubeconfig
from fleetqueue.clusters.queue_cache import QueueConfigCache
from fleetqueue.integrations.appwrapper import AppWrapper
from fleetqueue.kube import login
from fleetqueue.kube.client import ApiError, Client, Endpoint, KubeError
from fleetqueue.kube.informer import Informer
from fleetqueue.kube.store import Store

CONFIG_MAP = Resource("v1", "ConfigMap", "configmaps")


@dataclass(frozen=True)
class Login:
    flag: str
    kubeconfig: str | None
    context: str | None

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        try:
            settings = await login.read_kubeconfig(self.flag, self.kubeconfig, self.context)
        except login.CannotLogIn as error:
            raise AdminError(str(error)) from None
        async with aclosing(Client(settings)) as client:
            yield client


@dataclass(frozen=True)
class Manager:
    client: Client
    namespace: str
    configuration: Configuration

    def key(self, name: str) -> str:
        return join_key(self.namespace, name)

    async def rules_on(self, worker: Client) -> list[Json]:
        return rules(self.configuration, wrappers=await serves(worker, AppWrapper().resource))

    async def queue_config(self) -> QueueConfigCache:
        cache = QueueConfigCache()
        wanted = (
            cache.cluster_queues,
            cache.local_queues,
            cache.flavors,
            cache.cohorts,
            cache.checks,
            cache.multikueue_configs,
            cache.clusters,
        )
        await fill(self.client, *wanted)
        return cache


@asynccontextmanager
async def opened(
    access: Login, namespace: str, configuration: Configuration | None
) -> AsyncIterator[Manager]:
    """Connect to the manager. The configuration defaults to the one that the chart installed."""
    async with access.client() as client:
        with errors_on("the manager"):
            if not await serves(client, MULTIKUEUE_CLUSTER):
                raise AdminError("the manager has no MultiKueueCluster CRD; install the chart")
            if await client.get(NAMESPACE, namespace) is None:
                raise AdminError(
                    f'the manager has no namespace "{namespace}"; '
                    "give the operator's with --namespace"
                )
            yield Manager(client, namespace, configuration or await _installed(client, namespace))


@contextmanager
def errors_on(cluster: str) -> Iterator[None]:
    """Name the cluster in the error of any request that fails."""
    try:
        yield
    except KubeError as error:
        raise AdminError(f"on {cluster}: {error}") from None


async def fill(client: Client, *stores: Store[Any]) -> None:
    for store in stores:
        await Informer(store).sync(client)


async def serves(client: Client, resource: Resource) -> bool:
    try:
        served = (await client.request("GET", resource.root))["resources"]
    except ApiError as error:
        if error.code != 404:
            raise
        return False
    return any(entry["name"] == resource.plural for entry in served)


def endpoint_in(secret: Json | None) -> Endpoint | None:
    try:
        return kubeconfig.parse(base64.b64decode(dig(secret, "data", "kubeconfig") or ""))
    except BadDocument:
        return None


async def _installed(client: Client, namespace: str) -> Configuration:
    key = join_key(namespace, "fleetqueue")
    text = dig(await client.get(CONFIG_MAP, key), "data", "config.yaml") or ""
    try:
        return config.parse(text.encode())
    except BadDocument as error:
        raise AdminError(
            f'ConfigMap "{key}": {error}; use the operator\'s version of fleetqueue'
        ) from None
