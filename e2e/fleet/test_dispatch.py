"""A job goes from the manager to one worker, and its status comes back."""

import pytest

from e2e.support import manifests
from e2e.support.manifests import JOB, JOBSET, MULTIKUEUE
from e2e.support.waiting import eventually
from fleetqueue.api import conditions
from fleetqueue.api.objects import annotations_of, dig, labels_of
from fleetqueue.api.resources import CLUSTER_QUEUE, NAMESPACE, WORKLOAD

pytestmark = pytest.mark.together

ORIGIN = "kueue.x-k8s.io/multikueue-origin"


def held_by_checks(team):
    """A fleet whose workers admit a copy only when the test says so."""
    team.fleet(8, 8)
    for worker in team.workers:
        strategy = manifests.checks(team.outside_check(worker))
        patch = {"spec": {"admissionChecksStrategy": strategy}}
        worker.patch(CLUSTER_QUEUE, team.cluster_queue(), patch)


def admit_on(job, worker):
    def ready(status):
        status["admissionChecks"][0]["state"] = "Ready"

    eventually(lambda: job.holds("QuotaReserved", worker))
    worker.edit_status(WORKLOAD, job.workload_key, ready)


def test_every_worker_gets_a_copy_and_only_the_first_to_admit_gets_the_job(team, east, west):
    held_by_checks(team)
    job = team.submit("train", ttlSecondsAfterFinished=600)
    assert (job.created["spec"]["suspend"], job.created["spec"]["managedBy"]) == (True, MULTIKUEUE)
    for worker in (east, west):
        copy = eventually(lambda worker=worker: job.workload(worker))
        assert copy["spec"] == job.workload()["spec"]
        assert labels_of(copy) == {ORIGIN: "multikueue"}
        assert not {"ownerReferences", "finalizers"} & copy["metadata"].keys()
        assert job.job(worker) is None
    assert job.workload()["status"]["nominatedClusterNames"] == [east.name, west.name]

    admit_on(job, west)

    remote = eventually(lambda: job.job(west))
    assert job.workload(east) is None
    assert job.job(east) is None
    assert job.check()["state"] == "Ready"
    assert job.check()["message"] == f'The workload was admitted on "{west.name}"'
    assert "nominatedClusterNames" not in job.workload()["status"]
    assert labels_of(remote)[ORIGIN] == "multikueue"
    prebuilt = annotations_of(remote)["kueue.x-k8s.io/prebuilt-workload-name"]
    assert team.key(prebuilt) == job.workload_key
    assert not {"managedBy", "ttlSecondsAfterFinished"} & remote["spec"].keys()
    job.runs(west)
    assert job.job()["spec"]["suspend"] is False
    assert job.pods() == []


def test_a_jobset_has_a_pod_set_for_each_part_and_its_status_reaches_the_manager(team, west):
    team.fleet(0, 8)
    job = team.submit("set", kind=JOBSET, spec=manifests.jobset_spec(leader=1, workers=3))
    eventually(job.winner, west.name)
    pod_sets = job.workload()["spec"]["podSets"]
    assert [(p["name"], p["count"]) for p in pod_sets] == [("leader", 1), ("workers", 3)]
    assert job.check()["state"] == "Ready"
    assert job.state("Admitted") == (True, "Admitted", "The workload is admitted")

    eventually(lambda: dig(job.job(west), "spec", "suspend"), False)
    west.patch(JOBSET, job.key, {"status": {"restarts": 10}}, "/status")

    eventually(lambda: job.status("restarts"), 10)


def test_a_finished_job_has_its_final_status_on_the_manager_and_leaves_nothing_behind(
    team, manager
):
    team.fleet(8, 8)
    job = team.submit("train", pods=2, seconds=0)
    job.completes()
    assert job.status("succeeded") == 2
    assert job.state("Finished").reason == "Succeeded"
    eventually(job.places, [])
    eventually(lambda: [pod for worker in team.workers for pod in job.pods(worker)], [])
    eventually(lambda: job.workload()["metadata"].get("finalizers"), None)
    queue = lambda: manager.get(CLUSTER_QUEUE, team.cluster_queue())["status"]  # noqa: E731
    eventually(lambda: queue()["flavorsReservation"][0]["resources"][0]["total"], "0")


def test_a_job_deleted_on_its_worker_is_placed_again_and_not_finished(team, east):
    team.fleet(8)
    job = team.submit("train", backoffLimit=0).runs(east)
    first = job.job(east)["metadata"]["uid"]
    east.delete(JOB, job.key, "Foreground")
    eventually(lambda: dig(job.job(east), "metadata", "uid") not in (None, first))
    job.runs(east)
    assert not job.holds("Finished")
    assert not job.status("failed")


def test_eviction_on_the_manager_frees_quota_only_after_the_remote_pods_are_gone(team, east):
    team.fleet(8)
    job = team.submit("train", stops_in=3, backoffLimit=0).runs(east)

    with east.history(WORKLOAD, team.name) as copies:
        job.set_active(False)
        eventually(lambda: job.holds("QuotaReserved"), False)
        assert [p for p in job.pods(east) if p["status"]["phase"] == "Running"] == []
    targets = {dig(conditions.find(copy, "DeactivationTarget"), "reason") for _, copy in copies}
    assert "EvictedOnManagerCluster" in targets
    assert (job.job()["spec"]["suspend"], job.status("active")) == (True, None)
    eventually(job.places, [])

    job.set_active(True)
    job.runs(east)
    assert not job.status("failed")


def test_a_waiting_job_says_what_each_worker_lacks(team, east, west):
    team.fleet(2, 8)
    west.delete(NAMESPACE, team.name)
    job = team.submit("train", gpus=4)
    eventually(lambda: "request > maximum capacity (4 > 2)" in job.why())
    east_part, west_part = job.why().split(f"; {west.name}: ")
    assert east_part.startswith(f"No worker has admitted it yet. {east.name}: ")
    assert team.name in west_part


def test_a_job_whose_namespace_is_deleted_on_its_worker_runs_on_another(team, east, west):
    team.fleet(8, 0)
    job = team.submit("train", backoffLimit=0).runs(east)
    team.set_gpus(west, 8)
    east.delete(NAMESPACE, team.name)
    job.runs(west)
    assert not (job.holds("Finished") or job.status("failed"))
