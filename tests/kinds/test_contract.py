"""What every kind of job must do. A new kind adds one row to SAMPLES."""

from collections.abc import Callable
from typing import NamedTuple

import pytest

from fleetqueue import kinds
from fleetqueue.api import names
from fleetqueue.policy import intake, templates
from fleetqueue.policy.job import Job, Outcome
from tests.policy.builders import NOW, RUNNING, a_catalog, a_job, a_jobset, a_workload, having


class Sample(NamedTuple):
    build: Callable[..., Job]
    running: dict
    succeeded: dict
    failed: dict


SAMPLES = {
    "batch/job": Sample(a_job, RUNNING, having("Complete"), having("Failed")),
    "jobset.x-k8s.io/jobset": Sample(
        a_jobset,
        {"replicatedJobsStatus": [{"name": "workers", "active": 1, "ready": 1}]},
        having("Completed"),
        having("Failed"),
    ),
}


@pytest.fixture(params=[kind.framework for kind in kinds.ALL])
def sample(request):
    return SAMPLES[request.param]


def test_suspension_and_delegation_can_be_set_without_touching_the_original(sample):
    job = sample.build()
    changed = job.with_run_policy(suspend=False, managedBy=names.MULTIKUEUE_CONTROLLER)
    assert (changed.suspended, changed.delegated) == (False, True)
    assert job.obj == sample.build().obj


def test_its_workload_fits_it_and_no_larger_job(sample):
    workload = a_workload(sample.build(pods=3)).build()
    assert workload["spec"]["podSets"][0]["count"] == 3
    assert sample.build(pods=3).is_as_large_as(workload)
    assert not intake.was_edited(sample.build(pods=3), workload)
    assert not sample.build(pods=4).is_as_large_as(workload)
    assert not sample.build(pods=3, gpus=2).is_as_large_as(workload)


def test_starting_reaches_every_pod_set_and_restoring_undoes_it(sample):
    job = sample.build()
    workload = a_workload(job).admitted().build()
    started = templates.started(job, workload, a_catalog())
    assert started.prepared
    for pod_set in started.pod_sets:
        assert pod_set.template["spec"]["nodeSelector"] == {"accelerator": "a100"}
    assert not intake.was_edited(templates.restored(started, workload), workload)


def test_nothing_of_this_cluster_travels(sample):
    here = sample.build(uid="here", delegated=True, ttlSecondsAfterFinished=0)
    assert here.portable().obj["spec"] == sample.build(uid="there").portable().obj["spec"]


def test_its_status_is_understood(sample):
    statuses = [{}, sample.running, sample.succeeded, sample.failed]
    jobs = [sample.build(status=status) for status in statuses]
    assert [(job.has_pods, job.decided, job.outcome) for job in jobs] == [
        (False, False, None),
        (True, False, None),
        (False, True, (True, "why")),
        (False, True, (False, "why")),
    ]


def test_a_remote_status_comes_home_and_then_stays_as_it_is(sample):
    home = sample.build()
    for status in (sample.running, sample.succeeded):
        remote = sample.build(status=status)
        home = sample.build(status=home.kind.merged_status(home.obj, remote.obj))
        assert (home.has_pods, home.outcome) == (remote.has_pods, remote.outcome)
        assert home.kind.merged_status(home.obj, remote.obj) == home.status


def test_a_remote_job_without_a_status_erases_nothing(sample):
    home = sample.build(status=sample.running)
    assert home.kind.merged_status(home.obj, sample.build().obj) == sample.running


@pytest.mark.parametrize("outcome", [None, Outcome(True, "done"), Outcome(False, "broke")])
def test_an_idle_status_has_no_pods_and_the_given_outcome(sample, outcome):
    job = sample.build(status=sample.running)
    idle = sample.build(status=job.kind.idle_status(job.obj, outcome, NOW))
    assert (idle.has_pods, idle.outcome) == (False, outcome)
    assert job.status == sample.running
