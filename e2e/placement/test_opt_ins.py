"""What the manager keeps in step across the fleet when asked to."""

import pytest

from e2e.placement.stories import pinned_to
from e2e.support import manifests
from e2e.support.manifests import GPU, JOB
from e2e.support.waiting import consistently, eventually
from fleetqueue.api.objects import Resource
from fleetqueue.api.resources import (
    CLUSTER_QUEUE,
    LOCAL_QUEUE,
    MULTIKUEUE_CONFIG,
    NAMESPACE,
    SECRET,
)

pytestmark = pytest.mark.together

CONFIG_MAP = Resource("v1", "ConfigMap", "configmaps")


def test_the_managers_quota_follows_the_sum_of_its_active_workers(
    team, provider, manager, east, west
):
    def nominal():
        [group] = manager.get(CLUSTER_QUEUE, team.cluster_queue())["spec"]["resourceGroups"]
        return group["flavors"][0]["resources"]

    team.fleet(8, 4, 2, quota=0)
    manager.patch(MULTIKUEUE_CONFIG, team.name, {"spec": {"quotaManagement": "Automated"}})
    eventually(nominal, [{"name": GPU, "nominalQuota": "14"}])
    eventually(lambda: "QuotaAutomated" in str(manager.get(CLUSTER_QUEUE, team.cluster_queue())))
    team.set_gpus(west, 6)
    eventually(nominal, [{"name": GPU, "nominalQuota": "16"}])
    provider.set_link(east.name, "cut")
    eventually(nominal, [{"name": GPU, "nominalQuota": "8"}])


def test_a_missing_namespace_and_local_queue_are_made_on_the_chosen_worker(
    team, manager, east, west
):
    team.fleet(8, 8, 8)
    home = f"{team.name}-new"
    team.make(manager, NAMESPACE, NAMESPACE.new(home))
    spec = {"clusterQueue": team.cluster_queue()}
    team.make(manager, LOCAL_QUEUE, LOCAL_QUEUE.new(f"{home}/q", spec=spec))
    metadata = {"labels": {manifests.QUEUE_LABEL: "q"}, "annotations": pinned_to(east)}
    team.make(manager, JOB, JOB.new(f"{home}/train", metadata=metadata, spec=manifests.job_spec()))
    eventually(lambda: manager.get(JOB, f"{home}/train")["status"].get("ready"))
    assert east.get(LOCAL_QUEUE, f"{home}/q")["spec"]["clusterQueue"] == team.cluster_queue()
    assert west.get(NAMESPACE, home) is None


def test_config_maps_and_secrets_travel_and_go_after_their_last_user(team, manager, east):
    team.fleet(8, 0, 0)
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


def test_a_finished_job_stays_on_its_worker_for_a_while_and_holds_no_quota(team, east):
    team.fleet(1, 0, 0)
    job = team.submit("train", seconds=0)
    job.completes()
    consistently(lambda: len(job.pods(east)), 1, seconds=1)
    team.submit("next").runs(east)
    eventually(lambda: (job.places(), job.pods(east)), ([], []))
