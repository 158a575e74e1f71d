"""Scripted situations. The rules of `rules.py` are checked throughout each."""

from unittest.mock import AsyncMock

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.resources import CLUSTER_QUEUE, MULTIKUEUE_CLUSTER, WORKLOAD
from fleetqueue.controllers.multikueue.fence import FenceController
from fleetqueue.controllers.multikueue.sync import SyncController
from tests.apiserver.kinds import JOB
from tests.simulation import manifests
from tests.simulation.fleet import Fleet
from tests.simulation.manifests import on_worker_lost, pinned_to
from tests.simulation.objects import drain_state, holds_quota, uid_of

TIMEOUT, LEASE = 60, 30
MOVES = {"multiKueue": {"workerLostTimeout": f"{TIMEOUT}s"}}


def running(fleet, annotations=None):
    """A job of two pods, on east, which is the tighter fit."""
    fleet.submit("train", pods=2, annotations=annotations)
    fleet.settle()
    assert fleet.running_on("train") == ["east"]
    return fleet


def two_workers(**options):
    return Fleet({"east": 2, "west": 4}, **options)


def says(fleet, kind):
    return conditions.is_true(fleet.manager.workload("train"), kind)


def pod_uids(fleet):
    return [uid_of(pod) for cluster in fleet.workers for pod in cluster.pods()]


@pytest.mark.parametrize("phase, result", [("Succeeded", "Complete"), ("Failed", "Failed")])
def test_a_result_reaches_the_manager_and_nothing_stays_on_the_worker(phase, result):
    with two_workers() as fleet:
        fleet.submit("train", pods=2, backoffLimit=0)
        fleet.settle()
        assert fleet.manager.job("train")["status"]["ready"] == 2
        fleet.end_pods("train", phase)
        fleet.settle()
        assert conditions.is_true(fleet.manager.job("train"), result)
        assert fleet["east"].list(JOB) == fleet["east"].list(WORKLOAD) == []
        failure = ["AttemptEnded"] if phase == "Failed" else []
        assert sorted(fleet.manager.events("train")) == ["Admitted", *failure, "Started"]
        assert fleet.manager.metric("kueue_finished_workloads_total") == 1
        assert fleet["west"].metric("kueue_finished_workloads_total") == 0


def test_a_job_that_is_created_before_its_winner_is_recorded_is_caught(monkeypatch):
    def as_if_it_had_won(controller, key):
        """Each worker's controller reads an admitted copy's Workload as placed on that worker."""
        store, worker = controller._local.workloads, controller._worker
        workload, copy = store.get(key), worker.workloads.get(key)
        if not (workload and copy and conditions.is_true(copy, "Admitted")):
            return gather(controller, key)
        status = workload.get("status", {})
        if worker.name in status.pop("nominatedClusterNames", ()):
            status["clusterName"] = worker.name
            status["admissionChecks"][0]["state"] = "Ready"
            conditions.set_state(workload, "Admitted", conditions.State(True, "Admitted", ""), 0)
        with monkeypatch.context() as patch:
            patch.setattr(store, "get", lambda _: workload)
            patch.setattr(controller._workers, "by_name", {})
            return gather(controller, key)

    gather = SyncController._gather
    monkeypatch.setattr(SyncController, "_gather", as_if_it_had_won)
    config = {"multiKueue": {"dispatcherName": names.ALL_AT_ONCE}}
    with two_workers(config=config) as fleet:
        fleet.manager.link_to("hub").latency = lambda: 1
        fleet.submit("train")
        with pytest.raises(AssertionError, match="before its winner was recorded"):
            fleet.advance(30)


def test_by_default_a_job_stays_on_a_lost_worker_and_its_result_arrives_later():
    with two_workers() as fleet:
        running(fleet).link("east").cut(silently=True)
        assert fleet.wait_until(lambda: says(fleet, "WorkerUnreachable"), within=15)
        fleet.end_pods("train")
        fleet.advance(1000)
        assert holds_quota(fleet.manager.workload("train"))
        assert fleet.running_on("train") == []
        fleet.link("east").mend()
        fleet.wait_until(lambda: says(fleet, "Finished"), within=20)


def test_a_requeued_job_runs_twice_until_its_worker_returns():
    with two_workers(config=MOVES) as fleet:
        running(fleet).link("east").cut()
        took = fleet.wait_until(lambda: fleet["west"].pods(), within=TIMEOUT + 10)
        assert took > TIMEOUT
        assert fleet.running_on("train") == ["east", "west"]
        fleet.link("east").mend()
        fleet.wait_until(lambda: fleet.running_on("train") == ["west"], within=20)


@pytest.mark.parametrize("skew", [0, -600, 600])
def test_a_fenced_job_stops_before_it_moves_whatever_the_clocks_say(skew):
    with two_workers(config=MOVES, skews={"east": skew}) as fleet:
        pods = pod_uids(running(fleet, on_worker_lost("Fence")))
        fleet.advance(3 * LEASE)
        assert pod_uids(fleet) == pods
        fleet.link("east").cut(silently=True)
        fleet.wait_until(lambda: fleet["west"].pods(), within=TIMEOUT + 20)
        assert fleet.running_on("train") == ["west"]


@pytest.mark.parametrize("skew", [0, -300, 300])
def test_restarts_of_the_workers_operator_neither_extend_a_fence_nor_end_it(skew):
    def restart_often(seconds):
        for _ in range(seconds // 10):
            fleet["east"].kill_operator()
            fleet["east"].start_operator()
            fleet.advance(10)

    with two_workers(config=MOVES, skews={"east": skew}) as fleet:
        pods = pod_uids(running(fleet, on_worker_lost("Fence")))
        restart_often(2 * LEASE)
        fleet["east"].kill_operator()
        fleet.advance(2 * LEASE)
        restart_often(LEASE)
        assert pod_uids(fleet) == pods
        fleet.link("east").cut()
        restart_often(TIMEOUT + 20)
        assert fleet.running_on("train") == ["west"]


def test_an_operator_that_was_down_when_the_lease_expired_stops_the_job_as_it_starts():
    with two_workers(config=MOVES) as fleet:
        running(fleet, on_worker_lost("Fence"))["east"].kill_operator()
        fleet.advance(LEASE)  # the last renewals go unseen
        fleet.link("east").cut()
        fleet.advance(LEASE)
        fleet["east"].start_operator()
        fleet.wait_until(lambda: not fleet["east"].pods(), within=manifests.GRACE_PERIOD + 2)


def test_a_worker_that_does_not_keep_its_fence_is_caught(monkeypatch):
    monkeypatch.setattr(FenceController, "reconcile", AsyncMock())
    with two_workers(config=MOVES) as fleet:
        running(fleet, on_worker_lost("Fence")).link("east").cut()
        with pytest.raises(AssertionError, match="runs in two places"):
            fleet.advance(2 * TIMEOUT)


def test_a_fenced_job_stops_while_its_manager_is_down_and_starts_again():
    with two_workers(config=MOVES) as fleet:
        running(fleet, on_worker_lost("Fence")).manager.kill_operator()
        fleet.wait_until(lambda: not fleet.running_on("train"), LEASE + manifests.GRACE_PERIOD + 1)
        fleet.manager.start_operator()
        fleet.wait_until(lambda: fleet.running_on("train"), within=30)


def test_a_waiting_job_moves_only_when_its_worker_is_evacuated():
    with two_workers(config=MOVES) as fleet:
        running(fleet, on_worker_lost("Wait")).link("east").cut()
        fleet.advance(5 * TIMEOUT)
        assert fleet.running_on("train") == ["east"]
        fleet.evacuate("east")
        fleet.wait_until(lambda: fleet["west"].pods(), within=5)


def test_an_evacuated_worker_that_answers_stops_its_job_first():
    with two_workers() as fleet:
        fleet["east"].kubelets.seconds_to_stop = lambda pod: manifests.GRACE_PERIOD
        running(fleet).evacuate("east")
        assert fleet.wait_until(lambda: fleet["west"].pods(), 30) > manifests.GRACE_PERIOD
        assert fleet.running_on("train") == ["west"]


def test_without_its_workers_operator_a_job_is_deleted_and_moves_once_its_pods_are_gone():
    with two_workers() as fleet:
        fleet["east"].kubelets.seconds_to_stop = lambda pod: manifests.GRACE_PERIOD
        running(fleet)["east"].kill_operator()
        fleet.drain("east")
        fleet.wait_until(lambda: fleet["west"].pods(), within=40)
        assert fleet.running_on("train") == ["west"]


def test_a_job_whose_creation_went_unanswered_and_unseen_is_stopped_before_it_moves():
    def lose_the_reply_to_a_job(request):
        is_job = request.path.endswith("/jobs") and "dryRun" not in request.params
        return "a lost reply" if is_job and request.method == "POST" else None

    with two_workers() as fleet:
        link = fleet.link("east")
        link.fault = lose_the_reply_to_a_job
        fleet["east"].kubelets.seconds_to_stop = lambda pod: manifests.GRACE_PERIOD
        fleet.submit("train", pods=2)
        fleet.wait_until(lambda: fleet["east"].list(JOB), within=5, step=0.001)
        for stream in link.streams:
            link.stall(stream, 40)
        fleet.drain("east")
        fleet.wait_until(lambda: fleet["west"].pods(), within=100)
        assert fleet.faults["a lost reply"]
        assert fleet.running_on("train") == ["west"]


def test_a_delete_that_lands_late_spares_a_newer_job_of_the_same_name():
    with two_workers() as fleet:
        link, faults = running(fleet).link("east"), iter(["a late write"])
        link.fault = lambda request: next(faults, None) if request.method == "DELETE" else None
        link.lateness = lambda: 100
        fleet.manager.delete(JOB, "ml/train")
        fleet.advance(40)
        pods = pod_uids(running(fleet))
        assert not fleet.faults["a late write"]
        fleet.advance(100)
        assert (fleet.faults["a late write"], pod_uids(fleet)) == (1, pods)


def test_the_outage_clock_survives_a_restart_and_stands_while_the_manager_is_down():
    with two_workers(config=MOVES) as fleet:
        running(fleet).link("east").cut()
        fleet.advance(40)
        fleet.manager.kill_operator()
        fleet.advance(300)
        fleet.manager.start_operator()
        assert fleet.wait_until(lambda: fleet["west"].pods(), within=35) > 20


def test_a_job_stays_while_its_multikueuecluster_is_deleted_and_made_again():
    with two_workers() as fleet:
        pods = pod_uids(running(fleet))
        fleet.manager.delete(MULTIKUEUE_CLUSTER, "east")
        fleet.wait_until(lambda: says(fleet, "WorkerUnreachable"), within=1)
        fleet.manager.create(manifests.multikueue_cluster("east"))
        fleet.settle()
        assert pod_uids(fleet) == pods
        assert not says(fleet, "WorkerUnreachable")
        fleet.end_pods("train")
        fleet.submit("next", gpus=2, annotations=pinned_to("east"))
        fleet.settle()
        assert fleet.running_on("next") == ["east"]


def test_a_running_orphan_is_swept_only_when_the_administrator_says_so():
    with two_workers() as fleet:
        running(fleet).restore_without("train")
        fleet.advance(300)
        assert fleet.running_on("train") == ["east"]
        assert fleet.confirm_sweep("east")
        fleet.wait_until(lambda: not fleet["east"].list(JOB), within=80)
        fleet.advance(60)
        assert not fleet.confirm_sweep("east")


def test_a_job_that_is_submitted_again_adopts_its_orphan():
    with two_workers() as fleet:
        pods = pod_uids(running(fleet))
        fleet.restore_without("train")
        fleet.settle()
        assert pod_uids(running(fleet)) == pods
        fleet.end_pods("train")
        fleet.settle()
        assert conditions.is_true(fleet.manager.job("train"), "Complete")


def test_a_job_deleted_during_an_outage_is_no_orphan_even_after_a_restart():
    with two_workers() as fleet:
        running(fleet).link("east").cut()
        fleet.advance(5)
        fleet.manager.delete(JOB, "ml/train")
        fleet.settle()
        fleet.manager.kill_operator()
        fleet.manager.start_operator()
        fleet.link("east").mend()
        fleet.wait_until(lambda: not fleet.running_on("train"), within=20)


def test_workers_drain_one_at_a_time_and_their_jobs_move():
    def states():
        return list(map(drain_state, fleet.manager.list(MULTIKUEUE_CLUSTER)))

    with two_workers() as fleet:
        running(fleet).drain("east")
        fleet.drain("west")
        fleet.settle()
        assert (states(), fleet.running_on("train")) == (["DrainComplete", "Idle"], ["west"])
        fleet.drain("east", undo=True)
        fleet.settle()
        assert (states(), fleet.running_on("train")) == (["Idle", "DrainComplete"], ["east"])


def test_draining_the_node_of_one_pod_restarts_the_whole_job_elsewhere():
    with two_workers() as fleet:
        fleet["east"].kubelets.seconds_to_stop = lambda pod: manifests.GRACE_PERIOD
        before = pod_uids(running(fleet, pinned_to("east")))
        fleet.drain("east-1")
        fleet.settle()
        assert [pod["spec"]["nodeName"] for pod in fleet["east"].pods()] == ["east-2", "east-2"]
        assert not set(before) & set(pod_uids(fleet))


def test_a_pod_that_has_done_its_work_gives_its_quota_to_the_next_job():
    with Fleet({"east": 2}) as fleet:
        running(fleet).submit("next")
        fleet.settle()
        assert fleet.running_on("next") == []
        fleet.end_pods("train", count=1)
        fleet.settle()
        assert fleet.running_on("next") == fleet.running_on("train") == ["east"]
        assert fleet.manager.get(CLUSTER_QUEUE, "team")["status"]["admittedWorkloads"] == 2
