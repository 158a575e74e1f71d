"""Lets the processes of `pytest -n N` take turns on one sandbox.

Tests that are marked `together` run side by side, each with a team of its own, because most of
their time is waiting. All the others run in one process, while no other test runs.
"""

import inspect
import os
from fcntl import LOCK_EX, LOCK_SH

import pytest

from e2e.support.sharing import Locks

# With Go's default, the API servers spend nearly a third of their time collecting garbage.
os.environ.setdefault("GOGC", "400")
os.environ.setdefault("GOMEMLIMIT", "900MiB")
# There are more servers than cores, so a second thread in each would mostly look for work.
os.environ.setdefault("GOMAXPROCS", "1")


def runs_alone(item):
    """A test that takes the provider may cut a link or stop a process, whatever its mark."""
    disturbs = {"provider", "restart"}.intersection(inspect.signature(item.obj).parameters)
    return bool(disturbs) or not item.get_closest_marker("together")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in filter(runs_alone, items):
        item.add_marker(pytest.mark.xdist_group("alone"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item, nextitem):
    locks = Locks.of(item.config)
    locks.turn.take(LOCK_EX if runs_alone(item) else LOCK_SH)
    try:
        return (yield)
    finally:
        # A fixture of several tests may have changed the fleet, so they keep the turn.
        if not (nextitem and runs_alone(item) and runs_alone(nextitem)):
            locks.turn.release()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    """Each process runs a module's fixtures anew, and must not race another in that."""
    with Locks.of(item.config).setup.held(LOCK_EX):
        return (yield)
