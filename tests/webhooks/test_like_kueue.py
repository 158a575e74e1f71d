"""What Kueue's webhooks let in or refuse, with the codes that scripts test."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import kopf
import pytest

from fleetqueue.api.config import Configuration
from fleetqueue.api.objects import clone, key_of, with_metadata
from fleetqueue.api.resources import CLUSTER_QUEUE
from fleetqueue.clusters.local import LocalCluster
from fleetqueue.integrations import registry
from fleetqueue.integrations.job import Job
from fleetqueue.integrations.pods import pod_info
from fleetqueue.lifecycle import reconcile
from fleetqueue.webhooks import handlers, submission, updates
from fleetqueue.workload import from_job
from tests.builders import NOW, a_job, a_jobset, a_snapshot, a_workload
from tests.integrations.samples import SAMPLES
from tests.integrations.stored import Stored
from tests.table import table
from tests.webhooks.test_queue_api import admitted, covering


async def review(handler, obj, old=None, stored=()):
    """Returns the object as it is stored or the code of its refusal, and the warnings."""
    found = {(each["kind"], key_of(each)): each for each in stored}
    client = SimpleNamespace(
        get=AsyncMock(side_effect=lambda kind, key: found.get((kind.kind, key)))
    )
    webhook = handlers.Admission(LocalCluster(client, Configuration(), "", registry.ALL))
    obj, patch, warnings = clone(obj), kopf.Patch(), []
    try:
        await getattr(webhook, handler)(
            body=obj, old=old, patch=patch, warnings=warnings, subresource=None
        )
    except kopf.AdmissionError as refusal:
        return refusal.code, warnings
    for change in patch.fns:
        change(obj)
    return obj, warnings


def child_of(owner, obj):
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
    reference |= {field: owner["metadata"][field] for field in ("name", "uid")}
    return with_metadata(obj, namespace="ml", ownerReferences=[reference])


@pytest.mark.parametrize("limit, code", [("borrowingLimit", 422), ("lendingLimit", 403)])
async def test_a_limit_without_a_cohort(limit, code):
    spec = covering("cpu")
    spec["resourceGroups"][0]["flavors"][0]["resources"][0][limit] = 1
    assert (await review("_validate_queue", CLUSTER_QUEUE.new("q", spec=spec)))[0] == code


async def test_only_one_pod_set_may_have_a_min_count():
    obj = a_workload().json()
    [pod_set] = obj["spec"]["podSets"]
    obj["spec"]["podSets"] = [pod_set | {"name": name, "minCount": 1} for name in "ab"]
    assert (await review("_validate_workload", obj))[0] == 403


async def test_a_reservation_cannot_move_to_another_queue():
    new = admitted()
    new["status"]["admission"]["clusterQueue"] = "other"
    assert (await review("_guard_status", new, admitted()))[0] == 403


@pytest.mark.parametrize("nominees, left", [(["east"], None), (["west"], ["west"])])
async def test_naming_the_winner_clears_only_nominees_that_were_stored(nominees, left):
    new = admitted()
    new["status"] |= {"clusterName": "east", "nominatedClusterNames": nominees}
    stored, _ = await review("_guard_status", new, admitted())
    assert stored["status"].get("nominatedClusterNames") == left


@table(
    "old, new, is_refused",
    {
        "a waiting job is moved and unsuspended": (a_job(), a_job(queue="b", suspend=False), True),
        "a running one joins a queue": (
            a_job(queue=None, suspend=False),
            a_job(suspend=False),
            True,
        ),
        "it is suspended as it joins": (a_job(queue=None, suspend=False), a_job(), False),
    },
)
def test_an_edit_of_both_the_queue_and_suspend(old, new, is_refused):
    stored, _ = updates.guarded(old, new, None)
    assert bool(updates.fault(old, stored, None, has_default_queue=False)) == is_refused


async def test_a_job_without_pods_waits_and_says_why():
    [sample] = SAMPLES["mpijob"].objects
    obj = with_metadata(sample, namespace="ml") | {"spec": {"mpiReplicaSpecs": {}}}
    stored, warnings = await review("_default_job", obj)
    job = Job(SAMPLES["mpijob"].kind, with_metadata(stored, uid="u"))
    [told] = reconcile.decide(a_snapshot(None, job), NOW)
    assert job.suspended and told.message == from_job.NO_PODS and told.message in warnings


async def test_a_labelled_pod_whose_owner_has_gone_is_gated():
    pod = child_of(a_job().obj, SAMPLES["pod"].objects[0])
    stored, warnings = await review("_default_job", pod)
    assert pod_info.is_gated(stored) and submission.OWNER_GONE in warnings


@pytest.mark.parametrize("is_admitted", [True, False])
async def test_a_child_may_come_between_its_owners_admission_and_its_start(is_admitted):
    owner = a_jobset()
    workload = a_workload(owner).admitted() if is_admitted else a_workload(owner)
    child = child_of(owner.obj, a_job(suspend=False).obj)
    stored, _ = await review("_default_job", child, stored=[owner.obj, workload.json()])
    assert stored == (child if is_admitted else 403)


def test_a_new_trainjob_has_the_patch_that_kueue_would_fill_in():
    job = Stored.of("trainjob").job()
    assert [each["manager"] for each in job.obj["spec"]["runtimePatches"]] == [
        "kueue.x-k8s.io/manager"
    ]
    assert not job.prepared and "runtimePatches" not in job.portable().obj["spec"]


def test_a_rayjob_with_a_selector_and_a_cluster_is_refused_unless_it_runs_already():
    job = Stored.of("rayjob").job()
    job.obj["spec"] |= {"clusterSelector": {"ray.io/cluster": "shared"}, "suspend": False}
    new = Job(job.kind, with_metadata(job.obj, creationTimestamp=None))
    assert not job.needs_quota and new.needs_quota and "clusterSelector" in new.fault()
