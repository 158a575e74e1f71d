"""Joins a caller's WebSocket to one that leads to a pod. Messages are passed on unread."""

import asyncio
from collections.abc import Mapping

from aiohttp import hdrs, web

from fleetqueue.kube import websocket
from fleetqueue.kube.websocket import Dialed, WebSocket


def is_upgrade(request: web.Request) -> bool:
    return web.WebSocketResponse(protocols=offered(request)).can_prepare(request).ok


def offered(request: web.Request) -> list[str]:
    listed = request.headers.getall(hdrs.SEC_WEBSOCKET_PROTOCOL, ())
    return [name.strip() for line in listed for name in line.split(",")]


async def join(request: web.Request, pod: Dialed, headers: Mapping[str, str]) -> web.StreamResponse:
    # Answering a close at once would let the caller hang up, which cancels what is not yet sent.
    response = web.WebSocketResponse(
        protocols=[pod.answer.headers.get(hdrs.SEC_WEBSOCKET_PROTOCOL, "")],
        timeout=websocket.CLOSE_SECONDS,
        autoclose=False,
        compress=False,
    )
    response.headers.update(headers)
    await response.prepare(request)
    caller = WebSocket(response)
    closing = asyncio.Event()

    async def to_pod() -> None:
        while (message := await caller.receive()) is not None:
            await pod.send(message)  # if it has gone, its last words are still on their way
        closing.set()
        await pod.close()

    async def to_caller() -> None:
        while (message := await pod.receive()) is not None and await caller.send(message):
            pass
        if closing.is_set():
            await asyncio.Future()  # `to_pod` ends when the pod has read everything

    await websocket.until_either(to_pod(), to_caller())
    await caller.close()
    return response
