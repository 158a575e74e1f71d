"""Partial admission, readiness and reclaimable pods, on the job's side."""

import pytest

from fleetqueue.api import names
from fleetqueue.integrations import templates
from fleetqueue.webhooks import submission
from fleetqueue.workload import from_job
from fleetqueue.workload.model import Workload
from tests.builders import a_job, a_jobset, a_queue_config, a_workload

AT_LEAST_2 = {names.MIN_PARALLELISM_ANNOTATION: "2"}
TIED = AT_LEAST_2 | {names.EQUAL_COMPLETIONS_ANNOTATION: "true"}


def admitted_with(job, count):
    workload = a_workload(job).admitted().json()
    workload["status"]["admission"]["podSetAssignments"][0]["count"] = count
    return Workload(workload)


def size(job):
    return job.obj["spec"]["parallelism"], job.obj["spec"]["completions"]


@pytest.mark.parametrize("annotations, running", [(AT_LEAST_2, (3, 8)), (TIED, (3, 3))])
def test_a_job_runs_at_its_admitted_size_and_is_queued_again_whole(annotations, running):
    job = a_job(pods=8, annotations=annotations, completionMode="Indexed")
    workload = admitted_with(job, 3)
    assert workload.pod_sets[0]["minCount"] == 2
    started = templates.started(job, workload, a_queue_config().flavors)
    assert size(started) == running
    assert job.is_as_large_as(workload) and started.is_as_large_as(workload)
    assert submission.job_fault(started) is None
    restored = templates.restored(started, workload)
    assert size(restored) == (8, 8)
    assert not from_job.was_edited(restored, workload)


@pytest.mark.parametrize("parallelism", [5, 8])
def test_a_job_that_grows_past_its_admitted_size_is_out_of_step(parallelism):
    job = a_job(pods=8, annotations=AT_LEAST_2)
    workload = admitted_with(job, 3)
    grown = templates.started(job, workload, a_queue_config().flavors).with_run_policy(
        parallelism=parallelism
    )
    assert not grown.is_as_large_as(workload)
    assert size(templates.restored(grown, workload)) == (parallelism, 8)


@pytest.mark.parametrize("suspend, reclaimable", [(False, {"main": 2}), (True, {})])
def test_a_job_with_tied_completions_is_queued_again_for_all_its_indexes(suspend, reclaimable):
    job = a_job(pods=4, annotations=TIED, completionMode="Indexed", status={"succeeded": 2})
    assert job.with_run_policy(suspend=suspend).reclaimable_pods == reclaimable


def test_a_job_that_kueue_started_without_the_annotation_is_in_step():
    job = a_job(pods=8, annotations=AT_LEAST_2)
    workload = admitted_with(job, 3)
    started = templates.started(job, workload, a_queue_config().flavors)
    del started.obj["spec"]["template"]["metadata"]["annotations"]
    assert started.is_as_large_as(workload)
    assert templates.restored(started, workload).pod_sets == job.pod_sets


def test_a_job_that_did_not_ask_is_never_shrunk():
    job = a_job(pods=8)
    assert size(templates.started(job, admitted_with(job, 3), a_queue_config().flavors)) == (8, 8)


@pytest.mark.parametrize(
    "annotations, fault",
    [
        *(({names.MIN_PARALLELISM_ANNOTATION: n}, "below the job's 8") for n in ("0", "8", "x")),
        (TIED, "needs completionMode: Indexed"),
        ({names.EQUAL_COMPLETIONS_ANNOTATION: "yes"}, '"true" or "false"'),
    ],
)
def test_an_impossible_minimum_is_refused(annotations, fault):
    job = a_job(pods=8, annotations=annotations)
    job.obj["metadata"].pop("creationTimestamp")
    assert fault in submission.job_fault(job)


def test_a_stored_job_may_be_made_smaller_than_its_minimum():
    job = a_job(pods=1, annotations=AT_LEAST_2)
    assert (submission.job_fault(job), job.workload_pod_sets()[0]["minCount"]) == (None, 1)


@pytest.mark.parametrize(
    "status, completions, ready, reclaimable",
    [
        ({"ready": 3}, 4, False, {}),
        ({"ready": 3, "uncountedTerminatedPods": {"succeeded": ["uid"]}}, 4, True, {}),
        ({"ready": 3, "succeeded": 1}, 4, True, {"main": 1}),
        ({"ready": 4, "succeeded": 6}, 10, True, {}),
        ({"succeeded": 1, "failedIndexes": "1-2"}, 4, False, {"main": 3}),
        ({"ready": 3, "failedIndexes": "2"}, 4, True, {"main": 1}),
    ],
)
def test_a_job_needs_no_more_pods_than_it_has_work_for(status, completions, ready, reclaimable):
    job = a_job(pods=4, completions=completions, status=status)
    assert (job.pods_ready, job.reclaimable_pods) == (ready, reclaimable)


def test_a_jobset_gives_back_the_pods_of_jobs_that_succeeded():
    parts = [{"name": "workers", "ready": 1, "succeeded": 2}, {"name": "leader", "ready": 1}]
    jobset = a_jobset(pods=3, status={"replicatedJobsStatus": parts})
    assert (jobset.pods_ready, jobset.reclaimable_pods) == (True, {"workers": 2})
    assert not a_jobset(pods=4, status={"replicatedJobsStatus": parts}).pods_ready
