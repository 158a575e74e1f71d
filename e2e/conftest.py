"""What keeps these tests quick.

Those that are marked `together` run side by side, because most of their time is waiting. When the
first of a module's comes up, all of them run, each in a thread and with a team of its own. The rest
then only report their outcome. Apart from `team`, they share the first one's fixtures.
"""

import inspect
import os
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from e2e.providers import Capability, SandboxProvider
from e2e.support.manifests import GPU
from e2e.support.team import Team
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import NODE

AT_ONCE = 5
OUTCOME = pytest.StashKey[Future]()

# With Go's default, the API servers spend nearly a third of their time collecting garbage.
os.environ.setdefault("GOGC", "400")
os.environ.setdefault("GOMEMLIMIT", "900MiB")


@pytest.fixture(scope="session")
def three_workers(tmp_path_factory):
    """One sandbox for the packages that need this many. Each configures the operators anew."""
    with SandboxProvider(tmp_path_factory.mktemp("fleet"), 3, {}, []) as running:
        yield running


def pytest_collection_modifyitems(items):
    # That sandbox lasts to the end, so the tests that start another go first.
    items.sort(key=lambda item: "three_workers" in item.fixturenames)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not _is_sociable(pyfuncitem):
        return None
    if OUTCOME not in pyfuncitem.stash:
        fixture = pyfuncitem._request.getfixturevalue
        if Capability.ROOMY_NODES not in fixture("provider").capabilities:
            return None
        _run_together(pyfuncitem, fixture)
    pyfuncitem.stash[OUTCOME].result()
    return True


def _is_sociable(item):
    """A test that takes the provider may cut a link or stop a process, so it runs alone."""
    alone = {"provider", "restart"}.intersection(inspect.signature(item.obj).parameters)
    return item.get_closest_marker("together") and not alone


def _run_together(first, fixture):
    manager, workers = fixture("manager"), fixture("workers")
    for worker in workers:
        # Then only quota holds a job back, however many teams share a node.
        room = {"allocatable": {GPU: "128"}, "capacity": {GPU: "128"}}
        for node in worker.list(NODE):
            worker.patch(NODE, key_of(node), {"status": room}, "/status")

    def arguments_of(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        names = inspect.signature(item.obj).parameters.keys() - {"team"}
        return {name: given[name] if name in given else fixture(name) for name in names}

    def run(item, arguments):
        team = Team(manager, workers)
        try:
            item.obj(team=team, **arguments)
        finally:
            team.clean_up()

    neighbours = [item for item in first.session.items if item.parent is first.parent]
    with ThreadPoolExecutor(AT_ONCE) as threads:
        for item in filter(_is_sociable, neighbours):
            item.stash[OUTCOME] = threads.submit(run, item, arguments_of(item))
