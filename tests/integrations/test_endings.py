"""What becomes of a job, its pods and its quota when it has ended or is evicted."""

import pytest

from fleetqueue.api.times import format_time
from fleetqueue.integrations import templates
from fleetqueue.lifecycle import reconcile
from fleetqueue.webhooks import submission
from tests.builders import NOW, a_queue_config, a_snapshot, a_workload, steps
from tests.integrations.samples import SAMPLES
from tests.integrations.stored import Stored
from tests.table import table


def ended(name, ttl, for_fleet, **status):
    """It succeeded 10 s ago."""
    job = Stored.of(name, for_fleet=for_fleet).show(SAMPLES[name].succeeded | status).job()
    for condition in job.status.get("conditions", ()):
        condition["lastTransitionTime"] = format_time(NOW - 10)
    return job.with_run_policy(suspend=False, ttlSecondsAfterFinished=ttl)


def decide(workload, job):
    return reconcile.decide(a_snapshot(workload, job), NOW)


@pytest.mark.parametrize("name", ["mpijob", "pytorchjob", "tfjob"])
@pytest.mark.parametrize(
    "stated, want, there",
    [(None, "Running", "Running"), ("All", "All", "All"), ("None", "None", "Running")],
)
def test_a_kubeflow_job_stops_its_pods_unless_it_says_otherwise(name, stated, want, there):
    job = Stored.of(name).job()
    job = job.with_run_policy(cleanPodPolicy=stated) if stated else job
    here = templates.started(job, a_workload(job).admitted().build(), a_queue_config().flavors)
    assert here.obj["spec"]["runPolicy"]["cleanPodPolicy"] == want
    assert job.portable().obj["spec"]["runPolicy"]["cleanPodPolicy"] == there
    assert ("keep their quota" in str(submission.job_warnings(job))) == (stated == "None")


@table(
    "name, ttl, for_fleet, want",
    {
        "a JobSet's is waited out": ("jobset", 30, True, ["WakeAt 20"]),
        "then it is deleted": ("jobset", 10, True, ["Delete JobSet Background"]),
        "a TFJob's can be zero": ("tfjob", 0, True, ["Delete TFJob Background"]),
        "without one it stays": ("jobset", None, True, []),
        "its own controller deletes one that ran here": ("jobset", 0, False, []),
        "Kubernetes deletes a Job wherever it ran": ("job", 0, True, []),
        "an MPIJob's is that of its launcher": ("mpijob", 0, True, []),
        "a RayJob's is that of its cluster": ("rayjob", 0, True, []),
    },
)
def test_the_time_to_live_of_a_finished_job(name, ttl, for_fleet, want):
    job = ended(name, ttl, for_fleet)
    finished = a_workload(job).admitted().finished().with_metadata(finalizers=[])
    assert steps(decide(finished, job)) == want
    assert steps(decide(None, job)) == want  # Workloads may be kept for a shorter time


def test_a_time_to_live_does_not_touch_a_job_that_has_not_finished():
    job = Stored.of("jobset", for_fleet=True).job().with_run_policy(ttlSecondsAfterFinished=0)
    assert job.expires_at is None


@pytest.mark.parametrize("phase, want", [("Waiting", ["Suspending"]), ("Running", [])])
def test_an_evicted_rayjob_is_helped_to_stop_only_where_kuberay_would_not(phase, want):
    job = Stored.of("rayjob").show({"jobDeploymentStatus": phase}).job()
    actions = decide(a_workload(job).admitted().evicted(), job)
    assert [action.obj["status"]["jobDeploymentStatus"] for action in actions] == want
