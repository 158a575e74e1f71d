"""What is written only to tell of progress is written less often in a burst."""

from fleetqueue.api.resources import CLUSTER_QUEUE, LEASE
from fleetqueue.controllers.queue_status import BUSY_INTERVAL
from tests.scenarios.lab import Lab, OneCluster


def test_a_busy_queues_status_is_written_less_often_and_catches_up():
    with OneCluster() as one:

        def pending():
            return one.east.get(CLUSTER_QUEUE, "q")["status"]["pendingWorkloads"]

        one.queue(0)
        one.settle()
        before = len(one.east.history(CLUSTER_QUEUE))
        for number in range(100):
            one.send(f"job-{number}", on="east", queue="q")
            one.advance(0.04)
        assert len(one.east.history(CLUSTER_QUEUE)) - before <= 3
        one.wait_until(lambda: pending() == 100, within=BUSY_INTERVAL + 0.5)
        one.advance(BUSY_INTERVAL)
        for total in (101, 102):
            one.send(f"later-{total}", on="east", queue="q")
            one.advance(1.5)
            assert pending() == total


def test_a_workers_only_job_is_recorded_without_waiting_for_others():
    with Lab({"east": 2}) as lab:
        job = lab.add("train")
        before = len(lab["east"].history(LEASE))
        lab.end_pods("train")
        lab.wait_until(lambda: job.holds("Finished"), within=5)
        lab.advance(0.5)
        assert len(lab["east"].history(LEASE)) == before + 1
