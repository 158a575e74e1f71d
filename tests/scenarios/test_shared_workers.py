"""One worker, reached by two managers or under two names."""

from fleetqueue.api import conditions, resources
from fleetqueue.api.resources import LEASE, MULTIKUEUE_CLUSTER, WORKLOAD
from tests.apiserver.kinds import JOB
from tests.scenarios.lab import Lab, checks, merge
from tests.simulation import manifests


def left_on(worker):
    return worker.list(JOB) + worker.list(WORKLOAD)


def test_a_manager_that_replaces_a_silent_one_adopts_its_job_and_leaves_the_rest():
    with Lab({"east": 2, "west": 8}) as fleet:
        east, west = fleet.workers

        def pause():
            return conditions.state_of(west.get(MULTIKUEUE_CLUSTER, "east"), "SweepPaused")

        fleet.use_workers("east")
        fleet.settle()
        first, unknown = fleet.run("train", "east"), fleet.run("unknown", "east")
        uids = first.uid("east"), unknown.uid("east")
        fleet.manager.kill_operator()
        east.delete(LEASE, "kueue-system/fleetqueue-fence-multikueue")  # the two have never met
        west.create(*manifests.multikueue(["east"]))
        merge(west, resources.CLUSTER_QUEUE, "gpus", **checks(manifests.CHECK))
        fleet.wait_until(pause, within=180)
        assert pause().message.startswith("2 job(s)")
        adopter = fleet.add("train", on="west")
        assert adopter.status("ready") == 1

        fleet.manager.start_operator()
        fleet.wait_until(lambda: pause() is None and first.evictions, within=180)
        first.delete()
        fleet.settle()
        assert first.workload() is None
        assert (adopter.uid("east"), unknown.uid("east")) == uids
        for job in (adopter, unknown):
            job.complete("east")
        assert left_on(east) == []


def test_a_job_outlives_one_of_its_workers_two_names():
    with Lab({"east": 2}) as fleet:
        alias = manifests.multikueue_cluster("east")
        fleet.manager.create(MULTIKUEUE_CLUSTER.new("alias", spec=alias["spec"]))
        fleet.settle()
        job, held = fleet.run("train", "east"), fleet.run("held", "east")
        assert job.workload()["status"]["clusterName"] == "east"
        uid = job.uid("east")
        fleet.manager.delete(MULTIKUEUE_CLUSTER, "east")

        held.set_active(False)
        assert (held.holds("QuotaReserved"), held.job("east")) == (False, None)
        fleet.advance(180)
        assert (job.uid("east"), job.state("WorkerUnreachable")) == (uid, None)
        job.complete()
        assert (job.evictions, left_on(fleet["east"])) == (0, [])
