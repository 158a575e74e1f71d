"""The all-at-once dispatcher, under which copies wait on the workers."""

import pytest

from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of
from fleetqueue.api.resources import CLUSTER_QUEUE, DRAIN_POOL, EVENT, MULTIKUEUE_CLUSTER, WORKLOAD
from fleetqueue.drain.members import MESSAGE_ANNOTATION
from tests.apiserver.kinds import JOB
from tests.scenarios.lab import Lab, merge, template
from tests.scenarios.test_best_fit import start_foreign_job
from tests.simulation.objects import drain_state

pytestmark = pytest.mark.usefixtures("patient_watches")

CONFIG = {"multiKueue": {"dispatcherName": names.ALL_AT_ONCE}}


@pytest.fixture
def lab():
    with Lab({"east": 8, "west": 0}, config=CONFIG) as fleet:
        yield fleet


def test_a_job_submitted_again_under_its_old_name_runs(lab):
    lab.add("train").delete()
    lab.add("train").complete()


def test_a_job_whose_name_is_taken_on_a_worker_says_so_and_runs_on_another(lab):
    foreign = start_foreign_job(lab, "east")
    job = lab.send("train")
    lab.wait_until(lambda: "already exists there and is not ours" in job.why, within=30)
    assert not job.status("active")
    lab.set_gpus("west", 8)
    lab.wait_until(lambda: job.status("ready", "west"), within=60)
    job.complete("west")
    assert lab["east"].job("train") == foreign


def test_a_job_evicted_by_its_worker_moves_to_another(lab):
    job = lab.add("train")
    merge(lab["east"], CLUSTER_QUEUE, "gpus", stopPolicy="HoldAndDrain")
    lab.settle()
    assert "ClusterQueue" in job.why
    assert (job.status("active"), job.job("east")) == (None, None)
    lab.set_gpus("west", 8)
    lab.settle()
    assert job.runs_on == ["west"]


def test_a_job_that_another_controller_manages_is_rejected_by_the_check(lab):
    job = lab.add("train", managedBy="example.com/another")
    assert "The owner is not managed by Kueue" in job.why
    assert (job.workload()["spec"]["active"], job.places) == (False, [])


def test_a_new_priority_reaches_the_waiting_copies(lab):
    job = lab.add("train", gpus=9, priority="low")
    uid = job.workload("east")["metadata"]["uid"]
    raised = {names.PRIORITY_CLASS_LABEL: "top"}
    lab.manager.edit(JOB, job.key, lambda obj: obj["metadata"]["labels"].update(raised))
    lab.settle()
    copy = job.workload("east")
    assert (copy["spec"]["priority"], copy["metadata"]["uid"]) == (3, uid)


def test_leftovers_of_our_origin_are_removed_and_those_of_another_are_not(lab):
    spec = {"podSets": [{"template": template()}], "queueName": "team"}
    for origin in ("another", "multikueue"):
        labels = {names.ORIGIN_LABEL: origin}
        lab["east"].create(WORKLOAD.new(f"ml/{origin}", metadata={"labels": labels}, spec=spec))
    lab.advance(300)
    assert [each["metadata"]["name"] for each in lab["east"].list(WORKLOAD)] == ["another"]


def test_a_drain_withdraws_waiting_copies_and_gives_running_jobs_their_grace(lab):
    lab.manager.create(DRAIN_POOL.new("all", spec={"members": "Clusters", "gracePeriod": "1h"}))
    running, waiting = lab.add("running", gpus=8), lab.add("waiting", gpus=8)
    assert waiting.workload("east")

    lab.drain("east")
    lab.advance(3000)
    east = lab.manager.get(MULTIKUEUE_CLUSTER, "east")
    assert (drain_state(east), waiting.workload("east")) == ("Draining", None)
    assert running.workload_key in annotations_of(east)[MESSAGE_ANNOTATION]

    lab.drain("east", undo=True)
    lab.settle()
    assert waiting.workload("east")
    assert (running.runs_on, running.evictions) == (["east"], 0)


def test_a_worker_is_drained_only_once_it_has_confirmed_that_it_is_empty(lab):
    lab.link("west").cut()
    lab.advance(30)
    lab.drain("west")
    lab.advance(300)
    blocked = [e["message"] for e in lab.manager.list(EVENT) if e["reason"] == "DrainBlocked"]
    assert "Cannot confirm" in blocked[0]
    assert drain_state(lab.manager.get(MULTIKUEUE_CLUSTER, "west")) == "Draining"
    lab.link("west").mend()
    lab.advance(30)
    assert drain_state(lab.manager.get(MULTIKUEUE_CLUSTER, "west")) == "DrainComplete"
