"""Moves the supervisor into namespaces of its own, and runs commands as their root."""

import ctypes
import os
import subprocess
from pathlib import Path
from typing import Any

from fleetqueue.sandbox import SandboxError
from fleetqueue.sandbox.real import DNS_SERVERS, GATEWAY, host

_CLONE_NEWNS, _CLONE_NEWUSER, _CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000

AS_ROOT: dict[str, Any] = {"user": 0, "group": 0, "extra_groups": [], "env": {"PATH": host.PATH}}
"""Options for a child process. On the host, this root is an unprivileged user."""

_NETWORK = f"""
ip link set lo up
ip address add {GATEWAY}/32 dev lo
ip route add local {DNS_SERVERS} dev lo
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
"""


def enter() -> None:
    """Enter new namespaces, keeping the user's access to files. Call it before any thread."""
    # Only a process that stayed outside can map a range of IDs.
    script = "read _ && " + " && ".join(map(_mapping, ("uid", "gid")))
    with subprocess.Popen(
        ["sh", "-c", script], stdin=subprocess.PIPE, stderr=subprocess.PIPE, env={"PATH": host.PATH}
    ) as mapper:
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS | _CLONE_NEWNET):
            raise SandboxError(f"cannot make namespaces: {os.strerror(ctypes.get_errno())}")
        _, fault = mapper.communicate(b"\n")
    if mapper.returncode:
        raise SandboxError(f"cannot map the nodes' IDs: {_line(fault)}; see /etc/subuid")
    run(_NETWORK, Path("/"))


def run(script: str, directory: Path) -> None:
    done = subprocess.run(["sh", "-ec", script], cwd=directory, capture_output=True, **AS_ROOT)
    if done.returncode:
        raise SandboxError(f"cannot set up the nodes' namespaces: {_line(done.stderr)}")


def _mapping(kind: str) -> str:
    ranges = " ".join(str(number) for each in host.id_map(kind) for number in each)
    if os.geteuid():
        return f"new{kind}map {os.getpid()} {ranges}"
    return f"echo {ranges} >/proc/{os.getpid()}/{kind}_map"


def _line(output: bytes) -> str:
    return " ".join(output.decode(errors="replace").split())
