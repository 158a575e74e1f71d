"""Kueue's Events, and what they may cost."""

from fleetqueue.api.resources import EVENT, WORKLOAD
from fleetqueue.controllers import event_sender
from tests.scenarios.lab import OUTSIDE, PREEMPTS, Lab, OneCluster, checks, merge

USUAL = "Job", "Admitted"
ADMITTED = {"QuotaReserved", "Admitted"}


def test_a_job_in_a_fleet_has_them_on_the_manager_alone():
    with Lab({"east": 4}) as lab:
        job = lab.add("train")
        assert set(lab.manager.events(job.workload_name)) == {*ADMITTED, "MultiKueue"}
        assert sorted(lab.manager.events("train")) == ["Admitted", "Started"]
        assert lab["east"].list(EVENT) == []


def test_a_job_that_its_worker_gives_back_gets_a_warning():
    with Lab({"east": 4}) as lab:
        job = lab.add("train")
        merge(lab["east"], WORKLOAD, job.workload_key, active=False)
        lab.settle()
        warnings = (e for e in lab.manager.list(EVENT) if e["type"] == "Warning")
        [message] = (e["message"] for e in warnings if e["reason"] == "MultiKueue")
        assert 'evicted on worker cluster: "east"' in message


def test_workloads_that_wait_preempt_are_preempted_or_are_rejected():
    with OneCluster() as one:
        one.queue(1, **PREEMPTS)
        one.queue(name="checked", **checks(OUTSIDE))
        low, waits = one.add("low"), one.add("waits")
        high, rejected = one.add("high", priority="high"), one.add("rejected", queue="checked")
        rejected.answer(state="Rejected")
        one.settle()
        seen = {
            job.name: one.east.events(job.workload_name) for job in (low, waits, high, rejected)
        }
        assert seen["waits"] == ["Pending"]
        assert {*ADMITTED, "Preempted", "EvictedDueToPreempted"} <= set(seen["low"])
        assert {*ADMITTED, "PreemptedWorkload"} <= set(seen["high"])
        assert set(seen["rejected"]) == {
            "QuotaReserved",
            "AdmissionCheckRejected",
            "EvictedDueToDeactivatedDueToAdmissionCheck",
        }


def test_a_preemptor_has_one_event_for_all_its_victims():
    with OneCluster() as one:
        one.queue(2, **PREEMPTS)
        one.add("first"), one.add("second")
        high = one.add("high", gpus=2, priority="high")
        assert one.east.events(high.workload_name).count("PreemptedWorkload") == 1


def test_a_burst_sheds_the_routine_ones_and_the_next_job_has_them_again(monkeypatch):
    monkeypatch.setattr(event_sender, "ROUTINE_AT_ONCE", 6)
    with OneCluster() as one:
        one.queue(99)
        for number in range(20):
            one.send(f"job-{number}", on="east", queue="q")
        one.settle()
        events = one.east.list(EVENT)
        usual = [e for e in events if (e["involvedObject"]["kind"], e["reason"]) == USUAL]
        assert len(usual) == 20
        assert 6 <= len(events) - len(usual) <= 6 + event_sender.ROUTINE_A_SECOND
        one.advance(5)
        assert set(one.east.events(one.add("later").workload_name)) == ADMITTED
