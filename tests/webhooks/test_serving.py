"""What the webhooks do to a Deployment, a StatefulSet and a LeaderWorkerSet, and to their pods."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import kopf
import pytest

from fleetqueue.api import names
from fleetqueue.api.config import Configuration
from fleetqueue.api.objects import annotations_of, clone, dig, key_of, labels_of
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.integrations import paths, registry, serving
from fleetqueue.integrations.pods import Pods, pod_info
from fleetqueue.integrations.pods import serving as groups
from fleetqueue.webhooks.serving_handlers import ServingAdmission
from tests.integrations.samples import example
from tests.table import table

DEPLOYMENT, STATEFUL_SET, LWS = serving.ALL
QUEUE = ("metadata", "labels", names.QUEUE_LABEL)
PRIORITY = ("metadata", "labels", names.PRIORITY_CLASS_LABEL)
IMAGE = paths.parse("spec.template.spec.containers[0].image")
REQUESTS = paths.parse("spec.template.spec.containers[0].resources.requests.cpu")
REPLICAS, READY = ("spec", "replicas"), ("status", "readyReplicas")
SIZE = ("spec", "leaderWorkerTemplate", "size")
LWS_KEY = "leaderworkerset.sigs.k8s.io"


def edited(obj, changes):
    obj = clone(obj)
    for (*steps, last), value in changes.items():
        part = obj
        for step in steps:
            part = part[step] if isinstance(step, int) else part.setdefault(step, {})
        part.pop(last) if value is None else part.update({last: value})
    return obj


def manifest(kind):
    [obj] = example(f"kinds/{kind.resource.kind.lower()}")
    return edited(obj, {("metadata", "namespace"): "ml", ("metadata", "uid"): "parent-uid"})


async def review(handler, obj, old=None, *, stored=(), for_fleet=False):
    """Returns the object as it is stored, or why it is refused, and the warnings."""
    by_name = {(each["kind"], key_of(each)): each for each in stored}
    client = SimpleNamespace(
        request=AsyncMock(return_value={}),
        get=AsyncMock(side_effect=lambda r, key: by_name.get((r.kind, key))),
    )
    local = LocalCluster(client, Configuration(), "kueue-system", registry.ALL)
    admission = ServingAdmission(local, AsyncMock(return_value=for_fleet))
    obj, patch, warnings = clone(obj), kopf.Patch(), []
    try:
        await getattr(admission, handler)(body=obj, old=old, patch=patch, warnings=warnings)
    except kopf.AdmissionError as refusal:
        return str(refusal), warnings
    for change in patch.fns:
        change(obj)
    return obj, warnings


async def created(kind):
    obj, warnings = await review("mark_templates", manifest(kind))
    assert kind.is_marked(obj) and warnings == []
    return obj


async def test_a_deployments_pods_inherit_its_queue_priority_and_placement():
    asked = {PRIORITY: "high", ("metadata", "annotations", names.CLUSTERS_ANNOTATION): "a=b"}
    obj, _ = await review("mark_templates", edited(manifest(DEPLOYMENT), asked))
    template = obj["spec"]["template"]
    assert labels_of(template) == {"app": "embed", **labels_of(obj)}
    assert annotations_of(template) == {
        names.PARENT_ANNOTATION: "deployment",
        **annotations_of(obj),
    }
    plain, warnings = await review("mark_templates", edited(obj, {PRIORITY: None}), obj)
    assert names.PRIORITY_CLASS_LABEL not in labels_of(plain["spec"]["template"])
    assert "its pods are replaced" in warnings[0]


@pytest.mark.parametrize("kind", serving.ALL)
async def test_replacing_it_with_its_own_manifest_replaces_no_pod(kind):
    old = await created(kind)
    for template in kind.templates(old).values():  # as Kueue leaves it
        template["metadata"].setdefault("labels", {})[names.MANAGED_LABEL] = "true"
    assert await review("mark_templates", manifest(kind), old) == (old, [])


@table(
    "kind, change, joins",
    {
        "scaling a Deployment replaces no pod": (DEPLOYMENT, {REPLICAS: 5}, False),
        "its next rollout goes through the queue": (DEPLOYMENT, {IMAGE: "v2"}, True),
        "that of a StatefulSet would get stuck": (STATEFUL_SET, {IMAGE: "v2"}, False),
        "as would that of a LeaderWorkerSet": (LWS, {SIZE: 4}, False),
    },
)
async def test_one_that_already_runs_outside_its_queue(kind, change, joins):
    new = edited(manifest(kind), change)
    stored, warnings = await review("mark_templates", new, manifest(kind))
    assert (kind.is_marked(stored), stored == new) == (joins, not joins)
    assert any("NO quota" in warning for warning in warnings) is not joins


@table(
    "kind, state, change, want",
    {
        "a Deployment is scaled": (DEPLOYMENT, {READY: 2}, {REPLICAS: 9}, None),
        "its pods grow": (DEPLOYMENT, {READY: 2}, {REQUESTS: "2"}, None),
        "its queue changes while it waits": (DEPLOYMENT, {}, {QUEUE: "other"}, None),
        "or while it runs": (DEPLOYMENT, {READY: 1}, {QUEUE: "other"}, "cannot change while it"),
        "it leaves its queue": (DEPLOYMENT, {}, {QUEUE: None}, "cannot be removed"),
        "a queue that cannot exist": (DEPLOYMENT, {}, {QUEUE: "A_b"}, "cannot be an object's name"),
        "a StatefulSet's image": (STATEFUL_SET, {READY: 2}, {IMAGE: "v2"}, None),
        "its requests": (STATEFUL_SET, {}, {REQUESTS: "2"}, "spec.template: the resources"),
        "its requests at zero": (STATEFUL_SET, {REPLICAS: 0}, {REQUESTS: "2"}, None),
        "more groups": (LWS, {READY: 2}, {REPLICAS: 3}, None),
        "too many": (LWS, {}, {REPLICAS: 10**9}, "at most 10000"),
        "larger groups": (LWS, {}, {SIZE: 4}, "size: cannot change"),
        "a wrong type": (LWS, {}, {SIZE: "many"}, "kubectl explain LeaderWorkerSet.spec"),
    },
)
async def test_an_edit(kind, state, change, want):
    old = edited(await created(kind), state)
    result, _ = await review("mark_templates", edited(old, change), old)
    assert want in result if want else kind.is_marked(result)


@pytest.mark.parametrize("kind", serving.ALL)
async def test_at_zero_it_can_leave_its_queue_and_cannot_join_one_with_pods(kind):
    old = edited(await created(kind), {REPLICAS: 0})
    left, _ = await review("mark_templates", edited(old, {QUEUE: None, REPLICAS: 2}), old)
    assert "kueue.x-k8s.io" not in str(left["spec"])
    joined, _ = await review("mark_templates", edited(left, {QUEUE: "q"}), left)
    # None of a Deployment's pods is ready, so replacing them costs nothing.
    assert kind.is_marked(joined) if kind is DEPLOYMENT else "would take no quota" in joined
    left = edited(left, {READY: 1})
    refusal, _ = await review("mark_templates", edited(left, {QUEUE: "q"}), left)
    assert "would take no quota" in refusal


async def test_exclusive_placement_is_refused_only_in_a_fleet():
    obj = edited(manifest(LWS), {("metadata", "annotations", f"{LWS_KEY}/exclusive-topology"): "a"})
    assert LWS.is_marked((await review("mark_templates", obj))[0])
    assert "required-topology" in (await review("mark_templates", obj, for_fleet=True))[0]


def owned_by(owner, obj):
    reference = {field: owner[field] for field in ("apiVersion", "kind")} | {"controller": True}
    reference |= {field: owner["metadata"][field] for field in ("name", "uid")}
    return edited(obj, {("metadata", "ownerReferences"): [reference]})


async def test_a_deployment_in_an_appwrapper_and_its_pods_use_the_wrappers_quota():
    [wrapper] = example("kinds/appwrapper")
    wrapper["metadata"] |= {"namespace": "ml", "uid": "wrapper-uid"}
    deployment = owned_by(wrapper, manifest(DEPLOYMENT))
    assert await review("mark_templates", deployment, stored=[wrapper]) == (deployment, [])
    replica_set = owned_by(deployment, serving.REPLICA_SET.new("ml/rs", metadata={"uid": "rs"}))
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "ml"}}
    pod = owned_by(replica_set, edited(pod, {("metadata", "labels", names.POD_SET_LABEL): "a"}))
    stored = {each["kind"]: each for each in (wrapper, deployment, replica_set)}
    client = SimpleNamespace(get=AsyncMock(side_effect=lambda resource, _: stored[resource.kind]))
    jobs = LocalCluster(client, Configuration(), "kueue-system", registry.ALL).jobs
    assert await jobs.is_child(pod, client)
    stored["Deployment"] = manifest(DEPLOYMENT)
    assert not await jobs.is_child(pod, client)


def lws_pod(parent, name, leader=None):
    template = parent["spec"]["leaderWorkerTemplate"][
        "workerTemplate" if leader else "leaderTemplate"
    ]
    marks = {("metadata", "name"): name, ("metadata", "namespace"): "ml"}
    marks |= {("metadata", "labels", f"{LWS_KEY}/name"): "llm"}
    marks |= {("metadata", "annotations", f"{LWS_KEY}/leader-name"): leader} if leader else {}
    pod = {"apiVersion": "v1", "kind": "Pod"} | edited(template, marks)
    return owned_by(manifest(STATEFUL_SET), pod)


@table(
    "name, leader, want",
    {
        "a leader": ("llm-1", None, (1, "leader", None)),
        "a worker": ("llm-1-2", "llm-1", (1, "worker", "1")),
        "the leader of a rollout's extra group": ("llm-7", None, (7, "leader", None)),
    },
)
async def test_a_pod_of_a_leaderworkerset_joins_its_group(name, leader, want):
    parent, (group, role, offset) = await created(LWS), want
    pod, _ = await review("join_group", lws_pod(parent, name, leader), stored=[parent])
    workload = names.workload_name(LWS.resource, f"llm-{group}", "parent-uid")
    assert (pod_info.group_of(pod), pod_info.role_of(pod)) == (workload, role)
    assert annotations_of(pod).get(names.POD_INDEX_OFFSET_ANNOTATION) == offset
    assert pod_info.is_gated(pod) and not dig(pod, "metadata", "finalizers")
    assert LWS.named_by(workload) == ("llm", group)
    job = groups.job_of(LWS, parent, group, [pod], None, for_fleet=False)
    assert [(p.name, p.size) for p in job.pod_sets] == [("leader", 1), ("worker", 2)]


async def test_a_pod_whose_parent_has_gone_is_refused():
    refusal, _ = await review("join_group", lws_pod(await created(LWS), "llm-0"))
    assert 'not a pod of the present LeaderWorkerSet "llm"' in refusal


async def test_a_waiting_pod_of_an_earlier_namesake_is_replaced():
    earlier = await created(LWS)
    pod, _ = await review("join_group", lws_pod(earlier, "llm-0"), stored=[earlier])
    jobs = LocalCluster(None, Configuration(), "kueue-system", registry.ALL).jobs
    version = {("metadata", "resourceVersion"): "1", ("metadata", "uid"): "another"}
    jobs.entry_for(pod).store.observe("ADDED", pod := edited(pod, version))
    key = f"ml/{pod_info.group_of(pod)}"
    assert not list(jobs.upkeep(key, [], None, 0))  # the cache may only be behind
    jobs.serving.entry_for(earlier).store.observe("ADDED", edited(earlier, version))
    assert [action.obj for action in jobs.upkeep(key, [], None, 0)] == [pod]


async def test_a_leaderworkersets_manifest_is_applied_again_after_its_own_webhook_respelt_it():
    def asking(obj, gpus, cpu):
        at = paths.parse("spec.leaderWorkerTemplate.workerTemplate.spec.containers[0].resources")
        return edited(obj, {at: {"limits": {"nvidia.com/gpu": gpus}, "requests": {"cpu": cpu}}})

    old = asking(await created(LWS), "8", "500m")
    for template in LWS.templates(old).values():  # as Kueue leaves it
        template["metadata"]["labels"] = {names.MANAGED_LABEL: "true"}
    new = edited(asking(manifest(LWS), 8, "0.5"), {REPLICAS: 3})
    stored, _ = await review("mark_templates", new, old)
    assert stored == edited(asking(old, 8, "0.5"), {REPLICAS: 3})
    for gpus in (4, "many"):
        refusal, _ = await review("mark_templates", asking(old, gpus, "0.5"), old)
        assert "cannot change in a rollout" in refusal


@pytest.mark.parametrize("parent", ["leaderworkerset.x-k8s.io/leaderworkerset", None])
@pytest.mark.parametrize("kind", [STATEFUL_SET, DEPLOYMENT])
async def test_what_a_leaderworkerset_makes_is_not_queued_beside_it(kind, parent):
    inherited = {("metadata", "labels", f"{LWS_KEY}/name"): "llm"}
    if parent:
        inherited["spec", "template", "metadata", "annotations", names.PARENT_ANNOTATION] = parent
    part = owned_by(manifest(LWS), edited(manifest(kind), inherited))
    assert await review("mark_templates", part) == (part, [])


async def test_a_leaderworkerset_can_have_a_generated_name():
    unnamed = {("metadata", "name"): None, ("metadata", "generateName"): "llm-"}
    obj, _ = await review("mark_templates", edited(manifest(LWS), unnamed))
    assert isinstance(obj, dict) and LWS.is_marked(obj)


@pytest.mark.parametrize("key, value", [(names.GATED_BY_ANNOTATION, "a.io/review"), ("a.io/b", "")])
async def test_what_its_user_takes_off_a_deployments_template_stays_off(key, value):
    at = ("spec", "template", "metadata", "annotations", key)
    old = edited(await created(DEPLOYMENT), {at: value})
    new = edited(old, {at: None})
    assert (await review("mark_templates", new, old))[0] == new


async def test_pods_that_have_the_queue_label_themselves_are_not_said_to_take_no_quota():
    old = edited(manifest(DEPLOYMENT), {("spec", "template", *QUEUE): "training"})
    new = edited(old, {REPLICAS: 5})
    assert await review("mark_templates", new, old) == (new, [])


async def test_a_deployments_pod_can_go_without_the_operator():
    pod = {"apiVersion": "v1", "kind": "Pod"} | (await created(DEPLOYMENT))["spec"]["template"]
    gated = Pods().gated(pod)
    assert pod_info.is_gated(gated) and not pod_info.has_finalizer(gated)
