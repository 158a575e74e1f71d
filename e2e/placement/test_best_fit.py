"""The manager chooses one worker, or says why it cannot."""

import signal

import pytest
import yaml

from e2e.placement.stories import pinned_to
from e2e.providers import Capability
from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.manifests import GPU
from e2e.support.team import settled, state
from e2e.support.waiting import eventually
from fleetqueue.api.objects import Resource, dig
from fleetqueue.api.resources import LOCAL_QUEUE, MULTIKUEUE_CLUSTER, MULTIKUEUE_CONFIG, SECRET

pytestmark = pytest.mark.together

RBAC = "rbac.authorization.k8s.io/v1"


@pytest.mark.needs(Capability.AUDIT_LOG)
def test_with_room_known_a_job_causes_writes_on_one_worker_only(team, provider):
    team.fleet(8, 8, 8)
    job = team.submit("train", seconds=0)
    job.completes()
    eventually(job.places, [])

    def writes(cluster):
        return [
            event
            for event in provider.audit(cluster.name)
            if event["verb"] not in ("get", "list", "watch")
            and dig(event, "objectRef", "namespace") == team.name
            and event["objectRef"]["resource"] != "localqueues"
        ]

    assert [worker.name for worker in team.workers if writes(worker)] == [job.winner()]


def test_a_job_waits_without_quota_says_why_and_runs_when_the_fleet_changes(team, east, west, lab):
    team.fleet(8, 4, 8)
    team.submit("theirs", on=east, gpus=6).runs()
    lab.patch(LOCAL_QUEUE, team.key("q"), {"spec": {"stopPolicy": "Hold"}})
    eventually(lambda: settled(lab, LOCAL_QUEUE, team.key("q")).holds, False)
    job = team.submit("train", gpus=8)
    eventually(
        job.why,
        f"0/3 workers fit: {east.name} needs 8 {GPU}, 2 free; {west.name} needs 8 {GPU}, has 4 in "
        f'all; {lab.name} cannot use LocalQueue "q": LocalQueue is stopped',
    )
    assert (job.holds("QuotaReserved"), job.places()) == (False, [])
    team.set_gpus(west, 8)
    job.runs(west)


def test_jobs_are_pinned_and_kept_apart(team, lab):
    team.fleet(8, 8, 8)
    team.submit("pinned", labels={"app": "db"}, annotations=pinned_to(lab)).runs(lab)
    shy = team.submit("shy", annotations={"fleetqueue.io/avoid": "app=db"}).runs()
    assert shy.winner() != lab.name


def test_a_malformed_selector_is_refused_with_the_position_of_the_fault(team):
    with pytest.raises(Refused, match=r"annotations\[fleetqueue.io/clusters\]: at character 11"):
        team.submit("train", annotations={"fleetqueue.io/clusters": "region=eu,gpu in h100"})


@pytest.mark.needs(Capability.SIGNAL_PROCESS)
def test_the_next_worker_is_tried_when_the_first_does_not_answer(team, provider, east, west):
    team.fleet(8, 8, 0)
    eventually(lambda: state(east.get(LOCAL_QUEUE, team.key("q"))))
    provider.signal_operator(east.name, signal.SIGSTOP)
    try:
        prefer = {"fleetqueue.io/prefer-clusters": f"fleetqueue.io/name={east.name}"}
        job = team.submit("train", annotations=prefer)
        eventually(job.places, [east])
        eventually(job.winner, west.name)
    finally:
        provider.signal_operator(east.name, signal.SIGCONT)
    eventually(job.places, [west])


def test_workers_whose_queues_may_not_be_read_are_raced(team, provider, manager, east, west):
    team.fleet(0, 8, 0)
    for worker in (east, west):
        kubeconfig = yaml.safe_load(provider.worker_kubeconfig(worker.name))
        kubeconfig["users"][0]["user"] = {"token": narrow_token(team, worker)}
        name = f"{team.name}-{worker.name}"
        team.make(manager, SECRET, manifests.kubeconfig_secret(name, yaml.dump(kubeconfig)))
        team.make(manager, MULTIKUEUE_CLUSTER, manifests.multikueue_cluster(name, name))
        eventually(lambda name=name: dig(manager.get(MULTIKUEUE_CLUSTER, name), "status"))
    blind = [f"{team.name}-{worker.name}" for worker in (east, west)]
    manager.patch(MULTIKUEUE_CONFIG, team.name, {"spec": {"clusters": blind}})
    team.set_gpus(west, 0)

    job = team.submit("train")
    eventually(job.places, [east, west])
    team.set_gpus(west, 8)
    eventually(job.winner, blind[1])
    eventually(job.runs().places, [west])


def narrow_token(team, worker):
    """With the rights that stock Kueue's manager has."""
    account = Resource("v1", "ServiceAccount", "serviceaccounts")
    role = Resource(RBAC, "ClusterRole", "clusterroles")
    binding = Resource(RBAC, "ClusterRoleBinding", "clusterrolebindings")
    rules = [
        {
            "apiGroups": ["kueue.x-k8s.io"],
            "resources": ["workloads", "workloads/status"],
            "verbs": ["*"],
        },
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["*"]},
    ]
    subject = {"kind": "ServiceAccount", "namespace": team.name, "name": "manager"}
    team.make(worker, account, account.new(team.key("manager")))
    team.make(worker, role, role.new(team.name, rules=rules))
    reference = {"kind": "ClusterRole", "name": team.name}
    team.make(worker, binding, binding.new(team.name, roleRef=reference, subjects=[subject]))
    return worker.request("POST", f"{account.path(team.key('manager'))}/token", {})["status"][
        "token"
    ]
