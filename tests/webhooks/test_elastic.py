"""What is added to an elastic job, and what is refused."""

import pytest

from fleetqueue.api import names
from fleetqueue.api.objects import clone
from fleetqueue.integrations import elastic, templates
from fleetqueue.integrations.job import Job
from fleetqueue.webhooks import submission, updates, workload_faults
from fleetqueue.workload import from_job, slices
from fleetqueue.workload.from_job import Priorities
from tests.builders import a_queue_config
from tests.integrations.samples import SAMPLES, example
from tests.table import table

ELASTIC = {names.ELASTIC_ANNOTATION: "true"}
IN_A_RACK = {"annotations": {f"{names.TOPOLOGY_PREFIX}required-topology": "rack"}}


def a(kind, annotations=ELASTIC, **spec):
    [obj] = SAMPLES[kind].objects
    obj["metadata"] = {"namespace": "ml", "name": "it", "uid": "u", "annotations": annotations}
    obj["metadata"] |= {"creationTimestamp": "2026-01-01T00:00:00Z", "resourceVersion": "1"}
    obj["metadata"]["labels"] = {names.QUEUE_LABEL: "q"}
    obj["spec"] |= spec
    return Job(SAMPLES[kind].kind, obj)


def started(job, *, for_fleet=False):
    """With its admitted Workload."""
    job = submission.defaulted(job, for_fleet, None, a_queue_config())
    workload = from_job.new_workload(job, Priorities()).with_metadata(uid="w")
    admission = {"clusterQueue": "q", "podSetAssignments": [{"name": n} for n in workload.sizes]}
    status = {"admission": admission, "conditions": [{"type": "Admitted", "status": "True"}]}
    workload = workload.with_status(status | ({"clusterName": "east"} if for_fleet else {}))
    return templates.started(job, workload, {}), workload


def edited(job, edit):
    edit(spec := clone(job.obj["spec"]))
    return Job(job.kind, job.obj | {"spec": spec})


def replicas(count, *path):
    def edit(spec):
        (spec[path[0]] if path else spec)["workerGroupSpecs"][0]["replicas"] = count

    return edit


@table(
    "job, cause",
    {
        "a JobSet": (a("jobset"), "a JobSet cannot change size"),
        "a Pod": (a("pod"), "a Pod cannot change size"),
        "partial admission": (
            a("job", ELASTIC | {names.MIN_PARALLELISM_ANNOTATION: "1"}),
            "cannot be admitted in part",
        ),
        "a required topology": (
            edited(a("job"), lambda spec: spec["template"].update(metadata=IN_A_RACK)),
            "asks for a topology domain",
        ),
        "autoscaling alone": (a("raycluster", {}, enableInTreeAutoscaling=True), "take no quota"),
    },
)
def test_what_cannot_be_elastic_is_refused(job, cause):
    assert cause in submission.job_fault(Job.of(job.kind, job.obj))


@pytest.mark.parametrize("name", ["job", "raycluster"])
def test_the_examples_are_elastic(name):
    [obj] = example(f"elastic/{name}")
    job = Job(SAMPLES[name].kind, obj)
    assert submission.job_fault(job) is None
    assert submission.defaulted(job, False, None, a_queue_config()).is_elastic


def test_the_head_is_charged_for_the_autoscaler():
    plain, scaled = (a("raycluster", enableInTreeAutoscaling=on).sizes for on in (False, True))
    added = {name: units - plain["head"][1][name] for name, units in scaled["head"][1].items()}
    assert added == {"cpu": 500, "memory": 512 * 2**20}


def test_a_manifest_that_is_applied_again_keeps_its_gates_and_marks():
    old, workload = started(a("raycluster"))
    stored, _ = updates.guarded(old, edited(a("raycluster"), replicas(5)), workload)
    assert not stored.suspended
    assert stored.pod_sets == edited(old, replicas(5)).pod_sets


def test_larger_pods_are_queued_again():
    def enlarge(spec):
        spec["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "9"

    old, workload = started(a("job"))
    assert updates.guarded(old, edited(old, enlarge), workload)[0].suspended


@table(
    "job, for_fleet, edit, cause",
    {
        "a Job may grow on its worker": (a("job"), True, lambda s: s.update(parallelism=1), None),
        "but nothing else may change with that": (
            a("job"),
            True,
            lambda s: s.update(parallelism=1, backoffLimit=9),
            "spec.backoffLimit: cannot change",
        ),
        "an autoscaler may edit its cluster": (
            a("raycluster", enableInTreeAutoscaling=True),
            False,
            replicas(5),
            None,
        ),
        "but the manager's is not that one": (
            a("raycluster", enableInTreeAutoscaling=True),
            True,
            replicas(5),
            'its RayCluster on worker "east"',
        ),
        "nor is a RayJob": (a("rayjob"), False, replicas(5, "rayClusterSpec"), "its RayCluster,"),
    },
)
def test_a_size_is_edited_where_it_has_an_effect(job, for_fleet, edit, cause):
    old, workload = started(job, for_fleet=for_fleet)
    fault = updates.fault(old, edited(old, edit), workload, has_default_queue=False)
    assert cause in fault if cause else fault is None


def test_a_job_that_an_earlier_release_has_queued_stays_as_it_was():
    old, workload = started(a("raycluster", {}))
    old.obj["metadata"]["annotations"] = ELASTIC
    assert old.workload_key == workload.key
    assert updates.guarded(old, edited(old, replicas(5)), workload)[0].suspended
    autoscaled = edited(old, lambda spec: spec.update(enableInTreeAutoscaling=True))
    assert "submit it again" in elastic.update_fault(old, autoscaled, workload)


@pytest.mark.parametrize("pods, is_allowed", [(1, True), (3, False)])
def test_a_copy_that_holds_quota_can_only_shrink(pods, is_allowed):
    _, workload = started(a("job"))
    copy = workload.with_metadata(labels=workload.labels | {names.ORIGIN_LABEL: "multikueue"})
    fault = submission.workload_fault(slices.resized(copy, {"main": pods}), copy)
    assert (fault is None) == is_allowed


def test_a_user_cannot_give_back_the_quota_of_pods_that_run():
    _, workload = started(a("job"), for_fleet=True)
    fault = submission.workload_fault(slices.resized(workload, {"main": 1}), workload)
    assert fault.startswith("spec.podSets: cannot change")


@pytest.mark.parametrize("before, after", [(None, "w"), ("w", "other"), ("w", None)])
def test_a_workload_cannot_become_a_slice_or_leave_its_pods(before, after):
    _, workload = started(a("job", {}))
    old, new = (
        workload.with_annotations({names.SLICE_NAME_ANNOTATION: name} if name else {})
        for name in (before, after)
    )
    [fault] = workload_faults.of_fixed_fields(old, new)
    assert names.SLICE_NAME_ANNOTATION in fault
