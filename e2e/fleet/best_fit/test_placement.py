"""The parts of placement that need real rights, webhooks or validation.

`tests/scenarios` has the rest.
"""

import pytest
import yaml

from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.manifests import GPU, JOB
from e2e.support.placement import PREEMPTS, created_on_workers, pinned_to, run_on, urgent
from e2e.support.rewriting import IMAGE, images_rewritten
from e2e.support.waiting import consistently, eventually
from fleetqueue.api.objects import Resource, dig
from fleetqueue.api.resources import (
    CLUSTER_QUEUE,
    CONFIG_MAP,
    LOCAL_QUEUE,
    MULTIKUEUE_CLUSTER,
    MULTIKUEUE_CONFIG,
    NAMESPACE,
    SECRET,
)

RBAC = "rbac.authorization.k8s.io/v1"


def test_a_malformed_selector_is_refused_with_the_position_of_the_fault(team):
    with pytest.raises(Refused, match=r"annotations\[fleetqueue.io/clusters\]: at character 11"):
        team.submit("train", annotations={"fleetqueue.io/clusters": "region=eu,gpu in h100"})


def test_a_job_runs_on_a_worker_that_rewrites_its_image(team, east, west):
    def image_of(job):
        return job["spec"]["template"]["spec"]["containers"][0]["image"]

    team.fleet(8, 0)
    trial = JOB.new(team.key("trial"), spec=manifests.job_spec())
    with images_rewritten(team, east), created_on_workers(team) as created:
        eventually(lambda: image_of(east.create(JOB, trial, dryRun="All")), IMAGE)
        job = team.submit("train").runs(east)
        team.set_gpus(west, 8)
        consistently(lambda: image_of(job.job(east)), IMAGE, seconds=2)
        job.succeed(east)
        job.completes()
        assert created() == [job.key]


def test_an_urgent_job_has_a_worker_preempt_and_the_victim_comes_back(team, east):
    team.fleet(2, on_workers=PREEMPTS)
    victim = run_on(team, east, "victim", gpus=2, backoffLimit=0)
    job = urgent(team, gpus=2).runs(east)
    eventually(lambda: victim.holds("QuotaReserved"), False)
    assert victim.state("Preempted")[:2] == (True, "InClusterQueue")
    job.succeed(east)
    assert not victim.runs(east).status("failed")


def test_the_manager_may_write_its_queues_quota_and_share(team, manager):
    def queue():
        return manager.get(CLUSTER_QUEUE, team.cluster_queue())

    team.fleet(8, 4, quota=0)
    manager.patch(MULTIKUEUE_CONFIG, team.name, {"spec": {"quotaManagement": "Automated"}})
    summed = [manifests.resource_group({team.name: {GPU: "12"}})]
    eventually(lambda: queue()["spec"]["resourceGroups"], summed)
    eventually(lambda: "QuotaAutomated" in str(queue()["status"]))
    assert queue()["status"]["fairSharing"] == {"weightedShare": 0}


def test_the_operator_may_delete_a_job_that_a_check_has_rejected(team, manager):
    check = team.outside_check(manager)
    team.queue(manager, admissionChecksStrategy=manifests.checks(check))
    job = team.submit("train")
    eventually(lambda: job.holds("QuotaReserved"))
    job.answer(check, state="Rejected", message="over budget")
    eventually(job.job, None)


def test_a_missing_namespace_and_local_queue_are_made_on_the_chosen_worker(
    team, manager, east, west
):
    team.fleet(8, 8)
    namespace = f"{team.name}-new"
    team.make(manager, NAMESPACE, NAMESPACE.new(namespace))
    spec = {"clusterQueue": team.cluster_queue()}
    team.make(manager, LOCAL_QUEUE, LOCAL_QUEUE.new(f"{namespace}/q", spec=spec))
    metadata = {"labels": {manifests.QUEUE_LABEL: "q"}, "annotations": pinned_to(east)}
    team.make(
        manager, JOB, JOB.new(f"{namespace}/train", metadata=metadata, spec=manifests.job_spec())
    )
    eventually(lambda: manager.get(JOB, f"{namespace}/train")["status"].get("ready"))
    assert east.get(LOCAL_QUEUE, f"{namespace}/q")["spec"]["clusterQueue"] == team.cluster_queue()
    assert west.get(NAMESPACE, namespace) is None


def test_config_maps_and_secrets_are_copied_and_go_after_their_last_user(team, manager, east):
    team.fleet(8)
    team.make(manager, SECRET, SECRET.new(team.key("keys"), data={"k": "dg=="}))
    for name in ("settings", "theirs"):
        team.make(manager, CONFIG_MAP, CONFIG_MAP.new(team.key(name), data={"from": "manager"}))
    theirs = team.make(
        east, CONFIG_MAP, CONFIG_MAP.new(team.key("theirs"), data={"from": "worker"})
    )
    volumes = [{"name": name, "configMap": {"name": name}} for name in ("settings", "theirs")]
    pod = {"volumes": [*volumes, {"name": "keys", "secret": {"secretName": "keys"}}]}

    def carried():
        found = east.get(CONFIG_MAP, team.key("settings")), east.get(SECRET, team.key("keys"))
        return [obj and obj["data"] for obj in found]

    first, last = (team.submit(name, pod=pod).runs(east) for name in ("first", "last"))
    manager.delete(JOB, first.key)
    eventually(first.places, [])
    consistently(carried, [{"from": "manager"}, {"k": "dg=="}], seconds=1)
    manager.delete(JOB, last.key)
    eventually(carried, [None, None])
    assert east.get(CONFIG_MAP, team.key("theirs")) == theirs


def test_workers_whose_queues_may_not_be_read_all_get_a_copy(team, provider, manager, east, west):
    team.fleet(0, 8)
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
    # Before the names that it was sent under go, or it would stay there as an orphan.
    manager.delete(JOB, job.key)
    eventually(job.places, [])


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
