"""A fleet that the released chart, operator and `join` have set up is upgraded under its jobs."""

import compileall
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.chart.conftest import CONFIG, InstalledFleet
from e2e.providers.chart import CHART
from e2e.providers.programs import run
from e2e.support.cluster import Cluster
from e2e.support.manifests import JOB
from e2e.support.team import Team, state
from e2e.support.waiting import eventually
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, POD, WORKLOAD

RELEASE = "0160647"


class ReleasedFleet(InstalledFleet):
    def __init__(self, directory, source):
        super().__init__(directory, 1, CONFIG, [])
        self.release = source
        self.environments = {
            cluster: {"PYTHONPATH": str(source / "controller")}
            for cluster in (self.manager, *self.workers)
        }

    def install(self, cluster):
        super().install(cluster, chart=self.release / "charts/fleetqueue")

    def fleetqueue(self, *words):
        command = sys.executable, "-m", "fleetqueue", *words, f"--kubeconfig={self.kubeconfig}"
        return run("env", f"PYTHONPATH={self.release / 'controller'}", *command)

    def scale(self, cluster, replicas):
        return super().scale(cluster, 1)

    def upgrade(self, cluster):
        self.helm(cluster, "upgrade", "fleetqueue", CHART, "--reset-then-reuse-values")
        [old] = self.pods[cluster]
        assert str(self.release).encode() in Path(f"/proc/{old.process.pid}/environ").read_bytes()
        assert old.stop() == 0
        del self.environments[cluster]
        [new] = self.scale(cluster, 1)
        eventually(new.leads)


@pytest.fixture
def released(tmp_path):
    archive = tmp_path / "release.tar"
    command = "git", "archive", f"--output={archive}", RELEASE, "charts", "controller", "crds"
    if subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True).returncode:
        pytest.skip(f"git has no commit {RELEASE} here")
    shutil.unpack_archive(archive, tmp_path / "release")
    compileall.compile_dir(tmp_path / "release", quiet=1)  # as pip does, or each start pays
    with ReleasedFleet(tmp_path, tmp_path / "release") as fleet:
        yield fleet


def test_upgrading_the_manager_and_then_its_worker_loses_and_restarts_nothing(released):
    manager, east = (Cluster(released, c) for c in (released.manager, *released.workers))
    team = Team(manager, [east])
    team.fleet(4)
    done = team.submit("done", seconds=0)
    done.completes()
    held = team.submit("held").runs()
    held.set_active(False)
    eventually(lambda: held.holds("QuotaReserved") or held.places() or done.places(), [])

    pinned = {"fleetqueue.io/clusters": f"fleetqueue.io/name={east.name}"}
    plain = team.submit("plain", gpus=2, annotations=pinned).runs(east)
    fence = {"fleetqueue.io/on-worker-lost": "Fence"}
    fenced = team.submit("fenced", annotations=pinned | fence).runs(east)
    waiting = team.submit("waiting", gpus=2, annotations=pinned)
    eventually(waiting.why)

    def everything():
        return {
            (cluster.name, kind.kind, key_of(obj)): obj["metadata"]["uid"]
            for cluster in (manager, east)
            for kind in (JOB, WORKLOAD, POD)
            for obj in cluster.list(kind, team.name)
            if "deletionTimestamp" not in obj["metadata"] and "probe" not in key_of(obj)
        }

    before = everything()
    for cluster in (manager, east):
        released.upgrade(cluster.name)
        team.submit(f"probe-{cluster.name}", seconds=0).completes()
        assert everything() == before

    assert [job.evictions() for job in (plain, fenced, waiting, done)] == [0] * 4
    assert (done.holds("Finished"), held.holds("QuotaReserved")) == (True, False)
    plain.succeed(east)
    plain.completes()
    waiting.runs(east)
    manager.delete(JOB, fenced.key)
    eventually(fenced.places, [])
    held.set_active(True)
    held.runs(east)
    assert state(manager.get(MULTIKUEUE_CLUSTER, east.name), "SweepPaused") is None
    for [pod] in released.pods.values():
        assert "Traceback" not in pod.log(), pod.log()
