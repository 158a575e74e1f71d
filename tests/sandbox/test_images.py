import hashlib
import io
import json
import platform
import tarfile
from types import SimpleNamespace

import pytest

from fleetqueue.sandbox import SandboxError
from fleetqueue.sandbox.real import images
from fleetqueue.sandbox.real.images import Blobs, Reference
from fleetqueue.sandbox.real.nodes import RealNodes
from fleetqueue.sandbox.real.registry import BUSYBOX, Registry

HERE = "arm64" if platform.machine() == "aarch64" else "amd64"
LAYER = b"the layer"


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def from_docker(tags=("team/train:v1",), architecture=HERE):
    listed = [{"Config": "c.json", "RepoTags": tags, "Layers": ["1/layer.tar"]}]
    documents = {"manifest.json": listed, "c.json": {"architecture": architecture}}
    return {name: json.dumps(d).encode() for name, d in documents.items()} | {"1/layer.tar": LAYER}


def from_oci():
    files = {}

    def blob(content, **fields):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        files[f"./blobs/{digest(content).replace(':', '/')}"] = content
        return {"digest": digest(content), **fields}

    def image(architecture):
        manifest = {"config": blob({"architecture": architecture}), "layers": [blob(LAYER)]}
        return blob(manifest, platform={"architecture": architecture})

    name = {"org.opencontainers.image.ref.name": "team/train:v1"}
    index = blob({"manifests": [image("s390x"), image(HERE)]}, annotations=name)
    return files | {"./index.json": json.dumps({"manifests": [index]}).encode()}


def load(tmp_path, files, mode="w"):
    with tarfile.open(tmp_path / "image", mode) as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return images.from_archive(tmp_path / "image", Blobs(tmp_path / "blobs"))


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("files", [from_docker(), from_oci()], ids=["Docker", "OCI"])
def test_an_archive_gives_its_image_by_its_full_name(tmp_path, files, mode):
    [(name, stored)] = load(tmp_path, files, mode).items()
    assert str(name) == "docker.io/team/train:v1"
    [layer] = json.loads((tmp_path / "blobs" / stored["digest"]).read_bytes())["layers"]
    assert (layer["digest"], layer["size"]) == (digest(LAYER), len(LAYER))
    assert (tmp_path / "blobs" / layer["digest"]).read_bytes() == LAYER


BAD = {
    "an exported file system": ({"bin/sh": b""}, "is not a whole archive of images"),
    "a missing layer": (dict(list(from_docker().items())[:2]), "is not a whole archive"),
    "an image saved by its ID": (from_docker(tags=None), "has a name; make one with"),
    "another processor's": (from_docker(architecture="s390x"), f"--platform linux/{HERE}"),
    "a name that is a path": (from_docker(tags=["../up/x:1"]), "is not a whole archive"),
}


@pytest.mark.parametrize("files, says", BAD.values(), ids=BAD)
def test_a_bad_archive_is_refused_with_the_remedy(tmp_path, files, says):
    with pytest.raises(SandboxError, match=says):
        load(tmp_path, files)


@pytest.mark.parametrize(
    "written, full",
    [
        ("busybox", "docker.io/library/busybox:latest"),
        ("python:3.11", "docker.io/library/python:3.11"),
        ("localhost/train", "localhost/train:latest"),
        ("images:5000/a/b:c", "images:5000/a/b:c"),
        ("images.example.com/a/b/c:v1_2", "images.example.com/a/b/c:v1_2"),
    ],
)
def test_a_name_is_completed_as_a_kubelet_completes_it(written, full):
    assert str(Reference.parse(written)) == full


async def test_an_archive_that_a_node_cannot_unpack_leaves_the_images_as_they_were(tmp_path):
    load(tmp_path, from_docker(tags=["busybox", "train:v1"]))
    (busybox := tmp_path / "busybox").write_text("#!/bin/sh\necho sh")
    busybox.chmod(0o755)
    registry = Registry(Blobs(tmp_path / "served"), tmp_path, busybox)
    good, on_node = dict(registry.images), {}

    async def pull(names):
        on_node.update({name: registry.images.get(name) for name in names})
        if any(on_node[name] != good.get(name) for name in names):
            raise SandboxError("cannot unpack")

    nodes = object.__new__(RealNodes)  # the real one needs namespaces
    nodes._registry, nodes.machines = registry, {"a": SimpleNamespace(pid=1, pull=pull)}
    with pytest.raises(SandboxError, match="image is not loaded: cannot unpack"):
        await nodes.load(tmp_path / "image")
    assert (registry.images, on_node[BUSYBOX]) == (good, good[BUSYBOX])
