"""MultiKueueClusters and their checks say whether they are usable, and why not."""

import base64
import json
from pathlib import Path

import pytest
import yaml

from e2e.providers import Capability
from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.team import state
from e2e.support.waiting import consistently, eventually
from fleetqueue.api.resources import (
    ADMISSION_CHECK,
    CLUSTER_QUEUE,
    EVENT,
    MULTIKUEUE_CLUSTER,
    MULTIKUEUE_CONFIG,
    SECRET,
)

pytestmark = pytest.mark.together

CONNECTED = (True, "Active", "Connected")


def add_cluster(team, location=None, location_type="Secret"):
    cluster = manifests.multikueue_cluster(team.name, location or team.name, location_type)
    team.make(team.manager, MULTIKUEUE_CLUSTER, cluster)
    return lambda: state(team.manager.get(MULTIKUEUE_CLUSTER, team.name))


def add_check(team):
    team.make(team.manager, ADMISSION_CHECK, manifests.multikueue_check(team.name, team.name))
    return lambda kind="Active": state(team.manager.get(ADMISSION_CHECK, team.name), kind)


def add_config(team, *clusters):
    config = MULTIKUEUE_CONFIG.new(team.name, spec={"clusters": clusters})
    team.make(team.manager, MULTIKUEUE_CONFIG, config)


def add_secret(team, text):
    team.make(team.manager, SECRET, manifests.kubeconfig_secret(team.name, text))


def test_a_check_whose_config_is_missing_is_inactive(team):
    check = add_check(team)
    cause = f'MultiKueueConfig.kueue.x-k8s.io "{team.name}" not found'
    eventually(check, (False, "BadConfig", f"Cannot load the AdmissionChecks parameters: {cause}"))
    only_one = "only one multikueue managed admission check can be used in one ClusterQueue"
    assert check("SingleInstanceInClusterQueue") == (True, "MultiKueue", only_one)


def test_a_queue_with_two_multikueue_checks_is_inactive(team, manager):
    team.fleet(8, 8, checks=["fleet"])
    queue = lambda: state(manager.get(CLUSTER_QUEUE, team.cluster_queue()))  # noqa: E731
    eventually(lambda: queue() and queue()[:2], (False, "MultipleMultiKueueAdmissionChecks"))


def test_a_config_that_lists_a_cluster_twice_is_refused(team):
    with pytest.raises(Refused) as refusal:
        add_config(team, "c1", "c2", "c1")
    assert str(refusal.value) == (
        f'MultiKueueConfig.kueue.x-k8s.io "{team.name}" is invalid: '
        'spec.clusters[2]: Duplicate value: "c1"'
    )


def test_a_check_follows_its_cluster_from_missing_to_inactive_to_connected(team, provider, east):
    check = add_check(team)
    add_config(team, team.name)
    eventually(check, (False, "NoUsableClusters", f"Missing clusters: [{team.name}]"))

    cluster = add_cluster(team)
    eventually(cluster, (False, "BadConfig", f'Secret "{team.name}" not found'))
    eventually(check, (False, "NoUsableClusters", f"Inactive clusters: [{team.name}]"))

    add_secret(team, provider.worker_kubeconfig(east.name))
    eventually(cluster, CONNECTED)
    eventually(check, (True, "Active", "The admission check is active"))

    team.manager.delete(SECRET, f"kueue-system/{team.name}")
    eventually(cluster, (False, "BadConfig", f'Secret "{team.name}" not found'))


def test_a_config_may_list_a_thousand_clusters_and_one_active_is_enough(team, east):
    check = add_check(team)
    add_config(team, east.name, *(f"c{n}" for n in range(999)))
    eventually(lambda: check() and check()[:2], (True, "SomeActiveClusters"))


@pytest.mark.needs(Capability.LOCAL_FILES)
def test_a_kubeconfig_file_is_read_again_when_it_changes(team, provider, east, tmp_path):
    path = tmp_path / "kubeconfig"
    path.write_text("clusters: [")
    cluster = add_cluster(team, str(path), "Path")
    eventually(lambda: cluster() and cluster().reason, "BadKubeConfig")
    path.write_text(provider.worker_kubeconfig(east.name))
    eventually(cluster, CONNECTED)


@pytest.mark.needs(Capability.LOCAL_FILES)
def test_a_kubeconfig_that_would_run_a_program_is_refused_unrun(team, provider, east, tmp_path):
    trace = Path(tmp_path / "ran")
    config = yaml.safe_load(provider.worker_kubeconfig(east.name))
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch"}
    config["users"][0]["user"]["exec"] = plugin | {"args": [str(trace)]}
    add_secret(team, yaml.dump(config))
    cluster = add_cluster(team)
    eventually(lambda: cluster() and cluster().reason, "InsecureKubeConfig")
    assert "users[0].user.exec" in cluster().message
    assert not trace.exists()


def test_credentials_reach_no_log_event_or_condition(team, provider, manager, east):
    token = "a-token-that-must-stay-secret"
    config = yaml.safe_load(provider.worker_kubeconfig(east.name))
    config["users"][0]["user"] = {"token": token}
    add_secret(team, yaml.dump(config).replace(token, f'"{token}'))
    cluster = add_cluster(team)
    eventually(lambda: cluster() and cluster().reason, "BadKubeConfig")
    shown = [cluster().message]

    patch = {"stringData": {"kubeconfig": yaml.dump(config)}}
    manager.patch(SECRET, f"kueue-system/{team.name}", patch)
    eventually(lambda: "rejected the credentials" in cluster().message)

    shown += [
        cluster().message,
        provider.operator_log(manager.name),
        json.dumps(manager.list(EVENT)),
    ]
    assert token not in "".join(shown)
    assert base64.b64encode(token.encode()).decode()[:24] not in "".join(shown)


def test_new_credentials_and_a_second_name_for_a_worker_disturb_no_job(team, provider, east):
    team.fleet(8)
    job = team.submit("train").runs(east)
    uid = job.job(east)["metadata"]["uid"]
    config = yaml.safe_load(provider.worker_kubeconfig(east.name))
    add_secret(team, yaml.dump(config))
    cluster = add_cluster(team)
    eventually(cluster, CONNECTED)

    with team.manager.history(MULTIKUEUE_CLUSTER, "") as changes:
        config["clusters"][0]["cluster"]["server"] += "/"
        patch = {"stringData": {"kubeconfig": yaml.dump(config)}}
        team.manager.patch(SECRET, f"kueue-system/{team.name}", patch)
        consistently(lambda: job.job(east)["metadata"]["uid"], uid, seconds=2.5)
    assert {state(obj) for _, obj in changes if obj["metadata"]["name"] == team.name} == {CONNECTED}
