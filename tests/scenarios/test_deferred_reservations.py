"""A reservation is stored together with its worker's answer, and nothing runs before that."""

import pytest

from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of, dig
from fleetqueue.api.resources import CLUSTER_QUEUE, MULTIKUEUE_CLUSTER, RESOURCE_FLAVOR, WORKLOAD
from fleetqueue.lifecycle.deferred_reservation import LONGEST_DELAY
from fleetqueue.multikueue.late_writes import KEEP_SECONDS
from tests.apiserver.kinds import JOB
from tests.scenarios.gpu_lab import groups
from tests.scenarios.lab import PREEMPTS, Lab, merge
from tests.simulation.manifests import GPU
from tests.simulation.objects import holds_quota, uid_of, winner_of


def first_reserved(lab, job):
    states = (
        w for w in lab.manager.history(WORKLOAD) if w["metadata"]["name"] == job.workload_name
    )
    return next(filter(holds_quota, states))


def hold_up_status_writes(lab, fault):
    link = lab.manager.link_to("hub")
    link.fault = lambda request: fault if request.method == "PATCH" else None
    return link


def test_quota_and_the_winner_are_stored_in_one_write():
    with Lab({"east": 2, "west": 4}) as lab:
        job = lab.add("train")
        assert job.runs_on == ["east"]
        assert winner_of(first_reserved(lab, job)) == "east"


def test_quota_that_is_not_stored_yet_goes_to_no_other_job():
    with Lab({"east": 4}, quota=1) as lab:
        lab["east"].kill_operator()
        first, second = lab.send("first"), lab.send("second")
        lab.advance(LONGEST_DELAY - 1)
        assert len(first.places + second.places) == 1
        assert not (first.holds("QuotaReserved") or second.holds("QuotaReserved"))


def test_a_silent_worker_delays_the_reservation_briefly_and_keeps_its_copy():
    with Lab({"east": 2}) as lab:
        lab["east"].kill_operator()
        job = lab.send("train")
        lab.advance(LONGEST_DELAY + 1)
        assert job.holds("QuotaReserved")
        lab["east"].start_operator()
        lab.settle()
        assert (job.runs_on, job.evictions) == (["east"], 0)
        assert len(lab.created(WORKLOAD)) == 1


def test_a_copy_that_may_preempt_is_sent_only_after_its_quota_is_stored():
    with Lab({"east": 2}, on_workers=PREEMPTS) as lab:
        theirs = lab.add("theirs", on="east", gpus=2, priority="low")
        hold_up_status_writes(lab, "a busy server")
        urgent = lab.send("urgent", gpus=2, priority="high")
        lab.advance(2 * LONGEST_DELAY)
        assert (theirs.runs_on, urgent.places) == (["east"], [])


def test_a_job_whose_quota_cannot_be_stored_does_not_start():
    with Lab({"east": 2}) as lab:
        link = hold_up_status_writes(lab, "a busy server")
        job = lab.send("train")
        lab.advance(2 * LONGEST_DELAY)
        assert job.holds("Admitted", on="east")
        assert lab.created(JOB) == []
        del link.fault
        lab.wait_until(lambda: job.runs_on, within=60, step=1)


@pytest.mark.parametrize("writes", range(1, 7))
def test_a_job_runs_once_whichever_write_the_manager_crashes_after(writes):
    with Lab({"east": 2, "west": 4}) as lab:
        seen = []

        def crash(change):
            if change.author == "hub" and change.resource in (WORKLOAD, JOB):
                seen.append(change)
                if len(seen) == writes:
                    lab.time.later(0, lab.manager.kill_operator)

        for cluster in lab.clusters.values():
            cluster.server.storage.listeners.append(crash)
        job = lab.add("train")
        assert lab.manager.operator is None
        lab.manager.start_operator()
        lab.settle()
        job.complete()
        lab.advance(KEEP_SECONDS)
        assert (len(lab.created(JOB)), job.places) == (1, [])


def test_a_copy_from_before_an_edit_gets_no_job():
    with Lab({"east": 4}) as lab:
        link = hold_up_status_writes(lab, "a busy server")
        job = lab.send("train", completions=3)
        lab.wait_until(lambda: job.holds("Admitted", on="east"), within=2)
        early = uid_of(job.workload("east"))
        lab.link("east").fault = lambda r: "a busy server" if r.method == "DELETE" else None
        lab.manager.kill_operator()
        merge(lab.manager, JOB, job.key, parallelism=3)
        del link.fault
        lab.manager.start_operator()
        lab.advance(4)
        assert job.holds("QuotaReserved")
        assert (uid_of(job.workload("east")), lab.created(JOB)) == (early, [])
        del lab.link("east").fault
        lab.wait_until(lambda: len(lab["east"].pods("train")) == 3, within=60, step=1)
        assert annotations_of(job.job("east"))[names.COPY_UID_ANNOTATION] != early


def test_an_old_leaders_late_reservation_does_not_start_a_job_in_another_flavor():
    with Lab({"east": 2}) as lab:
        for cluster in lab.clusters.values():
            cluster.create(RESOURCE_FLAVOR.new("h100", spec={}))
        merge(lab["east"], CLUSTER_QUEUE, "gpus", resourceGroups=groups({"a100": 2, "h100": 2}))
        lab.settle()
        link = hold_up_status_writes(lab, "a late write")
        link.lateness = lambda: 10
        job = lab.send("train")
        lab.advance(1)
        lab.manager.kill_operator()
        lab["east"].delete(WORKLOAD, job.workload_key)
        flavors = groups({"h100": 2, "a100": 2})
        merge(lab.manager, CLUSTER_QUEUE, "team", resourceGroups=flavors)
        hold_up_status_writes(lab, "a busy server")
        lab.manager.start_operator()
        lab.advance(12)
        assert (job.assignment["flavors"], flavor_there(job)) == ({GPU: "a100"}, "h100")
        assert lab.created(JOB) == []
        del link.fault
        lab.wait_until(lambda: job.runs_on, within=60, step=1)
        assert job.assignment["flavors"] == {GPU: flavor_there(job)}


def flavor_there(job):
    [assignment] = dig(job.workload("east"), "status", "admission", "podSetAssignments")
    return assignment["flavors"][GPU]


def test_a_job_goes_elsewhere_if_its_worker_is_removed_before_it_has_the_copy():
    with Lab({"east": 2, "west": 4}) as lab:
        lab.link("east").fault = lambda r: "a busy server" if r.method == "POST" else None
        job = lab.send("train")
        lab.advance(1)
        assert (job.places, job.holds("QuotaReserved")) == ([], False)
        lab.use_workers("west")
        lab.manager.delete(MULTIKUEUE_CLUSTER, "east")
        lab.wait_until(lambda: job.runs_on == ["west"], within=30, step=1)


@pytest.mark.parametrize(
    "queue, policy",
    [
        ("team", {"withinClusterQueue": "LowerPriority"}),
        ("lender", {"reclaimWithinCohort": "Any"}),
    ],
)
def test_a_job_that_is_being_placed_is_preempted_before_one_that_runs(queue, policy):
    quota = {"team": 2, "lender": 0} if queue == "team" else {"team": 1, "lender": 1}
    with Lab({"east": 4}, quota, on_manager={"cohortName": "all"}) as lab:
        merge(lab.manager, CLUSTER_QUEUE, queue, preemption=policy)
        running = lab.add("running")
        lab.link("east").latency = lambda: 1
        new = lab.send("new", priority="low")
        lab.advance(0.5)
        urgent = lab.send("urgent", queue=queue, priority="high")
        lab.wait_until(lambda: urgent.runs_on, within=60, step=1)
        assert (running.evictions, new.runs_on) == (0, [])
