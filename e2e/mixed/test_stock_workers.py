"""Our manager with a stock worker."""

import pytest

from e2e.mixed import stories


@pytest.fixture(scope="module")
def provider(mixed_fleet):
    return mixed_fleet(workers=1, stock_on="workers")


def test_a_job_completes(team):
    stories.a_job_completes(team)


def test_an_eviction_at_home_stops_the_job_on_the_worker(team):
    stories.an_eviction_at_home_stops_the_job(team)
