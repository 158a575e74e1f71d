"""The operators' pods are replaced while jobs flow."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from e2e.support.manifests import JOB
from e2e.support.waiting import eventually
from fleetqueue.api.config import LeaderElection
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import LEASE, POD


@pytest.fixture(scope="module", autouse=True)
def _two_replicas(fleet):
    """The chart's default."""
    fleet.install(fleet.manager, replicas=2)
    fleet.await_operator(fleet.manager)


@contextmanager
def a_flow_of_jobs(team):
    """Every submission must be accepted, and every job must run exactly once."""
    east, west = team.workers
    team.fleet(4, 4)
    stop, jobs = threading.Event(), []

    def submit():
        for number in itertools.count():
            jobs.append(team.submit(f"job-{number}", seconds=number % 3, gpus=1 + number % 2))
            if stop.wait(1.5):
                return

    with (
        east.history(POD, team.name) as on_east,
        west.history(POD, team.name) as on_west,
        ThreadPoolExecutor() as threads,
    ):
        long = team.submit("long").runs()
        submitting = threads.submit(submit)
        try:
            yield
            so_far = len(jobs)
            eventually(lambda: len(jobs) > so_far or submitting.done())
        finally:
            stop.set()
        submitting.result()
        for job in jobs:
            job.completes()
        assert (long.status("ready"), long.evictions()) == (1, 0)
        eventually(
            lambda: [key_of(j) for w in (east, west) for j in w.list(JOB, team.name)], [long.key]
        )
    pods = (pod for event, pod in on_east + on_west if event == "ADDED")
    started = Counter(team.key(pod["metadata"]["labels"]["job-name"]) for pod in pods)
    assert started == {job.key: 1 for job in (long, *jobs)}


def test_a_rolling_upgrade_of_every_cluster_refuses_no_job_and_repeats_none(fleet, team):
    def upgrade(cluster, **values):
        old = fleet.operator_pods(cluster).keys()
        config = fleet.values["config"] | {"multiKueue": {"gcInterval": "30s"}}
        fleet.install(cluster, "--wait", config=config, **values)
        fleet.await_operator(cluster)
        eventually(lambda: old & fleet.operator_pods(cluster, terminating=True).keys(), set())

    with a_flow_of_jobs(team), ThreadPoolExecutor() as threads:
        upgrade(fleet.manager, replicas=2)
        list(threads.map(upgrade, fleet.workers))


def test_another_pod_leads_when_the_leader_is_deleted(fleet, team, manager):
    def leader():
        lease = manager.get(LEASE, f"kueue-system/{LeaderElection().resource_name}")
        holder = lease["spec"].get("holderIdentity") or ""
        return next((name for name in fleet.operator_pods(manager.name) if name in holder), None)

    with a_flow_of_jobs(team):
        deleted = eventually(leader)
        fleet.kube(manager.name, "delete", "pod", deleted)
        assert eventually(leader) != deleted
        fleet.await_operator(manager.name)
    assert len(fleet.operator_pods(manager.name)) == 2
