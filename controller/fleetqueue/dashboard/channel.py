"""One tab's WebSocket, which carries its updates and the answers to its questions.

A browser allows a site six HTTP connections over all its tabs, so nothing slow may hold one.
"""

import asyncio
import codecs
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import orjson
from aiohttp import web

from fleetqueue.api.objects import Json
from fleetqueue.api.view import GPU_HOURS, HISTORY, KEPT_HEADER, POD_HEADER, RUN, TRUNCATED_HEADER
from fleetqueue.dashboard.cache import FleetCache, in_words
from fleetqueue.kube.client import ApiError, KubeError

UPDATE_SECONDS = 0.25
HEARTBEAT_SECONDS = 2.0
LOG_LINES = 1000
# A browser takes whatever a WebSocket sends, so a flood of output is paced here.
LOG_BYTES, LOG_PAUSE = 2**16, 0.05
_NAME = "[a-z0-9][-a-z0-9.]*"
_KEY = re.compile(f"{_NAME}/{_NAME}")


async def serve(cache: FleetCache, request: web.Request) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(compress=False)
    await socket.prepare(request)
    tasks = {0: asyncio.create_task(_send_updates(cache, socket))}
    try:
        async for message in socket:
            question = message.json()
            if earlier := tasks.pop(question["id"], None):
                earlier.cancel()  # the page withdraws each question, whether answered or not
            else:
                tasks[question["id"]] = asyncio.create_task(_answer(cache, socket, question))
    finally:
        for task in tasks.values():
            task.cancel()
    return socket


async def _send_updates(cache: FleetCache, socket: web.WebSocketResponse) -> None:
    """The first holds everything. The page takes silence for a lost server."""
    loop = asyncio.get_running_loop()
    sent, sent_at = "", 0.0
    with cache.tab() as changed, suppress(ConnectionError):
        while True:
            update = orjson.dumps({"update": cache.update(changed)}).decode()
            if update != sent or loop.time() - sent_at >= HEARTBEAT_SECONDS:
                await socket.send_str(update)
                sent, sent_at = update, loop.time()
            await asyncio.sleep(UPDATE_SECONDS)


async def _answer(cache: FleetCache, socket: web.WebSocketResponse, question: Json) -> None:
    asked = {"id": question["id"]}
    with suppress(ConnectionError):
        try:
            async with aclosing(_read(cache, question)) as values:
                async for value in values:
                    await socket.send_json(asked | {"value": value})
        except KubeError as error:
            code = error.code if isinstance(error, ApiError) else 503
            await socket.send_json(asked | {"error": {"code": code, "message": in_words(error)}})
        else:
            await socket.send_json(asked)


async def _read(cache: FleetCache, question: Json) -> AsyncGenerator[Json]:
    subject, key, params = question["read"], question.get("key", ""), question.get("params", {})
    if subject not in ("history", "usage") and not _KEY.fullmatch(key):
        raise ApiError(400, {"message": "This link names no job"})
    if subject == "attempts":
        yield {"items": await cache.attempts(key)}
    elif subject in ("log", "archivedLog"):
        options = params | {"follow": "true", "tailLines": str(LOG_LINES)}
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        owner = RUN if subject == "log" else HISTORY
        async with cache.client.open(f"{owner.path(key)}/log", options) as source:
            flags = {"kept": KEPT_HEADER, "truncated": TRUNCATED_HEADER}
            about = {flag: source.headers.get(name) == "true" for flag, name in flags.items()}
            yield about | {"pod": source.headers.get(POD_HEADER, "")}
            async for chunk in source.content.iter_chunked(LOG_BYTES):
                yield {"text": decoder.decode(chunk)}
                await asyncio.sleep(LOG_PAUSE)
    else:
        yield await cache.client.request("GET", _path(subject, key, cache.namespace), params)


def _path(subject: str, key: str, namespace: str) -> str:
    return {
        "quota": f"{RUN.path(key)}/quota",
        "pods": f"{RUN.path(key)}/log",
        "attempt": HISTORY.path(key),
        "history": HISTORY.collection(namespace),
        "usage": GPU_HOURS.collection(namespace),
    }[subject]
