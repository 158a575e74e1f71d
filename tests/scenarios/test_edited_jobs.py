"""What becomes of the Workload of a job that is edited, and of a second Workload."""

import pytest

from fleetqueue.api.objects import clone, is_deleting
from fleetqueue.api.resources import CONFIG_MAP, WORKLOAD
from fleetqueue.controllers.replacement import CONFIG_MAP_NAME
from fleetqueue.workload import attempts
from fleetqueue.workload.model import Workload
from tests.apiserver.kinds import JOB
from tests.scenarios.lab import Lab, OneCluster, merge


@pytest.fixture
def one():
    with OneCluster() as fleet:
        fleet.queue(2)
        yield fleet


def saved(cluster):
    found = cluster.list(CONFIG_MAP)
    return [each.get("data") for each in found if each["metadata"]["name"] == CONFIG_MAP_NAME]


@pytest.mark.parametrize("dies_before", [None, "DELETE", "POST", "PATCH", "PUT"])
def test_a_resized_job_gets_a_new_workload_and_keeps_its_place_and_its_record(one, dies_before):
    job = one.add("train", completions=4)
    later = one.add("later", pods=2)
    one.advance(100)
    old, link, has_died = Workload(job.workload()), one.east.link_to("east"), []

    def fault(request):
        # The PUT is that which empties the ConfigMap, and the others are of the Workload.
        target = "configmaps" if dies_before == "PUT" else "workloads"
        is_due = request.method == dies_before and target in request.path
        if has_died or (is_due and any(saved(one.east))):
            has_died.append(request)
            return "a lost request"
        return None

    link.fault = fault
    merge(one.east, JOB, job.key, parallelism=2)
    if dies_before:
        one.wait_until(lambda: has_died, within=5)
        one.east.kill_operator()
        link.fault = lambda request: None
        one.east.start_operator()
    one.settle()

    new = Workload(job.workload())
    assert (new.uid != old.uid, new.origin_uid, new.sizes) == (True, old.uid, {"main": 2})
    assert (new.submitted_at, new.evictions) == (old.submitted_at, 1)
    assert new.status["accumulatedPastExecutionTimeSeconds"] >= 100
    assert attempts.stored(new)[0]["reason"] == "OutOfSync"
    assert "DeletedWorkload" in one.east.events("train") and not any(saved(one.east))
    if dies_before and later.runs_on:  # a restart forgets the place of one that has no Workload
        later.complete()
    assert job.runs_on and attempts.running_number(Workload(job.workload())) == 2


def refuse_config_map(one, method):
    one.east.kill_operator()
    link = one.east.link_to("east")
    authorize = link._authorize

    def refuse(request):
        is_ours = CONFIG_MAP_NAME in request.path or request.method == "POST"
        link.forbidden = {CONFIG_MAP} if is_ours and request.method == method else set()
        authorize(request)

    link._authorize = refuse
    one.east.start_operator()
    one.settle()


@pytest.mark.parametrize("refused, is_kept", [("GET", True), ("POST", True), ("PUT", False)])
def test_a_resized_job_runs_though_the_config_map_is_refused(one, refused, is_kept):
    job = one.add("train", completions=4)
    uid = job.workload()["metadata"]["uid"]
    refuse_config_map(one, refused)
    one.change(JOB, job.key, parallelism=2)
    assert (job.workload()["metadata"]["uid"] == uid, job.assignment["count"]) == (is_kept, 2)


def test_a_hold_on_a_workload_that_is_being_replaced_is_kept(one):
    job = one.add("train", completions=4)
    uid, link = job.workload()["metadata"]["uid"], one.east.link_to("east")
    link.fault = lambda r: "a busy server" if r.method == "PUT" and "workloads" in r.path else None
    merge(one.east, JOB, job.key, parallelism=2)
    one.wait_until(lambda: is_deleting(job.workload()), within=5)
    merge(one.east, WORKLOAD, job.workload_key, active=False)
    del link.fault
    one.advance(10)
    assert job.workload()["metadata"]["uid"] != uid and not job.runs_on
    job.set_active(True)
    assert job.assignment["count"] == 2


def test_in_a_fleet_a_resized_job_keeps_its_workload():
    with Lab({"east": 4}) as fleet:
        job = fleet.add("train", completions=4)
        uid = job.workload()["metadata"]["uid"]
        merge(fleet.manager, JOB, job.key, parallelism=2)
        fleet.settle()
        assert (job.workload()["metadata"]["uid"], job.assignment["count"]) == (uid, 2)


def test_a_second_workload_of_a_job_is_deleted_and_the_job_runs_on(one):
    job = one.add("train")
    first = clone(job.workload())
    metadata = {"ownerReferences": first["metadata"]["ownerReferences"]}
    one.east.create(WORKLOAD.new("ml/second", metadata=metadata, spec=first["spec"]))
    one.settle()
    assert one.east.get(WORKLOAD, "ml/second") is None
    assert "DeletedWorkload" in one.east.events("train")
    assert (job.runs_on, job.evictions) == (["east"], 0)


@pytest.mark.parametrize("text", ["{not json", "[]", "{}"])
def test_a_damaged_entry_of_the_config_map_stops_no_job(one, text):
    one.east.kill_operator()
    one.east.create(CONFIG_MAP.new(f"kueue-system/{CONFIG_MAP_NAME}", data={"by-hand": text}))
    one.east.start_operator()
    one.settle()
    assert one.add("train").runs_on
