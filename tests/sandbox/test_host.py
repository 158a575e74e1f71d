"""What `--nodes real` says on a machine that lacks something."""

import os

import pytest
from click.testing import CliRunner

from fleetqueue.cli import main
from fleetqueue.sandbox.real import host

ALL = "containerd", "ctr", "runc", "busybox", "ip", "iptables", "unshare", "newuidmap"
CASES = {
    "no containerd": ({"containerd": None, "ctr": None}, "`sudo apt-get install containerd`"),
    "a busybox that loads libraries": ({"busybox": "/lib/ld-linux.so"}, "install busybox-static`"),
    "no user namespaces": ({"unshare": "exit 1"}, "user namespaces, which this machine refuses"),
}


@pytest.mark.parametrize("differences, says", CASES.values(), ids=CASES)
def test_one_line_says_what_to_do(tmp_path, monkeypatch, differences, says):
    for name, script in (dict.fromkeys(ALL, "") | differences).items():
        if script is not None:
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
            (tmp_path / name).chmod(0o755)
    monkeypatch.setattr(host, "PATH", str(tmp_path))
    result = CliRunner().invoke(main, ["sandbox", "up", "--nodes=real", f"--dir={tmp_path}/box"])
    [line] = result.output.splitlines()
    assert (result.exit_code, says in line) == (1, True), line


def test_the_root_of_roots_nodes_is_not_the_hosts(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    [(inside, on_the_host, _)] = host.id_map("uid")
    assert (inside, on_the_host > 0) == (0, True)
