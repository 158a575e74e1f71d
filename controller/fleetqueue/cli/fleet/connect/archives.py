"""Packs and unpacks the tar streams of `cp`. One that comes from a pod is not trusted."""

import os
import secrets
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO

from fleetqueue.cli.fleet import printing
from fleetqueue.cli.fleet.session import Failure


def pack(source: Path, name: str, stream: IO[bytes]) -> None:
    """Links below `source` stay links, so nothing else of this machine's is sent."""

    def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tarfile.open(fileobj=stream, mode="w|", format=tarfile.GNU_FORMAT) as archive:
        # An entry for "." would change the mode of the directory that takes the copy.
        for path in sorted(source.iterdir()) if name == "." else [source]:
            archive.add(path, path.name if name == "." else name, filter=without_owner)


def unpack(stream: IO[bytes], name: str, target: Path) -> None:
    """Write the entry `name` and what is below it as `target`. No link is made or followed."""
    written = set[Path]()
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            path = _place(member.name, name, target)
            if member.isdir():
                path.mkdir(mode=member.mode & 0o755 | 0o700, exist_ok=True)
            elif member.isreg() and (content := archive.extractfile(member)):
                _write(path, content, member.mode)
                written.add(path)
            elif member.islnk() and (first := _place(member.linkname, name, target)) in written:
                with first.open("rb") as content:
                    _write(path, content, member.mode)
            else:
                printing.note(f"Skipped {member.name}, which is not a file or directory")


def _place(entry: str, name: str, target: Path) -> Path:
    inside = PurePosixPath(entry)
    if inside.is_absolute() or ".." in inside.parts or not inside.is_relative_to(name):
        raise Failure(f'The pod sent "{entry}", which was not asked for; check its tar')
    path = target / inside.relative_to(name)
    if path.resolve() != path:
        raise Failure(f"{path} is reached through a link; remove that, or copy to another place")
    return path


def _write(path: Path, content: IO[bytes], mode: int) -> None:
    """A copy that breaks off leaves the old file whole."""
    if path.exists() and not path.is_file():
        raise Failure(f"{path} exists and is not a file; copy to another place")
    partial = path.with_name(f".fleetqueue-{secrets.token_hex(8)}")
    try:
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o755 | 0o600)
        try:
            with os.fdopen(descriptor, "wb") as file:
                shutil.copyfileobj(content, file)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
