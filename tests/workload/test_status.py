"""The transitions of a Workload's status."""

from fleetqueue.api.times import format_time
from fleetqueue.workload.status import StatusUpdate
from tests.builders import FLEET_CHECK, NOW, a_workload, an_admission, no_room, states
from tests.table import table

SENT = a_workload().admitted(on="east", ago=60)


def test_a_status_update_changes_a_copy_and_writes_only_a_difference():
    workload = a_workload().pending("no room").build()
    update = StatusUpdate(workload, NOW)
    update.wait(*no_room())
    assert update.write() == []
    update.wait(*no_room("still none"))
    assert len(update.write()) == 1
    assert workload == a_workload().pending("no room").build()


def test_an_eviction_keeps_the_quota_and_the_worker_and_resets_the_checks():
    update = StatusUpdate(SENT.build(), NOW)
    update.evict("Preempted", "for another")
    assert update.workload.is_stopping
    assert update.workload.winner == "east"
    assert update.check(FLEET_CHECK)["state"] == "Pending"


def test_each_reservation_is_a_new_attempt_however_often_it_is_evicted():
    update = StatusUpdate(SENT.build(), NOW)
    attempts = [update.workload.attempt]
    for _ in range(2):
        update.evict("Preempted", "")
        update.evict("ClusterQueueStopped", "")
        update.release()
        update.reserve(an_admission())
        attempts.append(update.workload.attempt)
    assert attempts == ["workload-uid/0", "workload-uid/1", "workload-uid/2"]


@table(
    "reason, at_once, later",
    {
        "after preemption": ("Preempted", True, "Preempted"),
        "after a check": ("AdmissionCheck", False, "BackoffFinished"),
        "after a stop": ("ClusterQueueStopped", False, "ClusterQueueRestarted"),
        "after deactivation": ("DeactivatedDueToAdmissionCheck", False, "Reactivated"),
    },
)
def test_release_and_a_new_reservation_use_kueues_reasons(reason, at_once, later):
    update = StatusUpdate(SENT.evicted(reason).build(), NOW)
    update.release()
    assert states(update.workload) == {
        "QuotaReserved": (False, "Pending"),
        "Admitted": (False, "NoReservation"),
        "Evicted": (True, reason),
        "Requeued": (at_once, reason),
    }
    assert update.workload.status["accumulatedPastExecutionTimeSeconds"] == 60
    update.reserve(an_admission())
    assert states(update.workload)["Evicted"] == (False, "QuotaReserved")
    assert states(update.workload)["Requeued"] == (True, later)


def test_a_check_can_delay_the_return_to_the_queue():
    update = StatusUpdate(SENT.check("budget", "Retry", requeueAfterSeconds=31).build(), NOW)
    update.evict("AdmissionCheck", "")
    update.release()
    assert update.workload.status["requeueState"] == {
        "requeueAt": format_time(NOW + 30),
        "count": 1,
    }
    assert not update.workload.is_waiting
    update.requeue()
    assert update.workload.is_waiting


def test_deactivation_names_its_cause_and_is_recorded_once():
    targeted = SENT.condition("DeactivationTarget", True, "AdmissionCheck", "a rejection")
    update = StatusUpdate(targeted.with_spec(active=False).build(), NOW)
    update.deactivate()
    assert states(update.workload)["Evicted"] == (True, "DeactivatedDueToAdmissionCheck")
    assert "DeactivationTarget" not in states(update.workload)
    again = StatusUpdate(update.workload, NOW + 5)
    again.deactivate()
    assert again.write() == []


def test_checks_that_stay_required_keep_their_answers():
    update = StatusUpdate(SENT.check("dropped", "Pending").build(), NOW)
    update.require_checks([FLEET_CHECK, "added"])
    checks = {c["name"]: c["state"] for c in update.workload.checks}
    assert checks == {FLEET_CHECK: "Ready", "added": "Pending"}
