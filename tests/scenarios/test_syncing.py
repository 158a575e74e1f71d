"""What the manager syncs between itself and its workers: quota, namespaces, Secrets and status."""

from fleetqueue.api.objects import clone, dig, key_of
from fleetqueue.api.resources import (
    CLUSTER_QUEUE,
    CONFIG_MAP,
    LEASE,
    LOCAL_QUEUE,
    MULTIKUEUE_CONFIG,
    NAMESPACE,
    POD,
    SECRET,
)
from tests.apiserver.kinds import JOB
from tests.scenarios.lab import OUTSIDE, Lab, checks, merge, template
from tests.simulation import manifests
from tests.simulation.kubernetes import JobController
from tests.simulation.manifests import GPU


def placement(**settings):
    return {"fleetqueue": {"placement": settings}}


def silence_job_controller(cluster):
    """The status of the cluster's Jobs is then the test's alone, and no pod is made or stopped."""
    watchers = cluster.server.storage.watchers[JOB]
    watchers[:] = [each for each in watchers if not isinstance(_owner(each), JobController)]


def _owner(function):
    return getattr(function, "__self__", None)


def test_the_managers_quota_follows_the_sum_of_its_active_workers():
    with Lab({"east": 8, "west": 4, "lab": 2}, quota=0) as fleet:

        def nominal():
            fleet.settle()
            [group] = fleet.manager.get(CLUSTER_QUEUE, "team")["spec"]["resourceGroups"]
            return group["flavors"][0]["resources"]

        merge(fleet.manager, MULTIKUEUE_CONFIG, manifests.CHECK, quotaManagement="Automated")
        assert nominal() == [{"name": GPU, "nominalQuota": "14"}]
        assert "QuotaAutomated" in str(fleet.manager.get(CLUSTER_QUEUE, "team")["status"])
        fleet.set_gpus("west", 6)
        assert nominal() == [{"name": GPU, "nominalQuota": "16"}]
        fleet.link("east").cut()
        fleet.advance(10)
        assert nominal() == [{"name": GPU, "nominalQuota": "8"}]


def test_config_maps_and_secrets_are_copied_and_go_after_their_last_user():
    with Lab({"east": 8}, config=placement(copyConfigMaps=True, copySecrets=True)) as fleet:
        east = fleet["east"]

        def copied():
            fleet.settle()
            found = east.get(CONFIG_MAP, "ml/settings"), east.get(SECRET, "ml/keys")
            return [obj and obj["data"] for obj in found]

        fleet.manager.create(SECRET.new("ml/keys", data={"k": "dg=="}))
        for name in ("settings", "theirs"):
            fleet.manager.create(CONFIG_MAP.new(f"ml/{name}", data={"from": "manager"}))
        east.create(CONFIG_MAP.new("ml/theirs", data={"from": "worker"}))
        theirs = east.get(CONFIG_MAP, "ml/theirs")
        volumes = [{"name": name, "configMap": {"name": name}} for name in ("settings", "theirs")]
        volumes.append({"name": "keys", "secret": {"secretName": "keys"}})
        first, last = (fleet.run(name, "east", template=template(volumes=volumes)) for name in "ab")
        first.delete()
        assert (copied(), first.places) == ([{"from": "manager"}, {"k": "dg=="}], [])
        last.delete()
        assert copied() == [None, None]
        assert east.get(CONFIG_MAP, "ml/theirs") == theirs


def test_a_missing_namespace_and_local_queue_are_made_on_the_chosen_worker():
    with Lab({"east": 8, "west": 8}, config=placement(createNamespaces=True)) as fleet:
        for worker in fleet.workers:
            worker.delete(LOCAL_QUEUE, "ml/team")
            worker.delete(NAMESPACE, "ml")
            worker.create(manifests.cluster_queue("team", 8))
        fleet.settle()
        job = fleet.add("train", annotations=manifests.pinned_to("east"))
        assert job.runs_on == ["east"]
        assert fleet["east"].get(LOCAL_QUEUE, "ml/team")["spec"]["clusterQueue"] == "team"
        assert fleet["west"].get(NAMESPACE, "ml") is None


def test_a_finished_job_stays_on_its_worker_for_a_while_and_holds_no_quota():
    with Lab({"east": 1}, config=placement(keepFinishedFor="5m")) as fleet:
        job = fleet.add("train")
        job.complete()
        assert fleet.add("next").runs_on == ["east"]
        fleet.advance(270)
        assert (job.places, len(fleet["east"].list(POD))) == (["east"], 2)
        fleet.advance(40)
        assert (job.places, len(fleet["east"].list(POD))) == ([], 1)


def test_a_status_that_is_written_at_once_and_never_again_reaches_the_manager():
    with Lab({"east": 100}, quota=100) as fleet:
        server = fleet["east"].server

        def report(key):
            job = clone(server.get(JOB, key)) | {"status": {"active": 2, "ready": 2}}
            server.update(JOB, job, "/status")

        silence_job_controller(fleet["east"])
        server.storage.watchers[JOB].append(
            lambda change: change.old or fleet.time.later(0, report, key_of(change.new))
        )
        jobs = [fleet.send(f"train-{number}", pods=2) for number in range(50)]
        fleet.settle()
        shown = [(j.job()["spec"]["suspend"], j.status("active"), j.status("ready")) for j in jobs]
        assert shown == [(False, 2, 2)] * 50


def test_quota_is_released_when_a_retried_job_vanishes_without_having_stopped():
    with Lab({"east": 8}, quota=1, on_manager=checks(manifests.CHECK, OUTSIDE)) as fleet:
        job = fleet.add("train")
        job.answer(state="Ready")
        waiting = fleet.add("waiting")
        assert job.runs_on == ["east"]
        silence_job_controller(fleet["east"])
        job.answer(state="Retry", requeueAfterSeconds=600)
        fleet.settle()
        assert (job.holds("Evicted"), job.holds("QuotaReserved")) == (True, True)
        assert job.status("active", "east") == 1
        job.delete("east")
        fleet.settle()
        assert not (job.holds("QuotaReserved") or job.holds("Admitted") or job.status("active"))
        waiting.answer(state="Ready")
        fleet.settle()
        assert waiting.job("east")["spec"]["suspend"] is False


def test_ten_running_and_two_hundred_waiting_jobs_cost_no_writes():
    with Lab({"east": 5, "west": 5}, quota=16) as fleet:
        running = [fleet.add(f"runs-{number}") for number in range(10)]
        waiting = [fleet.send(f"waits-{number}") for number in range(200)]
        fleet.settle()
        assert all(job.runs_on for job in running)
        runs = fleet.runs()
        assert all("workers fit" in runs[job.name]["status"]["reason"] for job in waiting)
        assert all(job.why for job in waiting)
        for queue in ((CLUSTER_QUEUE, "team"), (LOCAL_QUEUE, "ml/team")):
            assert dig(fleet.manager.get(*queue), "status", "pendingWorkloads") == 200
        last = fleet.history.last_write(but=LEASE)
        fleet.advance(180)
        assert fleet.history.last_write(but=LEASE) == last
