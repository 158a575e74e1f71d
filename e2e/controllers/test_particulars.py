"""What one controller does and the others do not."""

import pytest

from e2e.controllers import jobs
from e2e.controllers.jobs import Example, everywhere
from e2e.support.manifests import GPU
from e2e.support.waiting import consistently, eventually
from fleetqueue.admin import access
from fleetqueue.api.objects import Resource, dig
from fleetqueue.api.resources import WORKLOAD
from fleetqueue.sandbox.manifests import resource_of
from fleetqueue.sandbox.programs import MANAGER_USER

pytestmark = pytest.mark.together

SERVICE_ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")


def jobset_with_one_trainer_done(team, across, **spec):
    obj, east = jobs.endless("jobset"), team.workers[0]
    obj["spec"] |= spec
    obj["spec"]["replicatedJobs"][1]["template"]["spec"]["backoffLimit"] = 0
    job = Example(team, jobs.queues(team, across), obj).runs(east)
    for index in (0, 1):
        job.end_pod(east, f"-trainers-0-{index}-", "Succeeded")
    eventually(lambda: sum(part["succeeded"] for part in job.status("replicatedJobsStatus")), 1)
    return job


@everywhere
def test_a_jobset_gives_back_the_quota_of_a_job_that_has_succeeded(team, across):
    job = jobset_with_one_trainer_done(team, across)
    eventually(
        lambda: (team.reserved(job.submitted_to)[GPU], team.reserved(team.workers[0])[GPU]),
        ("2", "2"),
    )


@everywhere
def test_a_jobset_that_restarts_has_quota_for_all_its_jobs(team, across):
    job = jobset_with_one_trainer_done(team, across, failurePolicy={"maxRestarts": 1})
    east = team.workers[0]
    job.end_pod(east, "-trainers-1-", "Failed")
    eventually(lambda: job.status("restarts"), 1)
    job.runs(east)
    consistently(
        lambda: (team.reserved(job.submitted_to)[GPU], team.reserved(east)[GPU]), ("4", "4")
    )


@everywhere
@pytest.mark.parametrize("kind", ["jobset", "pytorchjob"])
def test_a_finished_job_is_deleted_after_its_time_to_live(team, kind, across):
    obj = jobs.example(kind)
    policy = obj["spec"] if kind == "jobset" else obj["spec"].setdefault("runPolicy", {})
    policy["ttlSecondsAfterFinished"] = 8
    job = Example(team, jobs.queues(team, across), obj)
    job.ends("Succeeded")
    eventually(lambda: (job.job(), job.workload()), (None, None))


@everywhere
def test_pods_that_outlast_their_job_keep_its_quota_until_that_is_wanted(team, across):
    obj, east = jobs.example("rayjob" if across else "mpijob"), team.workers[0]
    kept = {"ttlSecondsAfterFinished": 3600}
    obj["spec"] |= kept if across else {"runPolicy": {"cleanPodPolicy": "None"}}
    job = Example(team, jobs.queues(team, across), obj)
    eventually(lambda: "while these run" in str(job.state("WaitingForPods")), timeout=90)
    assert job.seen().outcome.succeeded and job.pods(east) and team.reserved(east)[GPU] != "0"
    urgent = team.priority(job.submitted_to, 10)
    team.submit("rival", job.submitted_to, labels=urgent, gpus=jobs.GPUS).runs(east)
    assert job.pods(east) == []
    job.ends("Succeeded")


@everywhere
def test_a_rayjob_holds_its_quota_while_its_cluster_is_kept(team, across):
    obj, east = jobs.example("rayjob"), team.workers[0]
    obj["spec"]["ttlSecondsAfterFinished"] = 20
    job = Example(team, jobs.queues(team, across), obj)
    eventually(lambda: job.status("jobDeploymentStatus"), "Complete", 90)
    consistently(lambda: (len(job.pods(east)), team.reserved(east)[GPU]), (3, "2"), 3)
    job.ends("Succeeded")
    eventually(lambda: job.pods(east), [])


@everywhere
@pytest.mark.parametrize("mode", ["SidecarMode", "HTTPMode"])
def test_a_rayjob_without_a_submitter_pod_is_charged_for_what_it_has(team, mode, across):
    obj, east = jobs.endless("rayjob"), team.workers[0]
    obj["spec"]["submissionMode"] = mode
    job = Example(team, jobs.queues(team, across), obj).runs(east, pods=3)
    assert jobs.requested(job.pods(east)) == job.charged(east) == job.charged(job.submitted_to)


@everywhere
@pytest.mark.parametrize(
    "group, pods",
    [
        ({"replicas": 2, "numOfHosts": 2}, 4),
        ({"replicas": 1, "minReplicas": 3}, 3),
    ],
    ids=["hosts", "least"],
)
def test_a_ray_worker_group_is_charged_for_the_pods_that_it_has(team, group, pods, across):
    obj, east = jobs.example("raycluster"), team.workers[0]
    obj["spec"]["workerGroupSpecs"][0] |= group
    job = Example(team, jobs.queues(team, across), obj).runs(east, pods=1 + pods)
    assert jobs.requested(job.pods(east)) == job.charged(east) == job.charged(job.submitted_to)


@everywhere
def test_a_failed_ray_worker_is_replaced_on_the_same_quota(team, across):
    obj, east = jobs.example("raycluster"), team.workers[0]
    job = Example(team, jobs.queues(team, across), obj).runs(east)
    job.end_pod(east, "-worker-", "Failed")
    job.runs(east)
    assert job.evictions() == 0 and jobs.requested(job.pods(east)) == job.charged(east)


@everywhere
def test_a_raycluster_that_is_scaled_up_is_queued_again_at_its_new_size(team, across):
    obj, east = jobs.example("raycluster"), team.workers[0]
    job = Example(team, jobs.queues(team, across), obj).runs(east)
    scale = [{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": 3}]
    job.submitted_to.request("PATCH", job.kind.path(job.key), scale, "application/json-patch+json")
    eventually(lambda: team.reserved(job.submitted_to)[GPU], "3")
    job.runs(east, pods=4)
    assert jobs.requested(job.pods(east)) == job.charged(east) == job.charged(job.submitted_to)


@everywhere
@pytest.mark.parametrize("kind, pods", [("jobset", 5), ("pytorchjob", 3), ("raycluster", 3)])
def test_an_appwrapper_is_charged_for_the_job_that_it_wraps(team, kind, pods, across):
    obj, east = jobs.example("appwrapper"), team.workers[0]
    obj["spec"]["components"] = [{"template": jobs.endless(kind) | {"metadata": {"name": "inner"}}}]
    job = Example(team, jobs.queues(team, across), obj).runs(east, pods)
    assert jobs.requested(job.pods(east)) == job.charged(east) == job.charged(job.submitted_to)
    assert {str(dig(pod, "spec", "nodeSelector")) for pod in job.pods(east)} == {str(jobs.NODES)}
    assert len(east.list(WORKLOAD, team.name)) == 1


def test_a_worker_takes_an_appwrapper_once_the_manager_may_create_its_components(team):
    obj, east = jobs.endless("appwrapper"), team.workers[0]
    obj["spec"]["components"].insert(0, {"template": SERVICE_ACCOUNT.new("runner")})
    job = Example(team, jobs.queues(team, across=True), obj)
    eventually(lambda: "not authorized to create serviceaccounts" in str(job.workload()))
    rule = access.rule("", "serviceaccounts", "create")
    for grant in access.granted(team.key("wrapped"), [rule], access.user(MANAGER_USER)):
        team.make(east, resource_of(grant), grant)
    eventually(lambda: job.pods(east), timeout=150)  # it backs off from a worker that refused
    assert east.get(SERVICE_ACCOUNT, team.key("runner"))
