"""What real nodes need from this machine."""

import os
import pwd
import shutil
import subprocess
from pathlib import Path

from fleetqueue.sandbox import SandboxError

# A node sees the host's programs only here.
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
IDS = 65536
# Root's nodes must not act as root, or the kubelet would change the host's sysctls.
_ROOTS_RANGE = 1_000_000_000
_PACKAGES = {
    "containerd": "containerd",
    "ctr": "containerd",
    "runc": "runc",
    "busybox": "busybox-static",
    "ip": "iproute2",
    "iptables": "iptables",
    "unshare": "util-linux",
}


def program(name: str) -> Path | None:
    found = shutil.which(name, path=PATH)
    return Path(found) if found else None


def check() -> None:
    """Raises unless real nodes can run."""
    needed = _PACKAGES | ({"newuidmap": "uidmap"} if os.geteuid() else {})
    missing = {package for name, package in needed.items() if not program(name)}
    if (busybox := program("busybox")) and b"/ld-" in busybox.read_bytes()[:4096]:
        missing.add("busybox-static")  # it is the whole of an image, so it can load no library
    if missing:
        raise SandboxError(
            "real nodes need programs that are missing; on Debian or Ubuntu, run "
            f"`sudo apt-get install {' '.join(sorted(missing))}`"
        )
    trial = "unshare", "--map-root-user", "--mount-proc", "--net", "--pid", "--fork", "true"
    if subprocess.run(trial, env={"PATH": PATH}, capture_output=True).returncode:
        raise SandboxError(
            "real nodes need user namespaces, which this machine refuses; allow them with the "
            "sysctl user.max_user_namespaces=15000, on Ubuntu with "
            "kernel.apparmor_restrict_unprivileged_userns=0, or in a container with --privileged"
        )
    id_map("uid")
    id_map("gid")


def id_map(kind: str) -> list[tuple[int, int, int]]:
    """The nodes' user or group IDs, as (first inside, first on the host, count)."""
    if os.geteuid() == 0:
        return [(0, _subordinate(kind) or _ROOTS_RANGE, IDS)]
    if first := _subordinate(kind):
        return [(0, os.geteuid() if kind == "uid" else os.getegid(), 1), (1, first, IDS - 1)]
    raise SandboxError(
        f"real nodes need {IDS} IDs of yours in /etc/sub{kind}; run `sudo usermod "
        "--add-subuids 2000000-2065535 --add-subgids 2000000-2065535 $USER`"
    )


def _subordinate(kind: str) -> int | None:
    ranges, uid = Path(f"/etc/sub{kind}"), os.geteuid()
    names = {str(uid), *(user.pw_name for user in pwd.getpwall() if user.pw_uid == uid)}
    for line in ranges.read_text().split() if ranges.exists() else ():
        match line.split(":"):
            case [owner, first, count] if owner in names and int(count) >= IDS:
                return int(first)
    return None
