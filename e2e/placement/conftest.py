"""Tests of best-fit, on a fleet of three workers with every opt-in switched on."""

import pytest

from e2e.fleet.conftest import _healthy, _needs, east, manager, restart, team, west, workers

__all__ = ["_healthy", "_needs", "east", "manager", "restart", "team", "west", "workers"]

OPT_INS = {
    "createNamespaces": True,
    "copyConfigMaps": True,
    "copySecrets": True,
    "keepFinishedFor": "4s",
}


@pytest.fixture(scope="package")
def provider(three_workers):
    three_workers.configure({"fleetqueue": {"placement": OPT_INS}}, three_workers.manager)
    return three_workers


@pytest.fixture
def lab(workers):
    return workers[2]
