"""Kueue's older API versions, converted by real API servers."""

import json
from dataclasses import replace

import pytest

from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.waiting import eventually
from fleetqueue.api import resources
from fleetqueue.api.objects import dig
from fleetqueue.api.resources import CLUSTER_QUEUE, LOCAL_QUEUE, MULTIKUEUE_CLUSTER, WORKLOAD

pytestmark = pytest.mark.together


def old(resource, version="v1beta1"):
    return replace(resource, api_version=f"{resource.group}/{version}")


def test_v1beta1_manifests_run_a_job_and_read_back_as_they_were_written(team, manager, east):
    team.fleet(8)
    name = team.cluster_queue("old")
    spec = {
        "cohort": team.name,
        "namespaceSelector": {},
        "admissionChecks": [team.name],
        "flavorFungibility": {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"},
        "resourceGroups": [manifests.resource_group({team.name: {manifests.GPU: 4}})],
    }
    queue = old(CLUSTER_QUEUE).new(name, spec=spec)
    team.make(manager, old(CLUSTER_QUEUE), queue)
    for cluster, target in ((manager, name), (east, team.cluster_queue())):
        local = old(LOCAL_QUEUE).new(team.key("old"), spec={"clusterQueue": target})
        team.make(cluster, old(LOCAL_QUEUE), local)

    team.submit("train", queue="old").runs(on=east)

    def usage():
        return dig(manager.get(old(LOCAL_QUEUE), team.key("old")), "status", "flavorUsage") or [{}]

    eventually(lambda: usage()[0].get("resources", [{}])[0].get("total"), "1")
    stored = manager.get(CLUSTER_QUEUE, name)
    assert stored["spec"]["cohortName"] == team.name
    assert stored["spec"]["admissionChecksStrategy"] == manifests.checks(team.name)
    assert spec.items() <= manager.get(old(CLUSTER_QUEUE), name)["spec"].items()
    applied = manager.kubectl("apply", "--server-side", "-f", "-", stdin=json.dumps(queue))
    assert applied.returncode == 0, applied.stderr
    assert manager.get(CLUSTER_QUEUE, name)["metadata"]["generation"] == 1


def test_the_multikueue_kinds_are_served_in_v1alpha1(team, manager):
    kind, source = old(MULTIKUEUE_CLUSTER, "v1alpha1"), {"kubeConfig": {"location": "nowhere"}}
    created = team.make(manager, kind, kind.new(team.name, spec=source))
    assert created["spec"] == {"kubeConfig": {"location": "nowhere", "locationType": "Secret"}}
    assert manager.get(MULTIKUEUE_CLUSTER, team.name)["spec"] == {"clusterSource": created["spec"]}
    config = old(resources.MULTIKUEUE_CONFIG, "v1alpha1")
    with pytest.raises(Refused, match=r'spec.clusters\[2\]: Duplicate value: "c1"'):
        manager.create(config, config.new(team.name, spec={"clusters": ["c1", "c2", "c1"]}))


def test_a_workload_shows_its_priority_class_in_both_versions(team, manager):
    team.queue(manager, 0)
    labels = team.priority(manager, 7)
    [name] = labels.values()
    spelled = {
        "priorityClassName": name,
        "priorityClassSource": "kueue.x-k8s.io/workloadpriorityclass",
    }
    job = team.submit("train", labels=labels)
    made = manager.get(old(WORKLOAD), job.workload_key)
    assert spelled.items() <= made["spec"].items()
    assert made["metadata"]["generation"] == 1

    key, spec = team.key("by-hand"), {"podSets": made["spec"]["podSets"], "priority": 7, **spelled}
    team.make(manager, old(WORKLOAD), old(WORKLOAD).new(key, spec=spec))
    eventually(lambda: dig(manager.get(WORKLOAD, key), "spec", "priorityClassRef", "name"), name)
    with pytest.raises(Refused, match="remove priorityClassRef"):
        manager.patch(old(WORKLOAD), key, {"spec": {"priorityClassName": "another"}})
