"""How Kopf is set up: its settings, its login, and its watches of the low-volume kinds."""

import asyncio
import itertools
import logging
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import kopf

from fleetqueue.api.objects import clone
from fleetqueue.kube import backoff, informer
from fleetqueue.kube.client import Client, KubeError
from fleetqueue.kube.informer import Informer

log = logging.getLogger(__name__)

# After its watch expires, Kopf reports what exists but not what was deleted meanwhile. Any report
# of that sort makes us list the kind; this timer covers the case where nothing is left to report.
RELIST_SECONDS = 600
LOGIN_LIFETIME = timedelta(minutes=5)


class _Endless:
    """Kopf ends the process when it runs out of retries."""

    def __iter__(self) -> Iterator[float]:
        return itertools.chain((0.25, 0.5, 1), itertools.repeat(2))


def settings() -> kopf.OperatorSettings:
    result = kopf.OperatorSettings()
    result.peering.standalone = True  # peering is no lock; the Lease is
    result.posting.enabled = False
    result.scanning.disabled = True  # no second watch of namespaces, and none of CRDs
    result.networking.error_backoffs = _Endless()
    result.networking.connect_timeout = 15
    result.watching.server_timeout = informer.WATCH_SECONDS
    result.watching.client_timeout = informer.WATCH_SECONDS + informer.SILENCE_MARGIN
    return result


def share_login(registry: kopf.OperatorRegistry, client: Client) -> None:
    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.ConnectionInfo:
        source = client.configuration
        header = await source.get_api_key_with_prefix("BearerToken") or ""
        return kopf.ConnectionInfo(
            server=str(source.host),
            ca_path=source.ssl_ca_cert,
            insecure=not source.verify_ssl,
            token=header.partition(" ")[2] or None,
            certificate_path=source.cert_file,
            private_key_path=source.key_file,
            proxy_url=source.proxy,
            trust_env=source.trust_env,
            # Tokens are rotated, and Kopf asks again only when it believes that one has expired.
            expiration=datetime.now(UTC) + LOGIN_LIFETIME if header else None,
        )


class Feed:
    """Fills a store from Kopf's events. Our own list tells when it is complete."""

    def __init__(self, registry: kopf.OperatorRegistry, source: Informer) -> None:
        self._source = source
        self._relist = asyncio.Event()
        resource = source.store.resource
        selector = resource.group, resource.version, resource.plural
        kopf.on.event(*selector, id=resource.plural, registry=registry)(self._on_event)

    async def _on_event(self, **cause: Any) -> None:
        event = cause["event"]
        self._source.store.observe(event["type"] or "MODIFIED", clone(event["object"]))
        if event["type"] is None:
            self._relist.set()

    async def run(self, client: Client) -> None:
        while True:
            try:
                await self._source.sync(client)
                await backoff.sleep_unless(self._relist, RELIST_SECONDS)
            except KubeError as error:
                log.warning("Cannot list %s: %s", self._source.store.resource.plural, error)
            await asyncio.sleep(1)
