"""The next step for a Workload and its job."""

from dataclasses import replace

import pytest

from fleetqueue.api import names
from fleetqueue.api.config import Configuration
from fleetqueue.api.objects import annotations_of, finalizers_of
from fleetqueue.integrations import templates
from fleetqueue.lifecycle import reconcile
from fleetqueue.workload import from_job
from tests.builders import (
    COMPLETE,
    FAILED,
    FLEET_CHECK,
    LOST_TIMEOUT,
    NOW,
    RUNNING,
    WorkloadBuilder,
    a_copy,
    a_fleet,
    a_grant,
    a_job,
    a_jobset,
    a_queue,
    a_queue_config,
    a_snapshot,
    a_view,
    a_workload,
    having,
    lost,
    no_room,
    reconnecting,
    states,
    steps,
    written,
)
from tests.table import table

WAITING = a_workload()
ADMITTED = WAITING.admitted()
SENT = a_workload(a_job(delegated=True)).admitted(on="east")
# test_readiness.py has what waiting for pods adds.
UNWATCHED = Configuration.model_validate({"featureGates": {"DisableWaitForPodsReady": True}})


def decide(workload, job, **snapshot):
    return reconcile.decide(a_snapshot(workload, job, configuration=UNWATCHED, **snapshot), NOW)


def started(suspend=False, **options):
    job = templates.started(a_job(**options), ADMITTED.build(), a_queue_config().flavors)
    return job.with_run_policy(suspend=suspend)


@table(
    "job, want",
    {
        "a suspended job gets one": (a_job(), ["Create Workload"]),
        "a running job is suspended first": (a_job(suspend=False), ["Update Job"]),
        "its pods are waited for": (a_job(status={"terminating": 1}), []),
        "a finished job gets none": (a_job(status=COMPLETE), []),
        "a job being deleted gets none": (a_job(deleting=True), []),
        "a prebuilt Workload is waited for": (a_job(prebuilt="later"), []),
        "an unknown priority class is reported": (
            a_job(labels={names.PRIORITY_CLASS_LABEL: "typo"}),
            ["Warn"],
        ),
    },
)
def test_a_job_without_a_workload(job, want):
    assert steps(decide(None, job)) == want


@table(
    "workload, job, snapshot",
    {
        "waiting for a verdict": (WAITING, a_job(), {}),
        "waiting, and told why": (WAITING.pending("no room"), a_job(), {"verdict": no_room()}),
        "running here": (ADMITTED, started(status=RUNNING), {}),
        "running on a worker": (
            SENT,
            a_job(delegated=True, suspend=False, status=RUNNING),
            {"fleet": a_fleet(east=a_view(a_copy().admitted(), a_job(status=RUNNING)))},
        ),
        "finished": (ADMITTED.finished().with_metadata(finalizers=[]), started(status=FAILED), {}),
    },
)
def test_nothing_is_written_while_nothing_changes(workload, job, snapshot):
    assert decide(workload, job, **snapshot) == []


def test_a_grant_without_checks_reserves_and_admits_in_one_write():
    assert states(written(decide(WAITING, a_job(), verdict=a_grant()))) == {
        "QuotaReserved": (True, "QuotaReserved"),
        "Admitted": (True, "Admitted"),
    }


def test_a_pending_check_holds_the_job_back_until_it_is_ready():
    queue_config = a_queue_config(a_queue(checks=["budget"]))
    reserved = written(decide(WAITING, a_job(), verdict=a_grant(), queue_config=queue_config))
    assert "Admitted" not in states(reserved)
    assert [(c["name"], c["state"]) for c in reserved["status"]["admissionChecks"]] == [
        ("budget", "Pending")
    ]
    ready = WAITING.reserved().check("budget", "Ready")
    assert states(written(decide(ready, a_job(), queue_config=queue_config)))["Admitted"][0]


def test_a_grant_is_not_taken_while_pods_of_an_earlier_run_remain():
    assert decide(WAITING, a_job(status={"terminating": 1}), verdict=a_grant()) == []


def test_the_job_starts_only_once_its_admission_is_stored():
    spec = written(decide(ADMITTED, a_job()))["spec"]
    assert not spec["suspend"]
    assert spec["template"]["spec"]["nodeSelector"] == {"accelerator": "a100"}


def test_a_start_time_is_cleared_before_the_template_changes():
    actions = decide(ADMITTED, a_job(status={"startTime": RUNNING["startTime"], "failed": 1}))
    assert (steps(actions), written(actions)["status"]) == (["UpdateStatus Job"], {"failed": 1})


@table(
    "workload, job, snapshot, reason",
    {
        "a check asks for a retry": (
            ADMITTED.check("budget", "Retry"),
            started(),
            {},
            "AdmissionCheck",
        ),
        "it is deactivated": (ADMITTED.with_spec(active=False), started(), {}, "Deactivated"),
        "it is deleted": (ADMITTED.deleting(), started(), {}, "WorkloadDeleted"),
        "the job has grown": (ADMITTED, started(pods=2), {}, "OutOfSync"),
        "its ClusterQueue drains": (
            ADMITTED,
            started(),
            {"queue_config": a_queue_config(a_queue(stopPolicy="HoldAndDrain"))},
            "ClusterQueueStopped",
        ),
        "its LocalQueue drains": (
            ADMITTED,
            started(),
            {"queue_config": a_queue_config(local_queue={"stopPolicy": "HoldAndDrain"})},
            "LocalQueueStopped",
        ),
    },
)
def test_an_eviction_keeps_the_quota_at_first(workload, job, snapshot, reason):
    after = written(decide(workload, job, **snapshot))
    assert states(after)["Evicted"] == (True, reason)
    assert "admission" in after["status"]


@pytest.mark.parametrize("workload", [WAITING.reserved(), ADMITTED], ids=["reserved", "admitted"])
def test_an_admission_for_other_pod_sets_is_taken_back_and_starts_nothing(workload):
    admission = workload.json()["status"]["admission"]
    admission["podSetAssignments"][0]["name"] = "other"
    actions = decide(workload.with_status(admission=admission), a_job())
    assert steps(actions) == ["UpdateStatus Workload"]
    assert states(written(actions))["Evicted"] == (True, "OutOfSync")


def test_hold_lets_a_running_job_finish():
    assert (
        decide(ADMITTED, started(), queue_config=a_queue_config(a_queue(stopPolicy="Hold"))) == []
    )


@table(
    "job, want",
    {
        "the job is suspended": (started(status=RUNNING), ["Update Job", "Warn"]),
        "active pods are waited for": (started(suspend=True, status=RUNNING), []),
        "so are terminating ones": (started(suspend=True, status={"terminating": 1}), []),
        "then the template is restored": (started(suspend=True), ["Update Job"]),
        "a job that is about to fail keeps its quota": (a_job(status=having("FailureTarget")), []),
        "and only then is the quota released": (a_job(), ["UpdateStatus Workload"]),
    },
)
def test_after_an_eviction(job, want):
    assert steps(decide(ADMITTED.evicted(), job)) == want


@table(
    "east, released",
    {
        "the job is still there": (a_view(a_copy().admitted(), a_job()), False),
        "its pods are terminating": (
            a_view(job=a_job(deleting=True, status={"terminating": 1})),
            False,
        ),
        "the copy could still get a job": (a_view(a_copy().admitted()), False),
        "the worker is reconnecting": (reconnecting(), False),
        "the worker is unreachable": (lost(LOST_TIMEOUT - 1), False),
        "the worker has been given up": (lost(LOST_TIMEOUT), True),
        "everything is gone": (a_view(), True),
    },
)
def test_quota_is_released_only_when_the_job_has_left_its_worker(east, released):
    actions = decide(SENT.evicted(), a_job(delegated=True), fleet=a_fleet(east=east))
    assert ("UpdateStatus Workload" in steps(actions)) == released
    if released:
        assert not {"admission", "clusterName"} & written(actions)["status"].keys()


def test_a_jobset_has_stopped_only_when_its_deletion_is_complete():
    job = a_jobset(delegated=True)
    evicted = a_workload(job).admitted(on="east").evicted()
    assert decide(evicted, job, fleet=a_fleet(east=a_view(job=a_jobset(deleting=True)))) == []


def test_pods_that_no_worker_will_report_on_are_cleared_at_home():
    job = a_job(delegated=True, status=RUNNING)
    assert "active" not in written(decide(SENT.evicted(), job))["status"]


def test_a_job_that_was_failing_on_a_lost_worker_fails_at_home_instead_of_moving():
    job = a_job(delegated=True, status=having("FailureTarget", active=1))
    after = written(decide(SENT.evicted(), job, fleet=a_fleet(east=lost(LOST_TIMEOUT))))
    assert job.kind.outcome(after) == (False, "why")


@table(
    "job, snapshot, reason",
    {
        "the job succeeded": (started(status=COMPLETE), {}, "Succeeded"),
        "the job failed": (started(status=FAILED), {}, "Failed"),
        "the job is gone": (None, {"owner_gone": True}, "OwnerNotFound"),
        "the job is going": (started(deleting=True), {}, "OwnerNotFound"),
        "it succeeded and is going": (started(status=COMPLETE, deleting=True), {}, "Succeeded"),
        "a job is larger than its prebuilt Workload": (
            a_job(prebuilt="w", gpus=2),
            {},
            "OutOfSync",
        ),
    },
)
def test_a_workload_finishes_when(job, snapshot, reason):
    assert states(written(decide(ADMITTED, job, **snapshot)))["Finished"] == (True, reason)


def test_a_finished_workload_loses_its_finalizer():
    assert finalizers_of(written(decide(ADMITTED.finished(), started(status=COMPLETE)))) == []


def test_a_deleted_workload_of_a_kind_that_we_do_not_serve_is_let_go():
    assert finalizers_of(written(decide(ADMITTED.deleting(), None))) == []


def test_a_job_does_not_outlive_its_quota():
    assert written(decide(ADMITTED.finished("OutOfSync"), started()))["spec"]["suspend"]


def test_a_prebuilt_workload_is_adopted_by_its_job():
    after = written(decide(WAITING.unowned(), a_job(prebuilt="w", uid="mine")))
    assert [owner["uid"] for owner in after["metadata"]["ownerReferences"]] == ["mine"]


def test_a_second_job_cannot_run_on_the_quota_of_the_first():
    other = a_job(prebuilt="w", uid="other", suspend=False)
    after = written(decide(ADMITTED, started(), other_jobs=[other]))
    assert (after["metadata"]["uid"], after["spec"]["suspend"]) == ("other", True)


def test_a_waiting_workload_follows_edits_to_its_job():
    spec = written(decide(WAITING, a_job(pods=3, queue="other")))["spec"]
    assert (spec["queueName"], spec["podSets"][0]["count"]) == ("other", 3)


def test_a_new_priority_label_reaches_a_running_workload():
    job = started(labels={names.PRIORITY_CLASS_LABEL: "urgent"})
    after = written(decide(ADMITTED, job, priorities=from_job.Priorities({"urgent": 1000})))
    assert after["spec"]["priority"] == 1000


def test_a_rejected_check_deactivates_in_two_steps():
    rejected = ADMITTED.check("budget", "Rejected")
    assert states(written(decide(rejected, started())))["DeactivationTarget"][0]
    targeted = rejected.condition("DeactivationTarget", True, "AdmissionCheck")
    assert written(decide(targeted, started()))["spec"]["active"] is False


@pytest.mark.parametrize("ran, want", [(30, "WakeAt 50"), (80, "UpdateStatus Workload")])
def test_the_time_limit_counts_earlier_runs_too(ran, want):
    labels = {names.MAX_EXECUTION_LABEL: "100"}
    workload = a_workload(a_job(labels=labels)).admitted(ago=ran)
    workload = workload.with_status(accumulatedPastExecutionTimeSeconds=20)
    assert steps(decide(workload, started(labels=labels))) == [want]


def test_a_new_priority_label_that_names_no_class_is_reported():
    [warning] = decide(ADMITTED, started(labels={names.PRIORITY_CLASS_LABEL: "typo"}))
    assert (warning.reason, '"typo" not found' in warning.message) == (
        "PriorityClassNotFound",
        True,
    )


URGENT = started(labels={names.PRIORITY_CLASS_LABEL: "urgent"})


def at_priority(workload, value):
    """The Workload once it has caught up with a class of this value."""
    changed = from_job.with_priority_of(workload, URGENT, from_job.Priorities({"urgent": value}))
    return changed or workload


def test_a_new_value_of_its_class_reaches_a_workload():
    made = from_job.new_workload(URGENT, from_job.Priorities({"urgent": -5}), ())
    assert at_priority(made, -5) is made
    assert at_priority(made, 500).spec["priority"] == 500


@pytest.mark.parametrize("labels, want", [({}, [500]), ({names.ORIGIN_LABEL: "hub"}, [])])
def test_it_reaches_a_workload_without_a_job_too_but_not_a_managers_copy(labels, want):
    made = from_job.new_workload(URGENT, from_job.Priorities({"urgent": -5}), ())
    made.metadata["labels"] |= labels
    raised = from_job.Priorities({"urgent": 500})
    snapshot = a_snapshot(WorkloadBuilder(made), None, priorities=raised)
    assert [write.obj["spec"]["priority"] for write in reconcile.decide(snapshot, NOW)] == want


@pytest.mark.parametrize("from_an_earlier_release", [False, True])
def test_a_priority_set_by_hand_stays_until_the_class_changes(from_an_earlier_release):
    made = from_job.new_workload(URGENT, from_job.Priorities({"urgent": 5}), ())
    made.spec["priority"] = 7
    if from_an_earlier_release:
        del made.metadata["annotations"][names.CLASS_VALUE_ANNOTATION]
    assert at_priority(made, 5).spec["priority"] == 7
    assert at_priority(at_priority(made, 5), 500).priority == 500


def test_a_prebuilt_workload_follows_its_job_and_its_queue_and_keeps_what_is_its_own():
    pin, policy = names.CLUSTERS_ANNOTATION, names.ON_WORKER_LOST_ANNOTATION
    own = {names.AVOID_ANNOTATION: "app=noisy"}
    queue_config = a_queue_config(replace(a_queue(checks=[FLEET_CHECK]), on_worker_lost="Wait"))
    job = a_job(prebuilt="w", delegated=True, annotations={pin: "region=eu"})
    adopted = written(
        decide(WAITING.unowned().with_metadata(annotations=own), job, queue_config=queue_config)
    )
    assert (own | {pin: "region=eu", policy: "Wait"}).items() <= annotations_of(adopted).items()
    assert decide(WorkloadBuilder(adopted), job, queue_config=queue_config) == []

    freed = written(decide(WorkloadBuilder(adopted), a_job(prebuilt="w", delegated=True)))
    assert annotations_of(freed).keys() & {pin, policy, *own} == own.keys()


def test_a_job_without_managed_by_is_rejected_without_quota_and_told_what_works():
    queue_config = a_queue_config(a_queue(checks=[FLEET_CHECK]))
    status = written(decide(WAITING, a_job(), queue_config=queue_config, verdict=no_room()))[
        "status"
    ]
    [check] = status["admissionChecks"]
    assert check["state"] == "Rejected" and "admission" not in status
    assert check["message"].endswith("delete the job and submit it again")
