"""Emptying a worker cluster."""

from e2e.support.waiting import eventually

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
