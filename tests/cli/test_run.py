"""The flags of `fleetqueue run`, up to the point where it would reach a cluster."""

import socket

import pytest
from click.testing import CliRunner

from fleetqueue.cli import main
from tests.table import table


@pytest.fixture
def failure(tmp_path, monkeypatch):
    """Runs the command, with a kubeconfig that does not exist, and returns its one line."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.yaml").write_text("multikueue: {}")
    (tmp_path / "torn.yaml").write_text("users: [{user: {token: s3cret")

    def run(*flags):
        result = CliRunner().invoke(main, ["run", "--kubeconfig", "absent", *flags])
        assert (result.exit_code, type(result.exception)) == (1, SystemExit)
        [line] = result.output.splitlines()
        return line

    return run


@table(
    "flags, want",
    {
        "a bad namespace": (["--namespace", "My_Team"], "--namespace: 'My_Team' is not a name"),
        "no port": (
            ["--http-address", "localhost"],
            "--http-address: 'localhost' is not HOST:PORT",
        ),
        "a port out of range": (["--webhook-address", "localhost:65536"], "from 1 to 65535"),
        "no host to register": (["--webhook-address", ":9443"], "needs a host"),
        "a missing file": (["--config", "gone.yaml"], "--config: cannot read gone.yaml"),
        "a directory": (["--config", "."], "--config: cannot read ."),
        "a bad file": (["--config", "typo.yaml"], "typo.yaml: multikueue: unknown key"),
        "a missing kubeconfig": ([], "--kubeconfig: absent is missing"),
    },
)
def test_start_up_stops_with_one_line_for(failure, flags, want):
    assert want in failure(*flags)


def test_a_broken_kubeconfig_is_not_quoted(failure):
    line = failure("--kubeconfig", "torn.yaml")
    assert "--kubeconfig: torn.yaml" in line
    assert "s3cret" not in line


def test_a_port_in_use_is_named(failure):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"--http-address: cannot listen on {address}" in failure("--http-address", address)
