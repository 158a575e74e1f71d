"""`cp`, with this machine's tar standing in for the pod's, and with archives that no tar makes."""

import asyncio
import io
import os
import tarfile

import pytest

from fleetqueue.cli.fleet.connect import archives, copying
from fleetqueue.cli.fleet.session import Failure
from tests.table import table


class LocalPod:
    def __init__(self, directory):
        self.directory = directory

    async def execute(self, command, stdout, stderr, stdin=None):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(*command, cwd=self.directory, **pipes)
        out, err = await process.communicate(b"".join([c async for c in stdin]) if stdin else b"")
        stdout(out)
        stderr(err)
        return process.returncode


def files(directory):
    found = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_text() for path in found}


@pytest.fixture
def places(tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    (source / "-out").mkdir(parents=True)
    (source / "-out" / "a b").write_text("a")
    (target / "there").mkdir(parents=True)
    return source, target


@pytest.mark.parametrize("direction", ["download", "upload"])
@table(
    "path, to, want",
    {
        "a file to a new name": ("-out/a b", "new", "new"),
        "a file into a directory": ("-out/a b", "there", "there/a b"),
        "a directory to a new name": ("-out", "new", "new/a b"),
        "a directory into a directory": ("-out/", "there/", "there/-out/a b"),
        "the contents of a directory": ("-out/.", "there", "there/a b"),
        "the contents to a new name": ("-out/.", "new", "new/a b"),
    },
)
async def test_paths_mean_what_they_do_to_cp(places, direction, path, to, want):
    source, target = places
    if direction == "download":
        await copying.download(LocalPod(source), path, f"{target}/{to}")
    else:
        await copying.upload(LocalPod(target), f"{source}/{path}", to)
    assert files(target) == {want: "a"}


async def test_links_in_the_pod_arrive_as_what_they_stand_for(places):
    source, target = places
    (source / "-out" / "latest").symlink_to("a b")
    os.link(source / "-out" / "a b", source / "-out" / "same")
    await copying.download(LocalPod(source), "-out", f"{target}/new")
    assert files(target / "new") == {"a b": "a", "latest": "a", "same": "a"}
    assert not any(path.is_symlink() for path in target.rglob("*"))


async def test_a_missing_source_or_directory_is_named(places):
    source, target = places
    with pytest.raises(Failure, match=r"absent was not copied whole: .*No such file"):
        await copying.download(LocalPod(source), "absent", str(target))
    with pytest.raises(Failure, match=r"absent/ was not copied whole: .*No such file"):
        await copying.upload(LocalPod(target), str(source), "absent/")


def an_archive(*entries):
    """Each entry is a name, a type and what it links to."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, kind, link in entries:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, link, 0o6777
            member.size = 3 * member.isreg()
            archive.addfile(member, io.BytesIO(b"new"))
    return io.BytesIO(stream.getvalue())


def a_file(name):
    return name, tarfile.REGTYPE, ""


@table(
    "entries",
    {
        "up from the top": [a_file("../kept")],
        "up from inside": [a_file("out/../../kept")],
        "an absolute path": [a_file("{root}/kept")],
        "beside what was asked for": [a_file("kept")],
        "through a link of its own": [("out/up", tarfile.SYMTYPE, "../.."), a_file("out/up/kept")],
        "through a link that was there": [a_file("out/old/kept")],
        "onto a link that was there": [a_file("out/old-file")],
        "a hard link to elsewhere": [("out/a", tarfile.LNKTYPE, "../kept"), a_file("out/a")],
    },
)
def test_nothing_is_written_outside_the_target(tmp_path, entries):
    (target := tmp_path / "here" / "out").mkdir(parents=True)
    (tmp_path / "kept").write_text("old")
    (target / "old").symlink_to(tmp_path)
    (target / "old-file").symlink_to(tmp_path / "kept")
    entries = [(name.format(root=tmp_path), *rest) for name, *rest in entries]
    with pytest.raises((Failure, FileNotFoundError)):
        archives.unpack(an_archive(*entries), "out", target)
    assert (tmp_path / "kept").read_text() == "old"
    around = *tmp_path.iterdir(), *target.parent.iterdir()
    assert {path.name for path in around} == {"here", "kept", "out"}


def test_a_copy_that_breaks_off_leaves_the_old_file_and_a_whole_one_has_no_special_mode(tmp_path):
    (target := tmp_path / "model").write_text("old")
    with pytest.raises(tarfile.ReadError):
        archives.unpack(io.BytesIO(an_archive(a_file("model")).read(513)), "model", target)
    assert files(tmp_path) == {"model": "old"}
    archives.unpack(an_archive(a_file("model")), "model", target)
    assert (files(tmp_path), target.stat().st_mode & 0o7022) == ({"model": "new"}, 0)
