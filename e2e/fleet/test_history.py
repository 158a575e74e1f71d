"""The history, from a user's job to the commands, and who may read it."""

import json
import signal
import sqlite3
from contextlib import closing

import pytest

from e2e.fleet.viewing import Fleetqueue, await_view, printing
from e2e.providers import Capability
from e2e.support.manifests import JOB, QUEUE_LABEL
from e2e.support.team import Submitted, Team
from e2e.support.users import Editor
from e2e.support.waiting import eventually
from fleetqueue.api.resources import CONFIG_MAP, WORKLOAD
from fleetqueue.api.view import GPU_HOURS, HISTORY
from fleetqueue.history.outbox import LABEL

pytestmark = pytest.mark.needs(Capability.LOCAL_FILES)  # the chart has no database by default


def results(manager, team):
    listed = manager.list(HISTORY, team.name)
    return sorted((a["spec"]["job"]["name"], a["status"].get("reason", "")) for a in listed)


@pytest.mark.together
def test_a_deleted_job_is_explained_and_charged_to_its_user_and_hidden_from_others(
    team, provider, manager
):
    await_view(manager)
    team.fleet(8)
    fleetqueue, ada = Fleetqueue(provider, team), Editor(team, "ada")
    spec = printing("echo out of luck; sleep 2; exit 3", gpus=4, backoffLimit=0)
    job = JOB.new(team.key("train"), metadata={"labels": {QUEUE_LABEL: "q"}}, spec=spec)
    job = Submitted(team, manager, JOB, ada.create(JOB, job))
    eventually(lambda: job.holds("Finished"))
    manager.delete(JOB, job.key)
    eventually(job.workload, None)
    eventually(lambda: results(manager, team), [("train", "Failed")])

    assert "exit code 3" in fleetqueue("why", "train").stdout
    eventually(lambda: "Only the last" in fleetqueue("logs", "train").stderr, False)
    assert "out of luck" in fleetqueue("logs", "train").stdout
    [total] = json.loads(fleetqueue("usage", "--by", "user,flavor", "-o", "json").stdout)["items"]
    [attempt] = manager.list(HISTORY, team.name)
    assert total["group"] == {"user": ada.user, "flavor": team.name}
    assert total["gpuHours"] == attempt["status"]["gpuHours"] >= round(4 * 2 / 3600, 6)

    table = ada.kubectl("get", "attempts,gpuhours", "-n", team.name, "--as", ada.user).stdout
    assert "exit code 3" in table and "PREEMPTED" in table

    stranger, name = Editor(other := Team(manager, ()), "bo"), attempt["metadata"]["name"]
    for kind in (HISTORY, GPU_HOURS):
        assert stranger.list(kind, other.name) == []
        assert [stranger.refusal(kind.collection(each)) for each in ("", team.name)] == [403, 403]
    assert ada.get(HISTORY, team.key(name)) == attempt
    for part in ("", "/log"):
        paths = (HISTORY.path(each.key(name)) + part for each in (team, other))
        assert list(map(stranger.refusal, paths)) == [403, 404]
    log = f"{HISTORY.path(team.key(name))}/log"
    assert "out of luck" in ada.kubectl("get", "--raw", log, "--as", ada.user).stdout


def test_what_ends_without_the_database_is_there_after_a_deletion_and_a_kill(
    team, provider, manager, restart
):
    team.fleet(1, quota=1)
    await_view(manager)
    first = team.submit("first").runs()
    eventually(lambda: results(manager, team), [("first", "")])
    path = provider.sandbox.files.state / manager.name / "history.db"
    with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        second = team.submit("second", seconds=0)
        manager.delete(JOB, first.key)
        second.completes()
        manager.delete(JOB, second.key)
        eventually(lambda: manager.list(WORKLOAD, team.name), [])
        assert "missing for now" in Fleetqueue(provider, team)("history").stderr
        provider.stop_operator(manager.name, signal.SIGKILL)
    restart(manager)
    await_view(manager)
    eventually(lambda: manager.list(CONFIG_MAP, "kueue-system", labelSelector=LABEL), [])
    assert results(manager, team) == [("first", "JobDeleted"), ("second", "Succeeded")]
