"""A job is interrupted by an admission check, its own failure or a drain."""

from fleetqueue.api import conditions
from fleetqueue.api.objects import annotations_of, dig
from fleetqueue.api.resources import DRAIN_POOL, MULTIKUEUE_CLUSTER, NODE
from tests.scenarios.lab import OUTSIDE, Lab, OneCluster, checks

STATE, MESSAGE = "fleetqueue.io/drain-state", "fleetqueue.io/drain-message"


def test_a_check_can_hold_change_retry_and_reject_a_job():
    with OneCluster() as one:
        one.queue(**checks(OUTSIDE))
        job = one.add("train")
        assert (job.holds("QuotaReserved"), job.job()["spec"]["suspend"]) == (True, True)

        job.answer(state="Ready", podSetUpdates=[{"name": "main", "labels": {"a": "b"}}])
        one.settle()
        assert one.east.pods("train")[0]["metadata"]["labels"]["a"] == "b"

        job.answer(state="Retry", requeueAfterSeconds=30)
        one.settle()
        assert (job.runs_on, job.holds("QuotaReserved")) == ([], False)
        one.advance(30)
        assert job.holds("QuotaReserved")
        assert job.state("Requeued")[:2] == (True, "BackoffFinished")
        assert job.check(OUTSIDE)["state"] == "Pending"
        assert "podSetUpdates" not in job.check(OUTSIDE)

        job.answer(state="Rejected", message="over budget")
        one.settle()
        assert (job.holds("QuotaReserved"), job.workload()["spec"]["active"]) == (False, False)
        assert job.state("Evicted").reason == "DeactivatedDueToAdmissionCheck"
        assert "over budget" in job.why


def test_a_failed_job_fails_on_the_manager_and_is_not_run_again():
    with Lab({"east": 8, "west": 8}) as fleet:
        job = fleet.run("train", "east", backoffLimit=0)
        fleet.end_pods("train", "Failed")
        fleet.advance(30)
        failed = conditions.find_true(job.job(), "Failed")
        assert job.state("Finished") == (True, "Failed", failed["message"])
        assert (job.places, fleet.created()) == ([], [("east", "train")])


def test_a_job_leaves_a_drained_worker_and_goes_ahead_of_those_that_came_after_it():
    def state():
        return annotations_of(fleet.manager.get(MULTIKUEUE_CLUSTER, "east"))[STATE]

    with Lab({"east": 8, "west": 0}, 8) as fleet:
        job = fleet.run("first", "east", gpus=8, stops_in=20)
        later = fleet.add("later", gpus=8)
        fleet.set_gpus("west", 8)

        fleet.drain("east")

        fleet.wait_until(lambda: job.is_stopping("east"), within=10)
        fleet.advance(10)
        assert (state(), job.job("west")) == ("Draining", None)
        fleet.advance(30)
        assert (state(), job.places, job.runs_on) == ("DrainComplete", ["west"], ["west"])
        assert not (later.holds("QuotaReserved") or job.status("failed"))


def test_jobs_may_finish_within_a_nodes_grace_period_and_are_evicted_after_it():
    def shown(annotation):
        return annotations_of(one.east.get(NODE, node))[annotation]

    node = "east-1"
    with OneCluster() as one:
        one.east.create(DRAIN_POOL.new("all", spec={"members": "Nodes", "gracePeriod": "1m"}))
        one.queue()
        endless, short = (one.add(name, pods=2) for name in ("endless", "short"))
        assert node in {pod["spec"]["nodeName"] for pod in one.east.pods("short")}

        one.drain(node)

        one.advance(30)
        assert "Jobs may finish until" in shown(MESSAGE)
        short.complete()
        assert (short.evictions, endless.evictions) == (0, 0)
        one.advance(40)
        [eviction] = dig(endless.workload(), "status", "schedulingStats", "evictions")
        assert (eviction["reason"], shown(STATE)) == ("NodeDrain", "DrainComplete")
