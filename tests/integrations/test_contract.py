"""What every kind of job must do. A new kind adds an example, and one row to SAMPLES."""

import json

import pytest

from fleetqueue.api import names
from fleetqueue.api.actions import Update, UpdateStatus
from fleetqueue.api.objects import clone, is_deleting
from fleetqueue.integrations import templates
from fleetqueue.integrations.job import Job, Outcome
from fleetqueue.multikueue import sync
from fleetqueue.multikueue.worker_view import WorkerView
from fleetqueue.webhooks import submission, updates
from fleetqueue.workload import from_job
from tests.builders import HUB, NOW, a_workload
from tests.integrations.samples import KINDS, SAMPLES
from tests.integrations.stored import Stored

every_kind = pytest.mark.parametrize("name", SAMPLES)
fleet_kinds = pytest.mark.parametrize(
    "name", [n for n, s in SAMPLES.items() if s.kind.supports_multikueue]
)
finishing_kinds = pytest.mark.parametrize("name", [n for n, s in SAMPLES.items() if s.succeeded])


def edited(name, old, new):
    text = json.dumps(SAMPLES[name].objects)
    assert old in text
    return Stored(SAMPLES[name].kind, json.loads(text.replace(old, new)))


def sent_to_worker(local):
    workload = a_workload(local.job()).admitted("east").build()
    copy = a_workload(local.job()).admitted().with_metadata(ownerReferences=[], labels={}).build()
    snapshot = sync.Snapshot("east", HUB, WorkerView(copy=copy), workload, local.job(workload))
    there = Stored(local.kind, cluster="east")
    there.apply(*sync.decide(snapshot, NOW))
    return workload, there


def test_every_kind_has_a_sample():
    assert {sample.kind for sample in SAMPLES.values()} == set(KINDS)


@fleet_kinds
def test_its_image_cannot_change_while_it_runs_on_a_worker(name):
    kind, text = SAMPLES[name].kind, json.dumps(SAMPLES[name].objects[0])
    old, new = (
        Job.of(kind, json.loads(each))
        for each in (text, text.replace('"image": "', '"image": "mirror/'))
    )
    workload = a_workload().admitted("east").build()
    assert updates.fault(old, old, workload, has_default_queue=False) is None
    assert ".image: cannot change" in updates.fault(old, new, workload, has_default_queue=False)


@every_kind
@pytest.mark.parametrize("for_fleet", [False, True])
def test_it_is_submitted_suspended_and_without_a_warning(name, for_fleet):
    job = Stored.of(name, for_fleet=for_fleet).job()
    assert (job.suspended, job.delegated, job.prepared) == (True, for_fleet, False)
    assert job.is_whole and submission.job_warnings(job) == []


@every_kind
def test_changing_its_run_policy_leaves_the_original_alone(name):
    job = Stored.of(name).job()
    changed = job.with_run_policy(suspend=False, managedBy=names.MULTIKUEUE_CONTROLLER)
    assert (changed.suspended, changed.delegated) == (False, True)
    assert job.obj == Stored.of(name).job().obj


@every_kind
def test_its_workload_fits_it_and_no_larger_job(name):
    stored = Stored.of(name)
    workload = a_workload(stored.job()).build()
    assert sorted(p["count"] for p in workload.pod_sets) == sorted(SAMPLES[name].sizes)
    assert workload.owner_uid == stored.job(workload).uid
    assert stored.job(workload).is_as_large_as(workload)
    assert not from_job.was_edited(stored.job(workload), workload)
    assert not edited(name, 'gpu": "', 'gpu": "1').job(workload).is_as_large_as(workload)
    workload.pod_sets[0]["count"] += 1
    assert not stored.job(workload).is_as_large_as(workload)


@every_kind
def test_starting_reaches_all_its_pods_and_keeps_its_size(name):
    stored = Stored.of(name)
    workload = stored.admitted()
    stored.start(workload)
    job = stored.job(workload)
    assert not job.suspended and job.is_as_large_as(workload)
    selectors = json.dumps(stored.objects).count('"nodeSelector": {"accelerator": "a100"}')
    assert selectors == max(len(job.pod_sets), len(job.parts))


@every_kind
def test_stopping_undoes_starting_or_deletes_what_cannot_be_undone(name):
    stored = Stored.of(name)
    workload = stored.admitted()
    stored.start(workload)
    stored.apply(Update(stored.job(workload).with_run_policy(suspend=True).obj))
    stored.apply(Update(templates.restored(stored.job(), workload).obj))
    waiting = a_workload(Stored.of(name).job()).build()
    job = stored.job(waiting)
    assert job.suspended and not job.prepared and not from_job.was_edited(job, waiting)
    assert all(is_deleting(obj) or "a100" not in json.dumps(obj) for obj in job.parts)


@fleet_kinds
def test_a_worker_gets_the_users_original_and_can_start_it(name):
    local = Stored.of(name, for_fleet=True)
    workload, there = sent_to_worker(local)
    copy = a_workload(local.job()).admitted().build()
    job = there.job(copy)
    assert there.objects.keys() == local.objects.keys()
    assert job.prebuilt_workload == workload.name
    assert job.suspended and job.managed_by is None and job.is_as_large_as(copy)
    there.start(copy)
    assert not there.job(copy).suspended


@pytest.mark.parametrize("name", ["job", "jobset", "pytorchjob", "own"])
def test_a_time_to_live_stays_on_the_manager(name):
    job = Stored.of(name).job()
    portable = job.with_run_policy(ttlSecondsAfterFinished=0).portable()
    assert portable.obj["spec"] == job.portable().obj["spec"]


@every_kind
def test_it_shows_whether_it_has_pods_and_whether_they_are_ready(name):
    for status, running in (({}, False), (SAMPLES[name].running, True)):
        job = Stored.of(name).show(status).job()
        assert (job.has_pods, job.pods_ready) == (running, running)
        assert (job.decided, job.outcome, job.reclaimable_pods) == (False, None, {})


@finishing_kinds
def test_its_result_is_understood(name):
    for status, succeeded in ((SAMPLES[name].succeeded, True), (SAMPLES[name].failed, False)):
        job = Stored.of(name).show(status).job()
        assert (job.has_pods, job.decided, job.outcome.succeeded) == (False, True, succeeded)
        assert job.outcome.message == "why" or job.group or "why" not in json.dumps(status)


@fleet_kinds
def test_a_remote_status_is_copied_and_then_stays_as_it_is(name):
    local = Stored.of(name, for_fleet=True)
    _, there = sent_to_worker(local)
    for status in filter(None, (SAMPLES[name].running, SAMPLES[name].succeeded)):
        job, remote = local.job(), there.show(status).as_remote()
        local.apply(UpdateStatus(job.with_status(job.merged_status(remote))))
        job = local.job()
        assert (job.has_pods, job.outcome) == (remote.has_pods, remote.outcome)
        assert job.merged_status(remote) == job.status


@every_kind
def test_a_remote_job_without_a_status_erases_nothing(name):
    job = Stored.of(name).show(SAMPLES[name].running).job()
    assert job.merged_status(Stored.of(name).as_remote()) == job.status


@fleet_kinds
@pytest.mark.parametrize("outcome", [None, Outcome(True, "done"), Outcome(False, "broke")])
def test_an_idle_status_has_no_pods_and_the_given_outcome(name, outcome):
    local = Stored.of(name, for_fleet=True).show(SAMPLES[name].running)
    job = local.job()
    before = json.dumps(job.obj)
    local.apply(UpdateStatus(job.with_status(job.idle_status(outcome, NOW))))
    idle, want = local.job(), SAMPLES[name].succeeded and outcome
    assert not idle.has_pods and json.dumps(job.obj) == before
    assert idle.outcome == want or (idle.group and idle.outcome.succeeded == want.succeeded)


@pytest.mark.parametrize("name", [n for n, s in SAMPLES.items() if "." in s.kind.resource.group])
@pytest.mark.parametrize("wrong", [None, 7, "text", [], [7], {}])
def test_a_malformed_spec_is_refused_or_harmless(name, wrong):
    """A mutating webhook sees a custom resource before its schema has been checked."""
    kind, [obj, *_] = SAMPLES[name].kind, SAMPLES[name].objects
    obj["metadata"] |= {"name": "train", "namespace": "ml"}
    for field in obj["spec"]:
        job = Job(kind, obj | {"spec": obj["spec"] | {field: wrong}})
        if submission.job_fault(job) is None:
            assert submission.defaulted(job, False, None, None).suspended


@pytest.mark.parametrize(
    "name, for_fleet", [("sparkapplication", False), ("trainjob", False), ("trainjob", True)]
)
def test_a_job_that_kueue_started_with_other_requests_runs_on_until_it_is_stopped(name, for_fleet):
    stored = Stored.of(name, for_fleet=for_fleet)
    stored.start(workload := stored.admitted())
    smaller = clone(workload.pod_sets)
    smaller[-1]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"memory": "1Mi"}}
    ours, job = workload.with_spec(podSets=smaller), stored.job()
    kueues = ours.with_metadata(annotations={})
    assert job.is_as_large_as(kueues) and not job.is_as_large_as(ours)
    assert not job.with_run_policy(suspend=True).is_as_large_as(kueues)
    assert not job.is_as_large_as(kueues.with_spec(podSets=[p | {"count": 99} for p in smaller]))
