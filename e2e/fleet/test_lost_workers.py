"""Lost workers, as far as they need real rights, webhooks and commands.

`tests/scenarios/test_outages.py` has the time-outs, the partitions and a restored manager.
"""

import pytest

from e2e.fleet.viewing import await_view, run_of
from e2e.providers import Capability
from e2e.providers.programs import output_of
from e2e.support import commands
from e2e.support.cluster import Refused
from e2e.support.metrics import metric
from e2e.support.settings import WORKER_LOST_TIMEOUT
from e2e.support.waiting import consistently, eventually
from fleetqueue.api.resources import CLUSTER_QUEUE

POLICY = "fleetqueue.io/on-worker-lost"


def running_on(job, worker):
    return any(pod["status"]["phase"] == "Running" for pod in job.pods(worker))


@pytest.mark.needs(Capability.CUT_LINK)
def test_the_command_moves_a_job_that_waits_on_a_lost_worker(team, provider, manager, east, west):
    def evacuate(*words):
        where = f"--kubeconfig={provider.kubeconfig}", f"--context={manager.name}"
        return output_of(commands.fleetqueue("evacuate", east.name, *words, *where))

    team.fleet(8, 0)
    job = team.submit("train", annotations={POLICY: "Wait"}).runs(east)
    provider.set_link(east.name, "cut")
    team.set_gpus(west, 8)
    eventually(lambda: metric(provider, manager.name, "fleetqueue_worker_stranded_workloads"), 1)
    await_view(manager)
    eventually(lambda: f"`fleetqueue evacuate {east.name}`" in run_of(job)["status"]["reason"])
    assert f'Workload "{job.workload_key}" would move' in evacuate("--dry-run")
    assert (job.winner(), job.job(west), running_on(job, east)) == (east.name, None, True)
    try:
        assert f'Workload "{job.workload_key}" has left' in evacuate()
        job.runs(west)
        provider.set_link(east.name, "up")
        eventually(job.places, [west])
    finally:
        assert "back in service" in evacuate("--undo")


@pytest.mark.together
def test_a_fenced_job_outlives_its_fence_while_the_manager_renews_it(team, east):
    team.fleet(8)
    job = team.submit("fenced", annotations={POLICY: "Fence"}).runs(east)
    consistently(lambda: (job.evictions(), running_on(job, east)), (0, True), WORKER_LOST_TIMEOUT)


@pytest.mark.together
def test_an_unknown_policy_is_refused_with_the_allowed_ones(team, manager):
    team.fleet(8, 8)
    with pytest.raises(Refused, match="must be Requeue, Fence, Wait"):
        team.submit("train", annotations={POLICY: "fence"})
    with pytest.raises(Refused, match="must be Requeue, Fence, Wait"):
        manager.patch(
            CLUSTER_QUEUE, team.cluster_queue(), {"metadata": {"annotations": {POLICY: ""}}}
        )
