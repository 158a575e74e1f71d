"""Our manager sees the room on stock workers, and has just one of them preempt."""

import pytest

from e2e.placement import stories


@pytest.fixture(scope="module")
def provider(mixed_fleet):
    return mixed_fleet(workers=3, stock_on="workers")


def test_one_urgent_job_stops_exactly_one_job_on_three_full_workers(team):
    stories.one_urgent_job_stops_exactly_one_job_on_three_full_workers(team)
