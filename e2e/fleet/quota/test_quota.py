"""Runs the chosen stories at once, each with its own team, as most of their time is waiting."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.fleet.conftest import restarts
from e2e.fleet.quota import stories
from e2e.providers import Capability
from e2e.support.team import Team


@pytest.fixture(scope="module")
def quota_outcomes(request, provider, manager, workers):
    def tell(story):
        team = Team(manager, workers)
        try:
            story(team, *workers)
        finally:
            team.clean_up()

    def log(cluster):
        return provider.operator_log(cluster.name)

    tests = [item for item in request.session.items if "quota_outcomes" in item.fixturenames]
    chosen = [item.callspec.params["story"] for item in tests]
    configurable = Capability.SIGNAL_PROCESS in provider.capabilities
    configured = [story for story in chosen if configurable and story in stories.CONFIGURED]
    with restarts(provider) as restart, ThreadPoolExecutor(len(chosen) + 2) as threads:
        before = len(log(workers[0]))
        told = {story: threads.submit(tell, story) for story in chosen if story in stories.PLAIN}
        if configured:
            configs = stories.MANAGER_CONFIG, stories.WEST_CONFIG
            list(threads.map(restart, (manager, workers[1]), configs))
        told |= {story: threads.submit(tell, story) for story in configured}
    assert "Traceback" not in log(workers[0])[before:]
    return told


@pytest.mark.parametrize("story", stories.PLAIN)
def test_that(story, quota_outcomes):
    quota_outcomes[story].result()


@pytest.mark.needs(Capability.SIGNAL_PROCESS)
@pytest.mark.parametrize("story", stories.CONFIGURED)
def test_where_it_is_configured_that(story, quota_outcomes):
    quota_outcomes[story].result()
