"""The image and the chart, on a manager and two workers with real kubelets."""

import pytest

from e2e.providers import RealNodesProvider
from e2e.support.cluster import Cluster
from e2e.support.team import Team


@pytest.fixture(scope="package")
def fleet(tmp_path_factory):
    config = {"fleetqueue": {"drain": {"nodes": True}}}
    with RealNodesProvider(tmp_path_factory.mktemp("real"), 2, config, []) as running:
        yield running


@pytest.fixture(scope="package")
def manager(fleet):
    return Cluster(fleet, fleet.manager)


@pytest.fixture(scope="package")
def workers(fleet):
    return [Cluster(fleet, name) for name in fleet.workers]


@pytest.fixture
def team(fleet, manager, workers):
    """No operator may crash, or be refused for want of a right."""
    team = Team(manager, workers)
    yield team
    team.clean_up()
    for cluster in (manager, *workers):
        log = fleet.operator_log(cluster.name)
        assert "Traceback" not in log, log
        assert "forbidden" not in log, log
