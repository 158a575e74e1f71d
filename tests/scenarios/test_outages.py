"""Workers are cut off, and the manager is restarted or restored, at real time scales."""

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.resources import CLUSTER_QUEUE, MULTIKUEUE_CLUSTER, POD, WORKLOAD
from fleetqueue.multikueue.late_writes import KEEP_SECONDS
from fleetqueue.multikueue.orphans import withdrawn_from
from tests.apiserver.kinds import JOB
from tests.scenarios.lab import OUTSIDE, Lab, active, checks, merge, preferring
from tests.simulation import manifests
from tests.simulation.manifests import on_worker_lost
from tests.simulation.objects import drain_state, has_ended, uid_of

TIMEOUT = 120
MOVES = {"multiKueue": {"workerLostTimeout": f"{TIMEOUT}s"}}


def link_state(fleet, worker):
    return active(fleet.manager, MULTIKUEUE_CLUSTER, worker)


def cut(fleet, worker):
    """Returns once the manager has noticed."""
    fleet.link(worker).cut()
    fleet.wait_until(lambda: not link_state(fleet, worker).holds, within=10)


def mend(fleet, worker):
    fleet.link(worker).mend()
    fleet.wait_until(lambda: link_state(fleet, worker).holds, within=10)
    fleet.settle()


def test_short_cuts_move_nothing_and_a_long_one_moves_what_can_move():
    with Lab({"east": 8, "west": 8, "lab": 8}, config=MOVES) as fleet:
        moved, deleted = fleet.run("moved", "east"), fleet.run("deleted", "east")
        not_west = {names.CLUSTERS_ANNOTATION: f"{names.NAME_LABEL}!=west"}
        stranded = fleet.run("stranded", "east", not_west)
        uid = moved.uid("east")
        for _ in range(3):  # together they last longer than the time-out
            cut(fleet, "east")
            fleet.advance(TIMEOUT / 2)
            mend(fleet, "east")
        assert (moved.evictions, moved.places, moved.uid("east")) == (0, ["east"], uid)

        cut(fleet, "east")
        cut(fleet, "lab")
        deleted.delete()
        fleet.advance(TIMEOUT - 15)
        assert (moved.evictions, moved.places, stranded.holds("Admitted")) == (0, ["east"], True)
        fleet.advance(30)
        assert moved.runs_on == ["east", "west"]
        assert "east is unreachable" in stranded.why and "lab is unreachable" in stranded.why
        assert not stranded.holds("QuotaReserved")

        uid = moved.uid("west")
        fleet.end_pods("moved", on="east")
        fleet.settle()
        assert conditions.is_true(moved.job("east"), "Complete")
        mend(fleet, "east")
        assert (moved.places, deleted.places, moved.uid("west")) == (["west"], [], uid)
        assert (moved.status("ready"), moved.status("succeeded")) == (1, None)
        assert not moved.holds("Finished")


def test_a_queue_whose_workers_are_all_lost_names_them():
    with Lab({"east": 8, "lab": 8}, config=MOVES) as fleet:
        job = fleet.run("stranded", "east")
        cut(fleet, "east")
        cut(fleet, "lab")
        fleet.advance(TIMEOUT + 15)
        assert "Inactive clusters: [east lab]" in job.why
        assert not job.holds("QuotaReserved")


def use_secret(fleet, name):
    merge(fleet.manager, MULTIKUEUE_CLUSTER, "east", **manifests.multikueue_cluster(name)["spec"])


FAULTS = {
    "BadConfig": (lambda f: use_secret(f, "missing"), lambda f: use_secret(f, "east")),
    "ClientConnectionFailed": (lambda f: f.link("east").cut(), lambda f: f.link("east").mend()),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_lost_worker_keeps_its_job_for_the_timeout_and_is_cleaned_on_return(reason):
    begin, end = FAULTS[reason]
    with Lab({"east": 8, "west": 0}, config=MOVES) as fleet:
        job = fleet.run("train", "east")
        begin(fleet)
        fleet.wait_until(lambda: link_state(fleet, "east")[:2] == (False, reason), within=10)
        kept = fleet.wait_until(lambda: not job.holds("QuotaReserved"), within=TIMEOUT + 2)
        assert kept >= TIMEOUT - 2
        assert "Admitting remote lost" in job.state("Evicted").message
        assert job.check()["state"] == "Pending"
        assert "clusterName" not in job.workload()["status"]
        assert (job.status("active"), job.places) == (None, ["east"])

        merge(fleet.manager, CLUSTER_QUEUE, "team", stopPolicy="Hold")  # or it would be sent again
        end(fleet)
        fleet.advance(15)
        assert (link_state(fleet, "east"), job.places) == ((True, "Active", "Connected"), [])


def test_in_a_silent_partition_a_fenced_job_stops_before_it_moves_and_a_waiting_one_stays():
    policy = names.ON_WORKER_LOST_ANNOTATION
    with Lab({"east": 8, "west": 8}, config=MOVES) as fleet:
        fleet.manager.annotate(CLUSTER_QUEUE, "team", policy, "Wait")
        fenced = fleet.run("fenced", "east", on_worker_lost("Fence"), stops_in=10)
        waiting = fleet.run("waiting", "east")
        fleet.advance(2 * TIMEOUT)
        assert fenced.state("Evicted") is None

        fleet.link("east").cut(silently=True)
        fleet.wait_until(lambda: "west" in fenced.runs_on, within=TIMEOUT + 30)
        assert fenced.runs_on == ["west"]
        assert fenced.state("Evicted", "east").reason == "DeactivatedDueToFenceExpired"
        fleet.advance(TIMEOUT)
        assert (waiting.holds("Admitted"), waiting.runs_on) == (True, ["east"])

        fleet.manager.annotate(JOB, waiting.key, policy, "Requeue")
        fleet.wait_until(lambda: "west" in waiting.runs_on, within=10)


def test_by_default_a_job_stays_on_a_lost_worker_until_that_is_evacuated():
    with Lab({"east": 3, "west": 0}) as fleet:

        def stranded():
            return fleet.manager.metric("fleetqueue_worker_stranded_workloads")

        job, deleted = fleet.run("train", "east"), fleet.run("deleted", "east")
        merge(fleet["east"], CLUSTER_QUEUE, "gpus", **checks(OUTSIDE))
        fleet.settle()
        unsent = fleet.add("unsent")
        assert unsent.workload("east")
        cut(fleet, "east")
        fleet.set_gpus("west", 8)
        fleet.advance(1000)  # longer than Kueue's time-out
        assert (unsent.runs_on, job.runs_on, job.job("west"), stranded()) == (
            ["west"],
            ["east"],
            None,
            2,
        )

        deleted.delete()
        fleet.evacuate("east")
        fleet.settle()
        assert (deleted.workload(), job.status("ready", "west")) == (None, 1)
        assert (stranded(), job.state("WorkerUnreachable")) == (0, None)

        # Neither run on the lost worker may pass for a restored manager's unknown job.
        job.delete()
        fleet.settle()
        assert len(withdrawn_from(fleet.manager.get(MULTIKUEUE_CLUSTER, "east"))) == 2
        fleet.manager.kill_operator()
        fleet.manager.start_operator()
        fleet.link("east").mend()
        fleet.wait_until(lambda: fleet["east"].list(JOB) + fleet["east"].list(WORKLOAD) == [], 180)
        assert fleet.add("later", annotations=preferring("east")).runs_on == ["west"]


def test_what_happens_while_the_manager_is_stopped_is_caught_up():
    with Lab({"east": 8}) as fleet:
        deleted, brief = fleet.run("deleted", "east"), fleet.run("brief", "east")
        fleet.manager.kill_operator()
        deleted.delete()
        fleet.end_pods("brief")
        fleet.settle()
        fleet.manager.start_operator()
        # As the controller for ttlSecondsAfterFinished: 0 would.
        fleet.wait_until(lambda: conditions.is_true(brief.job(), "Complete"), within=10)
        brief.delete()
        fleet.advance(KEEP_SECONDS)
        assert (brief.places, deleted.places, fleet.manager.list(WORKLOAD)) == ([], [], [])
        assert (fleet.created(), fleet.reserved()) == ([("east", "deleted"), ("east", "brief")], 0)


def test_a_restored_manager_adopts_what_matches_and_asks_before_it_sweeps():
    with Lab({"east": 8, "west": 8}) as fleet:
        east = fleet["east"]

        def pause():
            return conditions.state_of(fleet.manager.get(MULTIKUEUE_CLUSTER, "east"), "SweepPaused")

        jobs = [fleet.run(f"train-{number}", "east") for number in range(2)]
        uids = [job.uid("east") for job in jobs]
        for job in jobs:
            fleet.restore_without(job.name)
        fleet.advance(300)
        assert pause().message.startswith("2 job(s) there have no Workload here")

        restored = fleet.add("train-0")
        fleet.advance(300)
        assert pause().message.startswith("1 job(s)")
        assert (restored.status("ready"), [job.uid("east") for job in jobs]) == (1, uids)

        assert fleet.confirm_sweep("east")
        fleet.advance(300)
        assert (pause(), [job.uid("east") for job in jobs]) == (None, [uids[0], None])
        assert restored.job("west") is None

        restored.delete()
        fleet.settle()
        assert east.list(JOB) + east.list(WORKLOAD) == []


def test_a_job_is_not_placed_while_its_orphans_worker_is_slow_to_take_the_adoption():
    with Lab({"east": 8, "west": 8}) as fleet:
        running = fleet.run("train", "east").uid("east")
        fleet.restore_without("train")
        fleet.settle()
        fleet.link("east").latency = lambda: 1
        restored = fleet.add("train")
        assert (restored.uid("east"), fleet.created()) == (running, [("east", "train")])
        assert restored.holds("Admitted")


def flow_until(fleet, jobs, holds):
    """Each second a job is submitted, and all but the newest four that run end."""
    for _ in range(60):
        jobs.append(fleet.send(f"job-{len(jobs)}", stops_in=2))
        fleet.advance(1)
        for job in [job for job in jobs if job.runs_on][:-4]:
            fleet.end_pods(job.name)
        if holds():
            return
    raise AssertionError("the drain does not advance")


def test_a_rolling_drain_survives_a_killed_operator_and_completes_every_job_once():
    workers = {"east": 4, "west": 4, "lab": 4}
    with Lab(workers) as fleet:
        long, jobs = fleet.run("long", "east", stops_in=3), []

        def state(worker):
            return drain_state(fleet.manager.get(MULTIKUEUE_CLUSTER, worker))

        flow_until(fleet, jobs, lambda: len(jobs) > 5)
        for worker in workers:
            fleet.drain(worker)
            fleet.advance(0.5)
        for worker in workers:
            if worker == "west":
                fleet.wait_until(lambda: state("west") != "Idle", within=10)
                fleet.manager.kill_operator()
                fleet.manager.start_operator()
                fleet.advance(1)
            flow_until(fleet, jobs, lambda worker=worker: state(worker) == "DrainComplete")
            fleet.drain(worker, undo=True)
        fleet.settle()
        while running := [job for job in (long, *jobs) if job.runs_on]:
            running[0].complete()

        # The simulation's rules check that one worker drains at a time, and no job runs twice.
        assert long.evictions > 0
        for job in (long, *jobs):
            assert (job.status("succeeded"), job.status("failed"), job.places) == (1, None, [])
        ended = [pod for w in fleet.workers for pod in w.history(POD) if has_ended(pod)]
        assert len({uid_of(pod) for pod in ended}) == len(jobs) + 1
