"""Provisioning requests. Kubernetes is simulated, and the test speaks for the autoscaler."""

from contextlib import contextmanager

import pytest

from fleetqueue.api import names
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.models.provisioning import ProvisioningRequestConfigSpec
from fleetqueue.api.objects import annotations_of, clone, controller_of, key_of
from fleetqueue.api.resources import (
    ADMISSION_CHECK,
    CLUSTER_QUEUE,
    NODE_SUMMARY,
    POD_TEMPLATE,
    PROVISIONING_REQUEST,
    PROVISIONING_REQUEST_CONFIG,
    WORKLOAD,
)
from fleetqueue.provisioning import pod_sets
from fleetqueue.provisioning.check import REQUEST_ANNOTATION, STUCK_SECONDS
from fleetqueue.scheduler.awaited_nodes import PROVISIONING_SECONDS
from fleetqueue.workload.model import Workload
from tests.scenarios.autoscaler import CHECK, CLASS, Autoscaler
from tests.scenarios.gpu_lab import GpuLab, groups, pod
from tests.scenarios.lab import active, merge, preferring
from tests.scenarios.racks import Racks, domains
from tests.simulation.manifests import GPU

pytestmark = pytest.mark.usefixtures("patient_watches")

TEAMS = {"vision": {"a100": 64}}


@contextmanager
def clouds(*bought, owned=(), lab_options=None, **config):
    """Workers with quota for 16 GPUs and no node, and others with one node."""
    nodes = {name: {"a100": 0} for name in bought} | {name: {"a100": 1} for name in owned}
    lab = GpuLab(nodes, TEAMS, **lab_options or {})
    for name in bought:
        merge(lab[name], CLUSTER_QUEUE, "gpus", resourceGroups=groups({"a100": 16}))
    autoscalers = [Autoscaler(lab, name, **config) for name in bought]
    with lab:
        yield lab, *autoscalers


def test_a_job_starts_on_the_nodes_that_were_requested_for_it():
    selector = [{"key": "batch", "valueFromProvisioningClassDetail": "Batch"}]
    config = {"parameters": {"a": "1", "b": "2"}, "podSetUpdates": {"nodeSelector": selector}}
    with clouds("east", **config) as (lab, east):
        job = lab.train("t", "vision", 8, pods=2, annotations={"provreq.kueue.x-k8s.io/b": "3"})
        name = f"{job.workload_name}-{CHECK}-1"
        assert east.request["spec"] == {
            "provisioningClassName": CLASS,
            "parameters": {"a": "1", "b": "3"},
            "podSets": [{"podTemplateRef": {"name": f"ppt-{name}-main"}, "count": 2}],
        }
        [template] = east.cluster.list(POD_TEMPLATE)
        pod = template["template"]["spec"]
        assert pod["nodeSelector"] == {"gpu": "a100"}
        assert pod["containers"][0]["resources"]["requests"] == {GPU: "8"}
        assert controller_of(template)["name"] == name

        east.say("Accepted")
        east.say("Provisioned", "Expected at noon", holds=False)
        assert "east: waits for nodes: Expected at noon" in lab.runs()["t"]["status"]["reason"]
        assert job.job("east") is None

        east.cluster.add_nodes("other", labels={"gpu": "a100"})
        east.provide("n1", "n2", labels={"gpu": "a100", "batch": "7"}, details={"Batch": "7"})
        assert lab.nodes_of(job) == ["n1", "n2"]
        assert {annotations_of(pod)[REQUEST_ANNOTATION] for pod in east.cluster.pods()} == {name}
        assert job.state("WaitingForNodes", "east") is None
        told = east.cluster.events(job.workload_name)
        assert {"ProvisioningRequestCreated", "AdmissionCheckUpdated"} <= set(told)

        east.say("BookingExpired")
        merge(east.cluster, PROVISIONING_REQUEST_CONFIG, CHECK, provisioningClassName="other")
        lab.settle()
        assert (job.evictions, len(east.requests)) == (0, 1)
        job.complete()
        assert (east.created, east.requests, east.cluster.list(POD_TEMPLATE)) == ([name], [], [])


@pytest.mark.parametrize("ending", ["Failed", "BookingExpired"])
def test_a_failed_request_is_tried_again_ever_later_up_to_the_limit(ending):
    retries = {"backoffLimitCount": 2, "backoffBaseSeconds": 20}
    with clouds("east", retryStrategy=retries, on_flavors=["a100"]) as (lab, east):
        job = lab.train("t", "vision", 8, on="east")
        for delay in (20, 40):
            east.say(ending, "Out of stock")
            assert (east.requests, lab.reserved("east")) == ([], 0)
            assert "Out of stock" in job.why
            assert delay - 6 < lab.wait_until(lambda: east.requests, delay, step=1)
        east.say(ending, "Out of stock")
        assert [name[-1] for name in east.created] == ["1", "2", "3"]
        assert job.state("Evicted").reason == "DeactivatedDueToAdmissionCheck"
        assert "Out of stock" in lab.runs("east")["t"]["status"]["reason"]


def test_failures_are_remembered_while_the_job_waits_for_quota():
    with clouds("east", retryStrategy={"backoffLimitCount": 1}, on_flavors=["a100"]) as (lab, east):
        job = lab.train("t", "vision", 8, pods=2, on="east")
        east.say("Failed")
        other = lab.train("other", "vision", 8, on="east")
        lab.advance(70)
        other.delete()
        lab.settle()
        east.say("Failed")
        assert job.workload()["spec"]["active"] is False


def test_a_job_whose_nodes_are_taken_back_is_stopped():
    with clouds("east") as (lab, east):
        job = lab.train("t", "vision", 8, on="east")
        east.provide("n1")
        east.say("CapacityRevoked", "Time is up")
        assert (job.runs_on, east.requests) == ([], [])
        assert "Time is up" in job.state("Evicted").message


def test_a_request_follows_its_configuration_until_it_is_provisioned():
    with clouds("east", parameters={"a": "1"}) as (lab, east):
        job = lab.train("t", "vision", 8, on="east")
        merge(east.cluster, PROVISIONING_REQUEST_CONFIG, CHECK, parameters={"a": "2"})
        lab.settle()
        assert east.request["spec"]["parameters"] == {"a": "2"}
        [template] = east.cluster.list(POD_TEMPLATE)
        assert controller_of(template)["uid"] == east.request["metadata"]["uid"]
        east.cluster.delete(PROVISIONING_REQUEST_CONFIG, CHECK)
        lab.settle()
        assert active(east.cluster, ADMISSION_CHECK, CHECK).reason == "BadParametersRef"
        assert (east.requests, job.check(CHECK)["message"]) == ([], "the check is not active")


@pytest.mark.parametrize("is_provisioned", [False, True])
def test_when_the_check_is_taken_from_the_queue_only_a_request_in_use_stays(is_provisioned):
    with clouds("east") as (lab, east):
        job = lab.train("t", "vision", 8, on="east")
        if is_provisioned:
            east.provide("n1")
        merge(east.cluster, CLUSTER_QUEUE, "gpus", admissionChecksStrategy=None)
        lab.settle()
        assert job.holds("Admitted") and len(east.requests) == is_provisioned


def test_a_request_goes_with_its_quota_though_nothing_was_evicted():
    with clouds("east") as (lab, east):
        job = lab.train("t", "vision", 8, on="east")
        east.cluster.kill_operator()
        merge(east.cluster, CLUSTER_QUEUE, "gpus", stopPolicy="Hold")
        job.edit_status(lambda status: status.pop("admission"))
        east.cluster.start_operator()
        lab.settle()
        assert len(east.created) == 1 and not east.requests


def test_a_job_without_a_managed_resource_needs_no_request():
    with clouds("east", managedResources=["example.com/tpu"]) as (lab, east):
        east.cluster.add_nodes("n1", labels={"gpu": "a100"})
        assert (lab.train("t", "vision", 8).runs_on, east.created) == (["east"], [])


def test_the_check_is_inactive_until_the_autoscaler_is_installed():
    with clouds("east", installed=False) as (lab, east):
        job = lab.train("t", "vision", 8)
        assert "ProvisioningRequest is not installed" in job.why
        assert not job.holds("QuotaReserved")
        east.install()
        lab.wait_until(lambda: east.requests, 40, step=1)
        east.provide("n1")
        assert job.runs_on == ["east"]


def test_a_request_that_is_refused_says_so_and_does_not_hold_quota_for_ever():
    with clouds("east", retryStrategy={"backoffLimitCount": 0}) as (lab, east):
        east.cluster.link_to("east").forbidden = {POD_TEMPLATE}
        job = lab.train("t", "vision", 8, on="east")
        assert "forbidden" in lab.runs("east")["t"]["status"]["reason"]
        assert "FailedCreate" in east.cluster.events(job.workload_name)
        lab.advance(STUCK_SECONDS + 5)
        assert (job.workload()["spec"]["active"], lab.reserved("east")) == (False, 0)


def test_a_request_that_kueue_made_is_kept():
    with clouds("east") as (lab, east):
        job = lab.train("t", "vision", 8, on="east")
        east.cluster.kill_operator()
        key = key_of(east.request)
        east.cluster.edit(PROVISIONING_REQUEST, key, lambda r: r["metadata"].pop("annotations"))
        east.cluster.start_operator()
        lab.settle()
        east.provide("n1")
        assert (job.runs_on, len(east.created)) == (["east"], 1)


def test_the_request_of_an_earlier_reservation_does_not_start_a_job():
    with clouds("east") as (lab, east):
        job = lab.train("t", "vision", 8, on="east")
        east.provide("n1")
        earlier = clone(east.request)
        job.set_active(False)
        east.cluster.kill_operator()
        del earlier["metadata"]["resourceVersion"]
        east.cluster.create(earlier)  # as if its deletion had been lost
        east.say("Provisioned")
        merge(east.cluster, WORKLOAD, job.workload_key, active=True)
        east.cluster.start_operator()
        lab.settle()
        assert (job.runs_on, east.request.get("status")) == ([], None)


def test_a_flavor_behind_the_check_is_not_fixed_even_if_its_nodes_hold_its_quota():
    with clouds("east") as (lab, east):
        east.cluster.add_nodes(
            "small-1", "small-2", "small-3", "small-4", gpus=4, labels={"gpu": "a100"}
        )
        lab.settle()
        lab.train("t", "vision", 8)
        assert len(east.requests) == 1


@pytest.mark.parametrize("has_summary", [True, False])
def test_a_worker_that_has_the_nodes_is_preferred_to_one_that_must_buy_them(has_summary):
    with clouds("east", owned=["west"]) as (lab, east):
        if not has_summary:  # as if it ran Kueue
            lab.link("east").forbidden = {NODE_SUMMARY}
            lab.manager.kill_operator()
            lab.manager.start_operator()
            lab.settle()
        job = lab.train("t", "vision", 8, annotations=preferring("east"))
        assert (job.runs_on, east.created) == (["west"], [])


def test_a_job_that_waits_for_nodes_takes_those_that_come_free_and_its_request_goes():
    with clouds("east", owned=["west"]) as (lab, east):
        first = lab.train("first", "vision", 8)
        job = lab.train("t", "vision", 8)
        lab.advance(30)
        assert job.places == ["east"]
        first.complete()
        assert (job.runs_on, len(east.created), east.requests) == (["west"], 1, [])
        assert east.cluster.list(POD_TEMPLATE) == []


def test_a_second_worker_is_asked_for_nodes_only_if_the_first_is_slow():
    with clouds("east", "west") as (lab, east, west):
        job = lab.train("t", "vision", 8, annotations=preferring("east"))
        lab.advance(60)
        lab.manager.kill_operator()
        lab.manager.start_operator()
        lab.advance(PROVISIONING_SECONDS - 70)
        assert (len(east.created), west.created) == (1, [])
        lab.advance(60)
        assert (len(east.created), len(west.created), job.places) == (1, 1, ["east", "west"])
        west.provide("n1")
        assert (job.runs_on, east.requests) == (["west"], [])


def test_a_failed_request_has_the_next_worker_asked_and_each_keeps_its_delay():
    with clouds("east", "west") as (lab, east, west):
        job = lab.train("t", "vision", 8, annotations=preferring("east"))
        lab.advance(10)
        east.say("Failed", "Out of stock")
        west.say("Failed", "Sold out")
        lab.advance(30)
        assert (east.requests, west.requests) == ([], [])
        assert "Out of stock" in job.why
        assert "Sold out" in job.why
        lab.advance(30)
        assert [name[-1] for name in east.created] == ["1", "2"]
        east.provide("n1")
        assert (job.runs_on, west.requests) == (["east"], [])


def test_a_copy_that_its_worker_rejects_is_explained_and_sent_again():
    with clouds("east", retryStrategy={"backoffLimitCount": 0}) as (lab, east):
        job = lab.train("t", "vision", 8)
        east.say("Failed", "Out of stock")
        said = (w["status"] for w in lab.manager.history(WORKLOAD) if "status" in w)
        assert any("Out of stock" in c["message"] for s in said for c in s["admissionChecks"])
        east.provide("n1")
        assert job.runs_on == ["east"]


def test_merged_pod_sets_are_requested_as_one_unless_their_nodes_differ():
    policy = {"podSetMergePolicy": "IdenticalWorkloadSchedulingRequirements"}
    config = ProvisioningRequestConfigSpec(provisioningClassName=CLASS, **policy)
    flavors = {name: ResourceFlavorSpec(nodeLabels={"gpu": name}) for name in ("a100", "h100")}
    given = {"leader": "a100", "workers": "a100", "fast": "h100"}
    asked = [{"name": name, "count": 2, "template": pod(8)} for name in given]
    asked[0]["template"]["metadata"] = {"labels": {"role": "leader"}}
    assigned = [{"name": name, "flavors": {GPU: flavor}} for name, flavor in given.items()]
    status = {"admission": {"clusterQueue": "q", "podSetAssignments": assigned}}
    workload = Workload(WORKLOAD.new("ml/w", spec={"podSets": asked}, status=status))
    found = [(p.names, p.count) for p in pod_sets.requested(workload, config, flavors)]
    assert found == [(["leader", "workers"], 4), (["fast"], 2)]


def test_when_all_are_asked_at_once_the_losers_requests_go():
    config = {"multiKueue": {"dispatcherName": names.ALL_AT_ONCE}}
    with clouds("east", "west", lab_options={"config": config}) as (lab, east, west):
        job = lab.train("t", "vision", 8)
        assert (len(east.requests), len(west.requests)) == (1, 1)
        west.provide("n1")
        assert (job.runs_on, east.requests) == (["west"], [])


@contextmanager
def empty_racks(**config):
    lab = Racks({"east": {}})
    lab.set_gpus("east", 32)
    east = Autoscaler(lab, "east", **config)
    with lab:
        yield lab, east


@pytest.mark.parametrize("on", ["east", "hub"])
def test_domains_are_chosen_once_the_new_nodes_are_there(on):
    selector = [{"key": "batch", "valueFromProvisioningClassDetail": "Batch"}]
    with empty_racks(podSetUpdates={"nodeSelector": selector}) as (lab, east):
        job = lab.train("t", 2, on=on)
        east.cluster.add_nodes("a1", "a2", labels={"gpu": "a", "rack": "a"})
        east.say("Provisioned", details={"Batch": "7"})
        assert not job.holds("Admitted", "east")
        assert "has no nodes free" in lab.runs(on)["t"]["status"]["reason"]
        east.cluster.add_nodes("b1", "b2", labels={"gpu": "a", "rack": "b", "batch": "7"})
        lab.settle()
        assert domains(job, "east") == [("b1", 1), ("b2", 1)]
        assert lab.nodes_of(job) == ["b1", "b2"]
        assert job.assignment["delayedTopologyRequest"] == "Ready"


def test_nodes_that_do_not_suit_the_topology_count_as_a_failure():
    with empty_racks() as (lab, east):
        job = lab.train("t", 2)
        east.cluster.add_nodes("a1", labels={"gpu": "a", "rack": "a"})
        east.provide("b1", labels={"gpu": "a", "rack": "b"})
        lab.advance(STUCK_SECONDS)
        assert (lab.reserved("east"), job.check(CHECK)["retryCount"]) == (0, 1)
        # After 0, 2, 6, 14, … and 510 s.
        assert east.cluster.events(job.workload_name).count("SecondPassFailed") == 9
