"""WebSockets as `pods/exec` and `pods/portforward` use them: binary messages, and nothing else."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
import orjson
from aiohttp import web
from yarl import URL

from fleetqueue.kube.client import Client
from fleetqueue.kube.errors import ApiError
from fleetqueue.kube.transport import unreachable

V5, V4 = "v5.channel.k8s.io", "v4.channel.k8s.io"
"""The first byte of a message is its channel. Only v5 can close one channel, and only for exec."""

OPEN_SECONDS = 30
CLOSE_SECONDS = 30
PING_SECONDS = 15  # load balancers close what has been quiet for 60 s
MAX_REFUSAL = 4096

Raw = aiohttp.ClientWebSocketResponse[Any] | web.WebSocketResponse[Any]
Params = Sequence[tuple[str, str]]
Sessions = Callable[[aiohttp.ClientMiddlewareType], aiohttp.ClientSession]


class WebSocket:
    def __init__(self, raw: Raw) -> None:
        self._raw = raw

    async def send(self, message: bytes) -> bool:
        """False if the other end has gone. What it sent before that can still be received."""
        try:
            await self._raw.send_bytes(message)
        except (aiohttp.ClientError, OSError):
            return False
        return True

    async def receive(self) -> bytes | None:
        """None once the connection has ended, in whatever way."""
        # aiohttp's heartbeat would hang up on a pod that is merely slow to read its input.
        pings = asyncio.create_task(self._ping())
        try:
            message = await self._raw.receive()
        except (aiohttp.ClientError, OSError):
            return None
        finally:
            pings.cancel()
        return bytes(message.data) if message.type is aiohttp.WSMsgType.BINARY else None

    async def close(self) -> None:
        """Wait until the other end has read everything."""
        await self._raw.close()

    async def _ping(self) -> None:
        with suppress(aiohttp.ClientError, OSError):
            while True:
                await asyncio.sleep(PING_SECONDS)
                await self._raw.ping()


class Dialed(WebSocket):
    def __init__(self, raw: Raw, answer: aiohttp.ClientResponse) -> None:
        super().__init__(raw)
        self.answer = answer
        """The answer to the upgrade. Closing it hangs up at once."""


@asynccontextmanager
async def connect(
    client: Client, path: str, params: Params, protocols: Sequence[str]
) -> AsyncIterator[Dialed]:
    url = URL(f"{client.configuration.host}{path}").with_query(params)
    async with dial(client.session, url, protocols) as socket:
        yield socket


@asynccontextmanager
async def dial(
    sessions: Sessions, url: URL, protocols: Sequence[str], **options: Any
) -> AsyncIterator[Dialed]:
    """Raises ApiError for a refusal, whose words aiohttp would throw away, and Unreachable."""
    answers = []

    async def check(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        answers.append(response := await send(request))
        if response.status != 101:
            async with response:
                raise _refusal(response.status, await response.read())
        return response

    limit = aiohttp.ClientWSTimeout(ws_close=CLOSE_SECONDS)
    async with sessions(check) as session:
        try:
            async with asyncio.timeout(OPEN_SECONDS):
                raw = await session.ws_connect(url, protocols=protocols, timeout=limit, **options)
        except (aiohttp.ClientError, OSError) as error:
            raise unreachable(error) from None
        try:
            _read_no_further_ahead(answers[0])
            yield Dialed(raw, answers[0])
        finally:
            answers[0].close()


async def until_either(*works: Awaitable[None]) -> None:
    """Run them until one ends, and stop the rest."""
    tasks = list(map(asyncio.ensure_future, works))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _read_no_further_ahead(answer: aiohttp.ClientResponse) -> None:
    """At the end of a connection, uvloop discards the TLS records that a slow reader has left."""
    transport: Any = answer.connection and answer.connection.transport
    if transport and answer.url.scheme == "https":
        transport.set_read_buffer_limits(high=1, low=0)


def _refusal(code: int, body: bytes) -> ApiError:
    with suppress(orjson.JSONDecodeError):
        if isinstance(status := orjson.loads(body), dict):
            return ApiError(code, status)
    # A kubelet refuses in plain text, which the API server passes on.
    return ApiError(code, {"message": body[:MAX_REFUSAL].decode(errors="replace").strip()})
