"""Quota stays with the pods of a job that has ended, been evicted or been deleted."""

from dataclasses import replace

import pytest

from fleetqueue.api import conditions, names
from fleetqueue.api.resources import POD
from fleetqueue.api.times import format_time
from fleetqueue.lifecycle import reconcile
from fleetqueue.multikueue import sync
from fleetqueue.nodes.model import PodInfo
from fleetqueue.scheduler import summary
from fleetqueue.workload import model
from tests.builders import (
    COMPLETE,
    GPU,
    NOW,
    RUNNING,
    WorkloadBuilder,
    a_copy,
    a_fleet,
    a_job,
    a_jobset,
    a_snapshot,
    a_sync_snapshot,
    a_view,
    a_workload,
    having,
    lost,
    states,
    steps,
    written,
)
from tests.integrations.samples import SAMPLES
from tests.integrations.stored import Stored
from tests.table import table

FOUR = {"name": "main", "count": 4, "flavors": {GPU: "a100"}, "resourceUsage": {GPU: "4"}}
OF_FOUR = {"clusterQueue": "gpus", "podSetAssignments": [FOUR]}
ENDED = a_jobset(suspend=False, status=having("Completed"))


def a_pod(name="train-0", killed_in=None, phase="Running"):
    metadata = {
        "uid": name,
        "labels": {names.POD_SET_LABEL: "main"},
        "annotations": {names.WORKLOAD_ANNOTATION: "w"},
    }
    if killed_in is not None:
        metadata["deletionTimestamp"] = format_time(NOW + killed_in)
    parts = {"metadata": metadata, "spec": {"nodeName": "gpu-7"}, "status": {"phase": phase}}
    return PodInfo.of(POD.new(f"ml/{name}", **parts))


def decide(workload, job, *pods, **snapshot):
    return reconcile.decide(a_snapshot(workload, job, pods=pods, **snapshot), NOW)


def settled(workload, job, *pods, **snapshot):
    """The Workload once its status has been written, and what is done then."""
    actions = decide(workload, job, *pods, **snapshot)
    if "UpdateStatus Workload" in steps(actions):
        return settled(WorkloadBuilder(written(actions)), job, *pods, **snapshot)
    return workload.json(), steps(actions)


def held(workload):
    reservation = summary.summarize(workload).reservation
    return reservation.usage["a100", GPU] if reservation else 0


def waits_for(workload):
    return conditions.state_of(workload, model.WAITING_FOR_PODS).message


def test_a_pod_that_has_ended_uses_no_quota():
    assert [a_pod(phase=phase).workload for phase in ("Pending", "Failed")] == ["ml/w", ""]


ADMITTED = a_workload(a_jobset()).admitted()


@table(
    "workload, job, snapshot",
    {
        "evicted, and its status shows no pods": (ADMITTED.evicted(), a_jobset(), {}),
        "finished": (ADMITTED, ENDED, {}),
        "deleted in the foreground": (ADMITTED, a_jobset(suspend=False, deleting=True), {}),
        "deleted, with its Workload": (ADMITTED.deleting(), None, {"owner_gone": True}),
        "deleted, and its pods orphaned": (ADMITTED, None, {"owner_gone": True}),
    },
)
def test_quota_is_held_until_the_last_pod_has_gone(workload, job, snapshot):
    waiting, then = settled(workload, job, a_pod(killed_in=20), **snapshot)
    assert held(waiting) and [step.split()[0] for step in then] == ["WakeAt"]
    after = written(decide(WorkloadBuilder(waiting), job, **snapshot))
    assert not held(after) or not after["metadata"]["finalizers"]


def test_pods_that_outlast_their_job_are_named_and_left_alone():
    workload, then = settled(ADMITTED, ENDED, a_pod())
    assert (held(workload), then) == (2, [])
    assert "pod train-0 on node gpu-7" in waits_for(workload)


@table(
    "workload",
    {
        "preempted": ADMITTED.evicted(),
        "deactivated": ADMITTED.with_spec(active=False),
        "told to stop by its manager": ADMITTED.condition("DeactivationTarget", True, "R"),
        "deleted a while ago": ADMITTED.with_metadata(deletionTimestamp=format_time(NOW - 60)),
    },
)
def test_they_are_deleted_when_their_quota_is_wanted(workload):
    pods = a_pod(), a_pod("train-1", killed_in=20)
    assert settled(workload, ENDED, *pods)[1] == ["Delete Pod Background"]


def test_a_kept_ray_cluster_is_left_to_kuberay_which_would_replace_its_pods():
    job = Stored.of("rayjob").show(SAMPLES["rayjob"].succeeded).job()
    job = job.with_run_policy(ttlSecondsAfterFinished=3600)
    workload, _ = settled(a_workload(job).admitted().evicted(), job, a_pod())
    shortened = written(decide(WorkloadBuilder(workload), job, a_pod()))
    assert shortened["spec"]["ttlSecondsAfterFinished"] == 0


EVICTED = a_workload(a_job(pods=4)).admitted().with_status(admission=OF_FOUR).evicted(ago=90)
STOPPING = a_job(pods=4, status={"terminating": 1})


@table(
    "killed_in, gpus, then",
    {
        "within its grace period": (10, 4, ["WakeAt 40"]),
        "just after it": (-10, 4, ["WakeAt 20"]),
        "on a dead node": (-30, 1, ["Warn"]),
    },
)
def test_a_pod_that_cannot_be_confirmed_dead_keeps_only_its_own_quota(killed_in, gpus, then):
    workload, actions = settled(EVICTED, STOPPING, a_pod(killed_in=killed_in))
    assert (held(workload), actions) == (gpus, then)
    assert "pod train-0 on node gpu-7" in waits_for(workload)


def test_when_it_has_gone_the_whole_job_is_queued_again():
    stuck, _ = settled(EVICTED, STOPPING, a_pod(killed_in=-30))
    released = written(decide(WorkloadBuilder(stuck), a_job(pods=4)))
    assert not {"admission", "reclaimablePods"} & released["status"].keys()
    assert model.WAITING_FOR_PODS not in states(released)


def test_a_manager_shows_the_stuck_pod_and_frees_the_same_quota():
    copy, _ = settled(EVICTED, STOPPING, a_pod(killed_in=-30))
    local = a_workload(a_job(pods=4, delegated=True)).admitted(on="east")
    fleet = a_fleet(east=a_view(WorkloadBuilder(copy), STOPPING))
    job = a_job(pods=4, delegated=True, status={"terminating": 1})
    workload, _ = settled(local.with_status(admission=OF_FOUR).evicted(), job, fleet=fleet)
    assert held(workload) == 1 and summary.summarize(workload).reservation.stuck
    assert 'On worker "east"' in waits_for(workload) and "gpu-7" in waits_for(workload)


SENT = a_workload(a_job(delegated=True)).admitted(on="east")
RUNS = a_view(a_copy().admitted(), a_job(suspend=False, status=RUNNING))


def test_a_job_that_is_deleted_on_the_manager_is_stopped_on_its_worker_first():
    workload, then = settled(SENT.deleting(), None, owner_gone=True, fleet=a_fleet(east=RUNS))
    assert (held(workload), then) == (1, [])
    request = written(sync.decide(a_sync_snapshot(WorkloadBuilder(workload), RUNS, job=None), NOW))
    assert states(request)["DeactivationTarget"][0]


@table(
    "east",
    {
        "it has left": a_view(),
        "it had finished": a_view(a_copy().admitted(), a_job(status=COMPLETE)),
        "its worker is unreachable": lost(1),
        "its worker is out of service": replace(RUNS, out_of_service=True),
    },
)
def test_a_deleted_job_holds_no_quota_when(east):
    assert not held(written(decide(SENT, None, owner_gone=True, fleet=a_fleet(east=east))))


@pytest.mark.parametrize(
    "copy, want", [(a_copy().admitted().evicted(), []), (a_copy(), ["Delete JobSet Foreground"])]
)
def test_an_evicted_job_leaves_its_worker_when_that_has_released_the_quota(copy, want):
    assert (
        steps(sync.decide(a_sync_snapshot(SENT.evicted(), a_view(copy, a_jobset())), NOW)) == want
    )


OUTLASTED = a_copy().admitted().condition(model.WAITING_FOR_PODS, True, "PodsRunning", "p")


@table(
    "copy, asked_ago, holds",
    {
        "the worker has yet to look": (a_copy().admitted(), 1, True),
        "it still has pods": (OUTLASTED, 600, True),
        "it has none": (a_copy().admitted().finished(), 1, False),
        "its operator does not answer": (a_copy().admitted(), 30, False),
    },
)
def test_a_jobset_that_ended_on_a_worker(copy, asked_ago, holds):
    job = a_jobset(delegated=True, suspend=False, status=having("Completed"))
    local = a_workload(job).admitted(on="east")
    local = local.condition(model.WAITING_FOR_PODS, True, "WaitingForWorker", ago=asked_ago)
    workload, _ = settled(local, job, fleet=a_fleet(east=a_view(copy, ENDED)))
    assert bool(held(workload)) == holds


def test_a_worker_is_told_when_the_quota_of_outlasting_pods_is_wanted():
    request = written(sync.decide(a_sync_snapshot(SENT.evicted(), a_view(OUTLASTED, ENDED)), NOW))
    assert states(request)["DeactivationTarget"][0]
