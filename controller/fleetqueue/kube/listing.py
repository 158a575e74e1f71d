"""One list of a kind, which ends however long it takes and however busy the cluster is.

The first page fixes a version. Every object is then read at that version or a later one, so a
watch from that version makes up the difference. That allows two short cuts: the API server's
cache may answer in place of the other pages, and pages may go on after their snapshot has expired.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any

import orjson

from fleetqueue.api.objects import Json, dig
from fleetqueue.kube.client import ApiError, Client, KubeError
from fleetqueue.kube.list_reader import ListReader
from fleetqueue.kube.store import Store

PAGE_SIZE = 150  # so that a page of large objects crosses a slow link within LIST_TIMEOUT
OBJECTS_A_TURN = 25  # webhooks and the Lease share the event loop
LIST_TIMEOUT = 60.0
LONG_AFTER = 1.0
"""Pages that go on for longer are joined by a watch, and by a request to the server's cache."""
STALLED_AFTER = 15.0
WATCH_SECONDS, WATCH_SILENCE, WATCH_PAUSE = 20, 30, 0.5

_Take = Callable[[Json], None]


class Listing:
    def __init__(
        self, client: Client, path: str, selectors: Mapping[str, str], on_stall: Callable[[], None]
    ) -> None:
        self._client, self._path, self._selectors = client, path, dict(selectors)
        self._on_stall = on_stall
        self._stall: asyncio.TimerHandle | None = None
        self._cache_answers = False
        self._changes: dict[str, bytes] = {}  # by UID, the last event
        self._version = ""

    async def fill(self, store: Store[Any]) -> str:
        """Returns the version to watch from."""
        watch: asyncio.Task[None] | None = None
        try:
            with store.listing() as take:
                self._expect_more()
                first = await self._read({"limit": str(PAGE_SIZE)}, take)
                self._version = str(first.get("resourceVersion") or "")
                if not self._version:
                    raise KubeError("the answer is not from a Kubernetes API server")
                if token := first.get("continue"):
                    watch = asyncio.create_task(self._collect_changes())
                    await self._read_the_rest(token, take)
            self._expect_nothing()
            await self._replay_changes(store)
            return self._version
        finally:
            self._expect_nothing()
            if watch:
                await _stop(watch)

    async def _read_the_rest(self, token: str | None, take: _Take) -> None:
        cached = asyncio.create_task(self._read_cache(self._version, take))
        try:
            while token and not (self._cache_answers and await cached):
                token = await self._read_page(token, take)
        finally:
            await _stop(cached)

    async def _read_page(self, token: str, take: _Take) -> str | None:
        try:
            metadata = await self._read({"limit": str(PAGE_SIZE), "continue": token}, take)
        except ApiError as error:
            # When etcd has compacted the snapshot, the server offers to go on in the present.
            if error.code != 410 or not error.continue_token:
                raise
            return error.continue_token
        return metadata.get("continue")

    async def _read_cache(self, version: str, take: _Take) -> bool:
        """True if the whole kind came. The cache has no pages, and spares etcd and the decoding.

        The server refuses if it cannot tell that its cache has reached `version`. That happens
        with a kind that nobody writes, before etcd 3.4.31 and 3.5.13.
        """

        def take_cached(obj: Json) -> None:
            self._cache_answers = True
            take(obj)

        await asyncio.sleep(LONG_AFTER)
        try:
            fresh = {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}
            return not (await self._read(fresh, take_cached)).get("continue")
        except KubeError:
            return False

    async def _read(self, params: dict[str, str], take: _Take) -> Json:
        """Returns the list's metadata."""

        async def take_all(items: list[Json]) -> None:
            for number, obj in enumerate(items, 1):
                take(obj)
                if number % OBJECTS_A_TURN == 0:
                    await asyncio.sleep(0)
            self._expect_more()

        async def consume(chunks: AsyncIterator[bytes]) -> bytes:
            reader = ListReader()
            async for chunk in chunks:
                await take_all(reader.feed(chunk))
                await asyncio.sleep(0)
            return reader.rest()

        answer = await self._client.request(
            "GET", self._path, self._selectors | params, timeout=LIST_TIMEOUT, consume=consume
        )
        await take_all(answer.get("items") or [])
        return answer.get("metadata") or {}

    async def _collect_changes(self) -> None:
        """The server may have forgotten them by the time that the list ends."""
        await asyncio.sleep(LONG_AFTER)
        while True:
            params = self._selectors | watch_params(self._version, WATCH_SECONDS)
            with suppress(KubeError):
                events = self._client.stream(self._path, params, WATCH_SILENCE)
                async with aclosing(events):
                    async for event in events:
                        if not (version := dig(event, "object", "metadata", "resourceVersion")):
                            break  # an error, which the informer's own watch will deal with
                        if event["type"] != "BOOKMARK":
                            uid = event["object"]["metadata"]["uid"]
                            self._changes.pop(uid, None)
                            self._changes[uid] = orjson.dumps(event)
                        self._version = version
            await asyncio.sleep(WATCH_PAUSE)

    async def _replay_changes(self, store: Store[Any]) -> None:
        while self._changes:
            changes, self._changes = self._changes, {}
            for number, event in enumerate(map(orjson.loads, changes.values()), 1):
                store.observe(event["type"], event["object"])
                if number % OBJECTS_A_TURN == 0:
                    await asyncio.sleep(0)

    def _expect_more(self) -> None:
        self._expect_nothing()
        self._stall = asyncio.get_running_loop().call_later(STALLED_AFTER, self._on_stall)

    def _expect_nothing(self) -> None:
        if self._stall:
            self._stall.cancel()


def watch_params(version: str, seconds: int) -> dict[str, str]:
    return {
        "watch": "true",
        "resourceVersion": version,
        "allowWatchBookmarks": "true",
        "timeoutSeconds": str(seconds),
    }


async def _stop(task: asyncio.Task[Any]) -> None:
    task.cancel()
    await asyncio.wait([task])
