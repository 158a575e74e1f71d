"""Quota for the devices that pods claim. No device is allocated here; only the books are kept."""

from collections import Counter

import pytest

from fleetqueue.api import names
from fleetqueue.api.config import Configuration
from fleetqueue.api.objects import dig
from fleetqueue.api.resources import (
    DEVICE_CLASS,
    RESOURCE_CLAIM_TEMPLATE,
    RESOURCE_FLAVOR,
    WORKLOAD,
)
from fleetqueue.multikueue import claim_templates
from fleetqueue.workload import claims
from fleetqueue.workload.model import WorkloadCopy
from tests.scenarios.lab import OUTSIDE, PREEMPTS, Lab, OneCluster, checks, preferring, template
from tests.simulation import manifests
from tests.simulation.fleet import CONFIG
from tests.simulation.manifests import GPU
from tests.table import table

CLASS, KEY = "gpu.nvidia.com", "ml/gpus"
ORIGIN = {names.ORIGIN_LABEL: "hub"}
MAPPED = {"resources": {"deviceClassMappings": [{"name": GPU, "deviceClassNames": [CLASS]}]}}
WITH_NICS = [
    *MAPPED["resources"]["deviceClassMappings"],
    {"name": "example.com/nic", "deviceClassNames": ["nic"]},
]


def claim_template(count=2, key=KEY, request=None, **exactly):
    request = request or {"exactly": {"deviceClassName": CLASS, "count": count} | exactly}
    spec = {"spec": {"devices": {"requests": [{"name": "gpu", **request}]}}}
    return RESOURCE_CLAIM_TEMPLATE.new(key, spec=spec)


def claiming(*templates, limits=None):
    listed = [
        {"name": f"c{number}", "resourceClaimTemplateName": name}
        for number, name in enumerate(templates or ["gpus"])
    ]
    return template(limits or {}, resourceClaims=listed)


def restart(fleet, cluster, config):
    fleet[cluster].kill_operator()
    fleet[cluster].configuration = Configuration.model_validate(CONFIG | config)
    fleet[cluster].start_operator()
    fleet.settle()


def replace_template(cluster, made):
    cluster.delete(RESOURCE_CLAIM_TEMPLATE, KEY)
    cluster.create(made)


def devices_on(worker):
    found = worker.get(RESOURCE_CLAIM_TEMPLATE, KEY)
    return found and dig(found, "spec", "spec", "devices", "requests")[0]["exactly"]["count"]


@pytest.fixture
def one():
    with OneCluster(config=MAPPED) as fleet:
        fleet.queue(8, **PREEMPTS)
        yield fleet


@pytest.fixture
def fleet():
    with Lab({"east": 8, "west": 8}, 12, config=MAPPED, on_workers=PREEMPTS) as lab:
        lab.manager.create(claim_template())
        yield lab


def test_each_pod_is_charged_for_each_claim_beside_its_requests(one):
    one.east.create(claim_template(), claim_template(1, "ml/single"))
    first = one.add("first", pods=2, template=claiming("gpus", "single", limits={GPU: "1"}))
    assert first.assignment["resourceUsage"] == {GPU: "8"}
    second = one.add("second", template=claiming())
    assert "insufficient unused quota" in second.why
    first.complete()
    assert second.runs_on == ["east"]


def test_a_job_preempts_for_its_devices(one):
    one.east.create(claim_template(8))
    low = one.add("low", template=claiming())
    high = one.add("high", priority="high", template=claiming())
    assert (low.runs_on, high.runs_on) == ([], ["east"])


@table(
    "made, want",
    {
        "a missing template": (claim_template(key="default/gpus"), "which does not exist"),
        "an unmapped class": (claim_template(deviceClassName="nic"), '"nic" has no quota'),
        "all devices": (claim_template(allocationMode="All"), "has allocationMode All"),
        "admin access": (claim_template(adminAccess=True), "has adminAccess"),
        "no device": (RESOURCE_CLAIM_TEMPLATE.new(KEY, spec={"spec": {}}), "but claims no device"),
        "alternatives": (claim_template(request={"firstAvailable": [{}]}), "has firstAvailable"),
    },
)
def test_a_job_waits_says_why_and_runs_once_its_template_is_mended(one, made, want):
    one.east.create(made)
    job = one.add("train", template=claiming())
    assert job.state("QuotaReserved").reason == "Inadmissible"
    assert job.why.startswith('Pod set "main" uses ResourceClaimTemplate "gpus"')
    assert want in job.why
    if one.east.get(RESOURCE_CLAIM_TEMPLATE, KEY):
        one.east.delete(RESOURCE_CLAIM_TEMPLATE, KEY)
    one.east.create(claim_template())
    one.settle()
    assert job.assignment["resourceUsage"] == {GPU: "2"}


def test_a_job_that_names_a_resource_claim_waits(one):
    listed = [{"name": "gpu", "resourceClaimName": "mine"}]
    job = one.add("train", template=template(resourceClaims=listed))
    assert 'names ResourceClaim "mine"' in job.why and not job.runs_on


def test_a_class_with_quota_in_other_units_is_not_charged_by_count():
    mapping = {
        "name": GPU,
        "deviceClassNames": [CLASS],
        "sources": [{"capacity": {"name": "memory"}}],
    }
    with OneCluster(config={"resources": {"deviceClassMappings": [mapping]}}) as one:
        one.queue()
        one.east.create(claim_template())
        assert "no support for DRA quota by capacity" in one.add("train", template=claiming()).why
        ignored = one.east.configuration.unsupported()
        assert list(ignored) == ["resources.deviceClassMappings[0].sources[0].capacity"]


def test_an_extended_resource_shares_the_quota_of_the_newest_class_that_serves_it(one):
    for name in ("a-older", CLASS):
        one.east.create(DEVICE_CLASS.new(name, spec={"extendedResourceName": "example.com/gpu"}))
        one.advance(2)
    job = one.add("train", template=template({"example.com/gpu": "3"}))
    assert job.assignment["resourceUsage"] == {GPU: "3"}


def test_a_prebuilt_workload_without_the_claims_does_not_start_the_job(one):
    one.east.create(claim_template())
    spec = {"queueName": "q", "podSets": [{"name": "main", "template": template({})}]}
    one.east.create(WORKLOAD.new("ml/cheap", spec=spec))
    one.settle()
    job = one.add("train", labels={names.PREBUILT_WORKLOAD: "cheap"}, template=claiming())
    assert not job.runs_on
    [*_, last] = one.east.get(WORKLOAD, "ml/cheap")["status"]["conditions"]
    assert (last["type"], last["reason"]) == ("Finished", "OutOfSync")


def test_running_jobs_outlast_their_template_and_the_mapping(fleet):
    running = fleet.run("running", "east", template=claiming())
    [pod] = fleet["east"].pods()
    fleet.manager.delete(RESOURCE_CLAIM_TEMPLATE, KEY)
    for cluster in fleet.clusters:
        restart(fleet, cluster, {})
    later = fleet.add("later", template=claiming())
    fleet.advance(600)
    assert "no DeviceClass has quota; set resources.deviceClassMappings" in later.why
    assert fleet["east"].pods() == [pod] and fleet.reserved() == 2
    running.complete()


def test_a_template_follows_its_jobs_and_goes_with_the_last(fleet):
    first, second = (fleet.run(name, "west", pods=2, template=claiming()) for name in "ab")
    assert (fleet.reserved(), fleet.reserved("west")) == (8, 8)
    assert (devices_on(fleet["east"]), devices_on(fleet["west"])) == (None, 2)
    assert fleet.add("c", template=claiming(), annotations=preferring("west")).runs_on == ["east"]
    first.complete()
    assert devices_on(fleet["west"]) == 2
    second.complete()
    assert devices_on(fleet["west"]) is None


def test_all_at_once_leaves_a_template_only_on_the_winner():
    config = MAPPED | {"multiKueue": {"dispatcherName": names.ALL_AT_ONCE}}
    with Lab({"east": 8, "west": 8}, config=config) as fleet:
        fleet.manager.create(claim_template())
        job = fleet.add("train", template=claiming())
        assert len(job.runs_on) == 1
        assert [worker.name for worker in fleet.workers if devices_on(worker)] == job.runs_on


def test_a_workers_own_template_of_the_same_size_is_used_and_kept(fleet):
    fleet["east"].create(claim_template(selectors=[{"cel": {"expression": "true"}}]))
    before = fleet["east"].get(RESOURCE_CLAIM_TEMPLATE, KEY)
    fleet.run("train", "east", template=claiming()).complete()
    assert fleet["east"].get(RESOURCE_CLAIM_TEMPLATE, KEY) == before


def test_a_larger_template_keeps_the_job_off_that_worker_and_costs_nobody_there(fleet):
    fleet["east"].create(claim_template(8))
    low = fleet.run("low", "east", gpus=8)
    pinned = manifests.pinned_to("east")
    job = fleet.add("train", priority="high", annotations=pinned, template=claiming())
    fleet.advance(120)
    assert "has 8 device(s), and the manager's 2" in job.why
    assert (job.places, low.evictions, fleet.reserved()) == ([], 0, 8)
    fleet["east"].delete(RESOURCE_CLAIM_TEMPLATE, KEY)
    fleet.wait_until(lambda: job.runs_on, within=600, step=5)


def test_a_new_version_of_a_template_waits_for_the_jobs_that_use_the_old(fleet):
    old = fleet.run("old", "east", template=claiming())
    fleet.manager.delete(RESOURCE_CLAIM_TEMPLATE, KEY)
    fleet.manager.create(claim_template(4))
    new = fleet.add("new", annotations=manifests.pinned_to("east"), template=claiming())
    assert "is another version" in new.why
    old.complete()
    fleet.wait_until(lambda: new.runs_on, within=600, step=5)
    assert devices_on(fleet["east"]) == 4


def test_a_worker_that_forbids_templates_runs_the_job_with_its_own(fleet):
    fleet.link("east").forbidden.add(RESOURCE_CLAIM_TEMPLATE)
    job = fleet.add("train", annotations=manifests.pinned_to("east"), template=claiming())
    fleet.advance(60)
    assert '"gpus", which does not exist' in job.why
    fleet["east"].create(claim_template())
    fleet.wait_until(lambda: job.runs_on, within=700, step=5)


def test_a_job_leaves_a_worker_that_has_no_mapping(fleet):
    restart(fleet, "east", {})
    job = fleet.add("train", annotations=preferring("east"), template=claiming())
    fleet.wait_until(lambda: job.runs_on == ["west"], within=60, step=1)
    fleet.settle()
    assert devices_on(fleet["east"]) is None


def test_on_a_pool_declared_fixed_a_job_whose_devices_are_not_found_is_moved(fleet):
    fleet["east"].add_nodes("gpu-1", gpus=0)
    fleet["east"].annotate(RESOURCE_FLAVOR, "a100", names.NODES_ANNOTATION, "Fixed")
    fleet["east"].scheduler.objects_to = lambda pod: "cannot allocate all claims"
    job = fleet.run("train", "east", template=claiming())
    fleet.wait_until(lambda: job.runs_on == ["west"], within=90, step=2)


@table(
    "made, want",
    {
        "more devices": (claim_template(8), {GPU: "8"}),
        "an unmapped class": (claim_template(deviceClassName="nic"), None),
        "all devices": (claim_template(allocationMode="All"), None),
    },
)
def test_a_job_whose_template_comes_to_cost_more_is_queued_again(one, made, want):
    one.east.create(claim_template())
    job = one.add("train", template=claiming())
    one.advance(5)
    replace_template(one.east, made)
    one.advance(60)
    assert job.evictions == 1
    assert (job.assignment["resourceUsage"] if job.runs_on else None) == want


def test_a_template_that_grows_in_the_second_of_the_admission_is_noticed(one):
    one.east.create(claim_template())
    job = one.send("train", on="east", queue="q", template=claiming())
    one.wait_until(lambda: job.runs_on, within=1, step=0.01)
    replace_template(one.east, claim_template(9))
    one.advance(60)
    assert not job.runs_on


@table("count", {"the same": 2, "a smaller one": 1})
def test_a_job_runs_on_if_its_new_template_costs_no_more(one, count):
    one.east.create(claim_template())
    job = one.add("train", pods=2, template=claiming(limits={GPU: "1"}))
    one.advance(5)
    replace_template(one.east, claim_template(count))
    one.advance(60)
    assert (job.runs_on, job.evictions) == (["east"], 0)


@table(
    "mappings",
    {
        "its class gets a resource of its own": {GPU: ["other"], "example.com/h100": [CLASS]},
        "its class is no longer mapped": {GPU: ["other"]},
    },
)
def test_a_job_runs_on_when_the_mappings_change(one, mappings):
    one.east.create(claim_template())
    job = one.add("train", template=claiming())
    listed = [{"name": name, "deviceClassNames": classes} for name, classes in mappings.items()]
    restart(one, "east", {"resources": {"deviceClassMappings": listed}})
    one.advance(60)
    assert (job.runs_on, job.evictions) == (["east"], 0)


def test_a_job_is_stopped_if_its_template_comes_to_name_another_resource():
    with OneCluster(config={"resources": {"deviceClassMappings": WITH_NICS}}) as one:
        one.queue()
        one.east.create(claim_template())
        job = one.add("train", template=claiming())
        replace_template(one.east, claim_template(deviceClassName="nic"))
        one.advance(10)
        assert "example.com/nic unavailable" in job.why and not job.runs_on


def test_devices_that_its_queue_ignores_do_not_stop_a_job():
    rules = {"deviceClassMappings": WITH_NICS, "quotaCheckStrategy": "IgnoreUndeclared"}
    with OneCluster(config={"resources": rules}) as one:
        one.queue()
        one.east.create(claim_template(), claim_template(key="ml/nic", deviceClassName="nic"))
        job = one.add("train", template=claiming("gpus", "nic"))
        assert (job.runs_on, job.evictions) == (["east"], 0)


def test_a_job_is_stopped_if_the_workers_own_template_grows(fleet):
    fleet["east"].create(claim_template())
    job = fleet.run("train", "east", template=claiming())
    replace_template(fleet["east"], claim_template(8))
    fleet.wait_until(lambda: job.runs_on == ["west"], within=60, step=1)


@table("deleted", {"is replaced": False, "is deleted, and the worker has a larger one": True})
def test_a_job_is_charged_again_if_its_template_changes_before_it_is_sent(deleted):
    with Lab({"east": 8}, config=MAPPED, on_manager=checks(manifests.CHECK, OUTSIDE)) as fleet:
        fleet.manager.create(claim_template())
        job = fleet.add("train", template=claiming())
        assert fleet.reserved() == 2
        fleet.manager.delete(RESOURCE_CLAIM_TEMPLATE, KEY)
        fleet["east" if deleted else "hub"].create(claim_template(8))
        fleet.advance(10)
        assert fleet.reserved() == (0 if deleted else 8) and job.evictions


def test_a_template_that_was_sent_for_a_job_stays_good_for_it():
    copy = WorkloadCopy(WORKLOAD.new("ml/train", metadata={"uid": "1", "labels": ORIGIN}))
    sent = claim_templates.delivery(claim_template(), None, copy).obj
    assert claim_templates.conflict(claim_template(4), sent, copy) is None
    assert "another version" in claim_templates.conflict(claim_template(4), sent)


def test_cores_that_are_claimed_cost_whole_cores():
    config = {"resources": {"deviceClassMappings": [{"name": "cpu", "deviceClassNames": [CLASS]}]}}
    with OneCluster(config=config) as one:
        flavor = {"name": "a100", "resources": [{"name": "cpu", "nominalQuota": 8}]}
        one.queue(resourceGroups=[{"coveredResources": ["cpu"], "flavors": [flavor]}])
        one.east.create(claim_template())
        assert one.add("train", template=claiming()).assignment["resourceUsage"] == {"cpu": "2"}


def test_a_class_cannot_be_mapped_twice():
    mappings = [{"name": name, "deviceClassNames": [CLASS]} for name in ("a", "b")]
    with pytest.raises(ValueError, match=r"deviceClassMappings\[1\].deviceClassNames"):
        Configuration.model_validate({"resources": {"deviceClassMappings": mappings}})


def test_a_job_that_was_admitted_without_a_charge_for_its_claims_runs_on(one, monkeypatch):
    one.east.create(claim_template())
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(claims, "charge", lambda *_: Counter())
        job = one.add("train", template=claiming(limits={GPU: "1"}))
    [pod] = one.east.pods()
    for config in ({}, MAPPED):
        restart(one, "east", config)
        one.advance(60)
        assert one.east.pods() == [pod] and job.assignment["resourceUsage"] == {GPU: "1"}
    replace_template(one.east, claim_template())
    one.advance(60)
    assert one.east.pods() == [pod]
    job.set_active(False)
    job.set_active(True)
    assert job.assignment["resourceUsage"] == {GPU: "3"}
