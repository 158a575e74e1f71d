"""Links are cut, fall silent, drop requests and lose replies, and credentials change."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import yaml

from e2e.placement.stories import run_on
from e2e.scenarios.conftest import WORKER_LOST_TIMEOUT
from e2e.scenarios.watching import created_on_workers
from e2e.support.manifests import GPU, JOB
from e2e.support.metrics import metric
from e2e.support.team import Team, state
from e2e.support.waiting import consistently, eventually
from fleetqueue.api import conditions
from fleetqueue.api.objects import dig, key_of
from fleetqueue.api.resources import CRD, MULTIKUEUE_CLUSTER, SECRET, WORKLOAD
from fleetqueue.clusters import access


def active(manager, worker):
    return state(manager.get(MULTIKUEUE_CLUSTER, worker.name))


def unfinished(team):
    return sum(not conditions.is_true(w, "Complete") for w in team.manager.list(JOB, team.name))


def unanswered_creations(provider, worker):
    labels = {"cluster": worker.name, "method": "POST", "code": "none"}
    return metric(provider, provider.manager, "fleetqueue_api_requests_total", **labels)


@pytest.fixture
def other_team(manager, workers):
    team = Team(manager, workers)
    yield team
    team.clean_up()


def test_short_cuts_move_nothing_and_a_long_one_moves_what_can_move(
    team, other_team, provider, manager, east, west, lab
):
    team.fleet(8, 8, 0)
    other_team.fleet(8, 0, 8)
    other_team.use_workers(east, lab)
    moved, deleted = run_on(team, east, "moved"), run_on(team, east, "deleted")
    stranded = run_on(other_team, east, "stranded")
    uid = moved.uid(east)

    def unmoved(seconds):
        look = lambda: (moved.evictions(), moved.places(), moved.uid(east))  # noqa: E731
        consistently(look, (0, [east], uid), seconds)

    def outage():
        provider.set_link(east.name, "cut")
        eventually(lambda: active(manager, east).holds, False)
        unmoved(0.5)
        provider.set_link(east.name, "up")
        eventually(lambda: active(manager, east).holds)

    # The last begins a whole timeout after the first, so a clock that ran on would show.
    due = time.monotonic() + WORKER_LOST_TIMEOUT
    outage()
    outage()
    unmoved(due - time.monotonic())
    outage()

    for worker in (east, lab):
        provider.set_link(worker.name, "cut")
    manager.delete(JOB, deleted.key)
    unmoved(WORKER_LOST_TIMEOUT - 2)
    assert stranded.holds("Admitted")
    moved.runs(west)
    eventually(lambda: f"Inactive clusters: [{east.name} {lab.name}]" in stranded.why())
    assert not stranded.holds("QuotaReserved")

    uid = moved.uid(west)
    moved.succeed(east)
    eventually(lambda: conditions.is_true(moved.job(east), "Complete"))
    provider.set_link(east.name, "up")
    eventually(lambda: (moved.places(), deleted.places()), ([west], []))
    assert (moved.uid(west), moved.status("ready"), moved.status("succeeded")) == (uid, 1, None)
    assert not moved.holds("Finished")


def test_a_manager_starts_with_a_silent_worker_and_no_other_job_kinds(
    team, provider, manager, east, west
):
    for cluster in (manager, *team.workers):
        groups = {crd["spec"]["group"] for crd in cluster.list(CRD)}
        assert groups == {"kueue.x-k8s.io", "fleetqueue.io"}
    team.fleet(8, 8, 0)
    provider.stop_operator(manager.name)
    provider.set_link(east.name, "stall")
    provider.start_operator(manager.name)
    for job in [team.submit(f"train-{n}") for n in range(8)]:
        job.runs(west)
    silent = (False, "ClientConnectionFailed", "the API server did not answer in time")
    eventually(lambda: active(manager, east), silent)
    assert active(manager, west).holds


@pytest.mark.parametrize("mode", ["fail", "lose"])
def test_every_job_runs_once_while_requests_go_unanswered(team, provider, manager, east, mode):
    team.fleet(8, 0, 0)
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
    team.fleet(100, 0, 0, quota=100)
    try:
        with created_on_workers(team) as created, ThreadPoolExecutor(1) as thread:
            jobs = [thread.submit(team.submit, f"train-{n}", seconds=0) for n in range(100)]
            for turns, text in enumerate(itertools.cycle((revoked, kept)), 1):
                use(text)
                time.sleep(1)
                if text is kept and turns >= 6 and jobs[-1].done() and not unfinished(team):
                    break
                assert turns < 90, f"{unfinished(team)} jobs have not finished"
            east.delete(access.CLUSTER_ROLE_BINDING, f"{team.name}-revoked")
            east.delete(access.SERVICE_ACCOUNT, team.key("revoked"))
            last = team.submit("last", seconds=0)
            last.completes()
            assert created() == sorted([last.key, *(job.result().key for job in jobs)])
        workloads = manager.list(WORKLOAD, team.name)
        assert [key_of(w) for w in workloads if dig(w, "status", "schedulingStats")] == []
        assert active(manager, east).holds
        # One session has a watch for each of 12 kinds, and up to 24 requests.
        eventually(lambda: 0 < connections() <= 40)
    finally:
        use(original)
