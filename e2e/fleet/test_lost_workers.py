"""What each on-worker-lost policy guarantees, and a manager restored from a backup."""

import re
import sys
import time

import pytest

from e2e.fleet.viewing import await_view, run_of
from e2e.providers import Capability
from e2e.providers.programs import run
from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.manifests import JOB
from e2e.support.metrics import metric
from e2e.support.settings import WORKER_LOST_TIMEOUT
from e2e.support.team import state
from e2e.support.waiting import consistently, eventually
from fleetqueue.api import conditions
from fleetqueue.api.names import ORIGIN_LABEL
from fleetqueue.api.objects import annotations_of, dig, key_of
from fleetqueue.api.resources import CLUSTER_QUEUE, MULTIKUEUE_CLUSTER, WORKLOAD
from fleetqueue.multikueue.orphans import withdrawn_from

POLICY = "fleetqueue.io/on-worker-lost"
DEFAULTS = {"multiKueue": {}}


def running_on(job, worker):
    return any(pod["status"]["phase"] == "Running" for pod in job.pods(worker))


@pytest.mark.needs(Capability.CUT_LINK)
def test_in_a_silent_partition_a_fenced_job_stops_before_it_moves_and_a_waiting_one_stays(
    team, provider, manager, east, west
):
    team.fleet(8, 0)
    manager.patch(
        CLUSTER_QUEUE, team.cluster_queue(), {"metadata": {"annotations": {POLICY: "Wait"}}}
    )
    fenced = team.submit("fenced", annotations={POLICY: "Fence"}, stops_in=1).runs(east)
    waiting = team.submit("waiting").runs(east)
    team.set_gpus(west, 8)
    consistently(lambda: fenced.state("Evicted"), None, seconds=WORKER_LOST_TIMEOUT + 1)

    def has_moved():
        moved = running_on(fenced, west)
        assert not (moved and running_on(fenced, east))
        return moved

    provider.set_link(east.name, "stall")
    eventually(has_moved)
    assert fenced.state("Evicted", east).reason == "DeactivatedDueToFenceExpired"
    assert (waiting.winner(), running_on(waiting, east)) == (east.name, True)

    manager.patch(JOB, waiting.key, {"metadata": {"annotations": {POLICY: "Requeue"}}})
    waiting.runs(west)


@pytest.mark.needs(Capability.CUT_LINK, Capability.SIGNAL_PROCESS)
def test_by_default_a_job_stays_on_a_lost_worker_until_that_is_evacuated(
    team, provider, manager, east, west, restart
):
    def evacuate(*words):
        command = sys.executable, "-m", "fleetqueue", "evacuate", east.name, *words
        return run(*command, f"--kubeconfig={provider.kubeconfig}", f"--context={manager.name}")

    def stranded():
        return metric(provider, manager.name, "fleetqueue_worker_stranded_workloads")

    def active_generation():
        queue = east.get(CLUSTER_QUEUE, team.cluster_queue())
        return dig(conditions.find_true(queue, "Active"), "observedGeneration")

    restart(manager, DEFAULTS)
    team.fleet(3, 0)
    job, deleted = (team.submit(name).runs(east) for name in ("train", "deleted"))
    unanswered = {"admissionChecksStrategy": manifests.checks(team.outside_check(east))}
    east.patch(CLUSTER_QUEUE, team.cluster_queue(), {"spec": unanswered})
    eventually(lambda: active_generation() == 2)
    unsent = team.submit("unsent")
    eventually(lambda: unsent.workload(east))
    provider.set_link(east.name, "cut")
    team.set_gpus(west, 8)
    unsent.runs(west)
    eventually(stranded, 2)
    await_view(manager)
    eventually(lambda: f"`fleetqueue evacuate {east.name}`" in run_of(job)["status"]["reason"])
    assert (job.winner(), job.job(west), running_on(job, east)) == (east.name, None, True)
    assert f'Workload "{job.workload_key}" would move' in evacuate("--dry-run")

    manager.delete(JOB, deleted.key)
    eventually(deleted.workload, None)
    try:
        assert f'Workload "{job.workload_key}" has left' in evacuate()
        job.runs(west)
        assert (stranded(), job.state("WorkerUnreachable")) == (0, None)
        # Neither run on the lost worker may pass for a restored manager's unknown job.
        manager.delete(JOB, job.key)
        eventually(job.workload, None)
        eventually(lambda: len(withdrawn_from(manager.get(MULTIKUEUE_CLUSTER, east.name))), 2)
        restart(manager, DEFAULTS)
        provider.set_link(east.name, "up")
        eventually(lambda: east.list(JOB, team.name) + east.list(WORKLOAD, team.name), [])
        assert team.submit("later").runs().winner() == west.name
    finally:
        assert "back in service" in evacuate("--undo")


def test_an_unknown_policy_is_refused_with_the_allowed_ones(team, manager):
    team.fleet(8, 8)
    with pytest.raises(Refused, match="must be Requeue, Fence, Wait"):
        team.submit("train", annotations={POLICY: "fence"})
    with pytest.raises(Refused, match="must be Requeue, Fence, Wait"):
        manager.patch(
            CLUSTER_QUEUE, team.cluster_queue(), {"metadata": {"annotations": {POLICY: ""}}}
        )


@pytest.mark.needs(Capability.CUT_LINK, Capability.SIGNAL_PROCESS)
def test_the_clock_survives_a_restart_and_stands_while_the_manager_is_down(
    team, provider, manager, east, restart
):
    def counted():
        note = annotations_of(manager.get(MULTIKUEUE_CLUSTER, east.name)).get(
            "fleetqueue.io/outage", ""
        )
        active = conditions.find(manager.get(MULTIKUEUE_CLUSTER, east.name), "Active")
        return int(note.partition("/")[2]) if note.startswith(active["lastTransitionTime"]) else 0

    team.fleet(8, 0)
    job = team.submit("train").runs(east)
    team.set_gpus(manager, 0)  # a new reservation would overwrite the eviction
    provider.set_link(east.name, "cut")
    eventually(counted)
    provider.stop_operator(manager.name)
    assert job.state("Evicted") is None
    time.sleep(WORKER_LOST_TIMEOUT)
    before, restarted = counted(), time.time()
    restart(manager)
    eventually(lambda: job.holds("Evicted"))
    assert (
        conditions.since(job.workload(), "Evicted") >= int(restarted) + WORKER_LOST_TIMEOUT - before
    )


@pytest.mark.needs(Capability.SIGNAL_PROCESS)
def test_a_restored_manager_adopts_what_matches_and_asks_before_it_sweeps(
    team, provider, manager, east, west, restart
):
    # The sweep counts over the whole worker, so what earlier tests left must have gone.
    eventually(lambda: east.list(JOB, labelSelector=ORIGIN_LABEL), [])
    team.fleet(8, 0)
    jobs = [team.submit(f"train-{n}") for n in range(2)]
    uids = [job.runs(east).job(east)["metadata"]["uid"] for job in jobs]
    team.set_gpus(west, 8)
    provider.stop_operator(manager.name)
    for job in jobs:
        manager.patch(WORKLOAD, job.workload_key, {"metadata": {"finalizers": None}})
        manager.delete(JOB, job.key)
    eventually(lambda: manager.list(WORKLOAD, team.name), [])
    restart(manager)

    def pause():
        return state(manager.get(MULTIKUEUE_CLUSTER, east.name), "SweepPaused")

    assert eventually(pause).message.startswith("2 job(s) there have no Workload here")
    restored = team.submit("train-0").runs(east)
    eventually(lambda: pause().message.startswith("1 job(s)"))
    assert [dig(job.job(east), "metadata", "uid") for job in jobs] == uids

    key, token = re.search(r"(\S+)=(\w+)$", pause().message).groups()
    manager.patch(MULTIKUEUE_CLUSTER, east.name, {"metadata": {"annotations": {key: token}}})
    eventually(lambda: [key_of(job) for job in east.list(JOB, team.name)], [restored.key])
    eventually(pause, None)
    assert (restored.job(east)["metadata"]["uid"], restored.job(west)) == (uids[0], None)

    manager.delete(JOB, restored.key)
    eventually(lambda: east.list(JOB, team.name) + east.list(WORKLOAD, team.name), [])
