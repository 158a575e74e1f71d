"""Keeps a Store current with one list and one watch."""

import asyncio
import logging
import random
from collections.abc import Callable, Collection
from contextlib import aclosing
from typing import Any

from fleetqueue.api.objects import dig
from fleetqueue.kube import backoff
from fleetqueue.kube.client import ApiError, Client, KubeError
from fleetqueue.kube.store import Store

log = logging.getLogger(__name__)

# Webhooks and the Lease share the event loop, which parses each page and does each TLS handshake.
PAGE_SIZE = 150
OBJECTS_A_TURN = 50
CONNECTION_GAP = 0.005
"""Between starting one informer and the next."""
LIST_TIMEOUT = 60.0
# The server is asked to end each watch after this long, so a longer silence is a dead connection.
WATCH_SECONDS = 60
PATIENT_WATCH_SECONDS = 300
SILENCE_MARGIN = 10
RECHECK_MISSING_SECONDS = 30


class Informer:
    def __init__(
        self,
        store: Store[Any],
        *,
        namespace: str = "",
        selector: str = "",
        fields: str = "",
        missing_on: Collection[int] = (),
        poll_missing: bool = True,
        patient: bool = False,
    ) -> None:
        """After a status in `missing_on` (404, 403) the kind counts as synced and empty.

        Without `poll_missing`, it is then looked for again only on `recheck`.
        A `patient` informer renews its watch less often, and so notices a dead one later.
        """
        self.store = store
        self.synced = asyncio.Event()
        self.missing = ""
        """Why the kind is unavailable, if it is."""
        self.forbidden = False
        self.on_availability: Callable[[], None] = lambda: None
        self._path = store.resource.collection(namespace)
        selectors = {"labelSelector": selector, "fieldSelector": fields}
        self._params = {name: value for name, value in selectors.items() if value}
        self._missing_on = missing_on
        self._poll_missing = poll_missing
        self._patient = patient
        self._version: str | None = None
        self._recheck = asyncio.Event()

    def recheck(self) -> None:
        """Look for a missing kind now."""
        self._recheck.set()

    async def sync(self, client: Client) -> None:
        """List the kind page by page, and report the differences from the cache."""
        self._version = None
        was_missing = self.missing
        was_readable = self.synced.is_set() and not was_missing
        try:
            await self._list(client)
            self.missing, self.forbidden = "", False
        except ApiError as error:
            # An API server that is starting forbids everything for a moment.
            if error.code not in self._missing_on or (error.code == 403 and was_readable):
                raise
            kind = self.store.resource.kind
            self.forbidden = error.code == 403
            self.missing = str(error) if self.forbidden else f"{kind} is not installed"
            with self.store.listing():
                pass
        self.synced.set()
        if self.missing != was_missing:
            self.on_availability()

    async def follow(self, client: Client) -> None:
        """Watch for ever, listing again when history has expired. Other failures are raised."""
        while True:
            if self._version is None:
                if self.missing and self._poll_missing:
                    await backoff.sleep_unless(self._recheck, RECHECK_MISSING_SECONDS)
                elif self.missing:
                    await self._recheck.wait()
                    self._recheck.clear()
                await self.sync(client)
                continue
            try:
                await self._watch(client, self._version)
            except ApiError as error:
                # 504 is the answer to a version from the future, as after a restore of etcd.
                self._version = None
                if error.code not in (404, 410, 504):
                    raise
            await asyncio.sleep(0.1)  # a server that ends every watch at once is not hammered

    async def run(self, client: Client) -> None:
        """Follow the kind through any failure."""
        failures = 0
        while True:
            version = self._version
            try:
                await self.follow(client)
            except KubeError as error:
                failures = failures + 1 if self._version == version else 1
                log.warning("Cannot watch %s: %s", self.store.resource.plural, error)
                await asyncio.sleep(backoff.delay(failures, 0.25, 5))

    async def _list(self, client: Client) -> None:
        params = self._params | {"limit": str(PAGE_SIZE)}
        with self.store.listing() as take:
            while True:
                page = await client.request("GET", self._path, params, timeout=LIST_TIMEOUT)
                for number, obj in enumerate(page.get("items") or (), 1):
                    take(obj)
                    if number % OBJECTS_A_TURN == 0:
                        await asyncio.sleep(0)
                if not (token := dig(page, "metadata", "continue")):
                    break
                params["continue"] = token
        self._version = dig(page, "metadata", "resourceVersion")
        if not self._version:
            raise KubeError("the answer is not from a Kubernetes API server")

    async def _watch(self, client: Client, version: str) -> None:
        longest = PATIENT_WATCH_SECONDS if self._patient else WATCH_SECONDS
        seconds = random.randint(longest * 3 // 4 or 1, longest)
        params = self._params | {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        async with aclosing(client.stream(self._path, params, seconds + SILENCE_MARGIN)) as events:
            async for event in events:
                obj = event["object"]
                if event["type"] == "ERROR":
                    raise ApiError(obj.get("code", 500), obj)
                self._version = obj["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self.store.observe(event["type"], obj)
