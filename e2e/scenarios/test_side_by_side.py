"""Runs the chosen stories at once, each with its own team, as most of their time is waiting."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.scenarios.stories import STORIES
from e2e.support.team import Team
from fleetqueue.api.objects import dig


@pytest.fixture(scope="module")
def outcomes(request, provider, manager, workers):
    def tell(story):
        team = Team(manager, workers)
        try:
            story(team, *workers)
        finally:
            team.clean_up()

    chosen = [item for item in request.session.items if "outcomes" in item.fixturenames]
    stories = [item.callspec.params["story"] for item in chosen]
    logged = {name: len(provider.operator_log(name)) for name in (manager.name, *provider.workers)}
    with ThreadPoolExecutor(len(stories)) as threads:
        told = {story: threads.submit(tell, story) for story in stories}
    for name, before in logged.items():
        assert "Traceback" not in provider.operator_log(name)[before:]
    codes = {dig(event, "responseStatus", "code") for event in provider.audit(provider.manager)}
    assert 200 in codes and 422 not in codes, "the manager's API server found a write invalid"
    return told


@pytest.mark.parametrize("story", STORIES)
def test_that(story, outcomes):
    outcomes[story].result()
