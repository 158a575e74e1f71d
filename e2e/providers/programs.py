"""Programs that the tests need. Each is fetched into the user's cache, once."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from fleetqueue.sandbox import tools

PACKAGES = ("actionlint==1.7.12", "kubernetes-kind==0.31.0")


def program(name):
    if name == "promtool":
        return shutil.which(name) or _debians_promtool(tools.install(PACKAGES) / name)
    return tools.install(tools.PACKAGES if name in ("helm", "kubectl") else PACKAGES) / name


def _debians_promtool(path):
    """conda-forge has none. The package is only unpacked, so this needs no root."""
    if path.exists():
        return path
    if not shutil.which("apt-get"):
        pytest.skip("promtool is not on the PATH, and there is no apt-get to fetch it with")
    with tempfile.TemporaryDirectory() as work:
        private = "-qq", "-o", f"Dir::State::Lists={work}", "-o", f"Dir::Cache={work}"
        subprocess.run(["apt-get", *private, "update"], capture_output=True, timeout=300)
        # Newer releases have a package for it alone.
        [package, *_] = [
            name
            for name in ("promtool", "prometheus")
            if name in run("apt-cache", *private, "pkgnames", name).split()
        ]
        subprocess.run(["apt-get", *private, "download", package], cwd=work, check=True)
        run("dpkg-deb", "--extract", *Path(work).glob("*.deb"), work)
        shutil.move(Path(work, "usr/bin/promtool"), path)
    return path


def run(*command, stdin=None, code=0, timeout=600):
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout)
    return output_of(result, code)


def output_of(result, code=0):
    """The standard output. On failure, or when `code` asks for one, the standard error too."""
    assert result.returncode == code, f"{result.args}\n{result.stdout}{result.stderr}"
    return result.stdout + (result.stderr if code else "")
