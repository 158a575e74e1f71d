"""What an evicted job leaves behind: pods that are slow to stop, and its first flavor's labels.

The training operator stops all its kinds with the same code, so PyTorchJob stands for them.
"""

import pytest

from e2e.controllers import jobs
from e2e.controllers.jobs import GPUS, Example, everywhere
from e2e.support.manifests import GPU
from e2e.support.waiting import eventually
from fleetqueue.api.objects import key_of, labels_of
from fleetqueue.api.resources import NODE, POD, WORKLOAD

pytestmark = pytest.mark.together

KINDS = ("appwrapper", "jobset", "mpijob", "pytorchjob", "raycluster", "rayjob")
HOSTNAME = "kubernetes.io/hostname"
SLOW = 25
"""Seconds, within a pod's default grace period."""


def preempt_slow_pods(team, kind, across):
    obj, east = jobs.endless(kind, stops_in=SLOW), team.workers[0]
    with east.history(POD, team.name) as history:
        job = Example(team, jobs.queues(team, across), obj).runs(east)
        rival = team.submit(
            "rival", job.submitted_to, labels=team.priority(job.submitted_to, 10), gpus=GPUS
        )
        eventually(lambda: rival.running_pods(east), timeout=90)
        rival.runs(east)
    assert jobs.most_gpus_at_once(history) == GPUS


@pytest.mark.parametrize("kind", KINDS)
def test_a_preemptor_waits_for_its_pods_here(team, kind):
    preempt_slow_pods(team, kind, across=False)


@pytest.mark.parametrize("kind", KINDS)
def test_a_preemptor_waits_for_its_pods_in_a_fleet(team, kind):
    preempt_slow_pods(team, kind, across=True)


@pytest.mark.parametrize("kind", KINDS)
def test_it_starts_on_another_worker_only_when_its_pods_have_gone(team, kind):
    obj, (east, west) = jobs.endless(kind, stops_in=SLOW), team.workers
    job = Example(team, jobs.queues(team, across=True), obj).runs(east)
    jobs.set_gpus(team, west, GPUS)
    jobs.set_gpus(team, east, 0)
    east.patch(WORKLOAD, job.workload_key, {"spec": {"active": False}})
    eventually(lambda: job.pods(west), timeout=90)
    assert job.pods(east) == []
    assert job.runs(west).winner() == west.name


@pytest.mark.parametrize("kind", KINDS)
def test_on_another_flavor_its_pods_select_only_that_flavors_nodes(team, kind):
    obj, east = jobs.endless(kind), team.workers[0]
    job = Example(team, jobs.queues(team, across=False), obj).runs(east)
    spot = {"key": "example.com/spot", "operator": "Equal"}
    other = {"nodeLabels": {"kubernetes.io/os": "linux"}, "tolerations": [spot | {"value": ""}]}
    moves = (team.flavor(east, "-other", **other), other), (team.name, {"nodeLabels": jobs.NODES})
    for name, flavor in moves:
        job.set_active(False)
        eventually(lambda: (job.pods(east), job.holds("QuotaReserved")), ([], False))
        jobs.set_gpus(team, east, GPUS, name)
        job.set_active(True)
        for pod in job.runs(east).pods(east):
            assert pod["spec"]["nodeSelector"] == flavor["nodeLabels"]
            assert (spot in pod["spec"]["tolerations"]) == ("tolerations" in flavor)


@everywhere
def test_an_interactive_rayjob_can_be_evicted_before_it_has_a_job_id(team, across):
    obj, east = jobs.example("rayjob"), team.workers[0]
    obj["spec"]["submissionMode"] = "InteractiveMode"
    del obj["spec"]["entrypoint"]
    job = Example(team, jobs.queues(team, across), obj)
    eventually(lambda: job.status("jobDeploymentStatus"), "Waiting")
    job.set_active(False)
    eventually(lambda: (job.pods(east), job.holds("QuotaReserved")), ([], False))


@everywhere
def test_pods_on_a_dead_node_keep_their_own_quota_and_the_preemptor_goes_on(team, provider, across):
    obj, east = jobs.endless("jobset"), team.workers[0]
    [dying] = east.list(NODE)
    labels = labels_of(dying) | {HOSTNAME: team.name}
    team.make(east, NODE, NODE.new(team.name, metadata={"labels": labels}, status=dying["status"]))
    selector = {"matchLabels": {"jobset.sigs.k8s.io/replicatedjob-name": "trainers"}}
    spread = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "DoNotSchedule"}
    obj["spec"]["replicatedJobs"][1]["template"]["spec"]["template"]["spec"] |= {
        "topologySpreadConstraints": [spread | {"labelSelector": selector}],
        "terminationGracePeriodSeconds": 1,
    }
    eventually(lambda: not east.get(NODE, team.name)["spec"].get("taints"))
    job = Example(team, jobs.queues(team, across), obj).runs(east)
    provider.sandbox.stop_node(key_of(dying))
    try:
        urgent = team.priority(job.submitted_to, 10)
        pod = {"nodeSelector": {HOSTNAME: team.name}}
        rival = team.submit("rival", job.submitted_to, labels=urgent, gpus=2, pod=pod)
        eventually(lambda: rival.running_pods(east), timeout=120)
        waiting = job.state("WaitingForPods")
        assert waiting.reason == "PodsStuckTerminating"
        assert f"{job.pods(east)[0]['metadata']['name']} on node {key_of(dying)}" in waiting.message
        eventually(lambda: team.reserved(job.submitted_to)[GPU], "4")
    finally:
        provider.sandbox.start_node(key_of(dying))
    rival.succeed(east)
    job.runs(east)
