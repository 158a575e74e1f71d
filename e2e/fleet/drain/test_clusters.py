"""Emptying a worker cluster."""

import signal
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import count, pairwise

import pytest

from e2e.providers import Capability
from e2e.support.manifests import JOB
from e2e.support.waiting import consistently, eventually
from fleetqueue.api import conditions
from fleetqueue.api.objects import annotations_of, dig
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, MULTIKUEUE_CONFIG, POD

DONE = "DrainComplete"


def test_a_running_job_stops_and_moves_ahead_of_the_jobs_that_came_after_it(
    cluster_members, team, east, west
):
    team.fleet(8, 0, quota=8)
    job = team.submit("first", gpus=8, stops_in=2).runs(east)
    later = team.submit("later", gpus=8)
    eventually(later.why)
    team.set_gpus(west, 8)

    cluster_members.ask("DrainRequired", east.name)

    eventually(lambda: job.status("terminating", east))
    assert (cluster_members.state(east.name), job.job(west)) == ("Draining", None)
    cluster_members.reach({east.name: DONE})
    assert (job.workload(east), job.job(east), job.pods(east)) == (None, None, [])
    job.runs(west)
    assert not later.holds("QuotaReserved")
    assert not job.status("failed")


def test_waiting_copies_are_withdrawn_and_running_jobs_get_their_grace(cluster_members, team, east):
    cluster_members.pool(of=None, gracePeriod="1h")
    team.fleet(8, 0)
    running = team.submit("running", gpus=8).runs(east)
    waiting = team.submit("waiting", gpus=8)
    eventually(lambda: waiting.workload(east))

    cluster_members.ask("DrainRequired", east.name)

    eventually(lambda: waiting.workload(east), None)
    eventually(lambda: running.workload_key in cluster_members.message(east.name))
    assert cluster_members.state(east.name) == "Draining"

    cluster_members.ask("Idle", east.name)

    eventually(lambda: waiting.workload(east))
    assert "schedulingStats" not in running.workload()["status"]


@pytest.mark.needs(Capability.CUT_LINK)
def test_a_worker_is_complete_only_once_it_has_confirmed_it(cluster_members, provider, team, west):
    [name] = cluster_members.add("far", leading_to=west.name)
    provider.set_link(west.name, "cut")
    eventually(lambda: conditions.is_true(cluster_members.get(name), "Active"), False)

    cluster_members.ask("DrainRequired", name)

    eventually(lambda: "Cannot confirm" in cluster_members.events(name, "DrainBlocked"))
    consistently(lambda: cluster_members.state(name), "Draining")
    provider.set_link(west.name, "up")
    cluster_members.reach({name: DONE})


@pytest.mark.needs(Capability.SIGNAL_PROCESS)
def test_a_rolling_drain_survives_a_killed_operator_and_completes_every_job_once(
    cluster_members, provider, restart, team, manager, east, west
):
    team.fleet(4, 4)
    # The third worker is a second way into a cluster, with its own connection and its own jobs.
    fleet = [*cluster_members.add("third", leading_to=west.name), east.name, west.name]
    manager.patch(MULTIKUEUE_CONFIG, team.name, {"spec": {"clusters": fleet}})
    jobs, numbers = [], count()

    def flow_until(condition):
        def step():
            if sum(not job.status("succeeded") for job in jobs[-8:]) < 5:
                jobs.append(team.submit(f"job-{next(numbers)}", seconds=2.5))
            return condition()

        eventually(step)

    with ExitStack() as stack:
        members = stack.enter_context(manager.history(MULTIKUEUE_CLUSTER, ""))
        remote = [stack.enter_context(w.history(JOB, team.name)) for w in (east, west)]
        pods = [stack.enter_context(w.history(POD, team.name)) for w in (east, west)]
        long = team.submit("long").runs()  # the others may all end before they are moved
        flow_until(lambda: sum(bool(job.status("ready")) for job in jobs) >= 3)
        cluster_members.ask("DrainRequired", *fleet)
        for name in fleet:
            if name == fleet[1]:
                flow_until(lambda name=name: cluster_members.cordoned(name))
                provider.stop_operator(manager.name, signal.SIGKILL)
                restart(manager)
            flow_until(lambda name=name: cluster_members.state(name) == DONE)
            cluster_members.ask("Idle", name)
        for job in jobs:
            job.completes()
        eventually(lambda: any(long.running_pods(worker) for worker in (east, west)))
        manager.delete(JOB, long.key)
        eventually(lambda: long.pods(east) + long.pods(west), [])
        eventually(lambda: [job.key for job in jobs if job.places()], [])

    states = {}
    for _, member in members:
        states[member["metadata"]["name"]] = annotations_of(member).get("fleetqueue.io/drain-state")
        assert sum(state in ("Draining", DONE) for state in states.values()) <= 1
    completed = {
        job["metadata"]["uid"]: job["metadata"]["name"]
        for history in remote
        for _, job in history
        if conditions.is_true(job, "Complete")
    }
    assert Counter(completed.values()) == {job.created["metadata"]["name"]: 1 for job in jobs}
    assert all((job.status("succeeded"), job.status("failed")) == (1, None) for job in jobs)
    runs = runs_by_job(pod for history in pods for _, pod in history)
    assert len(runs["long"]) > 1
    for each in runs.values():
        assert all(earlier[1] <= later[0] for earlier, later in pairwise(sorted(each.values())))


def runs_by_job(pods):
    """When each pod started and ended, as its node tells it."""
    runs = defaultdict(dict)
    for pod in pods:
        for container in dig(pod, "status", "containerStatuses") or ():
            if ended := container["state"].get("terminated"):
                job = pod["metadata"]["labels"]["batch.kubernetes.io/job-name"]
                runs[job][pod["metadata"]["uid"]] = ended["startedAt"], ended["finishedAt"]
    return runs
