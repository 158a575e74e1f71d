"""Get, list and watch, answered from a watch cache."""

import asyncio
import base64
import heapq
import random
from collections.abc import Callable, Sequence
from contextlib import suppress

import orjson
from aiohttp import web

from fleetqueue.api.objects import Json, join_key
from fleetqueue.visibility.columns import Column
from fleetqueue.visibility.server import query, tables
from fleetqueue.visibility.server.replies import JSON, StatusError, hang_up, not_found, reply
from fleetqueue.visibility.watch_cache import events
from fleetqueue.visibility.watch_cache.cache import Expired, WatchCache
from fleetqueue.visibility.watch_cache.events import Item
from fleetqueue.visibility.watch_cache.watcher import Subscription

# As in the API server. The end of a watch is also when its user's rights are checked again.
WATCH_SECONDS = (1800, 3600)
# Each change is offered to each watcher, on the thread that also does the queueing.
MAX_WATCHERS = 5000
ITEMS_A_WRITE = 2000


async def answer(
    request: web.Request, cache: WatchCache, columns: Sequence[Column]
) -> web.StreamResponse:
    table = tables.asked_for(request, columns)
    if "name" in request.match_info:
        return _get(request, cache, table)
    if query.flag(request, "watch"):
        return await _watch(request, cache, table)
    try:
        return await _list(request, cache, table)
    except Expired as error:
        raise _expired(error) from None


def wanted(request: web.Request, cache: WatchCache) -> Callable[[Item], bool]:
    """Tells the objects that the request is about."""
    if name := request.match_info.get("name"):
        key = join_key(request.match_info.get("namespace", ""), name)
        return lambda item: item.key == key
    return query.selection(request, cache)


def _get(request: web.Request, cache: WatchCache, table: tables.Table | None) -> web.Response:
    name = request.match_info["name"]
    item = cache.items.get(join_key(request.match_info.get("namespace", ""), name))
    if item is None:
        raise not_found(cache.resource, name)
    return web.Response(body=table(item.raw) if table else item.raw, content_type=JSON)


async def _list(
    request: web.Request, cache: WatchCache, table: tables.Table | None
) -> web.StreamResponse:
    selects, limit = query.selection(request, cache), query.number(request, "limit")
    version, after = cache.version, ""
    if token := request.query.get("continue"):
        version, after = _read_token(token)
    elif request.query.get("resourceVersionMatch") == "Exact":
        version = query.number(request, "resourceVersion") or 0
    items = cache.at(version)
    rest = [key for key, item in items.items() if key > after and selects(item)]
    page = heapq.nsmallest(limit or len(rest), rest)
    metadata: Json = {"resourceVersion": str(version)}
    if len(page) < len(rest):
        metadata["continue"] = base64.urlsafe_b64encode(f"{version} {page[-1]}".encode()).decode()
        metadata["remainingItemCount"] = len(rest) - len(page)
    if table:
        return reply(table.of((orjson.loads(items[key].raw) for key in page), metadata))
    listed = [items[key].raw for key in page]
    typed = {"apiVersion": cache.resource.api_version, "kind": f"{cache.resource.kind}List"}
    if len(listed) > ITEMS_A_WRITE:
        return await _in_parts(request, {**typed, "metadata": metadata}, listed)
    return reply({**typed, "metadata": metadata, "items": list(map(orjson.Fragment, listed))})


async def _in_parts(request: web.Request, head: Json, items: list[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": JSON})
    with suppress(ConnectionError):  # the client has gone
        await response.prepare(request)
        before = orjson.dumps(head | {"items": []}).removesuffix(b"]}")
        for start in range(0, len(items), ITEMS_A_WRITE):
            await response.write(before + b",".join(items[start : start + ITEMS_A_WRITE]))
            await asyncio.sleep(0)
            before = b","
        await response.write(b"]}")
    return response


def _read_token(token: str) -> tuple[int, str]:
    try:
        version, key = base64.urlsafe_b64decode(token).decode().split(" ")
        return int(version), key
    except ValueError:
        raise StatusError(
            400, "continue: this is no token of an earlier page; list again"
        ) from None


async def _watch(
    request: web.Request, cache: WatchCache, table: tables.Table | None
) -> web.StreamResponse:
    if len(cache.watchers) >= MAX_WATCHERS:
        cause = f"{MAX_WATCHERS} watches of {cache.resource.plural} are open, which is the limit"
        raise StatusError(429, f"{cause}; close some, or list instead")
    since = query.number(request, "resourceVersion") or None
    initial, bookmarks = (
        query.flag(request, f) for f in ("sendInitialEvents", "allowWatchBookmarks")
    )
    if initial:
        since = None  # the present is not older than any version that we gave out
    elif "sendInitialEvents" in request.query:
        since = since or cache.version
    seconds = query.number(request, "timeoutSeconds") or random.uniform(*WATCH_SECONDS)
    subscription = Subscription(
        deadline=asyncio.get_running_loop().time() + min(seconds, max(WATCH_SECONDS)),
        selects=query.selection(request, cache),
        encode=table or events.as_is,
        bookmarks=bookmarks,
        marks_initial_end=initial and bookmarks,
    )
    try:
        watcher = cache.watch(subscription, since)
    except Expired as error:
        body = events.line("ERROR", orjson.dumps(_expired(error).status))
        return web.Response(body=body, content_type=JSON)
    response = web.StreamResponse(headers={"Content-Type": JSON})
    try:
        await response.prepare(request)
        if not await watcher.deliver(response.write):
            hang_up(request)
    except ConnectionError:
        pass  # the client has gone
    finally:
        watcher.stop()
    return response


def _expired(error: Expired) -> StatusError:
    return StatusError(410, f"{error}; list again", "Expired")
