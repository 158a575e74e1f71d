"""What is charged stays true where the usual status writes do not come, or the job is edited."""

import pytest

from fleetqueue.api import names
from fleetqueue.api.objects import clone, labels_of
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.lifecycle.attempts import record
from fleetqueue.webhooks import registration
from tests.apiserver.kinds import JOB
from tests.scenarios.lab import Lab
from tests.scenarios.test_attempts import Recorded
from tests.scenarios.test_history import Database, restart
from tests.simulation import manifests, test_restores
from tests.table import table

pytestmark = pytest.mark.usefixtures("patient_watches")

UNRECORDED_STARTS = {
    "without the time-out for pods": ({"featureGates": {"DisableWaitForPodsReady": True}}, False),
    "of a job that ran before the upgrade": ({}, True),
}


@table("config, is_upgraded", UNRECORDED_STARTS)
def test_a_job_is_charged_while_it_runs_and_when_its_worker_is_lost(
    tmp_path, monkeypatch, config, is_upgraded
):
    fleet = Lab({"east": 2, "west": 2}, config=config)
    database = Database(fleet, tmp_path)
    with fleet:
        with monkeypatch.context() as earlier_release:
            if is_upgraded:
                earlier_release.setattr(record, "recorded", lambda _, actions, *rest: actions)
            fleet.run("train", "east", gpus=2)
            fleet.advance(200)
        restart(fleet)
        fleet.advance(100)
        assert database.gpu_seconds("cluster") == {"east": (pytest.approx(2 * 300, abs=40), 0)}
        fleet.link("east").cut()
        fleet.advance(200)
        fleet.evacuate("east")
        fleet.advance(10)
        assert database.gpu_seconds("cluster")["east"][0] == pytest.approx(2 * 300, abs=40)


def test_a_running_job_stops_costing_for_the_pods_that_are_done(tmp_path):
    fleet = Recorded()
    database = Database(fleet, tmp_path)
    with fleet:
        job = fleet.add("train", pods=4)
        fleet.advance(100)
        fleet.end_pods("train", count=3)
        fleet.advance(200)
        assert database.gpu_seconds("")[""][0] == pytest.approx(4 * 105 + 200, abs=10)
        job.complete()
        [(_, attempt)] = database.listed()
        assert (attempt["pods"], attempt["usage"][0]["amount"]) == (4, 4)
        assert database.gpu_seconds("")[""][0] == fleet.pod_seconds("train")


def test_an_attempt_stays_with_its_queue_when_the_job_moves_to_another(tmp_path):
    fleet = Lab({"east": 1})
    database = Database(fleet, tmp_path)
    with fleet:
        fleet["east"].create(manifests.local_queue("another-queue", "gpus"))
        fleet.manager.create(manifests.local_queue("another-queue", "team"))
        job = fleet.add("train")
        first = labels_of(job.job())[names.QUEUE_LABEL]
        fleet.advance(100)
        job.set_active(False)
        moved = {names.QUEUE_LABEL: "another-queue"}
        fleet.manager.edit(JOB, job.key, lambda obj: obj["metadata"]["labels"].update(moved))
        fleet.settle()
        job.set_active(True)
        fleet.advance(300)
        assert database.gpu_seconds("queue") == {
            first: (pytest.approx(100, abs=20), 0),
            "another-queue": (pytest.approx(300, abs=20), 0),
        }


def test_an_attempt_stops_costing_when_it_is_closed_after_its_quota_has_gone(tmp_path):
    def release_as_another_controller(status):
        del status["admission"], status["clusterName"]
        evicted = {"type": "Evicted", "reason": "Deactivated", "message": ""}
        status["conditions"] = [status["conditions"][0] | evicted]

    fleet = Lab({"east": 1}, 1)
    database = Database(fleet, tmp_path)
    with fleet:
        job = fleet.add("train")
        fleet.advance(100)
        fleet.link("hub").fault = lambda r: "a lost request" if r.method != "GET" else None
        job.edit_status(release_as_another_controller)
        fleet.manager.edit(WORKLOAD, job.workload_key, lambda obj: obj["spec"].update(active=False))
        fleet.advance(3)
        fleet.link("hub").fault = lambda _: None
        fleet.advance(200)
        [attempt] = job.workload()["status"]["attempts"]
        assert database.attempts() == [("train", attempt["reason"])]


def test_a_user_cannot_pass_a_workload_off_as_a_copy_which_nobody_is_charged_for():
    with Lab({"east": 1}) as fleet:
        job = fleet.add("train")
        for cluster, is_copy in ((fleet.manager, False), (fleet["east"], True)):
            old = job.workload(cluster.name)
            (new := clone(old))["metadata"]["labels"][names.ORIGIN_LABEL] = "elsewhere"
            stored = fleet.time.run(cluster.review(registration.STAMP_WORKLOAD, new, old))
            assert (names.ORIGIN_LABEL in labels_of(stored)) == is_copy


def test_a_user_cannot_pass_one_job_off_as_the_growth_of_another():
    def edit(old):
        metadata = (new := clone(old))["metadata"]
        del metadata["ownerReferences"], metadata["labels"][names.JOB_UID_LABEL]
        metadata["annotations"][names.REPLACEMENT_ANNOTATION] = first.workload_key
        metadata["annotations"][names.SLICE_NAME_ANNOTATION] = first.workload_name
        return fleet.time.run(fleet["east"].review(registration.STAMP_WORKLOAD, new, old))

    with Lab({"east": 8}) as fleet:
        first, second = (fleet.add(name, on="east", gpus=4) for name in ("first", "second"))
        stored = edit(second.workload())
        fleet["east"].edit(WORKLOAD, second.workload_key, lambda obj: obj.update(stored))
        fleet.advance(10)
        assert not first.holds("Finished")
        assert (fleet.reserved("east"), first.runs_on, second.runs_on) == (8, ["east"], ["east"])


@pytest.mark.parametrize(
    "was, since", [("waiting", "moved"), ("running", "moved"), ("waiting", "finished")]
)
def test_a_restore_of_etcd_charges_what_has_run_since_the_snapshot_once(tmp_path, was, since):
    kept = {"fleetqueue": {"placement": {"keepFinishedFor": "5m"}}}
    fleet = Recorded({"east": 2, "west": 4}, config=kept)
    database = Database(fleet, tmp_path)
    with fleet:
        saved = test_restores.waiting_in_a_snapshot(fleet)
        saved = saved if was == "waiting" else test_restores.snapshot(fleet)
        fleet.advance(200)
        if since == "moved":
            fleet.drain("east")
            fleet.wait_until(lambda: fleet.running_on("train") == ["west"], 60)
        else:
            fleet.end_pods("train")
        fleet.advance(100)
        test_restores.restore(fleet, saved)
        fleet.advance(200)
        if since == "moved":
            fleet.end_pods("train")
            fleet.advance(30)
        assert database.gpu_seconds("") == {"": (fleet.pod_seconds("train"), 0)}
        reasons = ["ClusterDrain", "Succeeded"] if since == "moved" else ["Succeeded"]
        assert database.attempts() == [("train", reason) for reason in reasons]
