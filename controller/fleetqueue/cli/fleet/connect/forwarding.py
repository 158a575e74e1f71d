"""`port-forward`. Each connection is a WebSocket of its own, to the pod that runs the job then."""

import asyncio
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

import click

from fleetqueue.api import view
from fleetqueue.cli.fleet import printing
from fleetqueue.cli.fleet.connect.pod import CHUNK, Pod
from fleetqueue.cli.fleet.session import Failure
from fleetqueue.kube import websocket
from fleetqueue.kube.client import ApiError, KubeError
from fleetqueue.kube.websocket import WebSocket

DATA, ERROR = b"\0", b"\1"
MAX_PORT = 65535
# The protocol cannot say that a client has finished sending, and such a client may await a reply.
LINGER_SECONDS = 5.0
_PORTS = re.compile(r"(?:([0-9]{0,5}):)?([0-9]{1,5})")


class Ports(NamedTuple):
    local: int
    remote: int


def parse(text: str) -> Ports:
    if match := _PORTS.fullmatch(text):
        ports = Ports(int(match[2] if match[1] is None else match[1] or 0), int(match[2]))
        if ports.remote and max(ports) <= MAX_PORT:
            return ports
    raise Failure(f"{text!r} is not a port from 1 to {MAX_PORT}; write 8888, 9000:8888 or :8888")


async def serve(pod: Pod, wanted: Sequence[Ports], address: str) -> None:
    """Ends only by an error: the job has finished or gone, or the user's right has."""
    await pod.check(view.PORT_FORWARD, [("ports", str(wanted[0].remote))])
    ended: asyncio.Future[None] = asyncio.Future()
    connections: set[asyncio.Task[None]] = set()

    def accept(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(task := asyncio.create_task(_forward(pod, port, reader, writer, ended)))
        task.add_done_callback(connections.discard)

    with ExitStack() as listening:
        lines = []
        for local, remote in wanted:
            try:
                server = await asyncio.start_server(partial(accept, remote), address, local)
            except OSError as error:
                number = error.errno or 0  # negative for a name that does not resolve
                cause = os.strerror(number) if number > 0 else error.strerror
                raise Failure(
                    f"Cannot listen on {address}:{local}: {cause}; "
                    f"choose another --address or local port, or :{remote} for a free one"
                ) from None
            listening.callback(server.close)
            for host, port, *_ in (each.getsockname() for each in server.sockets):
                shown = f"[{host}]" if ":" in host else host
                lines.append(f"Forwarding from {shown}:{port} -> {remote}")
        click.echo("\n".join(lines))
        try:
            await ended
        finally:
            for task in connections:
                task.cancel()
            await asyncio.gather(*connections, return_exceptions=True)


async def _forward(
    pod: Pod,
    port: int,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    ended: asyncio.Future[None],
) -> None:
    fault = ""
    try:
        async with pod.connect(view.PORT_FORWARD, [("ports", str(port))], websocket.V4) as socket:
            fault = await _relay(socket, reader, writer)
    except (KubeError, Failure) as error:
        if isinstance(error, ApiError) and error.code in (403, 404, 410) and not ended.done():
            ended.set_exception(error)
        else:
            fault = str(error)
    finally:
        if fault:
            printing.note(f"Port {port}: {fault}")
        writer.close()


async def _relay(
    socket: WebSocket, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> str:
    """Returns the pod's complaint, such as that nothing listens on the port."""
    fault, closing = bytearray(), asyncio.Event()
    replies = 0  # odd while one is being written

    async def send() -> None:
        with suppress(OSError):
            while (chunk := await reader.read(CHUNK)) and await socket.send(DATA + chunk):
                pass
            seen = -1
            while seen != replies or replies % 2:
                seen = replies
                await asyncio.sleep(LINGER_SECONDS)
        closing.set()
        await socket.close()

    async def receive() -> None:
        nonlocal replies
        unopened = {DATA, ERROR}  # each channel's first message is the port's number
        with suppress(OSError):
            while (message := await socket.receive()) is not None:
                channel, data = message[:1], message[1:]
                if channel in unopened:
                    unopened.remove(channel)
                elif channel == ERROR:
                    fault.extend(data)
                else:
                    replies += 1
                    writer.write(data)
                    await writer.drain()
                    replies += 1
            if closing.is_set():
                await asyncio.Future()  # `send` ends when the pod has read everything

    await websocket.until_either(send(), receive())
    text = fault.decode(errors="replace")
    return "nothing listens there in the pod" if "connection refused" in text else text
