"""Queueing inside one cluster."""

import pytest

from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.manifests import GPU, JOB, JOBSET, container
from e2e.support.waiting import consistently, eventually
from fleetqueue.api import names
from fleetqueue.api.objects import dig
from fleetqueue.api.resources import (
    LIMIT_RANGE,
    RESOURCE_FLAVOR,
    RUNTIME_CLASS,
    WORKLOAD,
)

pytestmark = pytest.mark.together


def test_a_flavor_is_added_at_the_start_and_taken_out_again_on_eviction(team, east):
    labels, toleration = {"kubernetes.io/os": "linux"}, {"key": "spot", "operator": "Exists"}
    full = team.flavor(east, "-full", nodeLabels={"pool": "reserved"})
    free = team.flavor(east, "-free", nodeLabels=labels, tolerations=[toleration])
    team.queue(east, quotas={full: {GPU: 0}, free: {GPU: 1}})
    job = team.submit("train", east, stops_in=2).runs()
    [pod] = job.pods()
    assert pod["spec"]["nodeSelector"] == labels
    assert toleration in pod["spec"]["tolerations"]
    assert pod["metadata"]["labels"]["kueue.x-k8s.io/local-queue-name"] == "q"

    job.set_active(False)
    eventually(lambda: job.holds("QuotaReserved"), False)
    assert [pod for pod in job.pods() if pod["status"]["phase"] == "Running"] == []
    assert job.job()["spec"] == job.created["spec"]

    job.set_active(True)
    job.runs()


def test_requests_are_counted_as_kubernetes_counts_them(team, east):
    limits = [{"type": "Container", "defaultRequest": {"cpu": "100m", "memory": "1Mi"}}]
    team.make(east, LIMIT_RANGE, LIMIT_RANGE.new(team.key("defaults"), spec={"limits": limits}))
    overhead = {"podFixed": {"cpu": "10m"}}
    team.make(east, RUNTIME_CLASS, RUNTIME_CLASS.new(team.name, handler="runc", overhead=overhead))
    team.queue(east, quotas={team.flavor(east): {"cpu": 0, "memory": 0}})
    pod = {
        "runtimeClassName": team.name,
        "initContainers": [
            container("sidecar", restartPolicy="Always", resources={"requests": {"cpu": "0.25"}}),
            container("setup", resources={"requests": {"memory": "0.5Gi"}}),
        ],
        "containers": [container("limited", resources={"limits": {"cpu": "5e-1"}}), container()],
    }
    job = team.submit("train", east, pods=2, pod=pod)
    expected = [{"name": "main", "resources": {"cpu": "1720m", "memory": "1026Mi"}}]
    eventually(lambda: dig(job.workload(), "status", "resourceRequests"), expected)


def test_requests_past_64_bits_wait_and_disturb_nobody(team, east):
    team.queue(east, quotas={team.flavor(east): {"memory": "1Gi", GPU: 1}})
    huge = [container(name, resources={"requests": {"memory": "5E"}}) for name in "ab"]
    job = team.submit("huge", east, pod={"containers": huge})
    eventually(lambda: "request > maximum capacity" in job.why())
    team.submit("ordinary", east, seconds=0).completes()


def test_a_check_that_another_field_manager_writes_holds_retries_and_rejects_a_job(team, east):
    check = team.outside_check(east)
    team.queue(east, admissionChecksStrategy=manifests.checks(check))
    job = team.submit("train", east)
    eventually(lambda: job.holds("QuotaReserved"))
    consistently(lambda: job.job()["spec"]["suspend"], True, seconds=0.5)

    job.answer(check, state="Ready", podSetUpdates=[{"name": "main", "labels": {"a": "b"}}])
    assert job.runs().pods()[0]["metadata"]["labels"]["a"] == "b"

    job.answer(check, state="Retry", requeueAfterSeconds=3)
    eventually(lambda: job.state("Requeued"))
    eventually(lambda: job.holds("QuotaReserved"))
    assert job.state("Requeued")[:2] == (True, "BackoffFinished")
    assert (job.check(check)["state"], "podSetUpdates" in job.check(check)) == ("Pending", False)

    job.answer(check, state="Rejected", message="over budget")
    eventually(lambda: job.holds("QuotaReserved"), False)
    assert job.workload()["spec"]["active"] is False
    assert job.state("Evicted").reason == "DeactivatedDueToAdmissionCheck"
    assert "over budget" in job.why()


def test_a_reservation_written_by_someone_else_is_honoured_counted_and_released(team, east):
    team.queue(east, gpus=1)
    job = team.submit("train", east, gpus=2)
    eventually(job.why)
    assignment = {"name": "main", "flavors": {GPU: team.name}, "resourceUsage": {GPU: "2"}}
    admission = {"clusterQueue": team.cluster_queue(), "podSetAssignments": [assignment]}
    east.edit_status(WORKLOAD, job.workload_key, lambda status: status.update(admission=admission))
    job.runs()
    other = team.submit("other", east)
    eventually(lambda: "insufficient unused quota" in other.why())
    job.set_active(False)
    other.runs()


@pytest.mark.parametrize("change", ["resized", "workload deleted"])
def test_a_job_cannot_run_beyond_its_quota(team, east, change):
    def stopped():
        return job.job()["spec"]["suspend"], job.status("active")

    team.queue(east, gpus=1)
    job = team.submit("train", east, completions=3)
    if change == "workload deleted":
        uid = job.runs().workload()["metadata"]["uid"]
        team.set_gpus(east, 0)
        east.delete(WORKLOAD, job.workload_key)
        eventually(lambda: dig(job.workload(), "metadata", "uid") not in (None, uid))
    else:
        east.patch(JOB, job.runs().key, {"spec": {"parallelism": 3}})
    eventually(lambda: "request > maximum capacity" in job.why())
    eventually(stopped, (True, None))
    east.patch(JOB, job.key, {"spec": {"suspend": False}})
    eventually(stopped, (True, None))


@pytest.mark.parametrize("propagation", ["Foreground", "Background"])
@pytest.mark.parametrize("across", [False, True], ids=["here", "on a worker"])
def test_a_deleted_job_keeps_its_quota_until_its_pod_has_gone(team, east, across, propagation):
    team.fleet(1) if across else team.queue(east, 1)
    old = team.submit("old", None if across else east, stops_in=3).runs(east)
    waiting = team.submit("next", east)
    eventually(waiting.why)
    assert old.holds("QuotaReserved")
    old.submitted_to.delete(JOB, old.key, propagation)
    eventually(lambda: waiting.holds("QuotaReserved"))
    assert old.running_pods(east) == []
    eventually(lambda: (old.job(), old.workload(), old.places()), (None, None, []))
    eventually(lambda: old.pods(east), [])
    eventually(lambda: team.reserved(east), {GPU: "1"})
    if across:
        eventually(team.reserved, {GPU: "0"})


def test_the_jobs_of_a_jobset_get_no_workload_of_their_own(team, east):
    team.queue(east)
    parent = team.submit("set", east, kind=JOBSET, spec=manifests.jobset_spec(workers=1))
    owner = {"apiVersion": JOBSET.api_version, "kind": "JobSet", "name": "set", "controller": True}
    owner["uid"] = parent.created["metadata"]["uid"]
    eventually(lambda: parent.job()["spec"]["suspend"], False)
    metadata = {"ownerReferences": [owner], "labels": {manifests.QUEUE_LABEL: "q"}}
    child = team.make(
        east, JOB, JOB.new(team.key("child"), metadata=metadata, spec=manifests.job_spec())
    )
    assert child["spec"]["suspend"] is False
    consistently(lambda: len(east.list(WORKLOAD, team.name)), 1)


def test_the_api_server_asks_the_webhooks_about_flavors_and_a_workloads_status(team, east):
    made = team.make(east, RESOURCE_FLAVOR, RESOURCE_FLAVOR.new(team.name))
    assert made["metadata"]["finalizers"] == [names.IN_USE_FINALIZER]
    with pytest.raises(Refused, match=r"spec\.nodeLabels\[gpu\]"):
        east.patch(RESOURCE_FLAVOR, team.name, {"spec": {"nodeLabels": {"gpu": "A 100"}}})
    team.queue(east)
    job = team.submit("train", east)
    eventually(lambda: job.holds("Admitted"))
    with pytest.raises(Refused, match=r"status\.admission: is needed"):
        east.patch(WORKLOAD, job.workload_key, {"status": {"admission": None}}, "/status")
    reference = {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "other"}
    with pytest.raises(Refused, match=r"spec\.priorityClassRef: while"):
        east.patch(WORKLOAD, job.workload_key, {"spec": {"priorityClassRef": reference}})
