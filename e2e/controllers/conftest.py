"""A fleet in which every cluster, the manager too, runs the job kinds' own controllers.

A kind's tests are skipped unless its controller's two variables are set; see controllers.py.
"""

import re
from contextlib import ExitStack

import pytest

from e2e.controllers import controllers
from e2e.providers import SandboxProvider
from e2e.support.cluster import Cluster
from e2e.support.team import Team


@pytest.fixture(scope="package")
def provider(tmp_path_factory):
    given = [controller for controller in controllers.ALL if controller.is_given]
    if not given:
        pytest.skip("set JOBSET_BINARY and JOBSET_MANIFESTS, or another controller's, to test it")
    crds = [crd for controller in given for crd in controller.crds()]
    directory = tmp_path_factory.mktemp("controllers")
    with ExitStack() as stack:
        fleet = stack.enter_context(SandboxProvider(tmp_path_factory.mktemp("fleet"), 2, {}, crds))
        waits = [
            stack.enter_context(
                controllers.running(each, Cluster(fleet, name), directory / f"{name}-{each.name}")
            )
            for name in (fleet.manager, *fleet.workers)
            for each in given
        ]
        for wait in waits:
            wait()
        yield fleet


@pytest.fixture(scope="package")
def manager(provider):
    return Cluster(provider, provider.manager)


@pytest.fixture(scope="package")
def workers(provider):
    return [Cluster(provider, name) for name in provider.workers]


@pytest.fixture
def team(provider, manager, workers):
    names = [provider.manager, *provider.workers]
    before = {name: len(provider.operator_log(name)) for name in names}
    team = Team(manager, workers)
    yield team
    team.clean_up()
    for name in names:
        log = provider.operator_log(name)[before[name] :]
        print(f"--- {name}\n{log}")
        assert "Traceback" not in log
        assert "is invalid" not in log
        # One test has a worker refuse an AppWrapper.
        assert not re.search("denied the request(?!.*to create serviceaccounts)", log)
