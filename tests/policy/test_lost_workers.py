"""How long a lost worker is waited for, and what becomes of remote jobs that have no Workload."""

import math

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.config import MultiKueue
from fleetqueue.policy import fencing, orphans, outages

SETTINGS = MultiKueue.model_validate({"workerLostTimeout": "20s"})


def workload(policy=None, grace=None, promised=None):
    annotations = {names.ON_WORKER_LOST_ANNOTATION: policy} if policy else {}
    pod_sets = [{"template": {"spec": {"terminationGracePeriodSeconds": grace}}}]
    obj = {"metadata": {"annotations": annotations}, "spec": {"podSets": pod_sets}}
    if promised:
        conditions.set_state(obj, fencing.FENCED, fencing.promise(fenced_copy(promised)), 0)
    return obj


def fenced_copy(seconds):
    annotations = {names.FENCE_ANNOTATION: str(seconds)}
    return {"metadata": {"labels": {names.ORIGIN_LABEL: "home"}, "annotations": annotations}}


PATIENCE = {
    "the timeout by default": (workload(), 20),
    "for ever under Wait": (workload("Wait"), math.inf),
    "for ever under a policy that is not understood": (workload("Soon"), math.inf),
    "the timeout if the fence is quicker": (workload("Fence", 1, promised=10), 20),
    "lease, grace and margin if those are longer": (workload("Fence", 60, promised=10), 75),
    "Kubernetes' default grace if the job has none": (workload("Fence", promised=10), 45),
    "the lease that was agreed, not today's": (workload("Fence", 1, promised=450), 456),
    "for ever if the worker never promised a fence": (workload("Fence", 1), math.inf),
}


@pytest.mark.parametrize(("obj", "want"), PATIENCE.values(), ids=PATIENCE)
def test_a_lost_worker_is_waited_for(obj, want):
    assert fencing.patience(obj, SETTINGS) == want


def test_a_copy_that_asks_for_a_fence_may_win_only_once_its_worker_has_promised_it():
    copy = fenced_copy(10)
    assert not fencing.is_kept(copy)
    conditions.set_state(copy, fencing.FENCED, fencing.promise(copy), 0)
    assert fencing.is_kept(copy)


def cluster(active, since="2026-01-01T00:00:00Z", **annotations):
    condition = {"type": "Active", "status": str(active), "lastTransitionTime": since}
    return {"metadata": {"annotations": annotations}, "status": {"conditions": [condition]}}


def test_an_outage_goes_on_from_its_note_and_a_later_one_starts_from_nothing():
    noted = outages.noted(cluster(False), 42.7).obj
    marks = noted["metadata"]["annotations"]
    assert outages.counted(noted) == 42
    assert outages.noted(noted, 42.9) is None
    assert outages.counted(cluster(True, **marks)) is None
    assert outages.counted(cluster(False, "2026-02-02T00:00:00Z", **marks)) == 0


def test_a_confirmation_allows_the_sweep_that_it_was_given_for_and_no_other():
    assert orphans.pause("east", ["a", "b"], cluster(True)) is None
    token = orphans.pause("east", ["a", "b", "c"], cluster(True)).message.rpartition("=")[2]
    confirmed = cluster(True, **{names.CONFIRM_SWEEP_ANNOTATION: token})
    assert orphans.pause("east", ["c", "b", "a"], confirmed) is None
    assert orphans.pause("east", ["a", "b", "d"], confirmed).reason == "ManyRunningJobs"
