"""The manager chooses one worker, or says why it cannot."""

import re

from fleetqueue.api import conditions, resources
from fleetqueue.api.objects import dig
from fleetqueue.api.resources import CLUSTER_QUEUE, LEASE, LOCAL_QUEUE, MULTIKUEUE_CLUSTER, WORKLOAD
from tests.apiserver.kinds import JOB
from tests.scenarios.lab import OUTSIDE, PREEMPTS, Lab, checks, merge, preferring, template
from tests.simulation import manifests
from tests.simulation.manifests import GPU, pinned_to
from tests.simulation.rules import SUBMISSION

THREE = {"east": 8, "west": 8, "lab": 8}


def test_a_job_that_is_known_to_fit_causes_writes_on_one_worker_only():
    with Lab(THREE) as fleet:
        job = fleet.add("train")
        [winner] = job.runs_on
        job.complete()
        written = {
            worker.name
            for worker in fleet.workers
            for resource, changes in worker.server.storage.history.items()
            if resource != LEASE and any(change.author == "hub" for change in changes)
        }
        assert (written, job.places) == ({winner}, [])


def test_a_job_waits_without_quota_says_why_and_runs_when_the_fleet_changes():
    with Lab({"east": 8, "west": 4, "lab": 8}) as fleet:
        fleet.add("theirs", on="east", gpus=6)
        merge(fleet["lab"], LOCAL_QUEUE, "ml/team", stopPolicy="Hold")
        fleet.settle()
        job = fleet.add("train", gpus=8)
        shown = fleet.runs()["train"]["status"]["reason"]
        assert job.why == shown.replace(", 2 free", "")
        assert shown == (
            f"0/3 workers fit: east needs 8 {GPU} in flavor a100, 2 free; "
            f"west needs 8 {GPU} in flavor a100, has 4 in all; "
            'lab cannot use LocalQueue "team": LocalQueue is stopped'
        )
        assert (job.holds("QuotaReserved"), job.places) == (False, [])
        fleet.set_gpus("west", 8)
        fleet.settle()
        assert job.runs_on == ["west"]


def test_jobs_are_pinned_and_kept_apart():
    with Lab(THREE) as fleet:
        pinned = fleet.add("pinned", labels={"app": "db"}, annotations=pinned_to("lab"))
        shy = fleet.add("shy", annotations={"fleetqueue.io/avoid": "app=db"} | preferring("lab"))
        assert pinned.runs_on == ["lab"]
        assert shy.runs_on in (["east"], ["west"])


def test_the_next_worker_is_tried_when_the_first_has_no_operator():
    with Lab({"east": 8, "west": 8}) as fleet:
        fleet["east"].kill_operator()
        job = fleet.send("train", annotations=preferring("east"))
        fleet.wait_until(lambda: job.places == ["east"], within=2)
        fleet.wait_until(lambda: job.runs_on == ["west"], within=30)
        fleet["east"].start_operator()
        fleet.settle()
        assert job.places == ["west"]


def test_a_job_too_large_for_every_worker_runs_on_one_that_is_added():
    with Lab({"east": 8, "west": 8, "lab": 16}) as fleet:
        fleet.use_workers("east", "west")
        fleet.settle()
        other = fleet.run("other", "east")
        uid = other.uid("east")
        job = fleet.add("train", pods=3, gpus=4)
        assert job.why.startswith("0/2 workers fit")
        fleet.use_workers("east", "west", "lab")
        fleet.settle()
        assert job.runs_on == ["lab"]
        assert (job.evictions, other.evictions, other.uid("east")) == (0, 0, uid)


def test_a_job_with_a_flavors_selector_is_evicted_moves_and_completes():
    selector = {"kubernetes.io/os": "linux"}
    with Lab({"east": 8, "west": 0}) as fleet:
        for cluster in fleet.clusters.values():
            merge(cluster, resources.RESOURCE_FLAVOR, manifests.FLAVOR, nodeLabels=selector)
        fleet.settle()
        job = fleet.run("train", "east")
        assert job.job("east")["spec"]["template"]["spec"]["nodeSelector"] == selector
        job.set_active(False)
        assert (job.holds("QuotaReserved"), job.places) == (False, [])
        fleet.set_gpus("east", 0)
        fleet.set_gpus("west", 8)
        fleet.settle()
        job.set_active(True)
        assert job.job("west")["spec"]["template"]["spec"]["nodeSelector"] == selector
        job.complete("west")


def test_a_job_deleted_on_its_worker_is_placed_again_and_completes():
    with Lab({"east": 8}) as fleet:
        job = fleet.run("train", "east", backoffLimit=0)
        first = job.uid("east")
        job.delete("east")
        fleet.settle()
        owners = [pod["metadata"]["ownerReferences"][0]["uid"] for pod in fleet["east"].pods()]
        assert owners == [job.uid("east")] != [first]
        assert not job.holds("Finished") and not conditions.is_true(job.job(), "Failed")
        job.complete()


def start_foreign_job(fleet, worker):
    fleet[worker].create(manifests.job("train", gpus=0, labels={SUBMISSION: f"of-{worker}"}))
    fleet.settle()
    return fleet[worker].job("train")


def test_other_peoples_jobs_of_the_same_name_are_named_and_never_touched():
    with Lab({"east": 8, "west": 8}) as fleet:
        foreign = [start_foreign_job(fleet, worker) for worker in ("east", "west")]
        job = fleet.send("train")
        fleet.wait_until(lambda: "already exists there and is not ours" in job.why, within=30)
        job.delete()
        fleet.advance(180)  # three sweeps
        assert [job.workload(name) for name in fleet.clusters] == [None] * 3
        assert [worker.job("train") for worker in fleet.workers] == foreign
        shown = [each["status"] for each in fleet.manager.history(JOB)]
        assert not any(status.get("active") or status.get("ready") for status in shown)


def test_a_job_whose_name_is_taken_on_its_first_choice_runs_on_the_next():
    with Lab({"east": 8, "west": 8}) as fleet:
        start_foreign_job(fleet, "east")
        job = fleet.add("train", annotations=preferring("east"))
        assert job.status("ready", "west") == 1
        assert (job.workload("east"), fleet.reserved("east")) == (None, 0)


def test_nothing_is_sent_or_preempted_while_another_check_is_pending():
    with Lab(
        {"east": 1}, on_manager=checks(manifests.CHECK, OUTSIDE), on_workers=PREEMPTS
    ) as fleet:
        local = fleet.add("local", on="east")
        job = fleet.add("urgent", priority="top")
        fleet.advance(60)
        assert job.holds("QuotaReserved")
        assert (fleet.created(WORKLOAD), local.evictions) == ([("east", local.workload_name)], 0)
        job.answer(state="Ready")
        fleet.settle()
        assert (job.runs_on, local.holds("Preempted")) == (["east"], True)


def test_totals_past_64_bits_exceed_the_quota_and_disturb_nobody():
    quotas = {"cpu": 8, "memory": 2**40, GPU: 8}
    listed = [{"name": name, "nominalQuota": amount} for name, amount in quotas.items()]
    flavor = {"name": manifests.FLAVOR, "resources": listed}
    spec = {"resourceGroups": [{"coveredResources": list(quotas), "flavors": [flavor]}]}
    with Lab({"east": 8}, on_manager=spec, on_workers=spec) as fleet:
        huge = [
            fleet.add("bytes", template=template({"memory": "5E"}, {"memory": "5E"})),
            fleet.add("cores", template=template({"cpu": str(2**63 - 1)})),
            fleet.add("pods", template=template({"memory": "1P"}), pods=100_000),
        ]
        fleet.add("ordinary").complete()
        for job in huge:
            assert re.search("east needs [^;]* in all", job.why)
            assert (job.holds("QuotaReserved"), job.places) == (False, [])
        totals = {
            each["total"]
            for queue in fleet.manager.history(CLUSTER_QUEUE)
            for flavor in dig(queue, "status", "flavorsReservation") or ()
            for each in flavor["resources"]
        }
        assert {"0"} <= totals <= {"0", "1"}


def test_a_manager_starts_with_a_silent_worker():
    with Lab({"east": 8, "west": 8}) as fleet:
        fleet.manager.kill_operator()
        fleet.link("east").cut(silently=True)
        fleet.manager.start_operator()
        fleet.advance(1)
        jobs = [fleet.send(f"train-{number}") for number in range(8)]
        fleet.advance(30)
        assert [job.runs_on for job in jobs] == [["west"]] * 8
        east, west = map(
            conditions.state_of, fleet.manager.list(MULTIKUEUE_CLUSTER), ["Active"] * 2
        )
        assert east == (False, "ClientConnectionFailed", "the API server did not answer in time")
        assert west.holds
