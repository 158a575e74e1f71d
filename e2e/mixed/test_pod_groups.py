"""A pod is replaced while its group runs on a stock worker, whose finalizer holds the old one."""

import pytest

from e2e.fleet.test_kinds import example, fleet_of_one, submit
from e2e.support.waiting import eventually
from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of, key_of
from fleetqueue.api.resources import POD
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
