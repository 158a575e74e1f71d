"""`exec`: joins a command in a pod to this process's streams, or to its terminal."""

import asyncio
import os
import signal
import sys
import termios
import tty as modes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import orjson

from fleetqueue.cli.fleet import printing
from fleetqueue.cli.fleet.connect.pod import RESIZE, Pod, chunks, converse
from fleetqueue.kube.websocket import WebSocket

SHELL = ("sh", "-c", "if command -v bash >/dev/null; then exec bash; else exec sh; fi")


async def run(pod: Pod, command: Sequence[str], *, stdin: bool, tty: bool) -> int:
    if not command:
        command, stdin, tty = SHELL, True, tty or sys.stdin.isatty()
    if tty and not (stdin and sys.stdin.isatty()):
        printing.note("-t has no effect without -i and a terminal on standard input")
        tty = False
    out, err = (partial(_write, stream.buffer) for stream in (sys.stdout, sys.stderr))
    typed = chunks(sys.stdin.fileno()) if stdin else None
    async with pod.start(command, stdin=stdin, tty=tty) as socket:
        if tty:
            with _raw(sys.stdin.fileno()), _resizing(sys.stdin.fileno(), socket):
                code = await converse(socket, out, err, typed)
        else:
            code = await converse(socket, out, err, typed)
    if code:
        printing.note(f"command terminated with exit code {code}")
    return code


def _write(stream: BinaryIO, data: bytes) -> None:
    """This blocks while a pipe is full, which holds the command back as a pipe should."""
    stream.write(data)
    stream.flush()


@contextmanager
def _raw(terminal: int) -> Iterator[None]:
    """Ctrl-C and every other key then go to the pod."""
    loop, before = asyncio.get_running_loop(), termios.tcgetattr(terminal)

    def terminated() -> None:
        termios.tcsetattr(terminal, termios.TCSANOW, before)
        loop.remove_signal_handler(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)

    loop.add_signal_handler(signal.SIGTERM, terminated)
    modes.setraw(terminal, termios.TCSADRAIN)  # the default would drop what was typed ahead
    try:
        yield
    finally:
        loop.remove_signal_handler(signal.SIGTERM)
        termios.tcsetattr(terminal, termios.TCSADRAIN, before)


@contextmanager
def _resizing(terminal: int, socket: WebSocket) -> Iterator[None]:
    loop, changed = asyncio.get_running_loop(), asyncio.Event()

    async def tell() -> None:
        while True:
            changed.clear()
            width, height = os.get_terminal_size(terminal)
            await socket.send(RESIZE + orjson.dumps({"Width": width, "Height": height}))
            await changed.wait()

    loop.add_signal_handler(signal.SIGWINCH, changed.set)
    telling = asyncio.create_task(tell())
    try:
        yield
    finally:
        telling.cancel()
        loop.remove_signal_handler(signal.SIGWINCH)
