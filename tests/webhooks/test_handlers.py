"""The webhooks' handlers, on caches that a test fills."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock

import kopf
import pytest

from fleetqueue.api import names
from fleetqueue.api.config import Configuration
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.integrations import registry
from fleetqueue.integrations.job import Job
from fleetqueue.multikueue import late_writes
from fleetqueue.webhooks import handlers, registration
from fleetqueue.workload.model import WorkloadCopy
from tests.builders import a_copy, a_job, a_workload
from tests.integrations.samples import SAMPLES
from tests.integrations.stored import Stored
from tests.table import table

COPY = a_copy().admitted().with_metadata(name="w").json()
EARLIER = a_copy().admitted().with_metadata(name="w", uid="earlier-uid").json()
JOB = a_job(queue=None, prebuilt="w", labels={names.ORIGIN_LABEL: "hub"})


@table(
    "cached, age, stored, want",
    {
        "an ordinary job costs no request": (COPY, 1, COPY, ("starts", 0)),
        "a cache that lacks the copy refuses nothing": (None, 1, COPY, ("starts", 1)),
        "nor does one that has an earlier copy": (EARLIER, 1, COPY, ("starts", 1)),
        "a copy that is really gone": (None, 1, None, (409, 1)),
        "a cache starts no late job on its own word": (COPY, 10, None, (409, 1)),
        "a job that is merely slow still starts": (COPY, 60, COPY, ("starts", 1)),
    },
)
async def test_a_managers_job(monkeypatch, cached, age, stored, want):
    admitted = WorkloadCopy(COPY).since("Admitted")
    clock = SimpleNamespace(monotonic=lambda: 100, now=lambda: admitted + age)
    client = SimpleNamespace(get=AsyncMock(return_value=stored))
    local = LocalCluster(client, Configuration(), "kueue-system", registry.ALL, clock)
    webhook = handlers.Admission(local)
    if cached:
        local.workloads.observe("ADDED", cached)
    body, patch = late_writes.tied_to(WorkloadCopy(COPY), JOB.obj), kopf.Patch()
    try:
        await webhook._default_job(body=body, warnings=[], patch=patch)
        patch.fns[0](body)
        outcome = "waits" if body["spec"]["suspend"] else "starts"
    except kopf.AdmissionError as refusal:
        outcome = refusal.code
    assert (outcome, client.get.await_count) == want


async def test_an_mpijob_of_a_version_that_is_not_queued_is_refused():
    local = LocalCluster(SimpleNamespace(), Configuration(), "kueue-system", registry.ALL)
    _, (_, validating) = registration.configurations(registry.ALL, (), local.scope, lambda path: {})
    [hook] = (
        hook
        for hook in validating["webhooks"]
        if (["v1"], ["mpijobs"]) in [(r["apiVersions"], r["resources"]) for r in hook["rules"]]
    )
    assert hook["failurePolicy"] == "Fail"
    older = SAMPLES["mpijob"].objects[0] | {"apiVersion": "kubeflow.org/v1"}
    with pytest.raises(kopf.AdmissionError, match=r"apiVersion: .* use kubeflow\.org/v2beta1"):
        await handlers.Admission(local)._warn_of_kind(body=older, warnings=[])


async def guarded(old, new, workload):
    local = LocalCluster(SimpleNamespace(), Configuration(), "kueue-system", registry.ALL)
    local.workloads.observe("ADDED", workload.stored)
    webhook, patch = handlers.Admission(local), kopf.Patch()
    await webhook._guard_job(body=new, old=old, warnings=[], patch=patch)
    for change in patch.fns:
        change(new)
    await webhook._validate_job(body=new, old=old, warnings=[])
    return new


@pytest.mark.parametrize("name", ["trainjob", "rayservice"])
@pytest.mark.parametrize("runs", [False, True])
async def test_a_kind_that_spares_running_jobs_can_be_replaced_with_its_manifest(name, runs):
    stored = Stored.of(name)
    workload = stored.admitted() if runs else a_workload(stored.job()).build()
    if runs:
        stored.start(workload)
    old = stored.job()
    new = old.obj | {"spec": SAMPLES[name].objects[0]["spec"]}
    result = Job(old.kind, await guarded(old.obj, new, workload))
    assert (result.suspended, result.pod_sets) == (not runs, old.pod_sets)


@table(
    "fields, version, want",
    {
        "before 1.6 the service is refused": ({}, "v1.5.1", "RayService .* KubeRay is older"),
        "on 1.6.0 its cluster is": ({"managedBy": {}}, "v1.6.0", "RayCluster .* KubeRay 1.6.0"),
        "from 1.6.1 neither is": ({"managedBy": {}}, "v1.6.1", None),
    },
)
async def test_a_kuberay_that_cannot_stop_a_rayservice_starts_none(fields, version, want):
    [service], [cluster] = SAMPLES["rayservice"].objects, SAMPLES["raycluster"].objects
    typed = {"group": "ray.io", "version": "v1", "kind": "RayService"}
    spec = {"properties": {name: {"type": "string"} for name in fields}}
    schema = {"x-kubernetes-group-version-kind": [typed], "properties": {"spec": spec}}
    client = SimpleNamespace(
        request=AsyncMock(return_value={"components": {"schemas": {"service": schema}}}),
        get=AsyncMock(side_effect=lambda kind, _: service if kind.describes(service) else None),
    )
    webhook = handlers.Admission(LocalCluster(client, Configuration(), "", registry.ALL))
    service["metadata"] |= {"namespace": "ml", "uid": "u"}
    service["spec"]["rayClusterConfig"]["suspend"] = cluster["spec"]["suspend"] = True
    owner = {"apiVersion": "ray.io/v1", "kind": "RayService", "name": "chat", "uid": "u"}
    cluster["metadata"] |= {"namespace": "ml", "ownerReferences": [owner | {"controller": True}]}
    cluster["metadata"]["annotations"] = {"ray.io/kuberay-version": version}

    with pytest.raises(kopf.AdmissionError, match=want) if want else nullcontext():
        for obj in (service, cluster):
            await webhook._default_job(body=obj, warnings=[], patch=kopf.Patch())


@table(
    "edit, want",
    {
        "a number in quotes": ({"replicas": "2"}, r"spec.replicatedJobs\[1\].replicas: must be of"),
        "a missing part": ({"template": None}, r"spec.replicatedJobs\[1\].template: is required"),
    },
)
async def test_a_malformed_custom_resource_is_refused_with_the_path_of_its_fault(edit, want):
    item = {"required": ["template"], "properties": {"replicas": {"type": "integer"}}}
    spec = {"properties": {"replicatedJobs": {"type": "array", "items": item}}}
    typed = {"group": "jobset.x-k8s.io", "version": "v1alpha2", "kind": "JobSet"}
    schema = {"x-kubernetes-group-version-kind": [typed], "properties": {"spec": spec}}
    client = SimpleNamespace(
        request=AsyncMock(return_value={"components": {"schemas": {"jobset": schema}}})
    )
    webhook = handlers.Admission(LocalCluster(client, Configuration(), "", registry.ALL))
    [obj] = SAMPLES["jobset"].objects
    obj["spec"]["replicatedJobs"][1] |= edit
    with pytest.raises(kopf.AdmissionError, match=want):
        await webhook._default_job(body=obj, warnings=[], patch=kopf.Patch())
