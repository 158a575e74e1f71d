"""The real kueuectl, against our manager."""

import os
import subprocess

import pytest

from e2e.fleet.viewing import await_view
from e2e.mixed.conftest import path_in
from e2e.support.team import state
from e2e.support.waiting import eventually
from fleetqueue.api.resources import CLUSTER_QUEUE, LOCAL_QUEUE, RESOURCE_FLAVOR


@pytest.fixture(scope="module")
def provider(mixed_fleet):
    path_in("KUEUECTL_BINARY")
    return mixed_fleet(workers=1, stock_on=[])


@pytest.fixture
def kueuectl(provider, team, tmp_path):
    """Returns the rows of its output, each as a list of words."""

    def run(*words):
        where = f"--kubeconfig={provider.kubeconfig}", f"--context={provider.manager}"
        result = subprocess.run(
            [path_in("KUEUECTL_BINARY"), *words, *where, f"--namespace={team.name}"],
            env=os.environ | {"KUBECACHEDIR": str(tmp_path)},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert result.returncode == 0, result.stderr
        return [line.split() for line in result.stdout.splitlines()]

    return run


def test_it_lists_stops_resumes_and_deletes_workloads(team, kueuectl):
    await_view(team.manager)
    team.fleet(1, quota=1)
    [worker] = team.workers
    first = team.submit("first").runs(on=worker)
    second = team.submit("second")
    eventually(second.why)
    name = first.workload_key.partition("/")[2]

    _, running, waiting = kueuectl("list", "workload")
    assert running[:6] == [name, "job", "first", "q", team.cluster_queue(), "ADMITTED"]
    assert waiting[2:7] == ["second", "q", team.cluster_queue(), "PENDING", "0"]  # its position
    assert [row[2] for row in kueuectl("list", "workload", "--for=job/second")[1:]] == ["second"]

    kueuectl("stop", "workload", name)
    second.runs(on=worker)
    assert first.pods(worker) == []
    kueuectl("resume", "workload", name)
    kueuectl("delete", "workload", second.workload_key.partition("/")[2], "--yes")
    eventually(second.job, None)
    first.runs(on=worker)


def test_it_creates_lists_stops_and_resumes_queues(team, kueuectl):
    name, manager = team.name, team.manager
    kueuectl("create", "resourceflavor", name, "--node-labels=zone=a")
    quota = f"--nominal-quota={name}:nvidia.com/gpu=1"
    kueuectl("create", "clusterqueue", name, quota, "--cohort=research")
    kueuectl("create", "localqueue", "q", f"--clusterqueue={name}")
    job = team.submit("train")
    eventually(lambda: job.holds("Admitted"))

    def row(kind, first):
        return next(words for words in kueuectl("list", kind) if words[0] == first)

    eventually(lambda: row("clusterqueue", name)[1:5], ["research", "0", "1", "true"])
    eventually(lambda: row("localqueue", "q")[1:4], [name, "0", "1"])
    assert row("resourceflavor", name)[1] == "zone=a"
    for kind, resource, key in (
        ("clusterqueue", CLUSTER_QUEUE, name),
        ("localqueue", LOCAL_QUEUE, team.key("q")),
    ):
        kueuectl("stop", kind, key.rpartition("/")[2])
        eventually(lambda: job.holds("Admitted"), False)
        eventually(
            lambda resource=resource, key=key: state(manager.get(resource, key)).reason, "Stopped"
        )
        kueuectl("resume", kind, key.rpartition("/")[2])
        eventually(lambda: job.holds("Admitted"))
    manager.delete(RESOURCE_FLAVOR, name)
