"""Programs that only the tests need. Like the sandbox's, they come from conda-forge, once."""

import subprocess

from fleetqueue.sandbox import tools

PACKAGES = ("actionlint==1.7.12", "kubernetes-kind==0.31.0", "prometheus==2.34.0")


def program(name):
    return tools.install(tools.PACKAGES if name in ("helm", "kubectl") else PACKAGES) / name


def run(*command, stdin=None, code=0, timeout=600):
    """The standard output. On failure, or when `code` asks for one, the standard error too."""
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout)
    assert result.returncode == code, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout + (result.stderr if code else "")
