"""Builds the Dockerfile with no container engine and no registry."""

import atexit
import functools
import os
import shutil
import ssl
import tempfile
from pathlib import Path

from e2e.providers.programs import run
from fleetqueue.sandbox import SandboxError, tools
from fleetqueue.sandbox.real import host

NAME = "localhost/fleetqueue:dev"
_SUITE = "bookworm"
_SOURCE = Path(__file__).parents[2]


def why_not():
    """What keeps this machine from building the image and running it on real nodes, or ""."""
    try:
        host.check()
    except SandboxError as error:
        return str(error)
    if missing := [name for name in ("buildah", "mmdebstrap") if not shutil.which(name)]:
        return f"building the image needs `sudo apt-get install {' '.join(missing)}`"
    return ""


@functools.cache
def built():
    """An archive for `fleetqueue sandbox load`. It lasts as long as this process."""
    if given := os.environ.get("E2E_IMAGE_ARCHIVE"):
        return Path(given)
    directory = tempfile.mkdtemp(prefix="fleetqueue-image-")
    atexit.register(shutil.rmtree, directory)
    archive = Path(directory, "image.tar")
    with tempfile.TemporaryDirectory() as storage:
        buildah = "buildah", f"--root={storage}/root", f"--runroot={storage}/run"
        try:
            base = run(*buildah, "from", "scratch").strip()
            run(*buildah, "add", base, _debian(), "/")
            run(*buildah, "commit", "--rm", base, "base")
            # pip trusts what this machine trusts, which may include a proxy.
            trust = f"{ssl.get_default_verify_paths().cafile}:/etc/ssl/certs/ca-certificates.crt:ro"
            options = "--isolation=chroot", f"--volume={trust}", "--build-arg=BASE=base"
            run(*buildah, "build", *options, "--tag=built", _SOURCE)
            run(*buildah, "push", "built", f"docker-archive:{archive}:{NAME}")
        finally:
            run(*buildah, "rmi", "--all", "--force")
    return archive


def _debian():
    """A root file system with Python, made once."""
    path = tools.cache() / f"debian-{_SUITE}-python.tar"
    if not path.exists():
        partial = path.with_stem("partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        packages = "--include=python3,python3-venv,ca-certificates"
        # Every node unpacks the image, and these are half of it.
        unused = "share/doc share/locale share/man share/perl lib/*/perl"
        trim = f'--customize-hook=cd "$1/usr" && rm -rf {unused}'
        run("mmdebstrap", "--variant=essential", packages, trim, _SUITE, partial)
        partial.rename(path)
    return path
