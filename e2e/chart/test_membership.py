"""join, leave and doctor."""

import base64
import json
import sys

import pytest
import yaml

from e2e.support import manifests
from e2e.support.manifests import JOBSET
from e2e.support.team import settled, state
from e2e.support.waiting import eventually
from fleetqueue.admin.access import CLUSTER_ROLE, SERVICE_ACCOUNT
from fleetqueue.api.resources import (
    CRD,
    LOCAL_QUEUE,
    MULTIKUEUE_CLUSTER,
    MULTIKUEUE_CONFIG,
    NAMESPACE,
    SECRET,
)

ACCOUNT = "fleetqueue-multikueue-worker-1"
KUBECONFIG_SECRET = "kueue-system/worker-1-kubeconfig"


@pytest.fixture
def join(fleet, replicas):
    def run(name="worker-1", *flags, **options):
        where = "--worker-context=worker-1", f"--server={fleet.internal_server('worker-1')}"
        return fleet.fleetqueue("join", name, *where, *flags, **options)

    return run


def token_of(fleet):
    return yaml.safe_load(fleet.worker_kubeconfig("worker-1"))["users"][0]["user"]["token"]


def test_joining_again_changes_nothing(join, manager):
    before = manager.get(SECRET, KUBECONFIG_SECRET)
    *steps, verdict = join().splitlines()
    assert {step.split()[-1] for step in steps} == {"unchanged"}
    assert verdict == 'Worker "worker-1" has joined, and is Active.'
    assert manager.get(SECRET, KUBECONFIG_SECRET) == before


def test_the_generated_credentials_can_do_little_else(fleet, worker):
    token = token_of(fleet)
    for words, answer in (
        ("create jobs", "yes"),
        ("get secrets", "no"),
        ("create pods", "yes"),  # plain Pods are a kind of job
        ("patch pods", "no"),
        ("create pods --subresource=exec", "yes"),  # for `fleetqueue exec`
        ("create pods --subresource=attach", "no"),
        ("patch clusterqueues", "no"),
        ("create serviceaccounts/fleetqueue --subresource=token -n kueue-system", "no"),
    ):
        account = f"--as=system:serviceaccount:kueue-system:{ACCOUNT}"
        assert worker.kubectl("auth", "can-i", *words.split(), account).stdout.strip() == answer
    claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    assert (claims["sub"].rpartition(":")[2], claims["exp"] - claims["iat"]) == (
        ACCOUNT,
        30 * 86400,
    )


def test_doctor_names_what_is_missing_and_join_restores_the_rights(fleet, join, manager, worker):
    eventually(lambda: settled(manager, LOCAL_QUEUE, "default/training").holds)
    assert fleet.fleetqueue("doctor") == 'manager: ok\nworker "worker-1": ok\n'
    manager.create(NAMESPACE, NAMESPACE.new("research"))
    for key in ("research/training", "default/extra"):
        manager.create(LOCAL_QUEUE, LOCAL_QUEUE.new(key, spec={"clusterQueue": "gpus"}))
    rules = [
        r for r in worker.get(CLUSTER_ROLE, ACCOUNT)["rules"] if r["resources"] != ["pods/log"]
    ]
    worker.patch(CLUSTER_ROLE, ACCOUNT, {"rules": rules})
    crd = manager.create(CRD, manifests.job_crd(JOBSET))
    eventually(lambda: manager.kubectl("get", "--raw", JOBSET.root).returncode, 0)

    assert fleet.fleetqueue("doctor", code=1).splitlines()[1:] == [
        'worker "worker-1": not ok',
        "  - the manager may not get pods/log; run `fleetqueue join` again",
        "  - the JobSet CRD is missing; install it to run that kind",
        '  - LocalQueue "default/extra" is missing; create it there',
        '  - namespace "research" is missing; create it, and LocalQueue "research/training", there',
        "Error: found 4 problems",
    ]
    said = join()
    assert f'ClusterRole "{ACCOUNT}" updated' in said
    assert 'namespace "research" is missing' in said
    assert "may not" not in said
    manager.delete(CRD, crd["metadata"]["name"])
    for key in ("research/training", "default/extra"):
        manager.delete(LOCAL_QUEUE, key)


def test_the_token_is_renewed_when_it_is_due_and_jobs_go_on(fleet, team, manager, worker):
    team.fleet(8)
    running = team.submit("running").runs(worker)
    old, due = token_of(fleet), {"fleetqueue.io/renew-at": "2020-01-01T00:00:00Z"}
    manager.patch(SECRET, KUBECONFIG_SECRET, {"metadata": {"annotations": due}})
    eventually(lambda: token_of(fleet) != old)
    team.submit("later", seconds=0).completes()
    assert running.status("ready") == 1
    assert "still has Workload" in fleet.fleetqueue("leave", "worker-1", code=1)


def test_a_dry_run_and_a_refusal_change_nothing(fleet, join, manager, worker):
    said = join("second", "--dry-run")
    assert 'manager: MultiKueueConfig "fleet" updated (dry run)' in said
    assert said.endswith('Worker "second" can join.\n')
    assert "leads to the manager" in join("second", "--worker-context=manager", code=1)
    manager.create(MULTIKUEUE_CLUSTER, manifests.multikueue_cluster("by-hand", "elsewhere"))
    assert "was not made by `fleetqueue join`" in join("by-hand", code=1)
    manager.delete(MULTIKUEUE_CLUSTER, "by-hand")
    assert manager.get(MULTIKUEUE_CONFIG, "fleet")["spec"]["clusters"] == ["worker-1"]
    assert len(manager.list(SECRET, "kueue-system", labelSelector="fleetqueue.io/joined")) == 1
    assert len(worker.list(SERVICE_ACCOUNT, labelSelector="fleetqueue.io/joined")) == 1


def test_an_upgrade_adds_a_credential_plugin_and_a_worker_joins_and_leaves_with_it(
    fleet, join, manager, worker, replicas
):
    token = worker.kubectl("create", "token", "default").stdout
    printed = json.dumps({"kind": "ExecCredential", "status": {"token": token.strip()}})
    command = [sys.executable, "-c", f"print({printed!r})"]
    plugin = {"server": fleet.internal_server(worker.name), "command": command}
    fleet.values["config"] = {"fleetqueue": {"credentialPlugins": [plugin]}}
    fleet.install(manager.name)
    assert [pod.stop() for pod in replicas] == [0, 0]
    assert fleet.scale(manager.name, 1)[0].annotations != replicas[0].annotations

    join("cloud", "--plugin-user=system:serviceaccount:default:default")
    assert yaml.safe_load(fleet.worker_kubeconfig("cloud"))["users"][0]["user"] == {}
    assert state(manager.get(MULTIKUEUE_CLUSTER, "cloud")).holds

    fleet.fleetqueue("leave", "cloud", "--worker-context=worker-1")
    join("brief", "--worker-namespace=default")
    assert "the worker still grants access" in fleet.fleetqueue("leave", "brief")
    said = fleet.fleetqueue("leave", "brief", "--worker-context=worker-1")
    assert 'ServiceAccount "default/fleetqueue-multikueue-brief" deleted' in said
    assert manager.get(MULTIKUEUE_CONFIG, "fleet")["spec"]["clusters"] == ["worker-1"]
    assert manager.get(MULTIKUEUE_CLUSTER, "cloud") is None
    assert manager.get(SECRET, "kueue-system/cloud-kubeconfig") is None
    joined = worker.list(CLUSTER_ROLE, labelSelector="fleetqueue.io/joined")
    assert [role["metadata"]["name"] for role in joined] == [ACCOUNT]
