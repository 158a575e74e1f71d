"""Admission gates, and kinds whose Workloads another controller makes."""

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.conditions import State
from fleetqueue.api.objects import (
    annotations_of,
    clone,
    controller_of,
    dig,
    labels_of,
    with_metadata,
)
from fleetqueue.api.resources import LOCAL_QUEUE, WORKLOAD
from fleetqueue.integrations.described import Described
from tests.apiserver.kinds import FLOW, JOB
from tests.scenarios.lab import Lab, merge
from tests.simulation import manifests
from tests.simulation.objects import uid_of
from tests.simulation.rules import SUBMISSION

KEY, WORKLOAD_KEY = "ml/flow", "ml/any-name"
NAME = "Flow.v1.example.com"
CONFIG = {
    "integrations": {"frameworks": ["batch/job"], "externalFrameworks": [NAME]},
    "multiKueue": {"externalFrameworks": [{"name": NAME}]},
}


@pytest.mark.parametrize("on", ["east", "hub"])
def test_a_gated_job_holds_up_no_other_and_starts_when_its_last_gate_goes(on):
    strict = {"queueingStrategy": "StrictFIFO"}
    with Lab({"east": 4}, on_manager=strict, on_workers=strict) as lab:
        gated = lab.add("gated", on=on, annotations={names.GATED_BY_ANNOTATION: "a.io/x,b.io/y"})
        assert lab.add("next", on=on).runs_on == ["east"]
        for gates in ("a.io/x,b.io/y", "b.io/y"):
            lab[on].annotate(JOB, gated.key, names.GATED_BY_ANNOTATION, gates)
            lab.settle()
            waits = State(False, "AdmissionGated", f"Admission is gated by: {gates}")
            assert gated.state("QuotaReserved") == waits
            assert "never" not in lab.runs(on)["gated"]["status"]["reason"]
        lab[on].edit(JOB, gated.key, lambda j: annotations_of(j).pop(names.GATED_BY_ANNOTATION))
        lab.settle()
        assert gated.runs_on == ["east"]


def owned_by(flow, obj):
    owner = {"apiVersion": FLOW.api_version, "kind": FLOW.kind, "name": "flow", "uid": uid_of(flow)}
    return with_metadata(obj, ownerReferences=[owner | {"controller": True}])


def submit_flow(lab, on="hub", **spec):
    """As its user and its own controller would."""
    labels = {names.QUEUE_LABEL: "team"}
    lab[on].create(FLOW.new(KEY, metadata={"labels": labels}, spec={"steps": 3, **spec}))
    pod_set = {"name": "main", "count": 2, "template": manifests.job("x")["spec"]["template"]}
    workload = WORKLOAD.new(WORKLOAD_KEY, spec={"queueName": "team", "podSets": [pod_set]})
    lab[on].create(owned_by(lab[on].get(FLOW, KEY), workload))
    lab.settle()


def show(cluster, **status):
    cluster.server.update(FLOW, cluster.get(FLOW, KEY) | {"status": status}, "/status")


@pytest.fixture
def lab():
    with Lab({"east": 4}, config=CONFIG) as lab:
        yield lab


@pytest.fixture
def east(lab):
    """With a Flow that the manager has sent, and that has adopted its copy."""
    submit_flow(lab, managedBy=names.MULTIKUEUE_CONTROLLER)
    east = lab["east"]
    east.server.update(WORKLOAD, owned_by(east.get(FLOW, KEY), east.get(WORKLOAD, WORKLOAD_KEY)))
    lab.settle()
    return east


def test_its_children_get_no_workload_and_no_default_queue(lab):
    east = lab["east"]
    east.create(LOCAL_QUEUE.new("ml/default", spec={"clusterQueue": "gpus"}))
    submit_flow(lab, "east")
    for name, labels in (("inherits", {names.QUEUE_LABEL: "team"}), ("bare", {})):
        child = east.server.decoded(
            JOB,
            owned_by(east.get(FLOW, KEY), manifests.job(name, labels=labels | {SUBMISSION: name})),
        )
        east.create(lab.time.run(east.review("default-job", child)))
    lab.settle()
    assert (len(east.pods()), len(east.list(WORKLOAD)), lab.reserved("east")) == (2, 1, 2)
    assert len(east.history(FLOW)) == 1


def test_it_goes_to_a_worker_as_it_is_and_its_status_and_result_come_back(lab, east):
    remote = east.get(FLOW, KEY)
    assert (
        remote["spec"] == {"steps": 3} and labels_of(remote)[names.PREBUILT_WORKLOAD] == "any-name"
    )
    copy = clone(east.get(WORKLOAD, WORKLOAD_KEY))
    conditions.set_state(copy, "Finished", State(True, "Succeeded", "done"), east.clock.now())
    east.server.update(WORKLOAD, copy, "/status")
    lab.advance(1)
    show(east, phase="Done")
    lab.advance(10)
    local = lab.manager.get(FLOW, KEY)
    assert local["status"] == {"phase": "Done"} and local["metadata"]["generation"] == 1
    assert not annotations_of(local) and "derived" not in local
    result = conditions.state_of(lab.manager.get(WORKLOAD, WORKLOAD_KEY), "Finished")
    assert result == State(True, "Succeeded", "done")
    assert (east.list(FLOW), east.list(WORKLOAD), lab.reserved()) == ([], [], 0)


def test_a_hold_takes_it_off_its_worker_and_a_release_sends_it_again(lab, east):
    for active, reserved in ((False, 0), (True, 2)):
        merge(lab.manager, WORKLOAD, WORKLOAD_KEY, active=active)
        lab.settle()
        assert (bool(east.list(FLOW)), lab.reserved(), lab.reserved("east")) == (
            active,
            reserved,
            reserved,
        )


def test_deleting_it_leaves_nothing_on_its_worker(lab, east):
    lab.manager.delete(FLOW, KEY)
    lab.settle()
    assert (east.list(FLOW), east.list(WORKLOAD), lab.manager.list(WORKLOAD)) == ([], [], [])


def test_one_that_its_own_controller_would_run_is_not_sent(lab):
    submit_flow(lab)
    workload = lab.manager.get(WORKLOAD, WORKLOAD_KEY)
    assert "managedBy" in conditions.state_of(workload, "QuotaReserved").message
    assert not lab["east"].list(FLOW) and not dig(workload, "status", "admission")


def test_a_child_that_was_queued_by_itself_leaves_that_to_a_parent_that_joins(monkeypatch):
    """As a TrainJob's JobSet does, if the TrainJob is from before its kind was enabled."""
    monkeypatch.setattr(Described, "spares_running_jobs", True)
    flow = {"apiVersion": FLOW.api_version, "kind": FLOW.kind, "plural": FLOW.plural}
    flow |= {"podSets": [{"at": "spec", "name": "main"}], "active": [{"field": "status.active"}]}
    config = {"integrations": {"frameworks": ["batch/job"]}, "fleetqueue": {"jobKinds": [flow]}}
    with Lab({"east": 4}, config=config) as lab:
        east, labels = lab["east"], {names.QUEUE_LABEL: "team"}
        child = manifests.job("child", gpus=8, labels=labels | {SUBMISSION: "child"})
        spec = {"template": child["spec"]["template"]}
        east.create(FLOW.new(KEY, metadata={"labels": labels}, spec=spec))
        child = east.server.decoded(JOB, owned_by(east.get(FLOW, KEY), child))
        east.create(lab.time.run(east.review("default-job", child)))

        def queued():
            lab.settle()
            waiting = (w for w in east.list(WORKLOAD) if not conditions.is_true(w, "Finished"))
            return [controller_of(workload)["kind"] for workload in waiting]

        assert queued() == ["Job"]
        east.kill_operator()
        merge(east, FLOW, KEY, suspend=True)
        east.start_operator()
        lab.advance(30)
        assert queued() == ["Flow"]
