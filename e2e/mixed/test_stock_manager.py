"""A stock manager with our worker."""

import pytest

from e2e.mixed import stories
from fleetqueue.api.versions import spelling


@pytest.fixture(scope="module")
def provider(mixed_fleet):
    return mixed_fleet(workers=1, stock_on="manager")


def test_a_job_completes(team):
    stories.a_job_completes(team)


def test_an_eviction_on_the_manager_stops_the_job_on_the_worker(team):
    stories.an_eviction_on_the_manager_stops_the_job(team)


def test_what_we_do_not_act_on_stays_as_the_manager_sent_it(team):
    """Or the manager would delete the copy. It gives every pod set a topology request."""
    worker = stories.one_worker(team)
    job = team.submit("train", labels=team.priority(team.manager, 5)).runs(on=worker)
    copy = job.workload(worker)
    assert copy["spec"]["podSets"][0]["topologyRequest"]
    assert spelling.current(copy)["spec"] == job.workload()["spec"]
