"""A stock worker keeps no record of attempts, so the manager reads the pods itself."""

import json

import pytest

from e2e.fleet.viewing import Fleetqueue, await_view, printing
from e2e.mixed import stories
from e2e.support.waiting import eventually


@pytest.fixture(scope="module")
def provider(mixed_fleet):
    return mixed_fleet(workers=1, stock_on="workers")


def test_a_stopped_and_a_failed_attempt_are_recorded_with_their_logs(provider, team):
    worker, fleetqueue = stories.one_worker(team), Fleetqueue(provider, team)
    await_view(team.manager)
    spec = printing("echo begun; sleep 15; echo broken; exit 3") | {"backoffLimit": 0}
    spec["template"]["spec"]["terminationGracePeriodSeconds"] = 2
    job = team.submit("train", spec=spec).runs(on=worker)
    job.set_active(False)
    eventually(job.places, [])
    job.set_active(True)
    eventually(lambda: job.holds("Finished"))
    eventually(job.places, [])

    stopped, failed = json.loads(fleetqueue("why", "train", "-o", "json").stdout)["status"][
        "attempts"
    ]
    assert stopped["reason"] == "Deactivated" and "estimated" not in stopped
    assert stopped["usage"][0]["seconds"] > 0
    assert (failed["failure"]["exitCode"], failed["failure"]["lastLines"][-1]) == (3, "broken")
    assert "estimated" not in failed
    assert 15 <= failed["usage"][0]["seconds"] / failed["usage"][0]["amount"] < 30
    assert fleetqueue("logs", "train", "--attempt", "1", "--tail", "1").stdout == "begun\n"
    assert fleetqueue("logs", "train", "--tail", "1").stdout == "broken\n"
