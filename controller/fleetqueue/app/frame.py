"""How Kopf is set up: its settings, its login, and its watches of the low-volume kinds."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Any

import kopf

from fleetqueue.api.objects import clone
from fleetqueue.kube import backoff, informer
from fleetqueue.kube.client import Client, KubeError
from fleetqueue.kube.informer import Informer

# After its watch expires, Kopf reports what exists but not what was deleted meanwhile. Any report
# of that sort makes us list the kind; this timer covers the case where nothing is left to report.
RELIST_SECONDS = 600
STOP_SECONDS = 5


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
    """Kopf would keep one token for ever, so it gets a session that follows ours."""
    logins = itertools.count()

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.AiohttpSession:
        if next(logins):
            await asyncio.sleep(2)  # Kopf asks again at once after every 401
        server = str(client.configuration.host)
        return kopf.AiohttpSession(server=server, aiohttp_session=client.session())


@asynccontextmanager
async def sure_to_stop(
    stop: asyncio.Event, finish: Callable[[], Awaitable[None]]
) -> AsyncIterator[None]:
    """Kopf cancels a watcher once, and waits for ever if one that was reconnecting misses that."""

    async def insist() -> None:
        await stop.wait()
        await asyncio.sleep(STOP_SECONDS)
        await finish()
        while True:
            for task in asyncio.all_tasks() - spared:
                task.cancel()
            await asyncio.sleep(1)

    insisting = asyncio.create_task(insist())
    spared = asyncio.all_tasks()
    try:
        yield
    finally:
        insisting.cancel()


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
                self._source.note_failure(str(error))
            await asyncio.sleep(1)
