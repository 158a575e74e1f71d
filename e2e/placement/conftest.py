"""Tests of best-fit, on a fleet of three workers with every opt-in switched on."""

import pytest

from e2e.fleet.conftest import _healthy, _needs, east, manager, restart, team, west, workers
from e2e.providers import SandboxProvider

__all__ = ["_healthy", "_needs", "east", "manager", "restart", "team", "west", "workers"]

OPT_INS = {
    "createNamespaces": True,
    "copyConfigMaps": True,
    "copySecrets": True,
    "keepFinishedFor": "4s",
}


@pytest.fixture(scope="package")
def provider(tmp_path_factory):
    config = {"fleetqueue": {"placement": OPT_INS}}
    with SandboxProvider(tmp_path_factory.mktemp("fleet"), 3, config, []) as running:
        yield running


@pytest.fixture
def lab(workers):
    return workers[2]
