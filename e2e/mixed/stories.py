"""What must work whichever side runs stock Kueue."""

from e2e.support.waiting import eventually
from fleetqueue.api import conditions
from fleetqueue.api.resources import LOCAL_QUEUE


def one_worker(team):
    team.fleet(8)
    # Kueue's webhook sets managedBy only once its cache has the queue and the check.
    eventually(lambda: conditions.is_true(team.manager.get(LOCAL_QUEUE, team.key("q")), "Active"))
    return team.workers[0]


def a_job_completes(team):
    worker = one_worker(team)
    job = team.submit("train", seconds=3).runs(on=worker)
    assert len(job.pods(worker)) == 1
    assert job.pods() == []
    job.completes()
    assert job.status("succeeded") == 1
    assert job.state("Finished").reason == "Succeeded"
    eventually(job.places, [])


def an_eviction_on_the_manager_stops_the_job(team):
    worker = one_worker(team)
    job = team.submit("train").runs(on=worker)
    job.set_active(False)
    eventually(lambda: job.holds("QuotaReserved"), False)
    eventually(lambda: job.pods(worker), [])
    eventually(job.places, [])
    assert job.job()["spec"]["suspend"]
    assert not job.status("active")
    assert not job.holds("Finished")
    job.set_active(True)
    job.runs(on=worker)
