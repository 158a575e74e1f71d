"""What the webhooks refuse in queues, flavors and Workloads, and what they let be."""

from types import SimpleNamespace

import kopf
import pytest

from fleetqueue.api import names
from fleetqueue.api.config import Configuration
from fleetqueue.api.objects import clone
from fleetqueue.api.resources import CLUSTER_QUEUE, COHORT, RESOURCE_FLAVOR, WORKLOAD
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.webhooks import handlers
from tests.table import table


@pytest.fixture
def webhook():
    return handlers.Admission(LocalCluster(SimpleNamespace(), Configuration(), "kueue-system", ()))


async def refusal(handler, new, old=None, subresource=None):
    try:
        await handler(body=new, old=old, subresource=subresource, warnings=[])
    except kopf.AdmissionError as error:
        return str(error).partition('": ')[2].partition(":")[0]
    return None


def covering(resource, quota=1):
    flavor = {"name": "f", "resources": [{"name": resource, "nominalQuota": quota}]}
    return {"resourceGroups": [{"coveredResources": [resource], "flavors": [flavor]}]}


QUOTA = "spec.resourceGroups[0].flavors[0].resources[0]"
COVERED = "spec.resourceGroups[0].coveredResources[0]"
WEIGHT = "spec.fairSharing.weight"
TAINT = {"key": "spot", "effect": "NoSchedule"}


@table(
    "kind, spec, field",
    {
        "a GPU": (CLUSTER_QUEUE, covering("nvidia.com/mig-1g.10gb"), None),
        "no resource's name": (CLUSTER_QUEUE, covering("@cpu"), COVERED),
        "in a cohort": (COHORT, covering("nvidia.com/gpu "), COVERED),
        "a selector's key": (
            CLUSTER_QUEUE,
            {"namespaceSelector": {"matchLabels": {"a b": "c"}}},
            "spec.namespaceSelector.matchLabels",
        ),
        "a weight too small": (COHORT, {"fairSharing": {"weight": "1e-12"}}, WEIGHT),
        "a small weight": (COHORT, {"fairSharing": {"weight": "2n"}}, None),
        "an empty label": (RESOURCE_FLAVOR, {"nodeLabels": {"example.com/gpu": ""}}, None),
        "a label's key": (RESOURCE_FLAVOR, {"nodeLabels": {"a/b/c": "x"}}, "spec.nodeLabels"),
        "its value": (RESOURCE_FLAVOR, {"nodeLabels": {"gpu": "A 100"}}, "spec.nodeLabels[gpu]"),
        "a taint twice": (RESOURCE_FLAVOR, {"nodeTaints": [TAINT] * 2}, "spec.nodeTaints[1]"),
        "a toleration": (
            RESOURCE_FLAVOR,
            {"tolerations": [{"key": "@"}]},
            "spec.tolerations[0].key",
        ),
    },
)
async def test_a_name_that_nothing_could_have_is_refused_unless_it_was_stored(
    webhook, kind, spec, field
):
    obj = kind.new("x", spec=spec)
    assert await refusal(webhook._validate_queue, obj) == field
    assert await refusal(webhook._validate_queue, obj, old=obj) is None


@table(
    "spec, field",
    {
        "a quota": (covering("cpu", "-1"), f"{QUOTA}.nominalQuota"),
        "a weight": ({"fairSharing": {"weight": -1}}, WEIGHT),
        "neither": (covering("cpu", "1e-3"), None),
        "what the schema will refuse": ({"resourceGroups": [None, "-1"], "fairSharing": 3}, None),
    },
)
async def test_a_negative_amount_is_named_before_the_schema_sees_it(webhook, spec, field):
    assert await refusal(webhook._check_amounts, CLUSTER_QUEUE.new("q", spec=spec)) == field


@table(
    "edit, code",
    {
        "its queue": ({"queueName": "other"}, 422),
        "its time limit": ({"maximumExecutionTimeSeconds": 5}, 422),
        "its class": ({"priorityClassRef": {"kind": "PriorityClass", "name": "x"}}, 422),
        "its pods": ({"podSets": [{"name": "main", "count": 5, "template": {}}]}, 403),
    },
)
async def test_an_edit_of_a_workload_with_quota_is_refused_with_kueues_code(webhook, edit, code):
    new = admitted() | {"spec": admitted()["spec"] | edit}
    with pytest.raises(kopf.AdmissionError) as refused:
        await webhook._validate_workload(body=new, old=admitted(), subresource=None)
    assert refused.value.code == code


async def test_a_flavor_has_its_finalizer_from_its_creation(webhook):
    patch = kopf.Patch()
    flavor = RESOURCE_FLAVOR.new("a100", metadata={"finalizers": ["example.com/mine"]})
    await webhook._add_finalizer(body=flavor, patch=patch)
    assert patch["metadata"]["finalizers"] == ["example.com/mine", names.IN_USE_FINALIZER]


def admitted(kind="WorkloadPriorityClass", name="low"):
    assignment = {"name": "main", "count": 4, "resourceUsage": {"cpu": "4"}}
    pod_set = {"name": "main", "count": 4, "template": {"spec": {"containers": [{}]}}}
    return WORKLOAD.new(
        "ml/w",
        spec={"podSets": [pod_set]}
        | ({"priorityClassRef": {"kind": kind, "name": name}} if kind else {}),
        status={
            "admission": {"clusterQueue": "q", "podSetAssignments": [assignment]},
            "conditions": [
                {"type": "QuotaReserved", "status": "True", "reason": "", "message": ""}
            ],
            "admissionChecks": [{"name": "c", "state": "Ready"}, {"name": "d", "state": "Pending"}],
            "reclaimablePods": [{"name": "main", "count": 2}],
            "nominatedClusterNames": ["east"],
        },
    )


@table(
    "old, new, refused",
    {
        "for another of its kind": ({}, {"name": "high"}, False),
        "for none": ({}, {"kind": None}, True),
        "where there was none": ({"kind": None}, {}, True),
        "for a pod's class": ({}, {"kind": "PriorityClass"}, True),
        "a pod's class": ({"kind": "PriorityClass"}, {"kind": "PriorityClass", "name": "x"}, True),
    },
)
async def test_the_priority_class_of_a_workload_with_quota_is_changed(webhook, old, new, refused):
    old, new = admitted(**old), admitted(**new)
    field = await refusal(webhook._validate_workload, new, old)
    assert field == ("spec.priorityClassRef" if refused else None)
    assert (
        await refusal(webhook._validate_workload, new | {"status": {}}, old | {"status": {}})
        is None
    )


def assignment(**fields):
    return lambda status: status["admission"]["podSetAssignments"][0].update(fields)


def racks(counts):
    values = [{"individual": {"roots": ["a", "b"]}}]
    packed = {"domainCount": 2, "valuesPerLevel": values, "podCounts": {"individual": counts}}
    return {"levels": ["rack"], "slices": [packed]}


def update(index, **fields):
    updates = [{"name": "main"} | fields]
    return lambda s: s["admissionChecks"][index].update(state="Ready", podSetUpdates=updates)


def reclaim(name, count):
    return lambda status: status.update(reclaimablePods=[{"name": name, "count": count}])


ASSIGNED, UPDATED = (
    "status.admission.podSetAssignments[0]",
    "status.admissionChecks[1].podSetUpdates[0]",
)


@table(
    "edit, field",
    {
        "a check passes": (update(1, labels={"example.com/a": "b"}), None),
        "for an unknown pod set": (update(1, name="other"), f"{UPDATED}.name"),
        "with a bad label": (update(1, nodeSelector={"@": "b"}), f"{UPDATED}.nodeSelector"),
        "a passed check changes": (update(0), "status.admissionChecks[0].podSetUpdates"),
        "the admission goes alone": (lambda status: status.pop("admission"), "status.admission"),
        "with its condition": (lambda s: (s.pop("admission"), s.pop("conditions")), None),
        "it shrinks": (assignment(resourceUsage={"cpu": "2"}), "status.admission"),
        "it gets its topology": (assignment(delayedTopologyRequest="Ready"), None),
        "with domains": (assignment(topologyAssignment=racks([3, 1])), None),
        "with a count too few": (
            assignment(topologyAssignment=racks([4])),
            f"{ASSIGNED}.topologyAssignment",
        ),
        "its pod set is unknown": (assignment(name="other"), f"{ASSIGNED}.name"),
        "its pods differ": (assignment(count=3), f"{ASSIGNED}.resourceUsage[cpu]"),
        "more pods are done": (reclaim("main", 3), None),
        "fewer": (reclaim("main", 1), "status.reclaimablePods"),
        "more than it has": (reclaim("main", 5), "status.reclaimablePods"),
        "a nominee wins": (lambda status: status.update(clusterName="east"), None),
        "another does": (lambda status: status.update(clusterName="west"), "status.clusterName"),
    },
)
async def test_another_controller_writes_a_status(webhook, edit, field):
    edit((new := clone(admitted()))["status"])
    assert await refusal(webhook._validate_workload, new, admitted(), "status") == field
