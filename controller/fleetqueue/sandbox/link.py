"""The network between the manager and one worker: a TCP proxy that can fail on request."""

import asyncio

from fleetqueue.sandbox.plan import HOST, LinkMode


class Link:
    """`cut` drops every connection, old and new. `stall` keeps them open and holds their bytes."""

    def __init__(self, target_port: int) -> None:
        self.mode: LinkMode = "up"
        self._target_port = target_port
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._connections: set[asyncio.Task[None]] = set()

    async def listen(self, port: int) -> asyncio.Server:
        return await asyncio.start_server(self._accept, HOST, port)

    def set(self, mode: LinkMode) -> None:
        self.mode = mode
        if mode == "up":
            self._flowing.set()
        else:
            self._flowing.clear()
        if mode == "cut":
            for connection in self._connections:
                connection.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self._relay(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: self._hang_up(writer))
        if self.mode == "cut":
            connection.cancel()

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await self._flowing.wait()
        try:
            far_reader, far_writer = await asyncio.open_connection(HOST, self._target_port)
        except OSError:
            return
        try:
            await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))
        finally:
            self._hang_up(far_writer)

    async def _pump(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        try:
            while data := await source.read(1 << 16):
                await self._flowing.wait()
                sink.write(data)
                await sink.drain()
        except OSError:
            pass
        await self._flowing.wait()  # a stalled link does not carry the news of a close either
        sink.close()

    def _hang_up(self, writer: asyncio.StreamWriter) -> None:
        if self.mode == "cut":
            writer.transport.abort()
        else:
            writer.close()
