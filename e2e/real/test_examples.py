"""The examples that need containers, as the manual runs them."""

import sys

from e2e.fleet.viewing import await_view, run_of, started
from e2e.support import manifests
from e2e.support.manifests import GPU, JOB
from e2e.support.waiting import eventually
from fleetqueue.api.resources import CLUSTER_QUEUE
from fleetqueue.sandbox.manifests import examples, load


def follow(fleet, team, job):
    await_view(team.manager)
    return started(fleet, [sys.executable, "-m", "fleetqueue", "logs", "-f", "-n", team.name, job])


def test_a_job_computes_on_a_worker_and_its_log_reaches_the_manager(fleet, team):
    team.fleet(8, 0, quota=0)
    job = team.submit("pi", spec=load("pi.yaml")[0]["spec"])
    eventually(lambda: run_of(job))
    with follow(fleet, team, "pi") as logs:
        quota = manifests.resource_group({team.name: {GPU: 1, "cpu": 1, "memory": "1Gi"}})
        for cluster in (team.workers[0], team.manager):
            cluster.patch(
                CLUSTER_QUEUE, team.cluster_queue(), {"spec": {"resourceGroups": [quota]}}
            )
        assert logs.exit_code() == 0
    lines = logs.output.splitlines()
    assert (len(lines), lines[-1]) == (5, "3.14159265358979323846264338327950288419716939937510")
    job.completes()
    eventually(job.places, [])


def test_two_pods_checkpoint_when_preempted_and_resume_on_another_worker(fleet, team, workers):
    east, west = workers
    for worker in workers:
        needs = f"--filename={examples() / 'distributed/worker.yaml'}"
        assert worker.kubectl("apply", "-n", team.name, needs).stderr == ""
        team.priority(worker, 100)
    team.fleet(8, 0, quota=8, preemption={"withinClusterQueue": "LowerPriority"})
    spec = load("distributed/job.yaml")[0]["spec"]
    spec["template"]["spec"]["containers"][0]["env"][0]["value"] = "20"
    job = team.submit("distributed", spec=spec)
    eventually(lambda: run_of(job))
    with follow(fleet, team, "distributed") as logs:
        logs.prints("step 2: 303 primes")
        assert len({pod["spec"]["nodeName"] for pod in job.pods(east)}) == 2
        urgent = team.submit("urgent", gpus=8, labels=team.priority(team.manager, 100))
        step = int(logs.prints(r"checkpoint after step (\d+)")[1])
        urgent.runs(east)
        team.set_gpus(west, 8)
        team.set_gpus(team.manager, 16)
        logs.prints(f"resuming after step {step}\n")
        assert job.winner() == west.name
        logs.prints("2262 primes below 20000")
        job.completes()
    steps = [line.split(":")[0] for line in logs.output.splitlines() if line.startswith("step")]
    assert steps == [f"step {number}" for number in range(1, 21)]
    assert (job.evictions(), team.manager.get(JOB, job.key)["status"]["succeeded"]) == (1, 2)
