"""Installs etcd, Kubernetes and Helm from conda-forge into the user's cache, once."""

import asyncio
import fcntl
import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from fleetqueue.sandbox import SandboxError

KUBERNETES = "1.34.3"
ETCD = "3.4.16"
HELM = "4.2.0"
PACKAGES = (
    f"kubernetes-server=={KUBERNETES}",
    f"kubernetes-client=={KUBERNETES}",
    f"etcd=={ETCD}",
    f"kubernetes-helm=={HELM}",
)
NODE_PACKAGES = (f"kubernetes-node=={KUBERNETES}", "cni-plugins==1.3.0", "coredns==1.8.4")


def cache() -> Path:
    return (
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "fleetqueue"
    )


def install(packages: Sequence[str] = PACKAGES) -> Path:
    """The directory that holds the programs."""
    prefix = cache() / hashlib.sha256(" ".join(packages).encode()).hexdigest()[:8]
    if not _marker(prefix).exists():
        try:
            _install_alone(packages, prefix)
        except OSError as error:
            raise SandboxError(
                f"cannot install into {prefix}: {error.strerror}; point XDG_CACHE_HOME elsewhere"
            ) from None
    return prefix / "bin"


def _marker(prefix: Path) -> Path:
    return prefix / "complete"


def _install_alone(packages: Sequence[str], prefix: Path) -> None:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    console.print(f"Installing {', '.join(packages).replace('==', ' ')} into {prefix} (once)")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _marker(prefix).exists():
            return
        downloads = prefix.parent / "downloads"
        for interrupted in (prefix, downloads):
            shutil.rmtree(interrupted, ignore_errors=True)
        asyncio.run(_download(packages, prefix, downloads, progress=console.is_terminal))
        shutil.rmtree(downloads)
        _marker(prefix).touch()


async def _download(
    packages: Sequence[str], prefix: Path, downloads: Path, *, progress: bool
) -> None:
    try:
        import rattler
    except ImportError:
        raise SandboxError("the sandbox needs py-rattler, which the image leaves out") from None

    # The server package depends on the kubelet, which only real nodes need.
    unwanted = {"kubernetes-node"} - {package.partition("=")[0] for package in packages}
    try:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index", show_progress=progress),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            [record for record in records if record.name.normalized not in unwanted],
            prefix,
            cache_dir=downloads / "packages",
            execute_link_scripts=False,
            show_progress=progress,
        )
    except Exception as error:  # rattler's errors share no base class
        raise SandboxError(
            f"cannot install {', '.join(packages)} from conda-forge: {error}; "
            "check the network and try again"
        ) from None
