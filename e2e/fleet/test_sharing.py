"""One worker, reached by two managers. `west` is the second manager."""

import pytest

from e2e.support import manifests
from e2e.support.manifests import JOB
from e2e.support.team import state
from e2e.support.waiting import consistently, eventually
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import (
    ADMISSION_CHECK,
    MULTIKUEUE_CLUSTER,
    MULTIKUEUE_CONFIG,
    SECRET,
    WORKLOAD,
)

TWO_SWEEPS = 5
ENDABLE = {
    "containers": [
        manifests.container(command=manifests.UNTIL_ENDED, resources={"limits": {manifests.GPU: 1}})
    ]
}


def make_manager(team, cluster, worker):
    config = MULTIKUEUE_CONFIG.new(team.name, spec={"clusters": [worker]})
    team.make(cluster, MULTIKUEUE_CONFIG, config)
    team.make(cluster, ADMISSION_CHECK, manifests.multikueue_check(team.name, team.name))
    team.queue(cluster, admissionChecksStrategy=manifests.checks(team.name))


def connect(team, provider, cluster, worker, name):
    access = manifests.kubeconfig_secret(team.name, provider.worker_kubeconfig(worker.name))
    team.make(cluster, SECRET, access)
    team.make(cluster, MULTIKUEUE_CLUSTER, manifests.multikueue_cluster(name, team.name, "Secret"))


def finish(job, worker):
    [pod] = eventually(lambda: job.running_pods(worker))
    worker.end_pod(key_of(pod), "Succeeded")
    job.completes()


def left_on(team, worker):
    return worker.list(JOB, team.name) + worker.list(WORKLOAD, team.name)


@pytest.fixture
def first(team, manager, east, west):
    """A job of the first manager's on `east`, which `west` has yet to join."""
    team.queue(east, 2)
    for cluster in (manager, west):
        make_manager(team, cluster, east.name)
    return team.submit("train", pod=ENDABLE).runs(east)


def test_two_managers_with_default_settings_share_a_worker(
    team, provider, manager, east, west, first
):
    uid = first.uid(east)
    twin, second = (team.submit(name, west, pod=ENDABLE) for name in ("train", "second"))
    connect(team, provider, west, east, east.name)
    second.runs(east)
    waiting = team.submit("waiting", pod=ENDABLE)
    copy = eventually(lambda: waiting.workload(east))["metadata"]["uid"]

    def seen():
        pauses = [
            state(m.get(MULTIKUEUE_CLUSTER, east.name), "SweepPaused") for m in (manager, west)
        ]
        return first.uid(east), second.uid(east), waiting.workload(east)["metadata"]["uid"], pauses

    consistently(seen, (uid, second.uid(east), copy, [None, None]), TWO_SWEEPS)
    assert not twin.status("ready"), "a job of the same name and spec is not the other's"
    west.delete(JOB, twin.key)
    eventually(twin.workload, None)
    for job in (second, first, waiting):
        finish(job, east)
    eventually(lambda: left_on(team, east), [])
