"""The example manifests of Kueue's documentation, unchanged, on a cluster of ours."""

import json

import pytest
import yaml

from e2e.support import manifests
from e2e.support.cluster import Cluster, Refused
from e2e.support.waiting import eventually
from fleetqueue.api import names
from fleetqueue.api.objects import labels_of
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.integrations import registry

JOB_KINDS = [kind.resource for kind in registry.ALL if not kind.is_optional]


@pytest.fixture(scope="module")
def provider(mixed_fleet):
    custom = [manifests.job_crd(resource) for resource in JOB_KINDS if "." in resource.group]
    return mixed_fleet(workers=1, stock_on=[], extra_crds=custom)


@pytest.fixture(scope="module")
def examples(kueue_paths):
    root = kueue_paths[1].parent / "site/static/examples"
    return [
        (str(path.relative_to(root)), obj)
        for path in sorted(root.rglob("*.yaml"))
        for obj in yaml.load_all(path.read_bytes(), yaml.CSafeLoader)
        if isinstance(obj, dict) and "kind" in obj
    ]


def test_every_object_of_kueues_kinds_is_accepted_with_no_field_unknown(provider, examples):
    cluster = Cluster(provider, provider.workers[0])
    queues = [
        (path, obj)
        for path, obj in examples
        if obj["apiVersion"].startswith(f"{names.KUEUE_GROUP}/")
    ]
    assert len(queues) > 50
    refusals = {}
    for number, (path, obj) in enumerate(queues):
        renamed = obj | {"metadata": {"name": f"example-{number}"}}  # many share a name
        flags = "--dry-run=server", "--validate=strict", "--filename=-"
        if fault := cluster.kubectl("create", *flags, stdin=json.dumps(renamed)).stderr:
            refusals[path, obj["kind"]] = fault
    warning = refusals.pop(("admin/concurrent-admission-setup.yaml", "ClusterQueue"))
    assert warning.startswith("Warning: spec.concurrentAdmissionPolicy: no support for")
    assert refusals == {}


def test_every_queued_job_of_a_kind_that_we_serve_gets_a_workload(team, examples):
    [cluster] = team.workers
    jobs, refusals = {}, {}
    for number, (path, obj) in enumerate(examples):
        resource = next((kind for kind in JOB_KINDS if kind.describes(obj)), None)
        if resource and names.QUEUE_LABEL in labels_of(obj):
            metadata = obj["metadata"] | {"name": f"example-{number}", "namespace": team.name}
            metadata.pop("generateName", None)
            try:
                made = team.make(cluster, resource, obj | {"metadata": metadata})
            except Refused as error:
                refusals[path] = str(error)
                continue
            # A group waits for the rest of its pods, and a job for its priority class.
            if not {"kueue.x-k8s.io/pod-group-name", names.PRIORITY_CLASS_LABEL} & {
                *labels_of(obj)
            }:
                jobs[made["metadata"]["uid"]] = path
    assert len(jobs) > 10
    assert refusals == {}

    def without_workload():
        workloads = cluster.list(WORKLOAD, team.name)
        owners = {o["uid"] for w in workloads for o in w["metadata"]["ownerReferences"]}
        return sorted(path for uid, path in jobs.items() if uid not in owners)

    eventually(without_workload, [])
