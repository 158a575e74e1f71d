"""Quota for partitioned GPUs, and templates' selectors. The devices exist only as objects."""

from contextlib import contextmanager
from pathlib import Path

import yaml

from fleetqueue.api.objects import clone
from fleetqueue.api.resources import DEVICE_CLASS, RESOURCE_FLAVOR, RESOURCE_SLICE
from tests.scenarios.autoscaler import Autoscaler
from tests.scenarios.lab import OneCluster, template
from tests.scenarios.test_dra import CLASS, MAPPED, claim_template, claiming, replace_template
from tests.scenarios.test_examples import apply
from tests.simulation.manifests import FLAVOR, local_queue

BY_MEMORY = yaml.safe_load((Path(__file__).parents[2] / "examples/dra/mig-config.yaml").read_text())
MIG, OWN = "mig.nvidia.com", f"device.attributes['{CLASS}']"
A100 = {"whole": "40Gi", "1g": "4864Mi", "3g": "20Gi"}


def cel(expression):
    return [{"cel": {"expression": expression}}]


def gpu(node, profiles=A100, slices=1):
    """One GPU, with two placements of each partition."""
    listed = [
        {
            "name": f"{profile}-{number}",
            "attributes": {"profile": {"string": profile}},
            "consumesCounters": [
                {"counterSet": "gpu", "counters": {"memory": {"value": size}, "sm": {"value": "7"}}}
            ],
        }
        for profile, size in profiles.items()
        for number in range(1 if profile == "whole" else 2)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": slices}
    spec = {"driver": CLASS, "nodeName": node, "pool": pool, "devices": listed}
    return RESOURCE_SLICE.new(node, spec=spec)


def partitions(profile, count=1, key="ml/gpus"):
    selectors = cel(f"{OWN}.profile == '{profile}'")
    return claim_template(count, key, deviceClassName=MIG, selectors=selectors)


@contextmanager
def cluster(config=BY_MEMORY, quota=None):
    quota = quota or {"gpu.memory": "80Gi"}
    resources = [{"name": name, "nominalQuota": amount} for name, amount in quota.items()]
    flavors = [{"name": FLAVOR, "resources": resources}]
    with OneCluster(config=config) as one:
        one.queue(resourceGroups=[{"coveredResources": list(quota), "flavors": flavors}])
        for name, test in ((CLASS, "=="), (MIG, "!=")):
            spec = {"selectors": cel(f"{OWN}.profile {test} 'whole'"), "extendedResourceName": name}
            one.east.create(DEVICE_CLASS.new(name, spec=spec))
        yield one


def test_partitions_and_whole_gpus_share_a_quota_of_memory():
    with cluster() as one:
        one.east.create(gpu("a"), partitions("1g", 2), claim_template(1, "ml/whole"))
        one.east.create(claim_template(1, "ml/any", deviceClassName=MIG))
        charged = {
            name: one.add(name, template=claiming(name)).assignment["resourceUsage"]["gpu.memory"]
            for name in ("gpus", "whole", "any")
        }
        assert charged == {"gpus": "9728Mi", "whole": "40Gi", "any": "20Gi"}
        assert "insufficient unused quota" in one.add("more", template=claiming("any")).why
        assert "not charged by the device" in one.add("plain", template=template({MIG: "1"})).why


def test_the_examples_job_is_charged_for_one_partition():
    with cluster() as one:
        one.east.create(gpu("a", {"1g.10gb": "9856Mi", "3g.40gb": "40Gi"}))
        job = apply(one, "east", "dra/mig")
        assert (job.runs_on, job.assignment["resourceUsage"]) == (
            ["east"],
            {"gpu.memory": "9856Mi"},
        )


def test_a_selector_that_is_too_costly_to_evaluate_is_charged_for_the_largest_device():
    loops = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9].all(n, " * 4
    selectors = cel(f"{OWN}.profile == '1g' && {loops}true))))")
    with cluster() as one:
        one.east.create(gpu("a"), claim_template(1, deviceClassName=MIG, selectors=selectors))
        charged = one.add("train", template=claiming()).assignment["resourceUsage"]
        assert charged == {"gpu.memory": "20Gi"}


def test_a_job_waits_until_a_whole_pool_has_its_devices():
    with cluster() as one:
        one.east.create(gpu("a", slices=2), partitions("3g"))
        job = one.add("train", template=claiming())
        assert job.state("QuotaReserved").reason == "Inadmissible"
        assert "has 0 matching device(s)" in job.why
        one.east.create(gpu("b"))
        one.settle()
        assert job.assignment["resourceUsage"] == {"gpu.memory": "20Gi"}


def test_a_running_job_is_stopped_for_a_larger_template_but_not_for_a_larger_gpu():
    with cluster() as one:
        one.east.create(gpu("a"), partitions("1g"))
        job = one.add("train", template=claiming())
        one.east.create(gpu("b", {"1g": "10Gi"}))
        one.advance(10)
        assert (job.evictions, job.assignment["resourceUsage"]) == (0, {"gpu.memory": "4864Mi"})
        replace_template(one.east, partitions("3g"))
        one.advance(10)
        assert (job.evictions, job.assignment["resourceUsage"]) == (1, {"gpu.memory": "20Gi"})


def test_a_class_is_charged_for_each_counter_that_has_a_mapping():
    config = clone(BY_MEMORY)
    mappings = config["resources"]["deviceClassMappings"]
    mappings.append(clone(mappings[0]) | {"name": "gpu.compute"})
    mappings[1]["sources"][0]["counter"]["name"] = "sm"
    with cluster(config, {"gpu.memory": "80Gi", "gpu.compute": "99"}) as one:
        one.east.create(gpu("a"), partitions("3g", 2))
        charged = one.add("train", template=claiming()).assignment["resourceUsage"]
        assert charged == {"gpu.memory": "40Gi", "gpu.compute": "14"}


def test_a_job_whose_selectors_match_no_device_waits_unless_an_autoscaler_may_add_one():
    with OneCluster(config=MAPPED) as one:
        one.queue()
        one.east.create(gpu("a"), claim_template(selectors=cel(f"{OWN}.profile == '7g'")))
        job = one.add("train", template=claiming())
        assert "has 0 matching device(s)" in job.why
        autoscaled = {"annotations": {"fleetqueue.io/nodes": "Autoscaled"}}
        one.east.edit(RESOURCE_FLAVOR, FLAVOR, lambda flavor: flavor["metadata"].update(autoscaled))
        one.settle()
        assert job.holds("Admitted")


def test_nodes_are_requested_for_a_job_whose_selectors_match_no_device_yet():
    one = OneCluster(config=MAPPED)
    east = Autoscaler(one, "east")
    with one:
        one.east.create(local_queue("q", "gpus"), gpu("a"))
        one.east.create(claim_template(selectors=cel(f"{OWN}.profile == '7g'")))
        job = one.add("train", template=claiming())
        assert job.holds("QuotaReserved"), job.why
        assert east.request["spec"]["podSets"][0]["count"] == 1
