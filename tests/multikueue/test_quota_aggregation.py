"""The manager's quota under `quotaManagement: Automated`."""

from fleetqueue.api.models.queues import LocalQueueSpec
from fleetqueue.multikueue import quota_aggregation
from tests.scheduler.world import World, queue, queue_config

LOCAL = World({"speech": queue(2), "vision": queue(6)}, {"east": None, "west": None}).queue_config
OWN_QUEUES = queue_config({"speech": queue(3), "vision": queue(5)})


def pooled(*teams):
    local = {f"ml/{team}": LocalQueueSpec(clusterQueue="all") for team in teams}
    return queue_config({"all": queue(8)}, local_queues=local)


def quotas(creates=False, **workers):
    found = {}
    for team, gpus in (("speech", 2), ("vision", 6)):
        obj = {"metadata": {"name": team}, "spec": queue(gpus)}
        obj = quota_aggregation.with_fleet_quota(obj, LOCAL, workers, creates=creates)
        [group] = obj["spec"]["resourceGroups"]
        found[team] = int(group["flavors"][0]["resources"][0]["nominalQuota"])
    return found


def test_each_team_gets_the_sum_of_the_queues_that_are_its_own():
    assert quotas(east=OWN_QUEUES, west=pooled("speech")) == {"speech": 11, "vision": 5}


def test_teams_that_share_a_workers_queue_keep_their_quotas_and_are_told_why():
    workers = {"east": OWN_QUEUES, "west": pooled("speech", "vision")}
    assert quotas(**workers) == {"speech": 2, "vision": 6}
    state = quota_aggregation.quota_automation("speech", LOCAL, workers, creates=False)
    assert (state.holds, state.reason) == (False, "UnsupportedConfiguration")
    assert '"vision" also leads to ClusterQueue "all" on worker "west"' in state.message


def test_a_worker_whose_queues_may_not_be_read_changes_nothing():
    assert quotas(east=OWN_QUEUES, west=None) == {"speech": 2, "vision": 6}


def test_an_only_flavor_gets_every_workers_quota_unless_it_is_bound_by_name():
    assert quotas(east=queue_config({"speech": queue({"h100": 3, "v100": 4})}))["speech"] == 7
    assert quotas(east=queue_config({"speech": queue({"h100": 3, "a100": 4})}))["speech"] == 4


def test_a_queue_that_no_local_queue_leads_to_counts_only_if_one_would_be_made():
    left = {"ml/vision": LocalQueueSpec(clusterQueue="vision")}
    east = queue_config({"speech": queue(3), "vision": queue(5)}, local_queues=left)
    assert quotas(east=east) == {"speech": 0, "vision": 5}
    assert quotas(creates=True, east=east) == {"speech": 3, "vision": 5}


def test_a_queues_quota_is_found_without_a_look_at_every_other_queue(monkeypatch):
    teams = {f"team-{n}": queue(1) for n in range(50)}
    local, asked = World(teams, {"east": None}).queue_config, set()
    monkeypatch.setattr(type(local), "workers_of", lambda _, name: asked.add(name) or ["east"])
    workers = {"east": queue_config(teams)}
    assert quota_aggregation.quota_automation("team-0", local, workers, creates=True).holds
    assert asked <= {"team-0"}
