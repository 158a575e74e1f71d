"""What the lifecycle does about pods that are not ready or are done, and about old Workloads."""

import pytest

from fleetqueue.api import names
from fleetqueue.api.config import Configuration
from fleetqueue.api.config.queueing import Queueing
from fleetqueue.api.times import parse_time
from fleetqueue.integrations import templates
from fleetqueue.lifecycle import reconcile
from fleetqueue.scheduler import summary
from fleetqueue.scheduler.plan import Waiting
from fleetqueue.workload import model
from tests.builders import (
    COMPLETE,
    GPU,
    NOW,
    RUNNING,
    WorkloadBuilder,
    a_fleet,
    a_grant,
    a_job,
    a_queue_config,
    a_snapshot,
    a_view,
    a_workload,
    states,
    steps,
    written,
)

ADMITTED = a_workload().admitted(ago=60)
STARTING = ADMITTED.condition("PodsReady", False, "WaitForStart", model.PODS_NOT_STARTED.message)
READY = ADMITTED.condition("PodsReady", True, "Started")
RECOVERING = ADMITTED.condition("PodsReady", False, "WaitForRecovery", ago=10)


def started(status, **options):
    job = a_job(**options)
    running = templates.started(job, a_workload(job).admitted().build(), a_queue_config().flavors)
    return type(job)(job.kind, running.with_status(status))


def decide(workload, job, fields=None, **config):
    configuration = Configuration.model_validate(config)
    return reconcile.decide(
        a_snapshot(workload, job, configuration=configuration, **fields or {}), NOW
    )


def waiting(workload, status=None, **rules):
    return decide(workload, started(status or {"active": 1}), waitForPodsReady=rules)


def test_waiting_for_pods_adds_no_write_to_the_admission():
    actions = decide(a_workload(), a_job(), {"verdict": a_grant()}, waitForPodsReady={})
    assert states(written(actions))["PodsReady"] == (False, "WaitForStart")
    assert steps(actions) == ["UpdateStatus Workload", "WakeAt 1800"]


def test_a_job_starts_and_then_runs_without_further_writes_to_its_workload():
    assert steps(decide(STARTING, a_job())) == ["Update Job", "WakeAt 1740"]
    ready = WorkloadBuilder(written(decide(STARTING, started(RUNNING))))
    assert decide(ready, started(RUNNING)) == []


def test_by_default_pods_get_half_an_hour():
    overdue = (
        a_workload().admitted(ago=1800).condition("PodsReady", False, "WaitForStart", ago=1800)
    )
    assert states(written(decide(overdue, started({}))))["Evicted"] == (True, "PodsReadyTimeout")
    assert decide(overdue, started({}), featureGates={"DisableWaitForPodsReady": True}) == []


@pytest.mark.parametrize("job", [started({"active": 1}), None])
def test_what_was_admitted_before_pods_were_watched_gets_the_full_time(job):
    actions = decide(a_workload().admitted(ago=86400), job)
    assert steps(actions) == ["UpdateStatus Workload", "WakeAt 1800"]


def test_a_work_queue_does_not_wait_for_pods_that_are_not_replaced():
    job = started({"active": 1, "ready": 1, "succeeded": 1, "failed": 1}, pods=3)
    assert not job.pods_ready
    del job.obj["spec"]["completions"]
    assert job.pods_ready


def test_a_time_out_on_the_worker_backs_the_job_off_at_home_and_from_that_worker():
    job = a_job(delegated=True, suspend=False)
    fleet = a_fleet(east=a_view(a_workload().admitted().evicted("PodsReadyTimeout"), a_job()))
    actions = decide(a_workload(job).admitted(on="east"), job, {"fleet": fleet})
    assert states(written(actions))["Evicted"] == (True, "PodsReadyTimeout")
    assert written(actions)["status"]["requeueState"]["count"] == 1
    assert actions[-1].worker == "east"


PODS = {
    "become ready": (STARTING, RUNNING, (True, "Started")),
    "lose one": (READY, {"active": 1}, (False, "WaitForRecovery")),
    "get it back": (RECOVERING, RUNNING, (True, "Recovered")),
}


@pytest.mark.parametrize(("workload", "status", "want"), PODS.values(), ids=PODS)
def test_the_workload_shows_that_its_pods(workload, status, want):
    assert states(written(waiting(workload, status)))["PodsReady"] == want


TIMEOUTS = {
    "not before the time-out": (STARTING, {"timeout": "61s"}, None),
    "at the time-out": (STARTING, {"timeout": "60s"}, "WaitForStart"),
    "recovery counts from the loss": (RECOVERING, {"timeout": "11s"}, None),
    "and has its own limit": (RECOVERING, {"recoveryTimeout": "10s"}, "WaitForRecovery"),
    "or none": (RECOVERING, {"timeout": "1s", "recoveryTimeout": "0s"}, None),
}


@pytest.mark.parametrize(("workload", "rules", "cause"), TIMEOUTS.values(), ids=TIMEOUTS)
def test_a_job_whose_pods_are_not_ready_is_evicted(workload, rules, cause):
    statuses = [a.obj["status"] for a in waiting(workload, **rules) if hasattr(a, "obj")]
    counted = [each for s in statuses for each in s.get("schedulingStats", {}).get("evictions", ())]
    want = {"reason": "PodsReadyTimeout", "underlyingCause": cause, "count": 1}
    assert counted == [want] * bool(cause)


@pytest.mark.parametrize(("before", "delay"), [(0, 60), (2, 240), (9, 3600), (10**6, 3600)])
def test_the_delay_doubles_up_to_its_limit(before, delay):
    timed_out = STARTING.with_status(requeueState={"count": before})
    state = written(waiting(timed_out, timeout="1s"))["status"]["requeueState"]
    assert state["count"] == before + 1
    assert delay <= parse_time(state["requeueAt"]) - NOW <= min(1.1 * delay, 3600)


def test_a_job_is_deactivated_once_its_retries_are_used_up():
    timed_out = STARTING.with_status(requeueState={"count": 2})
    actions = waiting(timed_out, timeout="1s", requeuingStrategy={"backoffLimitCount": 2})
    assert states(written(actions))["DeactivationTarget"] == (True, "RequeuingLimitExceeded")


def test_a_job_that_lost_its_quota_starts_afresh():
    released = written(decide(READY.evicted(), a_job(), waitForPodsReady={}))
    assert states(released)["PodsReady"] == (False, "WaitForStart")


@pytest.mark.parametrize(("timestamp", "want"), [("Eviction", NOW - 1), ("Creation", NOW - 3600)])
def test_a_job_that_timed_out_counts_from_its_eviction_or_its_creation(timestamp, want):
    evicted = a_workload().evicted("PodsReadyTimeout").json()
    settings = Queueing(waitForPodsReady={"requeuingStrategy": {"timestamp": timestamp}})
    assert summary.summarize(evicted, settings).rank.queued_at == want


def test_the_quota_of_pods_that_are_done_is_given_back():
    job = started({"active": 1, "succeeded": 3}, pods=4)
    reservation = a_workload(a_job(pods=4)).admitted(gpus=4).json()
    reservation["status"]["admission"]["podSetAssignments"][0]["count"] = 4
    stored = written(decide(WorkloadBuilder(reservation), job))
    assert stored["status"]["reclaimablePods"] == [{"name": "main", "count": 3}]
    assert summary.summarize(stored).reservation.usage == {("a100", GPU): 1}


def test_a_job_that_leaves_its_worker_needs_all_its_pods_again():
    job = a_job(pods=4, delegated=True, status={"succeeded": 3})
    workload = a_workload(job).with_status(reclaimablePods=[{"name": "main", "count": 3}])
    for_one_pod = {"fleet": a_fleet(east=a_view()), "verdict": a_grant()}
    stored = written(decide(workload, job, for_one_pod))
    assert not stored["status"].keys() & {"reclaimablePods", "admission"}


FINISHED = ADMITTED.finished().with_metadata(finalizers=[])
INACTIVE = a_workload().with_spec(active=False)
KEPT = {"afterFinished": "90s", "afterDeactivatedByKueue": "90s"}
RETENTION = {
    "a finished Workload stays by default": (FINISHED, {}, []),
    "or until its time": (FINISHED, KEPT, ["WakeAt 30"]),
    "and then goes": (FINISHED, {"afterFinished": "60s"}, ["Delete Workload"]),
    "but not a manager's copy": (
        FINISHED.with_metadata(labels={names.ORIGIN_LABEL: "hub"}),
        {"afterFinished": "0s"},
        [],
    ),
}


@pytest.mark.parametrize(("workload", "rules", "want"), RETENTION.values(), ids=RETENTION)
def test_retention(workload, rules, want):
    actions = decide(workload, a_job(status=COMPLETE), objectRetentionPolicies={"workloads": rules})
    assert steps(actions) == want


@pytest.mark.parametrize(
    ("reason", "want"),
    [("DeactivatedDueToAdmissionCheck", ["Delete Job Background"]), ("Deactivated", [])],
)
def test_a_deactivated_job_is_deleted_unless_a_user_stopped_it(reason, want):
    config = {"objectRetentionPolicies": {"workloads": KEPT}}
    at_rest = written(decide(INACTIVE.evicted(reason, ago=90), a_job(), **config))
    assert steps(decide(WorkloadBuilder(at_rest), a_job(), **config)) == want


def test_a_job_that_a_user_resumes_and_then_stops_is_kept():
    config = {"objectRetentionPolicies": {"workloads": KEPT}}
    rejected = INACTIVE.evicted("DeactivatedDueToAdmissionCheck", ago=90)
    stored = written(decide(rejected, a_job(), **config))
    full = {"verdict": Waiting("Pending", "insufficient quota")}
    for active in (True, False):
        edited = WorkloadBuilder(stored).with_spec(active=active)
        stored = written(decide(edited, a_job(), full, **config))
    assert decide(WorkloadBuilder(stored), a_job(), **config) == []


def test_a_workload_says_that_it_is_admitted_without_regard_to_its_preemption_gates():
    gated = a_workload().with_spec(preemptionGates=[{"name": "a.io/b"}])
    stored = written(decide(gated, a_job(), {"verdict": a_grant()}))
    assert "no support for preemption gates" in stored["status"]["conditions"][0]["message"]
