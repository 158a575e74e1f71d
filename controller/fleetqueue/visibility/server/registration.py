"""The APIServices through which the API server finds the view. In a cluster, the chart has them."""

from fleetqueue.api.config import Address
from fleetqueue.api.objects import Json, Resource, dig, join_key
from fleetqueue.api.resources import SERVICE
from fleetqueue.kube.client import Client
from fleetqueue.visibility.server.endpoints import API_VERSIONS
from fleetqueue.webhooks.registration import NAME

API_SERVICE = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices")
API_SERVICES = [".".join(reversed(version.split("/"))) for version in API_VERSIONS]


def api_services(namespace: str, port: int) -> list[Json]:
    def spec(version: str, _: str, group: str) -> Json:
        return {
            "group": group,
            "version": version,
            # Below that of CRDs, so that `kubectl get clusterqueues` still means Kueue's own.
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "service": {"namespace": namespace, "name": NAME, "port": port},
        }

    return [API_SERVICE.new(name, spec=spec(*name.partition("."))) for name in API_SERVICES]


async def register(client: Client, namespace: str, address: Address) -> None:
    # An external name cannot be an IPv6 address.
    host = "localhost" if address.host == "::1" else address.host
    spec = {"type": "ExternalName", "externalName": host}
    await client.apply(SERVICE, SERVICE.new(join_key(namespace, NAME), spec=spec))
    for obj in api_services(namespace, address.port):
        await client.apply(API_SERVICE, obj)


async def withdraw(client: Client) -> None:
    """Delete the APIServices. One that nobody answers stalls the deletion of namespaces."""
    for name in API_SERVICES:
        if dig(await client.get(API_SERVICE, name), "spec", "service", "name") == NAME:
            await client.request("DELETE", API_SERVICE.path(name))
