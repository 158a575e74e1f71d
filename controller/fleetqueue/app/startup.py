"""What must be right before the operator starts. A fault here ends it with one line."""

import asyncio
import logging
import os
import socket
from contextlib import suppress
from dataclasses import dataclass

from fleetqueue.api import crds, unsupported
from fleetqueue.api.config import Address, Configuration
from fleetqueue.api.resources import NAMESPACE
from fleetqueue.clusters import managed_by
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.integrations import registry
from fleetqueue.integrations.job import Integration
from fleetqueue.kube import login
from fleetqueue.kube.client import ApiError, Client, KubeError, Unreachable

log = logging.getLogger(__name__)

DISCOVERY_SECONDS = 10


class Fatal(Exception):
    """The operator cannot start or go on. The text is one line, with the remedy."""


@dataclass(frozen=True)
class Options:
    configuration: Configuration
    kubeconfig: str | None = None
    namespace: str | None = None
    webhook_address: Address | None = None
    http_address: Address | None = None

    @property
    def in_cluster(self) -> bool:
        chosen = self.kubeconfig or os.environ.get("KUBECONFIG")
        return not chosen and "KUBERNETES_SERVICE_HOST" in os.environ

    def own_namespace(self) -> str:
        chosen = self.namespace or self.configuration.namespace
        return chosen or (login.pod_namespace() if self.in_cluster else "kueue-system")

    def webhook_listener(self) -> socket.socket | None:
        address, webhook = self.webhook_address, self.configuration.webhook
        if self.in_cluster:
            address = address or Address(webhook.host, webhook.port)
        elif address and address.host in ("", "0.0.0.0", "::"):
            raise Fatal(f"--webhook-address: {address} needs a host that the API server can reach")
        return _listen("--webhook-address", address)

    def http_listener(self) -> socket.socket | None:
        default = Address("", 8081) if self.in_cluster else None
        configured = self.configuration.health.health_probe_bind_address
        return _listen("--http-address", self.http_address or configured or default)


def enabled_kinds(configuration: Configuration) -> list[Integration]:
    """Also says what in the configuration has no effect."""
    wanted = configuration.integrations.frameworks
    enabled = registry.enabled(configuration)
    unknown = set(wanted or ()) - registry.frameworks(configuration)
    features, keys = unsupported.in_configuration(configuration)
    for use in features:
        log.warning("%s", use.message)
    for key in (*keys, *(f"integrations.frameworks: {name}" for name in unknown)):
        log.warning("This setting has no effect: %s", key)
    return enabled


async def connect(options: Options) -> Client:
    try:
        if options.in_cluster:
            return login.from_pod()
        return Client(await login.read_kubeconfig("--kubeconfig", options.kubeconfig))
    except login.CannotLogIn as error:
        raise Fatal(str(error)) from None


async def check_cluster(client: Client, namespace: str) -> None:
    """Waits for an API server that is down, and makes the operator's namespace if there is none."""
    while True:
        try:
            await _require_kinds(client)
            if await client.get(NAMESPACE, namespace) is None:
                await client.create(NAMESPACE, NAMESPACE.new(namespace))
            return
        except (ApiError, Unreachable) as error:
            if isinstance(error, ApiError) and error.code in (401, 403):
                raise Fatal(f"The API server refused the operator: {error}") from None
            log.warning("Waiting for the API server: %s", error)
            await asyncio.sleep(2)


async def warn_of_local_kinds(local: LocalCluster) -> None:
    """They are fine on a worker, but any cluster may come to be a manager."""
    for entry in local.jobs.entries:
        with suppress(KubeError):  # `doctor` says it too
            if not entry.informer.missing and (
                problem := await managed_by.problem(local.client, entry.kind)
            ):
                log.warning("If this cluster is a manager: %s", problem)


async def _require_kinds(client: Client) -> None:
    wanted = [kind.resource for kind in (*crds.KINDS, *crds.OWN_KINDS)]
    # Discovery trails a new CRD, and Kopf reads it only once.
    for _ in range(DISCOVERY_SECONDS * 4):
        served = {root: await _served(client, root) for root in {kind.root for kind in wanted}}
        missing = [kind for kind in wanted if kind.plural not in served[kind.root]]
        if not missing:
            return
        await asyncio.sleep(0.25)
    raise Fatal(
        f"The cluster does not serve {', '.join(kind.kind for kind in missing)}; "
        "run `kubectl apply --server-side -f crds`"
    )


async def _served(client: Client, root: str) -> set[str]:
    try:
        return {resource["name"] for resource in (await client.request("GET", root))["resources"]}
    except ApiError as error:
        if error.code != 404:
            raise
        return set()


def _listen(flag: str, address: Address | None) -> socket.socket | None:
    if address is None:
        return None
    try:
        dual = not address.host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if dual or ":" in address.host else socket.AF_INET
        return socket.create_server(address, family=family, dualstack_ipv6=dual)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise Fatal(f"{flag}: cannot listen on {address}: {cause}; choose another") from None
