"""Emptying a worker cluster."""

import pytest

from e2e.providers import Capability
from e2e.support.waiting import consistently, eventually
from fleetqueue.api import conditions

DONE = "DrainComplete"


def test_a_running_job_stops_and_moves_ahead_of_the_jobs_that_came_after_it(
    cluster_members, team, east, west
):
    team.fleet(8, 0, quota=8)
    job = team.submit("first", gpus=8, stops_in=2).runs(east)
    later = team.submit("later", gpus=8)
    eventually(later.why)
    team.set_gpus(west, 8)

    cluster_members.ask("DrainRequired", east.name)

    eventually(lambda: job.status("terminating", east))
    assert (cluster_members.state(east.name), job.job(west)) == ("Draining", None)
    cluster_members.reach({east.name: DONE})
    assert (job.workload(east), job.job(east), job.pods(east)) == (None, None, [])
    job.runs(west)
    assert not later.holds("QuotaReserved")
    assert not job.status("failed")


def test_waiting_copies_are_withdrawn_and_running_jobs_get_their_grace(cluster_members, team, east):
    cluster_members.pool(of=None, gracePeriod="1h")
    team.fleet(8, 0)
    running = team.submit("running", gpus=8).runs(east)
    waiting = team.submit("waiting", gpus=8)
    eventually(lambda: waiting.workload(east))

    cluster_members.ask("DrainRequired", east.name)

    eventually(lambda: waiting.workload(east), None)
    eventually(lambda: running.workload_key in cluster_members.message(east.name))
    assert cluster_members.state(east.name) == "Draining"

    cluster_members.ask("Idle", east.name)

    eventually(lambda: waiting.workload(east))
    assert "schedulingStats" not in running.workload()["status"]


@pytest.mark.needs(Capability.CUT_LINK)
def test_a_worker_is_complete_only_once_it_has_confirmed_it(cluster_members, provider, team, west):
    [name] = cluster_members.add("far", leading_to=west.name)
    provider.set_link(west.name, "cut")
    eventually(lambda: conditions.is_true(cluster_members.get(name), "Active"), False)

    cluster_members.ask("DrainRequired", name)

    eventually(lambda: "Cannot confirm" in cluster_members.events(name, "DrainBlocked"))
    consistently(lambda: cluster_members.state(name), "Draining")
    provider.set_link(west.name, "up")
    cluster_members.reach({name: DONE})
