"""Conversion between API versions. Objects are drawn from the very schemas that are served."""

import random

import pytest

from fleetqueue.admin.takeover.stored import pruned
from fleetqueue.api import crds
from fleetqueue.api.objects import clone, dig
from fleetqueue.api.resources import CLUSTER_QUEUE, MULTIKUEUE_CLUSTER, WORKLOAD
from fleetqueue.api.versions import conversion, spelling
from tests.table import table

NEWEST, OLD = WORKLOAD.api_version, "kueue.x-k8s.io/v1beta1"
SCHEMAS = {
    (crd["spec"]["names"]["kind"], f"{WORKLOAD.group}/{v['name']}"): v["schema"]["openAPIV3Schema"]
    for crd in crds.definitions()
    for v in crd["spec"]["versions"]
    if crd["spec"]["group"] == WORKLOAD.group
}
ROUTES = [
    (kind, start, other)
    for kind, start in SCHEMAS
    for same, other in SCHEMAS
    if same == kind and other != start
]
SEEDS = range(60)


def draw(schema, rng):
    if "enum" in schema:
        return rng.choice(schema["enum"])
    if "properties" in schema:
        return {
            name: draw(field, rng)
            for name, field in schema["properties"].items()
            if name in schema.get("required", ()) or rng.random() < 0.7
        }
    match schema.get("type"):
        case "array":
            return [draw(schema["items"], rng) for _ in range(rng.randint(1, 2))]
        case "object":
            return {"key": f"value-{rng.randrange(99)}"}
        case "string":
            return f"text-{rng.randrange(99)}"
    return rng.randrange(99)


def an_object(kind, api_version, seed):
    rng = random.Random(seed)
    obj = draw(SCHEMAS[kind, api_version], rng)
    if dig(obj, "spec", "admissionChecks"):
        obj["spec"].pop("admissionChecksStrategy", None)  # a manifest has one or the other
    metadata = {"name": "x"} | rng.choice([{}, {"annotations": {"team": "ml"}}])
    return obj | {"apiVersion": api_version, "kind": kind, "metadata": metadata}


@pytest.mark.parametrize("kind, start, other", ROUTES)
def test_an_object_fits_each_other_version_and_comes_back_the_same(kind, start, other):
    for seed in SEEDS:
        obj = an_object(kind, start, seed)
        converted = conversion.convert(obj, other)
        assert list(pruned(converted, SCHEMAS[kind, other])) == [], f"seed {seed}"
        assert conversion.convert(converted, start) == an_object(kind, start, seed), f"seed {seed}"


@pytest.mark.parametrize("resource", conversion.CONVERTED, ids=lambda resource: resource.kind)
def test_upgrading_what_is_already_v1beta2_changes_nothing(resource):
    for seed in SEEDS:
        obj = conversion.convert(an_object(resource.kind, OLD, seed), NEWEST)
        assert conversion.convert(obj | {"apiVersion": OLD}, NEWEST) == obj, f"seed {seed}"


@table(
    "resource, old, new",
    {
        "the cohort": (CLUSTER_QUEUE, {"cohort": "ml"}, {"cohortName": "ml"}),
        "a list of checks replaces the strategy": (
            CLUSTER_QUEUE,
            {"admissionChecks": ["a"], "admissionChecksStrategy": {"admissionChecks": []}},
            {"admissionChecksStrategy": {"admissionChecks": [{"name": "a"}]}},
        ),
        "Borrow and Preempt stop the search": (
            CLUSTER_QUEUE,
            {"flavorFungibility": {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"}},
            {
                "flavorFungibility": {
                    "whenCanBorrow": "MayStopSearch",
                    "whenCanPreempt": "MayStopSearch",
                }
            },
        ),
        "the kubeconfig": (
            MULTIKUEUE_CLUSTER,
            {"kubeConfig": {"location": "east"}},
            {"clusterSource": {"kubeConfig": {"location": "east"}}},
        ),
    },
)
def test_old_fields_mean_what_they_do_in_kueue(resource, old, new):
    obj = resource.new("x", spec=old) | {"apiVersion": OLD}
    assert conversion.convert(obj, NEWEST)["spec"] == new


def test_an_edit_in_v1beta2_shows_in_v1beta1_however_it_was_spelled_there():
    old = {"admissionChecks": ["a"], "flavorFungibility": {"whenCanBorrow": "Borrow"}}
    queue = conversion.convert(CLUSTER_QUEUE.new("x", spec=old) | {"apiVersion": OLD}, NEWEST)
    queue["spec"]["admissionChecksStrategy"]["admissionChecks"][0]["onFlavors"] = ["spot"]
    queue["spec"]["flavorFungibility"]["whenCanBorrow"] = "TryNextFlavor"
    assert conversion.convert(queue, OLD)["spec"] == queue["spec"]


def a_workload(**spec):
    return WORKLOAD.new("ml/train", spec=spec)


URGENT = {"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "urgent"}
OLD_URGENT = {
    "priorityClassName": "urgent",
    "priorityClassSource": "kueue.x-k8s.io/workloadpriorityclass",
}
BOTH = {"priorityClassRef": URGENT, **OLD_URGENT}


@table(
    "spec, want",
    {
        "v1beta1's gains the reference": (OLD_URGENT, BOTH),
        "v1beta2's gains the name": ({"priorityClassRef": URGENT}, BOTH),
        "v1beta2's wins": (BOTH | {"priorityClassName": "earlier"}, BOTH),
        "both need no write": (BOTH, None),
        "neither needs no write": ({"priority": 0}, None),
        "a name with no source is left": ({"priorityClassName": "urgent"}, None),
    },
)
def test_a_workload_written_in_one_spelling_gets_the_other(spec, want):
    assert spelling.completed(a_workload(**spec)) == (want and a_workload(**want))


def test_a_copy_from_a_stock_manager_costs_no_write():
    copy = a_workload(priorityClassRef=URGENT)
    copy["metadata"]["labels"] = {"kueue.x-k8s.io/multikueue-origin": "multikueue"}
    assert spelling.completed(copy) is None


def test_a_workload_is_whole_in_either_spelling_alone():
    for seed in SEEDS:
        workload = an_object(WORKLOAD.kind, NEWEST, seed)
        status = workload.setdefault("status", {})
        status.pop("accumulatedPastExexcutionTimeSeconds", None)
        for field in spelling.OLD_PRIORITY_FIELDS:
            workload["spec"].pop(field, None)
        if reference := workload["spec"].get("priorityClassRef"):
            ours = reference["group"] == WORKLOAD.group
            reference["kind"] = "WorkloadPriorityClass" if ours else "PriorityClass"
        written = clone(spelling.both(workload))
        assert list(pruned(written, SCHEMAS[WORKLOAD.kind, OLD])) == [], f"seed {seed}"
        assert spelling.current(written) == workload, f"seed {seed}"
        written["spec"].pop("priorityClassRef", None)  # as a client of v1beta1 would
        written["status"].pop("accumulatedPastExecutionTimeSeconds", None)
        assert spelling.current(written) == workload, f"seed {seed}"
