"""What holds for every kind, submitted to a worker ("here") and to the manager ("fleet")."""

import pytest

from e2e.controllers import controllers, jobs
from e2e.controllers.jobs import GPUS, NODES, Example, everywhere
from e2e.support.manifests import JOB
from e2e.support.waiting import consistently, eventually
from fleetqueue.api.objects import Resource
from fleetqueue.api.resources import POD, WORKLOAD

pytestmark = pytest.mark.together

SERVICE = Resource("v1", "Service", "services")
IGNORE_MANAGED_BY = "jaxjob", "trainjob"
every_kind = pytest.mark.parametrize("kind", controllers.OF_KIND)
kinds_that_end = pytest.mark.parametrize(
    "kind", [kind for kind in controllers.OF_KIND if kind != "raycluster"]
)


def leftovers(team, cluster):
    made = (POD, JOB, SERVICE, WORKLOAD)
    return [(r.kind, obj["metadata"]["name"]) for r in made for obj in cluster.list(r, team.name)]


def assert_nothing_runs_on_the_manager(team, kind):
    if kind in IGNORE_MANAGED_BY:
        assert all(pod["spec"].get("schedulingGates") for pod in team.manager.list(POD, team.name))
    else:
        assert {made for made, _ in leftovers(team, team.manager)} <= {"Workload"}


@everywhere
@kinds_that_end
def test_the_example_succeeds_and_no_pod_outlives_its_quota(team, kind, across):
    obj, east = jobs.example(kind), team.workers[0]
    job = Example(team, jobs.queues(team, across), obj)
    job.ends("Succeeded")
    eventually(lambda: job.pods(east), [])
    eventually(lambda: set(team.reserved(job.submitted_to).values()), {"0"})
    if across:
        eventually(lambda: leftovers(team, east), [])
        assert_nothing_runs_on_the_manager(team, kind)


@everywhere
@every_kind
def test_its_pods_are_those_that_were_charged_and_go_when_it_is_deleted(team, kind, across):
    obj, east = jobs.endless(kind), team.workers[0]
    job = Example(team, jobs.queues(team, across), obj).runs(east)
    pods = job.pods(east)
    assert jobs.requested(pods) == job.charged(east) == job.charged(job.submitted_to)
    assert [pod["spec"].get("nodeSelector") for pod in pods] == [NODES] * len(pods)
    assert len(east.list(WORKLOAD, team.name)) == 1  # what it creates is not queued again
    assert_nothing_runs_on_the_manager(team, kind)
    if across and kind in IGNORE_MANAGED_BY:
        eventually(lambda: job.job(team.manager)["status"] == job.job(east)["status"])
        stored = job.job(team.manager)
        consistently(lambda: job.job(team.manager), stored, seconds=3)

    job.submitted_to.delete(job.kind, job.key)
    eventually(lambda: leftovers(team, east) + leftovers(team, team.manager), [])
    eventually(lambda: job.job(east), None)


def without_retries(kind):
    """The job, and a pattern for the name of a pod that it cannot do without."""
    obj = jobs.endless(kind)
    spec = obj["spec"]
    match kind:
        case "jobset":
            spec["replicatedJobs"][1]["template"]["spec"]["backoffLimit"] = 0
            return obj, "-trainers-"
        case "trainjob":  # its runtime has no retries here
            return obj, "-node-"
        case "mpijob":
            spec["runPolicy"] = {"backoffLimit": 0}
            return obj, "-launcher-"
        case "rayjob":
            spec["submitterConfig"] = {"backoffLimit": 0}
            return obj, "^tune-[^-]+$"  # the submitter
        case "appwrapper":
            spec["components"][-1]["template"]["spec"]["backoffLimit"] = 0
            obj["metadata"]["annotations"] = {
                "workload.codeflare.dev.appwrapper/retryLimit": "0",
                "workload.codeflare.dev.appwrapper/failureGracePeriodDuration": "0s",
            }
            return obj, "^wrapped-"
    return obj, "-worker-"


@everywhere
@kinds_that_end
def test_a_failed_pod_fails_the_job_and_the_others_stop(team, kind, across):
    (obj, vital), east = without_retries(kind), team.workers[0]
    job = Example(team, jobs.queues(team, across), obj).runs(east)
    job.end_pod(east, vital, "Failed")
    job.ends("Failed")
    eventually(lambda: job.pods(east), [])


@everywhere
@every_kind
def test_it_is_preempted_and_runs_again(team, kind, across):
    obj, east = jobs.endless(kind), team.workers[0]
    job = Example(team, jobs.queues(team, across), obj).runs(east)
    rival = team.submit(
        "rival", job.submitted_to, labels=team.priority(job.submitted_to, 10), gpus=GPUS
    ).runs(east)
    eventually(lambda: job.pods(east), [])
    assert job.seen().suspended and not job.seen().has_pods and not job.holds("QuotaReserved")
    consistently(lambda: job.pods(east), [])

    rival.succeed(east)
    job.runs(east)
    assert job.evictions() == 1
    assert jobs.requested(job.pods(east)) == job.charged(east)
