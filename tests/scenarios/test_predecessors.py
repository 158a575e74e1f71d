"""Jobs that wait for other jobs, by the annotation fleetqueue.io/after."""

import pytest

from fleetqueue.api import names
from fleetqueue.lifecycle.predecessors import GRACE_SECONDS
from fleetqueue.workload import predecessors
from tests.apiserver.kinds import JOB
from tests.scenarios.lab import Lab
from tests.table import table

pytestmark = pytest.mark.usefixtures("patient_watches")

ANYWHERE = table("on", {"in a fleet": "hub", "on one cluster": "east"})


def after(text):
    return {names.AFTER_ANNOTATION: text}


def shown(fleet, job, on="hub"):
    status = fleet.runs(on)[job.name]["status"]
    return f"{status['state']}: {status.get('reason', '')}"


@ANYWHERE
def test_a_job_holds_no_quota_until_all_before_it_have_succeeded_even_if_those_are_deleted(on):
    strict = {"queueingStrategy": "StrictFIFO"}
    with Lab({"east": 8}, on_manager=strict, on_workers=strict) as fleet:
        train = fleet.add("train", on=on, gpus=4, annotations=after("fetch, job/clean"))
        fetch, clean = (fleet.add(name, on=on, gpus=1) for name in ("fetch", "clean"))
        assert 'Pending: Waiting for "fetch", "job/clean" to succeed' in shown(fleet, train, on)
        assert fleet.reserved(on) == 2
        fetch.complete()
        fetch.delete()
        fleet[on].kill_operator()
        fleet[on].start_operator()
        fleet.advance(2 * GRACE_SECONDS)
        assert 'Pending: Waiting for "job/clean" to succeed' in shown(fleet, train, on)
        clean.complete()
        assert train.runs_on == ["east"]


@ANYWHERE
def test_a_success_outlives_its_job_when_the_operator_dies_twice_before_passing_it_on(on):
    with Lab({"east": 8}) as fleet:
        prep = fleet.add("prep", on=on)
        train = fleet.add("train", on=on, annotations=after("prep"))
        fleet.end_pods("prep")
        fleet.wait_until(lambda: prep.holds("Finished"), within=10, step=0.001)
        fleet[on].kill_operator()
        assert names.SUCCEEDED_ANNOTATION not in train.workload()["metadata"]["annotations"]
        prep.delete()
        link = fleet[on].link_to(on)
        link.fault = lambda request: (
            "a busy server" if train.workload_name in request.path else None
        )
        fleet[on].start_operator()
        fleet.advance(10)
        fleet[on].kill_operator()
        del link.fault
        fleet[on].start_operator()
        fleet.settle()
        assert (train.runs_on, prep.workload()) == (["east"], None)


def test_a_failure_stops_the_whole_chain_which_can_be_released_once_that_is_mended():
    with Lab({"east": 8}) as fleet:
        prep = fleet.add("prep", backoffLimit=0)
        train = fleet.add("train", annotations=after("prep"))
        report = fleet.add("report", annotations=after("train"))
        fleet.end_pods("prep", "Failed")
        fleet.settle()
        assert 'Held: The workload is deactivated due to job "prep"' in shown(fleet, train)
        assert train.state("Evicted").reason == "DeactivatedDueToDependencyFailed"
        assert '"train", which must succeed first and was stopped' in shown(fleet, report)
        prep.delete()
        fleet.settle()
        prep = fleet.add("prep")
        train.set_active(True)
        report.set_active(True)
        prep.complete()
        assert (train.runs_on, report.runs_on) == (["east"], [])
        train.complete()
        assert report.runs_on == ["east"]


@table("deleted", {"never submitted": False, "cancelled": True})
def test_a_job_that_does_not_exist_is_given_a_minute_to_appear(deleted):
    with Lab({"east": 8}) as fleet:
        prep = fleet.add("prep" if deleted else "prepare")
        train = fleet.add("train", annotations=after("prep"))
        prep.delete()
        fleet.advance(GRACE_SECONDS / 2)
        assert shown(fleet, train).startswith("Pending")
        fleet.advance(GRACE_SECONDS)
        assert train.state("Evicted").reason == "DeactivatedDueToDependencyNotFound"


@table(
    "edges, cycle",
    {
        "itself": ({"a": "a"}, "a after a;"),
        "three": ({"a": "b", "b": "c", "c": "a"}, "c after a after b after c;"),
    },
)
def test_a_cycle_is_named_and_none_of_it_waits(edges, cycle):
    with Lab({"east": 8}) as fleet:
        jobs = [fleet.add(name, annotations=after(first)) for name, first in edges.items()]
        assert all(shown(fleet, job).startswith("Held") for job in jobs)
        assert any(f"a cycle: {cycle}" in shown(fleet, job) for job in jobs)


def test_a_held_job_is_still_waited_for_until_the_annotation_is_removed():
    with Lab({"east": 8}) as fleet:
        fleet.add("prep").set_active(False)
        train = fleet.add("train", annotations=after("prep"))
        fleet.advance(2 * GRACE_SECONDS)
        assert shown(fleet, train).startswith("Pending")
        fleet.manager.annotate(JOB, train.key, names.AFTER_ANNOTATION, "")
        fleet.settle()
        assert train.runs_on == ["east"]


def test_a_success_whose_job_was_deleted_before_the_submission_does_not_count():
    with Lab({"east": 8}) as fleet:
        old = fleet.add("prep")
        old.complete()
        old.delete()
        train = fleet.add("train", annotations=after("prep"))
        fleet.add("prep")
        assert train.runs_on == []


@pytest.mark.parametrize(
    "text", ["Prep", "a/b/c", "a;b", ",".join(map(str, range(1001)))], ids=range(4)
)
def test_a_malformed_list_is_refused(text):
    assert names.AFTER_ANNOTATION in predecessors.fault(after(text))
