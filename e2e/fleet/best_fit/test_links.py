"""Real connections drop requests and lose replies, and credentials change."""

import psutil
import pytest
import yaml

from e2e.support.manifests import GPU, JOB
from e2e.support.metrics import metric
from e2e.support.placement import created_on_workers
from e2e.support.team import state
from e2e.support.waiting import eventually
from fleetqueue.admin import access
from fleetqueue.api import conditions
from fleetqueue.api.objects import dig, key_of
from fleetqueue.api.resources import MULTIKUEUE_CLUSTER, SECRET, WORKLOAD


def active(manager, worker):
    return state(manager.get(MULTIKUEUE_CLUSTER, worker.name))


def unfinished(team):
    return sum(not conditions.is_true(w, "Complete") for w in team.manager.list(JOB, team.name))


def unanswered_creations(provider, worker):
    labels = {"cluster": worker.name, "method": "POST", "code": "none"}
    return metric(provider, provider.manager, "fleetqueue_api_requests_total", **labels)


@pytest.mark.parametrize("mode", ["fail", "lose"])
def test_every_job_runs_once_while_requests_go_unanswered(team, provider, manager, east, mode):
    team.fleet(8)
    before = unanswered_creations(provider, east)
    with created_on_workers(team) as created:
        provider.set_link(east.name, mode)
        jobs = [team.submit(f"train-{n}", seconds=0) for n in range(12)]
        eventually(lambda: unfinished(team), 0)
        eventually(lambda: east.list(JOB, team.name) + east.list(WORKLOAD, team.name), [])
        assert created() == sorted(job.key for job in jobs)
    assert unanswered_creations(provider, east) > before
    eventually(lambda: [team.reserved(), team.reserved(east)], [{GPU: "0"}] * 2)


def test_credentials_alternate_under_load_and_the_unused_one_is_revoked(
    team, provider, manager, east
):
    def kubeconfig_of(account):
        key, subject = team.key(account), {"namespace": team.name, "name": account}
        team.make(east, access.SERVICE_ACCOUNT, access.SERVICE_ACCOUNT.new(key))
        grant = access.CLUSTER_ROLE_BINDING.new(
            f"{team.name}-{account}",
            roleRef={"kind": "ClusterRole", "name": "fleetqueue-manager"},
            subjects=[{"kind": "ServiceAccount", **subject}],
        )
        team.make(east, access.CLUSTER_ROLE_BINDING, grant)
        issued = east.request("POST", f"{access.SERVICE_ACCOUNT.path(key)}/token", {})
        config = yaml.safe_load(original)
        config["users"][0]["user"] = {"token": issued["status"]["token"]}
        return yaml.dump(config)

    def use(text):
        patch = {"stringData": {"kubeconfig": text}}
        manager.patch(SECRET, f"kueue-system/{east.name}-kubeconfig", patch)

    def connections():
        pid = provider.sandbox.status().processes[f"{manager.name}-operator"]
        port = provider.sandbox.plan.clusters[east.name].link_port
        return sum(
            bool(c.raddr) and c.raddr.port == port for c in psutil.Process(pid).net_connections()
        )

    original = provider.worker_kubeconfig(east.name)
    revoked, kept = kubeconfig_of("revoked"), kubeconfig_of("kept")
    team.fleet(100, quota=100)
    try:
        with created_on_workers(team) as created:
            jobs = []
            for turn, text in enumerate([revoked, kept] * 2):
                # Each change meets jobs that are on their way to the worker, or back.
                jobs += [team.submit(f"train-{turn}-{n}", seconds=n) for n in range(2)]
                use(text)
                eventually(lambda: unfinished(team) < 2)
            eventually(lambda: unfinished(team), 0)
            east.delete(access.CLUSTER_ROLE_BINDING, f"{team.name}-revoked")
            east.delete(access.SERVICE_ACCOUNT, team.key("revoked"))
            last = team.submit("last", seconds=0)
            last.completes()
            assert created() == sorted([last.key, *(job.key for job in jobs)])
        workloads = manager.list(WORKLOAD, team.name)
        assert [key_of(w) for w in workloads if dig(w, "status", "schedulingStats")] == []
        assert active(manager, east).holds
        # One session has a watch for each of 12 kinds, and up to 24 requests.
        eventually(lambda: 0 < connections() <= 40)
    finally:
        use(original)
