"""Keeps a Store current with one list and one watch."""

import asyncio
import logging
import random
from collections.abc import Callable, Collection
from contextlib import ExitStack, aclosing
from functools import partial
from typing import Any

from fleetqueue.api.objects import Json
from fleetqueue.kube import backoff
from fleetqueue.kube.client import ApiError, Client, KubeError, TimedOut, Unreachable
from fleetqueue.kube.listing import OBJECTS_A_TURN, Listing, watch_params
from fleetqueue.kube.store import Store

log = logging.getLogger(__name__)

# Webhooks and the Lease share the event loop, which does each TLS handshake.
CONNECTION_GAP = 0.005
"""Between starting one informer and the next."""
# The server is asked to end each watch after this long, so a longer silence is a dead connection.
WATCH_SECONDS = 60
PATIENT_WATCH_SECONDS = 300
SILENCE_MARGIN = 10
RECHECK_MISSING_SECONDS = 30
# A watch may be accepted and then fail at once. One that lasts this long has also caught up.
HEALTHY_AFTER = 1.0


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
        self.failing = ""
        """Why `run` cannot keep the store current, if so. The store keeps what it last knew."""
        self.tried = asyncio.Event()
        """Set once the kind has been listed, or is failing."""
        self.on_availability: Callable[[], None] = lambda: None
        self._path = store.resource.collection(namespace)
        selectors = {"labelSelector": selector, "fieldSelector": fields}
        self._params = {name: value for name, value in selectors.items() if value}
        self._missing_on = missing_on
        self._poll_missing = poll_missing
        self._poll_seconds = 1  # at first, since CRDs are often installed along with the operator
        self._patient = patient
        self._version: str | None = None
        self._recheck = asyncio.Event()
        self._failures = 0
        self._healthy_watch = False

    @property
    def unavailable(self) -> str:
        return self.missing or self.failing

    @property
    def version(self) -> str | None:
        """The resource version that the store has reached. None until a list is complete."""
        return self._version

    def recheck(self) -> None:
        """Look for a missing kind now."""
        self._recheck.set()

    async def sync(self, client: Client) -> None:
        """List the kind, and report the differences from the cache."""
        self._version = None
        was_missing = self.missing
        was_readable = self.synced.is_set() and not was_missing
        try:
            on_stall = partial(self._set_failing, str(TimedOut()))
            listing = Listing(client, self._path, self._params, on_stall)
            self._version = await listing.fill(self.store)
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
            self._set_failing("")
        self.synced.set()
        self.tried.set()
        if self.missing != was_missing:
            self.on_availability()

    async def follow(self, client: Client) -> None:
        """Watch for ever, listing again when history has expired. Other failures are raised."""
        while True:
            if self._version is None:
                if self.missing and self._poll_missing:
                    await backoff.sleep_unless(self._recheck, self._poll_seconds)
                    self._poll_seconds = min(2 * self._poll_seconds, RECHECK_MISSING_SECONDS)
                elif self.missing:
                    await self._recheck.wait()
                    self._recheck.clear()
                await self.sync(client)
                continue
            try:
                await self._watch(client, self._version)
            except ApiError as error:
                # 504 is the answer to a version from the future, as after a restore of etcd.
                if error.code not in (404, 410, 504):
                    raise
                self._version = None
            except Unreachable as error:
                # Load balancers close quiet connections. The next watch resumes this one.
                if isinstance(error, TimedOut) or not self._healthy_watch:
                    raise
            await asyncio.sleep(0.1)  # a server that ends every watch at once is not hammered

    def reset(self) -> None:
        """Have the next `run` start with a list, as after an outage of the whole cluster."""
        self._version, self._failures, self.failing = None, 0, ""
        self.tried.clear()

    async def run(self, client: Client) -> None:
        """Follow the kind through any failure."""
        while True:
            try:
                if not self.tried.is_set() or (self.missing and self.failing):
                    await self.sync(client)  # `follow` would first wait for a missing kind
                await self.follow(client)
            except KubeError as error:
                self.note_failure(str(error), client.cluster)
            except Exception as error:
                self._version = None
                if not self.failing:
                    log.exception("Unexpected answer for %s", self.store.resource.plural)
                self.note_failure(f"unexpected answer ({type(error).__name__})", client.cluster)
            await asyncio.sleep(backoff.delay(self._failures, 0.25, 5))

    def note_failure(self, cause: str, cluster: str = "") -> None:
        self._failures += 1
        if not cluster and self._failures.bit_count() == 1:  # a worker's state tells of its own
            log.warning("Cannot watch %s: %s", self.store.resource.plural, cause)
        # A watch gets a second try. The client has already repeated a list.
        if self._failures > 1 or self._version is None:
            self._set_failing(cause)

    def _note_health(self) -> None:
        self._failures, self._healthy_watch = 0, True
        self._set_failing("")

    def _set_failing(self, cause: str) -> None:
        was_failing = bool(self.failing)
        self.failing = cause and f"cannot watch {self.store.resource.plural}: {cause}"
        if cause:
            self.tried.set()
        if was_failing != bool(cause):
            self.on_availability()

    async def _watch(self, client: Client, version: str) -> None:
        longest = PATIENT_WATCH_SECONDS if self._patient else WATCH_SECONDS
        seconds = random.randint(longest * 3 // 4 or 1, longest)
        params = self._params | watch_params(version, seconds)
        self._healthy_watch, loop = False, asyncio.get_running_loop()
        with ExitStack() as timers:

            def on_open() -> None:
                timers.callback(loop.call_later(HEALTHY_AFTER, self._note_health).cancel)

            events = client.stream(self._path, params, seconds + SILENCE_MARGIN, on_open)
            async with aclosing(events):
                taken = 0
                async for event in events:
                    self._take(event)
                    if (taken := taken + 1) % OBJECTS_A_TURN == 0:
                        await asyncio.sleep(0)  # a thousand may have arrived at once

    def _take(self, event: Json) -> None:
        obj = event["object"]
        if event["type"] == "ERROR":
            # The same event may fail every watch from this version.
            self._version = self._version if obj.get("code") == 429 else None
            raise ApiError(obj.get("code", 500), obj)
        self._version = obj["metadata"]["resourceVersion"]
        if event["type"] != "BOOKMARK":
            self.store.observe(event["type"], obj)
