"""The transitions of a Workload's status."""

from fleetqueue.api.times import format_time
from fleetqueue.workload import model
from fleetqueue.workload.status import Record
from tests.builders import FLEET_CHECK, NOW, a_workload, an_admission, no_room, states
from tests.table import table

SENT = a_workload().admitted(on="east", ago=60)


def test_a_record_changes_a_copy_and_writes_only_a_difference():
    workload = a_workload().pending("no room").build()
    record = Record(workload, NOW)
    record.wait(*no_room())
    assert record.write() == []
    record.wait(*no_room("still none"))
    assert len(record.write()) == 1
    assert workload == a_workload().pending("no room").build()


def test_an_eviction_keeps_the_quota_and_the_worker_and_resets_the_checks():
    record = Record(SENT.build(), NOW)
    record.evict("Preempted", "for another")
    assert model.is_stopping(record.workload)
    assert model.winner_of(record.workload) == "east"
    assert record.check(FLEET_CHECK)["state"] == "Pending"


def test_each_reservation_is_a_new_attempt_however_often_it_is_evicted():
    record = Record(SENT.build(), NOW)
    attempts = [model.attempt_of(record.workload)]
    for _ in range(2):
        record.evict("Preempted", "")
        record.evict("ClusterQueueStopped", "")
        record.release()
        record.reserve(an_admission())
        attempts.append(model.attempt_of(record.workload))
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
    record = Record(SENT.evicted(reason).build(), NOW)
    record.release()
    assert states(record.workload) == {
        "QuotaReserved": (False, "Pending"),
        "Admitted": (False, "NoReservation"),
        "Evicted": (True, reason),
        "Requeued": (at_once, reason),
    }
    assert record.workload["status"]["accumulatedPastExecutionTimeSeconds"] == 60
    record.reserve(an_admission())
    assert states(record.workload)["Evicted"] == (False, "QuotaReserved")
    assert states(record.workload)["Requeued"] == (True, later)


def test_a_check_can_delay_the_return_to_the_queue():
    record = Record(SENT.check("budget", "Retry", requeueAfterSeconds=31).build(), NOW)
    record.evict("AdmissionCheck", "")
    record.release()
    assert record.workload["status"]["requeueState"] == {
        "requeueAt": format_time(NOW + 30),
        "count": 1,
    }
    assert not model.is_waiting(record.workload)
    record.requeue()
    assert model.is_waiting(record.workload)


def test_deactivation_names_its_cause_and_is_recorded_once():
    targeted = SENT.condition("DeactivationTarget", True, "AdmissionCheck", "a rejection")
    record = Record(targeted.with_spec(active=False).build(), NOW)
    record.deactivate()
    assert states(record.workload)["Evicted"] == (True, "DeactivatedDueToAdmissionCheck")
    assert "DeactivationTarget" not in states(record.workload)
    again = Record(record.workload, NOW + 5)
    again.deactivate()
    assert again.write() == []


def test_checks_that_stay_required_keep_their_answers():
    record = Record(SENT.check("dropped", "Pending").build(), NOW)
    record.require_checks([FLEET_CHECK, "added"])
    checks = {c["name"]: c["state"] for c in model.checks_of(record.workload)}
    assert checks == {FLEET_CHECK: "Ready", "added": "Pending"}
