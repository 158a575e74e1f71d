"""Fleets in which some clusters run stock Kueue.

The tests are skipped unless KUEUE_BINARY is the path of Kueue's controller and KUEUE_MANIFESTS
that of the config/ directory of its source. Those of kueuectl also need KUEUECTL_BINARY.
"""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from e2e.mixed import stock
from e2e.providers import SandboxProvider
from e2e.support.cluster import Cluster
from e2e.support.team import Team


def path_in(variable):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to test against stock Kueue")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def kueue_paths():
    return path_in("KUEUE_BINARY"), path_in("KUEUE_MANIFESTS")


@pytest.fixture(scope="module")
def mixed_fleet(tmp_path_factory, kueue_paths):
    """Starts a manager and workers for this module, and returns their provider.

    `stock_on` is "workers", "manager", or the names of the clusters that run Kueue.
    `config` is for our operators and `stock_config` for Kueue.
    """

    def start(workers, stock_on, config=None, stock_config=None, extra_crds=()):
        provider = SandboxProvider(
            tmp_path_factory.mktemp("fleet"), workers, config or {}, [*extra_crds]
        )
        stack.enter_context(provider)
        homes = tmp_path_factory.mktemp("kueue")
        roles = {"workers": provider.workers, "manager": [provider.manager]}
        for name in roles[stock_on] if isinstance(stock_on, str) else stock_on:
            stack.enter_context(
                stock.running(provider, name, *kueue_paths, homes / name, stock_config or {})
            )
        return provider

    with ExitStack() as stack:
        yield start


@pytest.fixture
def team(provider):
    """On the `provider` that the module defines."""
    names = [provider.manager, *provider.workers]
    before = {name: len(provider.operator_log(name)) for name in names}
    manager, *workers = (Cluster(provider, name) for name in names)
    team = Team(manager, workers)
    yield team
    team.clean_up()
    for name in names:
        log = provider.operator_log(name)[before[name] :]
        print(f"--- {name}\n{log}")
        assert "Traceback" not in log
        assert "is invalid" not in log
