"""Tests of the operator. They reach clusters only through the `provider` fixture."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from e2e.providers import Capability, KindProvider, RealNodesProvider, SandboxProvider
from e2e.support import manifests
from e2e.support.cluster import Cluster
from e2e.support.settings import CONFIG
from e2e.support.sharing import GPUS, common_directory, enlarge_nodes, shared
from e2e.support.team import Team, settled
from e2e.support.waiting import eventually
from fleetqueue.api.config import LeaderElection
from fleetqueue.api.resources import LEASE, MULTIKUEUE_CLUSTER
from tests.integrations.samples import OWN_KINDS


@pytest.fixture(scope="package")
def provider(request):
    config = CONFIG | {"fleetqueue": OWN_KINDS}
    (directory := common_directory(request, "fleet")).mkdir(exist_ok=True)
    fleet = directory, 2, config, [manifests.job_crd(manifests.JOBSET)]
    if image := os.environ.get("E2E_KIND_IMAGE"):
        with KindProvider(*fleet, image=image) as running:
            yield running
    elif os.environ.get("E2E_DEPLOYED"):
        with RealNodesProvider(*fleet, gpus=GPUS) as running:
            yield running
    else:
        with shared(request, sandbox := SandboxProvider(*fleet)) as is_new:
            if is_new:
                enlarge_nodes(sandbox)
            yield sandbox


@pytest.fixture(scope="package")
def manager(provider):
    return Cluster(provider, provider.manager)


@pytest.fixture(scope="package")
def workers(provider):
    return [Cluster(provider, name) for name in provider.workers]


@pytest.fixture
def east(workers):
    return workers[0]


@pytest.fixture
def west(workers):
    return workers[1]


@pytest.fixture(autouse=True)
def _needs(request, provider):
    for marker in request.node.iter_markers("needs"):
        if lacking := set(marker.args) - provider.capabilities:
            pytest.skip(f"this provider cannot {', '.join(c.name for c in lacking)}")


@pytest.fixture(autouse=True)
def _healthy(_needs, provider, manager):
    """Every test starts with a connected fleet, and must not make an operator crash or err."""
    names = [provider.manager, *provider.workers]
    for name in provider.workers:
        eventually(lambda name=name: settled(manager, MULTIKUEUE_CLUSTER, name).holds)
    before = {name: len(provider.operator_log(name)) for name in names}
    yield
    if Capability.CUT_LINK in provider.capabilities:
        for name in provider.workers:
            provider.set_link(name, "up")
    for name in names:
        log = provider.operator_log(name)[before[name] :]
        print(f"--- {name}\n{log}")
        assert "Traceback" not in log
        assert "is invalid" not in log


@pytest.fixture
def team(_healthy, manager, workers):
    team = Team(manager, workers)
    yield team
    team.clean_up()


@pytest.fixture
def restart(provider):
    """Starts a stopped operator, or restarts one. The usual configuration returns afterwards."""
    if Capability.SIGNAL_PROCESS not in provider.capabilities:
        pytest.skip("this provider cannot SIGNAL_PROCESS")
    with restarts(provider) as start:
        yield start


@contextmanager
def restarts(provider):
    reconfigured = set()

    def start(cluster, config=None):
        provider.stop_operator(cluster.name)
        # Waiting out a killed operator's Lease is shown once, by the chart's failover tests.
        cluster.delete(LEASE, f"kueue-system/{LeaderElection().resource_name}")
        provider.start_operator(cluster.name, config and CONFIG | config)
        (reconfigured.add if config else reconfigured.discard)(cluster)

    try:
        yield start
    finally:
        with ThreadPoolExecutor() as threads:
            list(threads.map(start, list(reconfigured)))
