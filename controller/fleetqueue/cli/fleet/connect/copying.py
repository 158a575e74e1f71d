"""`cp`: runs tar in the pod, as kubectl does. Paths mean what they mean to `cp -r`."""

import asyncio
import os
import posixpath
import re
import tarfile
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fleetqueue.cli.fleet.connect import archives
from fleetqueue.cli.fleet.connect.pod import CHUNK, Pod, Sink, chunks
from fleetqueue.cli.fleet.session import Failure, Session

MAX_COMPLAINT = 1000
# The API server never reports the end of a command that leaves much of its input unread.
_UNPACK = 'tar -xmf - -C "$1" || { code=$?; echo failed; cat >/dev/null; exit $code; }'
_IN_POD = re.compile(r"((?:[a-z]+/)?[a-z0-9][-a-z0-9.]*):(.*)", re.DOTALL)


async def copy(session: Session, source: str, destination: str, which: dict[str, Any]) -> None:
    from_pod, to_pod = _IN_POD.fullmatch(source), _IN_POD.fullmatch(destination)
    try:
        if from_pod and not to_pod:
            await download(await Pod.of(session, from_pod[1], **which), from_pod[2], destination)
        elif to_pod and not from_pod:
            await upload(await Pod.of(session, to_pod[1], **which), source, to_pod[2])
        else:
            raise Failure(
                "Write one side as JOB:PATH, and the other as a local path; "
                "start that with ./ if it has a colon"
            )
    except OSError as error:
        raise Failure(f"Cannot copy {error.filename or source}: {error.strerror}") from None


async def download(pod: Pod, source: str, destination: str) -> None:
    directory, name = _split(source)
    target = _local_target(destination, name)
    read_end, write_end = os.pipe()

    def unpack() -> None:
        with os.fdopen(read_end, "rb") as stream:
            archives.unpack(stream, name, target)
            while stream.read(CHUNK):  # tar pads its end
                pass

    unpacking = asyncio.create_task(asyncio.to_thread(unpack))
    try:
        # The pipe breaks if unpacking fails, which then says why.
        with suppress(BrokenPipeError), os.fdopen(write_end, "wb") as pipe:
            # With -h, "latest -> step-900" arrives as what it stands for.
            await _tar(pod, source, ["tar", "-chf", "-", "-C", directory, f"./{name}"], pipe.write)
    finally:
        [fault] = await asyncio.gather(unpacking, return_exceptions=True)
    if isinstance(fault, tarfile.TarError):
        raise Failure(f"What the pod sent for {source} is no whole archive ({fault}); try again")
    if fault:
        raise fault


async def upload(pod: Pod, source: str, destination: str) -> None:
    path = _existing(source)
    directory, name = destination or ".", _split(source)[1]
    if not destination.endswith("/") and not await _is_directory(pod, directory):
        directory, name = _split(destination)
    read_end, write_end = os.pipe()

    def pack() -> None:
        # The pipe breaks if the pod stops reading, which then says why.
        with suppress(BrokenPipeError), os.fdopen(write_end, "wb") as stream:
            archives.pack(path, name, stream)

    async def sent() -> AsyncIterator[bytes]:
        async for chunk in chunks(read_end):
            if given_up:
                return
            yield chunk

    given_up = bytearray()
    packing = asyncio.create_task(asyncio.to_thread(pack))
    try:
        await _tar(
            pod, destination, ["sh", "-c", _UNPACK, "sh", directory], given_up.extend, sent()
        )
    finally:
        os.close(read_end)
        await packing


async def _tar(
    pod: Pod,
    path: str,
    command: Sequence[str],
    stdout: Sink,
    stdin: AsyncIterator[bytes] | None = None,
) -> None:
    said = bytearray()

    def note(text: bytes) -> None:
        said.extend(text[: max(MAX_COMPLAINT - len(said), 0)])

    try:
        code = await pod.execute(command, stdout, note, stdin)
    except Failure as error:
        if "executable file not found" in error.message:
            raise Failure(f"The pod's image has no {command[0]}; use `fleetqueue exec`") from None
        raise
    if code:
        cause = "; ".join(said.decode(errors="replace").strip().splitlines())
        raise Failure(f"{path} was not copied whole: {cause or f'tar exited with {code}'}")


async def _is_directory(pod: Pod, path: str) -> bool:
    try:
        return await pod.execute(["test", "-d", path], len, len) == 0
    except Failure as error:
        if "executable file not found" in error.message:
            raise Failure("The pod's image has no `test`; end the directory with /") from None
        raise


def _existing(path: str) -> Path:
    return Path(path).resolve(strict=True)


def _local_target(destination: str, name: str) -> Path:
    if (target := Path(destination).resolve()).is_dir():
        return target / name
    if destination.endswith("/") or not target.parent.is_dir():
        raise Failure(f"There is no directory for {destination}; create it first")
    return target


def _split(path: str) -> tuple[str, str]:
    """The directory and the name. For the contents of a directory, the name is "."."""
    directory, name = posixpath.split(path.rstrip("/"))
    if name in ("", ".", ".."):
        return path or ".", "."
    return directory or ".", name
