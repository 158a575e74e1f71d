"""A pod is replaced while its group runs on a stock worker, whose finalizer holds the old one."""

import pytest

from e2e.fleet.test_kinds import example, fleet_of_one, submit
from e2e.support.waiting import consistently, eventually
from fleetqueue.api import conditions, names
from fleetqueue.api.objects import annotations_of, dig, is_deleting, key_of
from fleetqueue.api.resources import POD, WORKLOAD
from fleetqueue.integrations.serving import StatefulSet


@pytest.fixture(scope="module")
def provider(mixed_fleet):
    return mixed_fleet(1, "workers", stock_config={"integrations": {"frameworks": ["pod"]}})


def running(team, cluster):
    """The UID of each running pod, or of the pod on the manager that it stands for."""
    return {
        key_of(pod): annotations_of(pod).get(names.STANDS_FOR_ANNOTATION, pod["metadata"]["uid"])
        for pod in cluster.list(POD, team.name)
        if pod["status"]["phase"] == "Running"
    }


def test_a_statefulset_gets_a_deleted_pod_back_and_keeps_the_other(team):
    manager, [worker] = team.manager, team.workers
    fleet_of_one(team, 2)
    shards = submit(team, manager, example("kinds/statefulset")[0], StatefulSet().resource)
    eventually(lambda: shards.status("readyReplicas"), 2)
    kept, replaced = team.key("shards-0"), team.key("shards-1")
    before, kept_uid = running(team, worker), worker.get(POD, kept)["metadata"]["uid"]
    manager.delete(POD, replaced)
    eventually(lambda: running(team, worker).get(replaced) not in (None, before[replaced]))
    eventually(lambda: running(team, manager) == running(team, worker))
    assert worker.get(POD, kept)["metadata"]["uid"] == kept_uid


def add_pod(team, role, name, stops_in=25):
    pod = example("kinds/pod-group")[role]
    pod["metadata"]["annotations"] = {names.POD_GROUP_SIZE_ANNOTATION: "2"}
    lifecycle = {"preStop": {"sleep": {"seconds": stops_in}}}
    pod["spec"]["containers"][0] |= {"command": ["sleep", "infinity"], "lifecycle": lifecycle}
    submit(team, team.manager, pod, POD, name)
    return team.key(name)


def start_and_delete(team, stops_in=25):
    """Returns the keys of the pod that stays and of the one that is terminating on the worker."""
    fleet_of_one(team, 2)
    driver, old = add_pod(team, 0, "driver"), add_pod(team, 1, "old", stops_in)
    eventually(lambda: len(running(team, team.manager)), 2)
    team.manager.delete(POD, old)
    eventually(lambda: is_deleting(team.workers[0].get(POD, old)))
    return driver, old


def test_a_replacement_of_another_name_waits_until_the_deleted_pod_has_stopped(team):
    """For one pod too many, Kueue would stop the whole group."""
    [worker] = team.workers
    driver, _ = start_and_delete(team, stops_in=4)
    uid = worker.get(POD, driver)["metadata"]["uid"]
    new = add_pod(team, 1, "new")
    eventually(lambda: sorted(map(key_of, worker.list(POD, team.name))), [driver, new])
    eventually(lambda: sorted(running(team, worker)), [driver, new])
    assert worker.get(POD, driver)["metadata"]["uid"] == uid


def test_the_replacement_of_a_pod_that_has_succeeded_runs_once_the_group_has_ended(team):
    """Kueue cannot take that pod's quota back. Without the pod, it would never ungate another."""
    manager, [worker] = team.manager, team.workers
    driver, old = start_and_delete(team)
    worker.end_pod(old, "Succeeded")
    eventually(lambda: dig(worker.get(WORKLOAD, team.key("gang")), "status", "reclaimablePods"))
    new = add_pod(team, 1, "new")
    consistently(lambda: list(running(team, worker)), [driver], 3)
    worker.end_pod(driver, "Succeeded")
    eventually(lambda: list(running(team, worker)), [new])
    worker.end_pod(new, "Succeeded")
    eventually(lambda: conditions.find_true(manager.get(WORKLOAD, team.key("gang")), "Finished"))
    assert {pod["status"]["phase"] for pod in manager.list(POD, team.name)} == {"Succeeded"}
