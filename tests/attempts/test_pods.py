"""What is read from pods: who failed, their ranks, and which are a job's own."""

from functools import reduce
from types import SimpleNamespace

import pytest

from fleetqueue.api import names
from fleetqueue.api.resources import POD
from fleetqueue.api.times import format_time
from fleetqueue.clusters.job_cache import JobCache
from fleetqueue.clusters.job_pods import pods_of
from fleetqueue.clusters.pod_store import PodStore
from fleetqueue.integrations import registry
from fleetqueue.integrations.job import Job
from fleetqueue.kube.client import ApiError
from fleetqueue.nodes.model import PodInfo
from fleetqueue.nodes.pod_runs import PodRun, first_cause
from fleetqueue.sandbox.manifests import load
from fleetqueue.visibility import pods
from tests.builders import a_workload
from tests.table import table

INDEX = "training.kubeflow.org/replica-index"


def ended(code, start=10, end=20, reason="Error"):
    times = {"startedAt": format_time(start), "finishedAt": format_time(end)}
    return {"terminated": {"exitCode": code, "reason": reason, **times}}


def a_pod(name="p", phase="Failed", state=None, *, last=None, status=None, **metadata):
    metadata = {"uid": name, "resourceVersion": "1", "creationTimestamp": format_time(1)} | metadata
    container = {"name": "main", "state": state or {}, "lastState": last or {}}
    return POD.new(
        f"ml/{name}",
        metadata={"annotations": {names.WORKLOAD_ANNOTATION: "train"}} | metadata,
        spec={"nodeName": "n", "containers": [{"name": "main"}]},
        status={"phase": phase, "startTime": format_time(5), "containerStatuses": [container]}
        | (status or {}),
    )


def deleted_at(time, grace=30):
    return {"deletionTimestamp": format_time(time + grace), "deletionGracePeriodSeconds": grace}


FAILURES = {
    "an exit code": (a_pod(state=ended(3)), (3, "Error")),
    "a container that is being restarted": (a_pod(phase="Running", last=ended(7)), (7, "Error")),
    "the last of two": (a_pod(state=ended(8, 20, 20), last=ended(7)), (8, "Error")),
    "one that was restarted, and then deleted for it": (
        a_pod(state=ended(143, 21, 25), last=ended(7), **deleted_at(22)),
        (7, "Error"),
    ),
    "an eviction by the kubelet": (a_pod(status={"reason": "Evicted"}), (None, "Evicted")),
    "one whose pod was deleted for it": (a_pod(state=ended(3), **deleted_at(20)), (3, "Error")),
    "memory, even while it stops": (
        a_pod(state=ended(137, reason="OOMKilled"), **deleted_at(15)),
        (137, "OOMKilled"),
    ),
    "not any exit after a deletion": (a_pod(state=ended(1), **deleted_at(15)), None),
    "not a signal in the same second": (a_pod(state=ended(143), **deleted_at(20)), None),
    "not a restart before a success": (a_pod("p", "Succeeded", ended(0), last=ended(1)), None),
}


@table("pod, want", FAILURES)
def test_what_counts_as_a_failure(pod, want):
    crash = PodRun.of(pod).crash
    assert (crash and (crash.failure.exit_code, crash.failure.reason)) == want


CAUSES = {
    "of a gang, the first to fail": ([(10, 90), (10, 50), (11, 91)], 1),
    "not one that the others outlived by hours": ([(10, 50), (10, 9000), (60, 9001)], 1),
    "of retries, the last": ([(10, 20), (30, 40), (60, 70)], 2),
    "of a gang that was retried, the first of the last try": ([(10, 20), (30, 41), (30, 40)], 2),
}


@table("times, want", CAUSES)
def test_which_failure_is_told(times, want):
    crashes = [PodRun.of(a_pod(str(n), state=ended(1, *t))).crash for n, t in enumerate(times)]
    assert reduce(first_cause, crashes).failure.pod == str(want)


def test_the_kubelets_last_deletion_does_not_turn_a_stop_into_a_failure():
    store = PodStore(PodInfo.of)
    store.observe("ADDED", a_pod(phase="Running"))
    assert list(store.summaries) == ["ml/p"]
    for version, marks in (("2", deleted_at(15)), ("3", deleted_at(21, grace=0))):
        store.observe("MODIFIED", a_pod(state=ended(1), resourceVersion=version, **marks))
    [run] = store.runs_of("ml/train")
    assert (run.ended, run.crash, store.summaries) == (20, None, {})


def test_a_failure_is_remembered_though_the_pods_last_state_lacks_it():
    store = PodStore(PodInfo.of)
    store.observe("ADDED", a_pod(phase="Running", last=ended(7)))
    store.observe("MODIFIED", a_pod(state=ended(1, 21, 25), resourceVersion="2", **deleted_at(22)))
    assert store.runs_of("ml/train")[0].crash.failure.exit_code == 7


def sample(path):
    obj = load(f"kinds/{path}.yaml")[-1]
    obj["metadata"] |= {"namespace": "ml", "uid": "job-uid", "resourceVersion": "1"}
    obj["metadata"]["creationTimestamp"] = format_time(0)
    return Job(next(kind for kind in registry.ALL if kind.resource.describes(obj)), obj)


def member(job, pod_set, index):
    labels = {names.POD_SET_LABEL: pod_set, INDEX: str(index), **job.kind.pod_labels(job.obj)}
    return a_pod(f"{pod_set}-{index}", "Running", labels=labels)


CHOICES = {
    "an MPIJob's launcher": ("mpijob", ["worker", "launcher"], None, "launcher-0"),
    "nothing until that has come": ("mpijob", ["worker"], None, None),
    "a PyTorchJob's master": ("pytorchjob", ["worker", "master"], None, "master-0"),
    "rank 1, which is its first worker": ("pytorchjob", ["worker", "master"], 1, "worker-0"),
    "nothing until that rank has come": ("pytorchjob", ["master"], 1, None),
}


@table("path, pod_sets, rank, want", CHOICES)
def test_whose_log_is_shown(path, pod_sets, rank, want):
    job = sample(path)
    own = [member(job, name, 0) for name in pod_sets]
    chosen = pods.choose(own, a_workload(job).admitted().build(), job, rank=rank)
    assert (chosen and chosen["metadata"]["name"]) == want


def test_a_rank_that_the_job_does_not_have_is_refused():
    job = sample("pytorchjob")
    with pytest.raises(LookupError, match="no pod of rank 99; it has 0"):
        pods.choose([member(job, "master", 0)], a_workload(job).admitted().build(), job, rank=99)


def owned_by(kind, name, version="apps/v1"):
    owner = {"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": True}
    return {"ownerReferences": [owner]}


@pytest.mark.parametrize("may_read", [True, False])
async def test_the_pods_of_a_wrapped_deployment_are_found_by_their_owners(may_read):
    job = sample("appwrapper")
    owners = {
        "set": owned_by("Deployment", "web"),
        "web": owned_by("AppWrapper", "job-uid", job.obj["apiVersion"]),
        "other-set": owned_by("Deployment", "other"),
        "other": {},
    }

    async def get(_, key):
        if not may_read:
            raise ApiError(403, {"message": "cannot get replicasets"})
        name = key.removeprefix("ml/")
        return {"kind": "Any", "metadata": {"namespace": "ml", "uid": name, **owners[name]}}

    async def request(*_):
        return {"items": [a_pod(s, **owned_by("ReplicaSet", s)) for s in ("other-set", "set")]}

    finding = pods_of(SimpleNamespace(get=get, request=request), job, JobCache.on_worker([], "x"))
    if may_read:
        assert [pod["metadata"]["name"] for pod in await finding] == ["set"]
    else:
        with pytest.raises(ApiError, match="replicasets"):
            await finding
