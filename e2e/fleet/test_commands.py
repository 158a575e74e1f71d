"""The commands of those who submit jobs, run as programs."""

import json
import os
import subprocess
from functools import partial

import pytest
import yaml

from e2e.fleet.viewing import PROGRAMS, Fleetqueue, await_view, banner, printing, run_of
from e2e.support.manifests import JOB
from e2e.support.waiting import eventually

pytestmark = pytest.mark.together


@pytest.fixture(scope="module")
def command_of(provider, manager):
    await_view(manager)
    return partial(Fleetqueue, provider)


def error_of(result):
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    return line


def test_logs_waits_for_the_start_streams_from_the_worker_and_follows_a_move(
    command_of, team, east, west
):
    fleetqueue = command_of(team)
    team.fleet(0, 0)
    job = team.submit("train", spec=printing("echo begun; sleep 1; echo going; sleep infinity"))
    eventually(lambda: run_of(job))
    assert "use -f to wait" in error_of(fleetqueue("logs", "train"))
    with fleetqueue.start("logs", "-f", "train") as logs:
        logs.prints("train: (Pending|Placing)")
        team.set_gpus(east, 8)
        logs.prints(banner(fleetqueue.provider, east) + "begun\ngoing\n")
        assert fleetqueue("logs", "job/train", "--tail", "1").stdout == "going\n"
        assert fleetqueue("hold", "train").stdout == "train held\n"
        logs.prints("train: Held")
        team.set_gpus(east, 0)
        team.set_gpus(west, 8)
        assert fleetqueue("release", "train").stdout == "train released\n"
        moved = rf"Continuing with pod \S+ on {west.name}\n"
        logs.prints(moved + banner(fleetqueue.provider, west) + "begun\ngoing\n")
        assert fleetqueue("cancel", "train").stdout == "train cancelled\n"
        logs.exit_code()
    assert logs.output.count("begun") == 2
    assert job.job() is None


def test_why_jobs_and_logs_say_that_a_jobs_pod_has_no_node(command_of, team):
    fleetqueue = command_of(team)
    team.fleet(8, 0)
    team.autoscale(team.workers[0])
    term = {"labelSelector": {"matchLabels": {"app": "absent"}}, "topologyKey": "zone"}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    job = team.submit("picky", pod={"affinity": affinity})
    assert eventually(lambda: job.state("PodsPending")).reason == "Unschedulable"
    eventually(lambda: "didn't match pod affinity rules" in fleetqueue("why", "picky").stdout)
    assert " Starting " in fleetqueue("jobs").stdout
    with fleetqueue.start("logs", "-f", "picky") as logs:
        logs.prints("is waiting for a node; still trying")


def test_submit_and_wait_exits_with_the_jobs_result(command_of, team, manager):
    fleetqueue = command_of(team)
    team.fleet(8, 8)
    run = ("submit", "--image", "busybox:1.37", "--gpus", "1", "--wait")
    with (
        fleetqueue.start(*run, "--name", "good", "--", "sleep", "1") as good,
        fleetqueue.start(*run, "--name", "bad", "--", "sh", "-c", "sleep 1; exit 3") as bad,
    ):
        assert (good.exit_code(), bad.exit_code()) == (0, 1)
    assert good.output.startswith("job/good submitted to queue q\n")
    assert "Error: job/bad failed: " in bad.output
    assert "good exists; choose another --name" in error_of(fleetqueue(*run, "--name", "good"))
    for name in ("good", "bad"):
        manager.delete(JOB, team.key(name))


def test_a_file_is_submitted_whole_or_not_at_all(command_of, team, manager):
    fleetqueue = command_of(team)
    team.queue(manager, gpus=0)
    jobs = [JOB.new(name, spec=printing("true")) for name in ("one", "two")]
    faulty = yaml.safe_dump_all([jobs[0], jobs[1] | {"spek": {}}])
    assert 'unknown field "spek"' in error_of(fleetqueue("submit", "-", stdin=faulty))
    assert manager.list(JOB, team.name) == []
    text = yaml.safe_dump_all(jobs)
    assert "use --queue with one of q" in error_of(fleetqueue("submit", "-", "-q", "x", stdin=text))
    unknown = fleetqueue("submit", "-", "--priority", "x", stdin=text)
    assert 'no WorkloadPriorityClass "x"' in error_of(unknown)
    assert fleetqueue("submit", "-f", "-", "-o", "name", stdin=text).stdout == "job/one\njob/two\n"
    eventually(lambda: len(json.loads(fleetqueue("jobs", "-o", "json").stdout)["items"]), 2)
    assert 'No queued job "three"' in error_of(fleetqueue("cancel", "one", "three"))
    cancelled = fleetqueue("cancel", "-l", "kueue.x-k8s.io/queue-name=q")
    assert cancelled.stdout == "one cancelled\ntwo cancelled\n"


def test_jobs_why_and_status_say_where_a_job_is_and_why_another_waits(command_of, team, east):
    fleetqueue = command_of(team)
    team.fleet(2, quota=2)
    team.submit("first", gpus=2).runs(east)
    team.submit("unqueued", queue=None, suspend=True)
    with fleetqueue.start("jobs", "-w") as watch:
        watch.prints(rf"JOB +QUEUE +STATE .*\nfirst +q +Running +{east.name} +\S+ +- ")
        team.submit("second", gpus=2)
        watch.prints(r"second +q +Pending +- +- +1 .*quota")
    why = fleetqueue("why", "second").stdout
    assert why.startswith(f"second: Pending, number 1 in ClusterQueue {team.cluster_queue()}\n")
    assert "is in no queue; submit it with the label" in error_of(fleetqueue("why", "unqueued"))
    status = fleetqueue("status").stdout
    assert f"{team.name} nvidia.com/gpu 2/2" in " ".join(status.split())
    assert status.endswith(f'Jobs in namespace "{team.name}": 1 Pending, 1 Running\n')

    provider = fleetqueue.provider
    path = {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
    environment = os.environ | path | {"KUBECONFIG": str(provider.kubeconfig)}
    where = ["--context", provider.manager, "-n", team.name]

    def kubectl(*words):
        return subprocess.check_output([provider.kubectl, *words], env=environment, text=True)

    assert kubectl("fleet", "why", *where, "first").startswith(f"first: Running on {east.name}\n")
    assert kubectl("__complete", "fleet", "logs", *where, "s").splitlines() == ["second", ":4"]
