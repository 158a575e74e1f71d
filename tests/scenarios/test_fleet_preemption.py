"""Preemption across clusters."""

import pytest

from fleetqueue.api import conditions
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, WORKLOAD
from tests.scenarios.lab import OUTSIDE, PREEMPTS, Lab, checks, merge
from tests.simulation import objects
from tests.simulation.manifests import pinned_to

AVOID = "fleetqueue.io/avoid"


def nominees(job):
    return objects.workers_of(job.workload() or {})


def test_one_urgent_job_stops_exactly_one_job_on_three_full_workers():
    with Lab({"east": 2, "west": 2, "lab": 2}, on_workers=PREEMPTS) as fleet:
        kept, victim, also_kept = (
            fleet.run(f"on-{worker}", worker, priority=priority, gpus=2, backoffLimit=0)
            for worker, priority in {"east": "mid", "west": "low", "lab": "high"}.items()
        )
        job = fleet.add("urgent", priority="top", gpus=2)
        assert (job.runs_on, victim.holds("QuotaReserved")) == (["west"], False)
        assert victim.state("Preempted")[:2] == (True, "InClusterQueue")
        job.complete()
        assert (victim.runs_on, victim.status("failed")) == (["west"], None)
        assert [each.evictions for each in (kept, victim, also_kept)] == [0, 1, 0]
        assert [on for on, name in fleet.created(WORKLOAD) if name == job.workload_name] == ["west"]
        evicted = [
            {
                objects.uid_of(w)
                for w in worker.history(WORKLOAD)
                if conditions.is_true(w, "Evicted")
            }
            for worker in fleet.workers
        ]
        assert list(map(len, evicted)) == [0, 1, 0]


def test_nobody_is_evicted_from_a_worker_that_the_job_may_not_use():
    with Lab({"east": 1, "west": 1}, on_manager=PREEMPTS, on_workers=PREEMPTS) as fleet:
        low, peer = fleet.run("low", "east"), fleet.run("peer", "west", priority="top")
        job = fleet.add("urgent", priority="top", annotations=pinned_to("west"))
        assert "east is not among the job's clusters" in job.why
        fleet.advance(60)
        assert (low.state("Evicted"), peer.state("Evicted")) == (None, None)


@pytest.mark.parametrize("priority, preempts", [("mid", True), ("top", False)])
def test_jobs_in_conflict_both_ways_are_evicted_only_if_all_are_lower(priority, preempts):
    with Lab({"east": 8}, on_manager=PREEMPTS) as fleet:
        avoided = fleet.run("avoided", "east", labels={"app": "a"}, stops_in=2)
        avoiding = fleet.run("avoiding", "east", {AVOID: "app=b"}, priority=priority, stops_in=4)
        bystander = fleet.run("bystander", "east")
        job = fleet.add("urgent", priority="top", labels={"app": "b"}, annotations={AVOID: "app=a"})
        assert job.runs_on == (["east"] if preempts else [])
        assert preempts or "must not share a worker" in job.why
        assert [fleet.most_jobs_at_once("east", job, each) for each in (avoided, avoiding)] == [
            1,
            1,
        ]
        preempted = [each.holds("Preempted") for each in (avoided, avoiding, bystander)]
        assert preempted == [preempts, preempts, False]


@pytest.mark.parametrize(
    "short", [{"on_workers": PREEMPTS}, {"quota": 2, "on_manager": PREEMPTS}], ids=["worker", "hub"]
)
def test_a_lower_job_cannot_take_the_quota_that_is_being_freed(short):
    with Lab({"east": 2}, **short) as fleet:
        quick, slow = fleet.run("quick", "east"), fleet.run("slow", "east", stops_in=10)
        job = fleet.send("urgent", priority="top", gpus=2)
        fleet.wait_until(lambda: not quick.holds("QuotaReserved"), within=5)
        assert (nominees(job), slow.is_stopping("east")) == (["east"], True)
        late = fleet.add("late", priority="mid")
        assert (job.runs_on, fleet.most_jobs_at_once("east", job, slow)) == (["east"], 1)
        assert [(each.holds("Admitted"), each.places) for each in (late, quick)] == [
            (False, [])
        ] * 2
        assert (quick.evictions, late.evictions) == (1, 0)


def test_a_higher_job_takes_the_same_victim_and_the_first_preemptor_goes_elsewhere():
    with Lab({"east": 2, "west": 2}, quota=4, on_manager=PREEMPTS) as fleet:
        # The higher job takes whichever quota is free first, so the first victim is the quicker.
        low = fleet.run("low", "east", gpus=2, stops_in=5)
        mid = fleet.run("mid", "west", priority="mid", gpus=2, stops_in=10)
        first = fleet.send("first", priority="high", gpus=2)
        fleet.wait_until(lambda: nominees(first) == ["east"] and low.holds("Evicted"), within=3)
        critical = fleet.add("critical", priority="top", gpus=2)
        assert (critical.runs_on, first.runs_on) == (["east"], ["west"])
        assert low.holds("Preempted") and mid.holds("Preempted")


def test_a_victim_that_had_not_started_lands_on_a_smaller_worker():
    with Lab({"east": 8, "west": 0}, on_workers=PREEMPTS) as fleet:
        merge(fleet["east"], CLUSTER_QUEUE, "gpus", **checks(OUTSIDE))
        fleet.settle()
        victim = fleet.add("victim", gpus=4)
        assert victim.holds("QuotaReserved", "east")
        job = fleet.add("urgent", priority="top", gpus=8)
        assert job.holds("QuotaReserved", "east")
        merge(fleet["east"], CLUSTER_QUEUE, "gpus", admissionChecksStrategy=None)
        fleet.set_gpus("west", 4)
        fleet.settle()
        assert (job.runs_on, victim.runs_on) == (["east"], ["west"])


def test_one_cluster_preempts_among_its_own_jobs():
    with Lab({"east": 2}, on_workers=PREEMPTS) as fleet:
        low, mid = (fleet.add(name, on="east", priority=name) for name in ("low", "mid"))
        fleet.add("urgent", on="east", priority="top").complete()
        assert (low.runs_on, mid.state("Evicted")) == (["east"], None)
        assert low.state("Preempted").message.startswith("Previously: Preempted to ")


def test_a_restart_in_mid_preemption_evicts_nobody_else():
    with Lab({"east": 2, "west": 2}, quota=4, on_manager=PREEMPTS) as fleet:
        other = fleet.run("other", "west", priority="mid", gpus=2)
        victim = fleet.run("victim", "east", gpus=2, stops_in=10)
        job = fleet.send("urgent", priority="top", gpus=2)
        fleet.wait_until(lambda: victim.holds("Evicted"), within=3)
        fleet.manager.kill_operator()
        fleet.advance(1)
        assert not job.holds("QuotaReserved")
        fleet.manager.start_operator()
        fleet.settle()
        assert (job.runs_on, other.state("Evicted")) == (["east"], None)


def test_a_job_preempted_by_a_workers_own_waits_and_then_runs_elsewhere():
    with Lab({"east": 1, "west": 1}, on_workers=PREEMPTS) as fleet:
        filler = fleet.add("filler", on="west")
        job = fleet.run("train", "east", stops_in=5, backoffLimit=0)
        fleet.send("local", on="east", priority="top")
        fleet.wait_until(lambda: not (job.holds("Admitted") or job.status("active")), within=15)
        assert job.runs_on == []
        filler.delete()
        fleet.settle()
        assert job.runs_on == job.places == ["west"]


def test_an_urgent_job_starts_after_its_one_victim_has_stopped():
    with Lab({"east": 1, "west": 1}, quota=2, on_manager=PREEMPTS) as fleet:
        low = {w: fleet.run(f"low-{w}", w, stops_in=5, backoffLimit=0) for w in ("east", "west")}
        job = fleet.add("urgent", priority="top")
        [(worker, victim)] = [(w, each) for w, each in low.items() if each.evictions]
        assert (job.runs_on, fleet.most_jobs_at_once(worker, job, victim)) == ([worker], 1)
        job.complete()
        assert (victim.runs_on, victim.evictions) == ([worker], 1)


def test_reclaimed_quota_is_kept_for_its_owner_until_the_slowest_victim_stops():
    reclaims = {"preemption": {"reclaimWithinCohort": "Any"}}
    with Lab({"east": 32}, {"team": 8, "guest": 0}, on_manager=reclaims) as fleet:
        quick, slow = (
            fleet.run(name, "east", priority="top", queue="guest", gpus=4, stops_in=seconds)
            for name, seconds in (("quick", 0.05), ("slow", 10))
        )
        owner = fleet.send("owner", priority="mid", gpus=8)
        fleet.wait_until(lambda: not quick.holds("QuotaReserved"), within=5)
        late = fleet.send("late", priority="top", queue="guest")
        assert slow.holds("QuotaReserved")
        fleet.settle()
        assert (owner.runs_on, fleet.most_jobs_at_once("east", owner, slow)) == (["east"], 1)
        reserved = map(key_of, filter(objects.holds_quota, fleet.manager.history(WORKLOAD)))
        assert late.workload_key not in reserved
        assert (quick.evictions, slow.evictions, quick.holds("QuotaReserved")) == (1, 1, False)
