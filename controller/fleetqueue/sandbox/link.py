"""The network between the manager and one worker: a TCP proxy that can fail on request.

| Mode  | Effect                                                                    |
|-------|---------------------------------------------------------------------------|
| cut   | Drops every connection, old and new                                       |
| stall | Keeps them open and holds their bytes                                     |
| fail  | Drops the connection of some requests before they reach the server        |
| lose  | Delivers those requests, and drops the connection when the reply comes    |
| idle  | Closes each connection that falls quiet, as a load balancer does          |

The bytes are TLS, so a request is known only as what the client says after the server has spoken.
"""

import asyncio
import socket
import time
from dataclasses import dataclass, field

from fleetqueue.sandbox.plan import HOST, LinkMode

HANDSHAKE_TURNS = 2
# Enough is spared for a retry to get through, and for the burst that opens a client's watches.
SPARED_REQUESTS = 2
SPARED_SECONDS = 0.1
IDLE_SECONDS = 2.0


@dataclass
class _Dialogue:
    turns: int = 0
    client_spoke_last: bool = False
    loses_reply: bool = False
    heard_at: float = field(default_factory=time.monotonic)


class Link:
    def __init__(self, target_port: int) -> None:
        self.mode: LinkMode = "up"
        self._target_port = target_port
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._connections: dict[asyncio.Task[None], _Dialogue] = {}
        self._to_spare = 0
        self._spare_until = 0.0

    async def listen(self, listener: socket.socket) -> asyncio.Server:
        return await asyncio.start_server(self._accept, sock=listener)

    def set(self, mode: LinkMode) -> None:
        self.mode = mode
        if mode in ("cut", "stall"):
            self._flowing.clear()
        else:
            self._flowing.set()
        if mode == "cut":
            for connection in self._connections:
                connection.cancel()
        self._close_idle()

    def _close_idle(self) -> None:
        if self.mode == "idle":
            for connection, dialogue in self._connections.items():
                if time.monotonic() > dialogue.heard_at + IDLE_SECONDS:
                    connection.cancel()
            asyncio.get_running_loop().call_later(IDLE_SECONDS / 4, self._close_idle)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        dialogue = _Dialogue()
        connection = asyncio.create_task(self._relay(reader, writer, dialogue))
        self._connections[connection] = dialogue
        connection.add_done_callback(self._connections.pop)
        connection.add_done_callback(lambda _: self._hang_up(writer))
        if self.mode == "cut":
            connection.cancel()

    async def _relay(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, dialogue: _Dialogue
    ) -> None:
        await self._flowing.wait()
        try:
            far_reader, far_writer = await asyncio.open_connection(HOST, self._target_port)
        except OSError:
            return
        try:
            await asyncio.gather(
                self._pump(reader, far_writer, dialogue, from_client=True),
                self._pump(far_reader, writer, dialogue, from_client=False),
            )
        finally:
            self._hang_up(far_writer)

    async def _pump(
        self,
        source: asyncio.StreamReader,
        sink: asyncio.StreamWriter,
        dialogue: _Dialogue,
        *,
        from_client: bool,
    ) -> None:
        try:
            while data := await source.read(1 << 16):
                await self._flowing.wait()
                if not self._carries(dialogue, from_client):
                    break
                sink.write(data)
                await sink.drain()
        except OSError:
            pass
        await self._flowing.wait()  # a stalled link does not carry the news of a close either
        sink.close()

    def _carries(self, dialogue: _Dialogue, from_client: bool) -> bool:
        begins_turn = from_client and not dialogue.client_spoke_last
        dialogue.client_spoke_last, dialogue.heard_at = from_client, time.monotonic()
        dialogue.turns += begins_turn
        if begins_turn and dialogue.turns > HANDSHAKE_TURNS and self._strikes():
            dialogue.loses_reply = True
            return self.mode == "lose"
        return from_client or not dialogue.loses_reply

    def _strikes(self) -> bool:
        if self.mode not in ("fail", "lose"):
            return False
        if self._to_spare > 0 or time.monotonic() < self._spare_until:
            self._to_spare -= 1
            return False
        self._to_spare, self._spare_until = SPARED_REQUESTS, time.monotonic() + SPARED_SECONDS
        return True

    def _hang_up(self, writer: asyncio.StreamWriter) -> None:
        if self.mode == "cut":
            writer.transport.abort()
        else:
            writer.close()
