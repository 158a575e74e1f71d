"""Our manager with a stock worker."""

import pytest

from e2e.mixed import stories
from e2e.support.waiting import eventually


@pytest.fixture(scope="module")
def provider(mixed_fleet):
    return mixed_fleet(workers=1, stock_on="workers")


def test_a_job_completes(team):
    stories.a_job_completes(team)


def test_an_eviction_at_home_stops_the_job_on_the_worker(team):
    stories.an_eviction_at_home_stops_the_job(team)


def test_a_job_that_asks_for_a_fence_is_not_sent_there_and_says_why(team):
    team.fleet(8)
    job = team.submit("train", annotations={"fleetqueue.io/on-worker-lost": "Fence"})
    eventually(lambda: f"{team.workers[0].name} cannot fence" in job.why())
    assert job.places() == []
