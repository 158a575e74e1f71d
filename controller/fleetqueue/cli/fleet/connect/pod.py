"""One of a job's pods, as it is reached through the subresources of the job's Run."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import urlencode

import orjson

from fleetqueue.api import view
from fleetqueue.api.objects import Json, dig, key_of
from fleetqueue.api.view import RUN
from fleetqueue.cli.fleet import printing
from fleetqueue.cli.fleet.session import Failure, Session
from fleetqueue.kube import websocket
from fleetqueue.kube.client import ApiError
from fleetqueue.kube.websocket import Params, WebSocket

STDIN, STDOUT, STDERR, STATUS, RESIZE, CLOSE = (bytes([n]) for n in (0, 1, 2, 3, 4, 255))
CHUNK = 2**16
MAX_COMMAND = 7000  # it travels in a URL, and servers take about 8 KiB of that

Sink = Callable[[bytes], object]


class Pod:
    def __init__(self, session: Session, run: Json, which: dict[str, str]) -> None:
        self._session, self._run, self._which = session, run, which
        self._announced = ""

    @classmethod
    async def of(cls, session: Session, job: str, **which: str | int | None) -> "Pod":
        """`which` may hold `pod`, `rank` and `container`."""
        given = {name: str(value) for name, value in which.items() if value is not None}
        return cls(session, await session.require(job, given.get("pod")), given)

    async def check(self, subresource: str, params: Params) -> None:
        """Raise what `connect` would, and touch nothing in the pod."""
        query = self._which | dict(params) | {"dryRun": "All"}
        try:
            await self._session.client.request("GET", self._path(subresource), query)
        except ApiError as error:
            raise _explained(error) from None

    @asynccontextmanager
    async def connect(
        self, subresource: str, params: Params, protocol: str
    ) -> AsyncIterator[WebSocket]:
        client, query = self._session.client, [*self._which.items(), *params]
        async with AsyncExitStack() as stack:
            while True:
                tried = key_of(self._run)
                dialing = websocket.connect(client, self._path(subresource), query, [protocol])
                try:
                    socket = await stack.enter_async_context(dialing)
                    break
                except ApiError as error:
                    if error.code in (404, 410):
                        self._run = await self._session.refreshed(self._run) or self._run
                    if key_of(self._run) == tried:
                        raise _explained(error) from None
            self._announce(socket.answer.headers)
            yield socket

    async def execute(
        self,
        command: Sequence[str],
        stdout: Sink,
        stderr: Sink,
        stdin: AsyncIterator[bytes] | None = None,
    ) -> int:
        """Returns the command's exit code."""
        async with self.start(command, stdin=stdin is not None) as socket:
            return await converse(socket, stdout, stderr, stdin)

    @asynccontextmanager
    async def start(
        self, command: Sequence[str], *, stdin: bool, tty: bool = False
    ) -> AsyncIterator[WebSocket]:
        params = [("command", word) for word in command]
        if not all(word.encode(errors="replace").decode() == word for word in command):
            raise Failure("The command is not UTF-8 text; pass such bytes on standard input")
        if len(urlencode(params)) > MAX_COMMAND:
            raise Failure("The command is too long; pass it on standard input, to `-i -- sh`")
        streams = {"stdin": stdin, "stdout": True, "stderr": not tty, "tty": tty}
        params += [(name, "true") for name, wanted in streams.items() if wanted]
        async with self.connect(view.EXEC, params, websocket.V5) as socket:
            yield socket

    def _path(self, subresource: str) -> str:
        return f"{RUN.path(key_of(self._run))}/{subresource}"

    def _announce(self, headers: Mapping[str, str]) -> None:
        pod, cluster = (headers.get(h, "") for h in (view.POD_HEADER, view.CLUSTER_HEADER))
        where = f"pod {pod} on {cluster}" if cluster else f"pod {pod}"
        count = int(headers.get(view.POD_COUNT_HEADER, 1))
        if self._announced not in ("", where):
            printing.note(f"Continuing with {where}")
        elif not self._announced and count > 1 and not {"pod", "rank"} & self._which.keys():
            printing.note(f"Using {where}, one of {count}; choose another with --rank or --pod")
        self._announced = where


async def converse(
    socket: WebSocket, stdout: Sink, stderr: Sink, stdin: AsyncIterator[bytes] | None
) -> int:
    """Pass a command's input and output along until it ends, and return its exit code."""
    status = bytearray()
    sinks: dict[bytes, Sink] = {STDOUT: stdout, STDERR: stderr, STATUS: status.extend}

    async def send() -> None:
        if stdin is not None:
            async for chunk in stdin:
                if not await socket.send(STDIN + chunk):
                    break
            await socket.send(CLOSE + STDIN)
        await asyncio.Future()

    async def receive() -> None:
        while (message := await socket.receive()) is not None:
            if len(message) > 1 and (sink := sinks.get(message[:1])):
                sink(message[1:])

    await websocket.until_either(send(), receive())
    return _exit_code(status)


async def chunks(descriptor: int) -> AsyncIterator[bytes]:
    """Read to the end. The descriptor stays blocking, because the user's shell shares it."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    while True:
        readable.clear()
        try:
            loop.add_reader(descriptor, readable.set)
        except OSError:
            await asyncio.sleep(0)  # a file cannot be polled, and never blocks
        else:
            try:
                await readable.wait()
            finally:
                loop.remove_reader(descriptor)
        if not (chunk := os.read(descriptor, CHUNK)):
            return
        yield chunk


def _exit_code(text: bytearray) -> int:
    try:
        status = orjson.loads(text)
    except orjson.JSONDecodeError:
        raise Failure(
            "The connection ended before the command did, so its result is unknown; "
            "see whether the job still runs with `fleetqueue why`"
        ) from None
    if status.get("status") == "Success":
        return 0
    for cause in dig(status, "details", "causes") or ():
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise Failure(f"The command could not be run: {status.get('message')}")


def _explained(error: ApiError) -> Exception:
    if error.code == 404 and not error.reason:
        return Failure("The manager's operator is too old for this command; have it upgraded")
    if error.code == 404:
        return ApiError(404, {"message": "The job has been deleted"})
    return error
