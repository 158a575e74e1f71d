"""Container images: those of an archive, and one made of the host's busybox."""

import hashlib
import io
import platform
import re
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import orjson

from fleetqueue.api.objects import Json, dig
from fleetqueue.sandbox import SandboxError

_OCI = "application/vnd.oci.image"
_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
_REFERENCE = re.compile(
    r"(?:(localhost|[a-z0-9-]+(?:\.[a-z0-9-]+)+(?::\d+)?|[a-z0-9-]+:\d+)/)?"
    r"([a-z0-9][-a-z0-9_.]*(?:/[a-z0-9][-a-z0-9_.]*)*)(?::(\w[-\w.]{0,127}))?"
)
_REMEDY = "make one with `docker save NAME:TAG -o FILE` or `podman save`"


class Reference(NamedTuple):
    registry: str
    repository: str
    tag: str

    @classmethod
    def parse(cls, text: str) -> "Reference":
        """Parse an image's name, and complete a short one as a kubelet does."""
        if not (match := _REFERENCE.fullmatch(text)):
            raise ValueError(f"{text!r} is not the name of an image")
        registry, repository = match[1] or "docker.io", match[2]
        if registry == "docker.io" and "/" not in repository:
            repository = f"library/{repository}"
        return cls(registry, repository, match[3] or "latest")

    def __str__(self) -> str:
        return f"{self.registry}/{self.repository}:{self.tag}"


class Blobs:
    """Files by digest. Each method returns the OCI descriptor of what it stored."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        self.directory = directory

    def add(self, content: IO[bytes], media_type: str) -> Json:
        with tempfile.NamedTemporaryFile(dir=self.directory, delete=False) as file:
            shutil.copyfileobj(content, file)
            size = file.tell()
        with Path(file.name).open("rb") as stored:
            digest = f"sha256:{hashlib.file_digest(stored, 'sha256').hexdigest()}"
        Path(file.name).replace(self.directory / digest)
        return {"mediaType": media_type, "digest": digest, "size": size}

    def add_image(self, config: IO[bytes], layers: list[IO[bytes]]) -> Json:
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_OCI}.manifest.v1+json",
            "config": self.add(config, f"{_OCI}.config.v1+json"),
            # containerd finds out for itself whether a layer is compressed.
            "layers": [
                self.add(layer, "application/vnd.docker.image.rootfs.diff.tar") for layer in layers
            ],
        }
        return self.add(io.BytesIO(orjson.dumps(manifest)), f"{_OCI}.manifest.v1+json")


def from_archive(path: Path, blobs: Blobs) -> dict[Reference, Json]:
    """The named images of a Docker or OCI archive, which may be compressed."""
    try:
        with tarfile.open(path) as tar:
            images = dict(_Archive(tar).images(blobs))
    except OSError as error:
        raise SandboxError(f"cannot read {path}: {error.strerror or error}") from None
    except (tarfile.TarError, zlib.error, EOFError, LookupError, TypeError, ValueError):
        raise SandboxError(f"{path} is not a whole archive of images; {_REMEDY}") from None
    except SandboxError as error:
        raise SandboxError(f"{path}: {error}") from None
    if not images:
        raise SandboxError(f"no image in {path} has a name; {_REMEDY}")
    return images


class _Archive:
    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar
        self._members = {member.name.removeprefix("./"): member for member in tar}

    def images(self, blobs: Blobs) -> Iterator[tuple[Reference, Json]]:
        listed = self._json("manifest.json") if "manifest.json" in self._members else self._oci()
        for image in (image for image in listed if image.get("RepoTags")):
            if (built_for := self._json(image["Config"])["architecture"]) != _ARCHITECTURE:
                raise SandboxError(
                    f"{image['RepoTags'][0]!r} is for {built_for!r}; "
                    f"build it with --platform linux/{_ARCHITECTURE}"
                )
            layers = [self._open(layer) for layer in image["Layers"]]
            stored = blobs.add_image(self._open(image["Config"]), layers)
            yield from ((Reference.parse(name), stored) for name in image["RepoTags"])

    def _oci(self) -> Iterator[Json]:
        """Yield the images of an OCI index, as Docker's format would list them."""

        def path(descriptor: Json) -> str:
            return f"blobs/{descriptor['digest'].replace(':', '/')}"

        for entry in self._json("index.json")["manifests"]:
            notes = entry.get("annotations", {})
            name = notes.get("io.containerd.image.name") or notes.get(
                "org.opencontainers.image.ref.name", ""
            )
            manifest = self._json(path(entry))
            if choices := manifest.get("manifests"):
                ours = (m for m in choices if dig(m, "platform", "architecture") == _ARCHITECTURE)
                manifest = self._json(path(next(ours, choices[0])))
            yield {
                "RepoTags": [name] if ":" in name or "/" in name else [],  # else it is only a tag
                "Config": path(manifest["config"]),
                "Layers": [path(layer) for layer in manifest["layers"]],
            }

    def _open(self, name: str) -> IO[bytes]:
        if (content := self._tar.extractfile(self._members[name])) is None:
            raise KeyError(name)
        return content

    def _json(self, name: str) -> Any:
        return orjson.loads(self._open(name).read())


def of_busybox(program: Path, applets: list[str], blobs: Blobs, *command: str) -> Json:
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:

        def add(name: str, mode: int, kind: bytes, content: bytes = b"", link: str = "") -> None:
            entry = tarfile.TarInfo(name)
            entry.mode, entry.type, entry.size, entry.linkname = mode, kind, len(content), link
            tar.addfile(entry, io.BytesIO(content))

        for name, mode in (("bin", 0o755), ("etc", 0o755), ("root", 0o700), ("tmp", 0o1777)):
            add(name, mode, tarfile.DIRTYPE)
        add("etc/passwd", 0o644, tarfile.REGTYPE, b"root:x:0:0::/root:/bin/sh\n")
        add("etc/group", 0o644, tarfile.REGTYPE, b"root:x:0:\n")
        add("bin/busybox", 0o755, tarfile.REGTYPE, program.read_bytes())
        for applet in sorted(set(applets) - {"busybox"}):
            add(f"bin/{applet}", 0o777, tarfile.SYMTYPE, link="busybox")
    digest = hashlib.sha256(layer.getvalue()).hexdigest()
    config = {
        "architecture": _ARCHITECTURE,
        "os": "linux",
        "config": {"Cmd": command, "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    layer.seek(0)
    return blobs.add_image(io.BytesIO(orjson.dumps(config)), [layer])
