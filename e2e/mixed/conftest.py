"""Fleets in which some clusters run stock Kueue.

The tests are skipped unless KUEUE_BINARY is the path of Kueue's controller and KUEUE_MANIFESTS
that of the config/ directory of its source.
"""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from e2e.mixed import stock
from e2e.providers import SandboxProvider
from e2e.support.cluster import Cluster
from e2e.support.team import Team


@pytest.fixture(scope="module")
def mixed_fleet(tmp_path_factory):
    """Starts a manager and workers for this module, and returns their provider.

    `stock_on` is "workers", "manager", or the names of the clusters that run Kueue.
    `config` is for our operators and `stock_config` for Kueue.
    """
    paths = [os.environ.get(name) for name in ("KUEUE_BINARY", "KUEUE_MANIFESTS")]
    if not all(paths):
        pytest.skip("set KUEUE_BINARY and KUEUE_MANIFESTS to test against stock Kueue")

    def start(workers, stock_on, config=None, stock_config=None):
        provider = SandboxProvider(tmp_path_factory.mktemp("fleet"), workers, config or {}, [])
        stack.enter_context(provider)
        homes = tmp_path_factory.mktemp("kueue")
        roles = {"workers": provider.workers, "manager": [provider.manager]}
        for name in roles[stock_on] if isinstance(stock_on, str) else stock_on:
            stack.enter_context(
                stock.running(provider, name, *map(Path, paths), homes / name, stock_config or {})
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
