"""Preemption across clusters."""

import pytest

from e2e.placement import stories
from e2e.placement.stories import PREEMPTS, pinned_to, run_on, urgent
from e2e.providers import Capability
from e2e.support import manifests
from e2e.support.waiting import consistently, eventually
from fleetqueue.api.objects import dig
from fleetqueue.api.resources import CLUSTER_QUEUE

pytestmark = pytest.mark.together


def nominees(job):
    return dig(job.workload(), "status", "nominatedClusterNames")


def running_pods(job, worker):
    return [pod for pod in job.pods(worker) if pod["status"]["phase"] == "Running"]


def test_one_urgent_job_stops_exactly_one_job_on_three_full_workers(team):
    stories.one_urgent_job_stops_exactly_one_job_on_three_full_workers(team)


def test_nobody_is_evicted_from_a_worker_that_the_job_may_not_use(team, east, west):
    team.fleet(1, 1, 0, on_workers=PREEMPTS, **PREEMPTS)
    low, peer = run_on(team, east, "low"), run_on(team, west, "peer", 100)
    job = urgent(team, annotations=pinned_to(west))
    eventually(lambda: f"{east.name} is not among the job's clusters" in job.why())
    consistently(lambda: (low.state("Evicted"), peer.state("Evicted")), (None, None), 1)


@pytest.mark.parametrize("priority", [1, 100], ids=["lower", "equal"])
def test_jobs_in_conflict_both_ways_are_evicted_only_if_all_are_lower(team, east, priority):
    team.fleet(8, 0, 0, **PREEMPTS)
    avoided = run_on(team, east, "avoided", labels={"app": "a"})
    avoiding = run_on(team, east, "avoiding", priority, {"fleetqueue.io/avoid": "app=b"})
    bystander = run_on(team, east, "bystander")
    job = urgent(team, labels={"app": "b"}, annotations={"fleetqueue.io/avoid": "app=a"})
    if priority == 1:
        job.runs(east)
        assert running_pods(avoided, east) == running_pods(avoiding, east) == []
    else:
        eventually(lambda: "must not share a worker" in job.why())
    preempted = [each.holds("Preempted") for each in (avoided, avoiding, bystander)]
    assert preempted == [priority == 1, priority == 1, False]


@pytest.mark.parametrize("short", ["worker", "manager"])
def test_a_lower_job_cannot_take_the_nominated_room(team, east, short):
    policy = {"on_workers": PREEMPTS} if short == "worker" else {"quota": 2, **PREEMPTS}
    team.fleet(2, 0, 0, **policy)
    quick, slow = run_on(team, east, "quick"), run_on(team, east, "slow", stops_in=3)
    job = urgent(team, gpus=2)
    eventually(lambda: nominees(job), [east.name])
    eventually(lambda: quick.holds("QuotaReserved"), False)
    late = urgent(team, "late", 1)
    job.runs(east)
    assert running_pods(slow, east) == []
    assert [(each.holds("Admitted"), each.places()) for each in (late, quick)] == [(False, [])] * 2
    assert dig(quick.workload(), "status", "schedulingStats", "evictions")[0]["count"] == 1


def test_a_higher_job_takes_the_same_victim_and_the_first_preemptor_goes_elsewhere(
    team, east, west
):
    team.fleet(2, 2, 0, quota=4, **PREEMPTS)
    # The higher job takes whichever room is free first, so the first victim must be the quicker.
    low = run_on(team, east, "low", gpus=2, stops_in=3)
    mid = run_on(team, west, "mid", 1, gpus=2, stops_in=5)
    first = urgent(team, "first", gpus=2)
    eventually(lambda: (nominees(first), low.holds("Evicted")), ([east.name], True))
    critical = urgent(team, "critical", 200, gpus=2)
    critical.runs(east)
    first.runs(west)
    assert low.holds("Preempted") and mid.holds("Preempted")


def test_a_victim_that_had_not_started_lands_on_a_smaller_worker(team, east, west):
    team.fleet(8, 0, 0, on_workers=PREEMPTS)
    check = team.outside_check(east)
    strategy = {"admissionChecksStrategy": manifests.checks(check)}
    east.patch(CLUSTER_QUEUE, team.cluster_queue(), {"spec": strategy})
    victim = team.submit("victim", gpus=4)
    eventually(lambda: victim.holds("QuotaReserved", east))

    job = urgent(team, gpus=8)
    eventually(lambda: job.holds("QuotaReserved", east))
    east.patch(CLUSTER_QUEUE, team.cluster_queue(), {"spec": {"admissionChecksStrategy": None}})
    team.set_gpus(west, 4)
    job.runs(east)
    victim.runs(west)


def test_one_cluster_preempts_among_its_own_jobs(team, east):
    team.queue(east, gpus=2, **PREEMPTS)
    low, mid = (
        team.submit(n, east, labels=team.priority(east, p)).runs()
        for n, p in (("low", 1), ("mid", 2))
    )
    team.submit("urgent", east, labels=team.priority(east, 3), seconds=1).completes()
    assert low.runs().state("Preempted").message.startswith("Previously: Preempted to make room")
    assert mid.state("Evicted") is None


@pytest.mark.needs(Capability.SIGNAL_PROCESS)
def test_a_restart_in_mid_preemption_evicts_nobody_else(team, provider, manager, east, west):
    team.fleet(2, 2, 0, quota=4, **PREEMPTS)
    other = run_on(team, west, "other", 1, gpus=2)
    victim = run_on(team, east, "victim", gpus=2, stops_in=4)
    job = urgent(team, gpus=2)
    eventually(lambda: victim.holds("Evicted"))
    provider.stop_operator(manager.name)
    assert not job.holds("QuotaReserved")
    provider.start_operator(manager.name)
    job.runs(east)
    assert other.state("Evicted") is None
