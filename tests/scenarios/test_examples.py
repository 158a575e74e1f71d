"""The examples of single features do what their comments say."""

import pytest
import yaml

from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of, key_of, labels_of, with_metadata
from fleetqueue.api.resources import CLUSTER_QUEUE, PROVISIONING_REQUEST, WORKLOAD
from fleetqueue.queues.objects import Queue
from tests.apiserver.kinds import FLOW, JOB
from tests.integrations.samples import EXAMPLES, example
from tests.scenarios.autoscaler import Autoscaler
from tests.scenarios.lab import Lab, Submitted, active
from tests.simulation import manifests
from tests.simulation.objects import uid_of
from tests.simulation.rules import SUBMISSION


def in_lab(obj):
    """The simulation's rules follow jobs by a label, in one namespace."""
    labels = labels_of(obj) | {SUBMISSION: obj["metadata"]["name"]}
    is_namespaced = "namespace" in obj["metadata"]
    return with_metadata(obj, namespace="ml", labels=labels) if is_namespaced else obj


def apply(lab, on, name):
    """Returns its job, if it has one."""
    job = None
    for obj in map(in_lab, example(name)):
        if JOB.describes(obj):
            lab.settle()
            admitted = lab.time.run(lab[on].routes.admit(JOB, lab[on].server.decoded(JOB, obj)))
            job = Submitted(lab, lab[on], lab[on].server.create(JOB, admitted))
        else:
            lab[on].create(obj)
    lab.settle()
    return job


@pytest.fixture
def lab():
    config = yaml.safe_load((EXAMPLES / "kinds/external/values.yaml").read_text())["config"]
    config["integrations"]["frameworks"] = ["batch/job"]
    config["admissionFairSharing"] = {"usageHalfLifeTime": "168h"}
    with Lab({"east": 4}, {"training": 4}, config=config) as lab:
        yield lab


def test_the_job_with_a_minimum_run_time_runs(lab):
    job = apply(lab, "east", "min-run-time")
    assert job.runs_on == ["east"]
    assert Queue.of(lab["east"].get(CLUSTER_QUEUE, "preemptible")).min_run_time == 1800


def test_the_gated_job_starts_when_its_gate_is_removed(lab):
    job = apply(lab, "hub", "admission-gate")
    assert job.state("QuotaReserved").reason == "AdmissionGated"
    lab.manager.edit(JOB, job.key, lambda j: annotations_of(j).pop(names.GATED_BY_ANNOTATION))
    lab.settle()
    assert job.runs_on == ["east"]


def test_the_job_on_new_nodes_starts_when_they_are_there(lab):
    east = Autoscaler(lab, "east")
    job = apply(lab, "east", "provisioning")
    [request] = lab["east"].list(PROVISIONING_REQUEST)
    assert (request["spec"]["parameters"], job.runs_on) == ({"ValidUntilSeconds": "3600"}, [])
    east.provide("n1", "n2", labels={"example.com/pool": "h100-on-demand"})
    assert {pod["spec"].get("nodeName") for pod in lab["east"].pods()} == {"n1", "n2"}


def test_the_group_that_has_used_less_goes_first(lab):
    apply(lab, "east", "shared-by-usage")
    assert active(lab["east"], CLUSTER_QUEUE, "lab").message == "Can admit new workloads"
    first, second = (lab.add(name, on="east", queue="students", gpus=8) for name in "ab")
    later = lab.add("c", on="east", queue="staff", gpus=8)
    first.complete()
    assert (second.runs_on, later.runs_on) == ([], ["east"])


def test_the_flow_goes_to_a_worker_once_its_controller_has_made_a_workload(lab):
    apply(lab, "hub", "kinds/external/flow")
    [flow] = lab.manager.list(FLOW)
    owner = {"apiVersion": FLOW.api_version, "kind": FLOW.kind, "name": "nightly"}
    metadata = {"ownerReferences": [owner | {"uid": uid_of(flow), "controller": True}]}
    pod_set = {"name": "main", "count": 1, "template": manifests.job("x")["spec"]["template"]}
    spec = {"queueName": labels_of(flow)[names.QUEUE_LABEL], "podSets": [pod_set]}
    lab.manager.create(WORKLOAD.new("ml/nightly", metadata=metadata, spec=spec))
    lab.settle()
    assert lab["east"].get(FLOW, key_of(flow))["spec"] == {"steps": 3}
