"""`submit` and `rerun`, against real validation, garbage collection and time-to-live."""

import pytest

from e2e.fleet.viewing import Fleetqueue, await_view
from e2e.support.manifests import JOB
from e2e.support.waiting import eventually
from fleetqueue.api.objects import controller_of
from fleetqueue.api.resources import SERVICE
from fleetqueue.sandbox.manifests import examples

pytestmark = pytest.mark.together


@pytest.fixture
def fleetqueue(provider, manager, team):
    await_view(manager)
    yield Fleetqueue(provider, team)
    for job in manager.list(JOB, team.name):
        manager.delete(JOB, team.key(job["metadata"]["name"]))


def test_a_job_runs_after_one_that_is_deleted_the_moment_it_succeeds(fleetqueue, team, manager):
    team.fleet(8, 8)
    assert fleetqueue("submit", examples() / "pipeline.yaml", "-q", "q").stderr == ""
    done = fleetqueue(
        "submit", "--image=busybox:1.37", "--gpus=1", "--after=train", "--wait", "--", "true"
    )
    assert done.returncode == 0, done.stderr
    eventually(lambda: manager.get(JOB, team.key("prepare")), None)
    assert manager.get(JOB, team.key("train"))["status"]["succeeded"] == 1


def test_a_failed_job_is_run_again_by_name_and_from_what_kubectl_prints(
    fleetqueue, team, manager, west, tmp_path
):
    team.fleet(8, 8)
    (script := tmp_path / "fail.sh").write_bytes(b"#!/bin/sh\r\nsleep 1\r\nexit 3\r\n")
    flags = "--image=busybox:1.37", "--pods=2", "--gpus=1", f"--cluster={west.name}", "--time=1d"
    failed = fleetqueue("submit", "--name=first", *flags, "--script", script, "--wait")
    assert (failed.returncode, "job/first failed" in failed.stderr) == (1, True)
    eventually(lambda: " Failed " in fleetqueue("jobs").stdout)
    assert fleetqueue("rerun", "first", "-o", "name").stdout.startswith("job/first-")
    exported = manager.kubectl("get", "jobs", "-l", "!absent", "-n", team.name, "-o", "yaml").stdout
    assert "exists; choose another --name" in fleetqueue("submit", "-", stdin=exported).stderr
    exported = manager.kubectl("get", "job/first", "-n", team.name, "-o", "yaml").stdout
    assert fleetqueue("submit", "-", "--name=third", stdin=exported).stderr == ""

    def owners():
        return {controller_of(each)["name"][:6] for each in manager.list(SERVICE, team.name)}

    eventually(owners, {"first", "first-", "third"})
