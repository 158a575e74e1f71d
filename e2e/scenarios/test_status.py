"""What a worker reports, or fails to, and what is written when nothing happens."""

import signal
from contextlib import contextmanager

from e2e.scenarios.conftest import GC_INTERVAL
from e2e.support.manifests import JOB
from e2e.support.waiting import consistently, eventually
from fleetqueue.api.objects import dig, key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, EVENT, LOCAL_QUEUE, WORKLOAD


@contextmanager
def job_controller_paused(provider, worker):
    """The status of the worker's Jobs is then the test's alone."""
    provider.sandbox.send_signal(worker.name, "controller-manager", signal.SIGSTOP)
    try:
        yield
    finally:
        provider.sandbox.send_signal(worker.name, "controller-manager", signal.SIGCONT)


def test_a_status_that_is_written_at_once_and_never_again_comes_home(team, provider, manager, east):
    def report(event, job):
        if event == "ADDED":
            east.patch(JOB, key_of(job), {"status": {"active": 2, "ready": 2}}, "/status")

    def shown():
        return [
            (job["spec"]["suspend"], job["status"].get("active"), job["status"].get("ready"))
            for job in manager.list(JOB, team.name)
        ]

    team.fleet(100, 0, 0, quota=100)
    with job_controller_paused(provider, east), east.history(JOB, team.name, report):
        for number in range(50):
            team.submit(f"train-{number}", pods=2)
        eventually(shown, [(False, 2, 2)] * 50)
        # Or the Job controller would wake to make a hundred pods.
        east.request("DELETE", JOB.collection(team.name), {"propagationPolicy": "Background"})
        team.clean_up()


def test_quota_is_released_when_a_retried_job_vanishes_without_having_stopped(
    team, provider, manager, east
):
    check = team.outside_check(manager)
    team.fleet(8, 0, 0, quota=1, checks=[check])
    job = team.submit("train")
    job.answer(check, state="Ready")
    job.runs(east)
    waiting = team.submit("waiting")
    with job_controller_paused(provider, east):
        job.answer(check, state="Retry", requeueAfterSeconds=600)
        eventually(lambda: job.holds("Evicted"))
        assert (job.status("active", east), job.holds("QuotaReserved")) == (1, True)
        east.delete(JOB, job.key)
        eventually(lambda: (job.holds("QuotaReserved"), job.holds("Admitted")), (False, False))
    assert not job.status("active")
    eventually(lambda: waiting.holds("QuotaReserved"))
    waiting.answer(check, state="Ready")
    waiting.runs(east)


def test_ten_running_and_two_hundred_waiting_jobs_cost_no_writes(team, manager, east, west):
    team.fleet(5, 5, 0)
    for job in [team.submit(f"runs-{number}") for number in range(10)]:
        job.runs()
    for number in range(200):
        team.submit(f"waits-{number}")

    def explained():
        conditions = [
            dig(w, "status", "conditions") or () for w in manager.list(WORKLOAD, team.name)
        ]
        return sum(any("workers fit" in c["message"] for c in each) for each in conditions)

    def versions():
        return {
            (cluster.name, key_of(obj), obj["metadata"]["resourceVersion"])
            for cluster in (manager, east, west)
            for obj in (
                cluster.get(CLUSTER_QUEUE, team.cluster_queue()),
                *(
                    o
                    for r in (JOB, WORKLOAD, LOCAL_QUEUE, EVENT)
                    for o in cluster.list(r, team.name)
                ),
            )
        }

    eventually(explained, 200)
    for queue in ((CLUSTER_QUEUE, team.cluster_queue()), (LOCAL_QUEUE, team.key("q"))):
        eventually(lambda q=queue: dig(manager.get(*q), "status", "pendingWorkloads"), 200)
    consistently(
        versions, eventually(lambda: (v := versions()) == versions() and v), 6 * GC_INTERVAL
    )
