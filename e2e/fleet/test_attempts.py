"""What a user can learn of a job after its pods have gone."""

import json
import re

import pytest

from e2e.fleet.viewing import Fleetqueue, await_view, banner, editor, grant, printing, run_of
from e2e.support.waiting import eventually
from fleetqueue.api.view import RUN

pytestmark = pytest.mark.together


@pytest.fixture
def fleetqueue(provider, manager, team):
    await_view(manager)
    team.fleet(8)
    return Fleetqueue(provider, team)


def test_a_failure_and_its_log_outlast_the_pods_and_reach_no_other_job_or_user(
    fleetqueue, team, manager, east
):
    spec = printing("echo begun; echo no such file; sleep 0.1; exit 3") | {"backoffLimit": 0}
    job = team.submit("train", spec=spec)
    eventually(lambda: job.holds("Finished"))
    eventually(job.places, [])

    told = fleetqueue("why", "train").stdout
    assert "exited with code 3 (Error)" in told
    assert "  | no such file\n" in told
    log = banner(fleetqueue.provider, east) + "begun\nno such file\n"
    assert re.fullmatch(log, fleetqueue("logs", "train").stdout)
    assert fleetqueue("logs", "-f", "--tail", "1", "train").stdout == "no such file\n"
    assert "no attempt 2" in fleetqueue("logs", "--attempt", "2", "train").stderr

    path = f"{RUN.path(job.workload_key)}/log"
    member, onlooker = editor(team, "ada"), grant(team, team.name, ["runs"])
    assert "no such file" in manager.kubectl("--as", member, "get", "--raw", path).stdout
    assert "Forbidden" in manager.kubectl("--as", onlooker, "get", "--raw", path).stderr
    assert "Forbidden" in manager.kubectl("--as", member, "get", "logbundles").stderr
    run = RUN.path(job.workload_key)
    assert "no such file" in manager.kubectl("--as", member, "get", "--raw", run).stdout
    bare = json.loads(manager.kubectl("--as", onlooker, "get", "--raw", run).stdout)
    assert bare["status"]["attempts"][0]["failure"]["exitCode"] == 3
    assert "no such file" not in json.dumps([bare["status"], job.workload()["status"]])

    manager.kubectl("delete", "job", "train", "-n", team.name)
    team.set_gpus(east, 0)
    namesake = team.submit("train")
    eventually(lambda: run_of(namesake) and not run_of(job))
    refused = fleetqueue("logs", "train")
    assert (refused.returncode, refused.stdout) == (1, "")


def test_logs_takes_a_rank_all_pods_labels_and_an_earlier_attempt(fleetqueue, team, east):
    spec = printing("echo here; sleep infinity", pods=2) | {"completionMode": "Indexed"}
    spec["template"]["spec"]["terminationGracePeriodSeconds"] = 2
    job = team.submit("gang", spec=spec, labels={"sweep": "a"}).runs(east)
    eventually(lambda: run_of(job)["status"]["state"], "Running")
    first = sorted(pod["metadata"]["name"] for pod in job.pods(east))
    last_lines = ("--tail", "1")

    def everything(*more):
        return fleetqueue("logs", "gang", "--all-pods", *last_lines, *more).stdout

    eventually(everything, "".join(f"[{name}] here\n" for name in first))
    by_label = fleetqueue("logs", "-l", "sweep=a", "--rank", "1", *last_lines)
    assert by_label.stdout == f"[{first[1]}] here\n"
    assert "no pod of rank 2" in fleetqueue("logs", "gang", "--rank", "2").stderr

    with fleetqueue.start("logs", "-f", "gang", "--all-pods") as followed:
        eventually(lambda: followed.output.count("] here\n"), 2)
        job.set_active(False)
        eventually(job.places, [])
        job.set_active(True)
        eventually(lambda: followed.output.count("] here\n"), 4)
    eventually(lambda: everything("--attempt", "1"), "".join(f"[{n}] here\n" for n in first))
    assert first[0] not in everything()
    stopped, running = json.loads(fleetqueue("why", "gang", "-o", "json").stdout)["status"][
        "attempts"
    ]
    assert (stopped["reason"], stopped["cluster"], running["number"]) == (
        "Deactivated",
        east.name,
        2,
    )
    assert not {"failure", "estimated"} & stopped.keys()
