"""Claimed devices on nodes. The test publishes the slices, and allocates any claim itself."""

from contextlib import contextmanager

import pytest

from fleetqueue.api.config.queueing import Resources
from fleetqueue.api.resources import DEVICE_CLASS, POD, RESOURCE_CLAIM, RESOURCE_SLICE
from fleetqueue.nodes import devices
from fleetqueue.workload.claims import DeviceClass
from tests.scenarios.lab import PREEMPTS, Lab, template
from tests.scenarios.test_dra import CLASS, MAPPED, claim_template, claiming
from tests.scenarios.test_gpu_usage import counts, idle, usage
from tests.table import table

WHOLE = f"device.driver == '{CLASS}' && device.attributes['{CLASS}'].type == 'gpu'"
RESOURCE = devices.PREFIX + CLASS


def a_slice(node, count=4, *, generation=1, kind="gpu", **fields):
    listed = [
        {"name": f"gpu-{n}", "attributes": {"type": {"string": kind}}, **fields}
        for n in range(count)
    ]
    pool = {"name": node or "shared", "generation": generation}
    spec = {"driver": CLASS, "nodeName": node, "pool": pool, "devices": listed}
    return RESOURCE_SLICE.new(f"{node}-{generation}", spec=spec)


@contextmanager
def two_nodes():
    """Each has four devices, and the templates are named for how many they claim."""
    with Lab({"east": 8}, config=MAPPED, on_workers=PREEMPTS, on_manager=PREEMPTS) as lab:
        east = lab["east"]
        east.add_nodes("a", "b", gpus=0)
        selectors = [{"cel": {"expression": WHOLE}}]
        east.create(DEVICE_CLASS.new(CLASS, spec={"selectors": selectors}), *map(a_slice, "ab"))
        for cluster in lab.clusters.values():
            cluster.create(*(claim_template(n, f"ml/x{n}") for n in (2, 3, 5)))
        lab.settle()
        yield lab


@pytest.mark.parametrize("on", ["east", "hub"])
def test_a_job_is_admitted_only_when_one_node_has_its_devices_free(on):
    with two_nodes() as lab:
        huge = lab.add("huge", on=on, template=claiming("x5"))
        assert f"with 5 {RESOURCE} for one pod (the most is 4)" in huge.why
        huge.delete()
        first = lab.add("first", on=on, pods=2, template=claiming("x3"))
        split = lab.add("split", on=on, template=claiming("x2"))
        assert "has no nodes free" in split.why
        assert not split.holds("QuotaReserved")
        urgent = lab.add("urgent", on=on, priority="high", template=claiming("x2"))
        assert (urgent.runs_on, first.evictions) == (["east"], 1)


def test_the_gpu_view_has_the_devices_and_who_holds_them():
    with two_nodes() as lab:
        east = lab["east"]
        east.create(POD.new("ml/outside", spec=template({})["spec"] | {"nodeName": "a"}))
        results = [{"driver": CLASS, "pool": "a", "device": f"gpu-{n}"} for n in range(3)]
        status = {"allocation": {"devices": {"results": results}}}
        status["reservedFor"] = [{"resource": "pods", "name": "outside"}]
        east.create(RESOURCE_CLAIM.new("ml/outside", status=status))
        lab.settle()
        lab.add("plugin", on="east", gpus=9)
        for seen in (usage(lab, "east"), usage(lab, "this-cluster", on="east")):
            assert list(map(counts, seen["nodes"])) == [[4, 0, 0, 3, 1], [4, 0, 0, 0, 4]]
        assert idle(lab, "east") == {"a100": {"NothingWaits": 5}}
        assert not lab.add("waits", pods=2, template=claiming("x3")).holds("QuotaReserved")
        assert idle(lab, "east") == {"a100": {"TooFew": 5}}
        assert lab.manager.metric("fleetqueue_worker_free_gpus") == 5

        lab.link("east").forbidden = {RESOURCE_CLAIM}
        lab.advance(10)  # the last reading is shared for a while
        assert usage(lab, "east")["nodes"] == []


@table(
    "expression, slices, want",
    {
        "whole devices": (WHOLE, [a_slice("a")], 4),
        "by the driver alone": (f'device.driver=="{CLASS}"', [a_slice("a", kind="mig")], 4),
        "not those of another type": (WHOLE, [a_slice("a", kind="mig")], 0),
        "only a pool's newest": (WHOLE, [a_slice("a"), a_slice("a", 3, generation=2)], 3),
        "other CEL is not guessed at": (f"{WHOLE} || true", [a_slice("a")], 0),
        "shared ones are not counted": (WHOLE, [a_slice("a", allowMultipleAllocations=True)], None),
        "nor partitions": (WHOLE, [a_slice("a", consumesCounters=[{}])], None),
        "nor those of no one node": (WHOLE, [a_slice(None)], None),
    },
)
def test_which_devices_are_counted(expression, slices, want):
    rules = Resources.model_validate(MAPPED["resources"])
    wanted = devices.selectors([DeviceClass(CLASS, "", 0, (expression,))], rules)
    found = devices.on_node(list(map(devices.Slice.of, slices)), wanted)
    assert (None if found.uncertain else len(found.resources)) == want
