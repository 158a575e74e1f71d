"""A stock manager with our worker."""

import pytest

from e2e.fleet.test_kinds import submit
from e2e.mixed import stories
from e2e.support.cluster import Cluster
from e2e.support.manifests import job_spec
from e2e.support.waiting import eventually
from fleetqueue.admin import access
from fleetqueue.api import names
from fleetqueue.api.objects import dig
from fleetqueue.api.resources import TOPOLOGY, WORKLOAD
from fleetqueue.api.versions import spelling
from fleetqueue.integrations.serving import StatefulSet
from fleetqueue.sandbox.programs import MANAGER_USER
from tests.integrations.samples import example


@pytest.fixture(scope="module")
def provider(mixed_fleet):
    kinds = {"integrations": {"frameworks": ["batch/job", "statefulset"]}}
    fleet = mixed_fleet(workers=1, stock_on="manager", stock_config=kinds)
    # Kueue sends the StatefulSet itself, and must be able to watch that kind.
    rules = [access.rule("apps", "statefulsets", "create delete get list watch")]
    role, binding = access.granted("stock-manager", rules, access.user(MANAGER_USER))
    worker = Cluster(fleet, fleet.workers[0])
    worker.create(access.CLUSTER_ROLE, role)
    worker.create(access.CLUSTER_ROLE_BINDING, binding)
    return fleet


def test_a_job_completes(team):
    stories.a_job_completes(team)


def test_an_eviction_on_the_manager_stops_the_job_on_the_worker(team):
    stories.an_eviction_on_the_manager_stops_the_job(team)


def test_a_statefulset_runs_on_the_quota_of_its_copy(team):
    worker, [obj] = stories.one_worker(team), example("kinds/statefulset")
    del obj["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]
    served = submit(team, team.manager, obj, StatefulSet.resource)
    eventually(lambda: dig(served.job(worker), "status", "readyReplicas"), 2)
    assert len(worker.list(WORKLOAD, team.name)) == 1


def test_what_we_do_not_act_on_stays_as_the_manager_sent_it(team):
    """Or the manager would delete the copy. It gives every pod set a topology request."""
    worker = stories.one_worker(team)
    job = team.submit("train", labels=team.priority(team.manager, 5)).runs(on=worker)
    copy = job.workload(worker)
    assert copy["spec"]["podSets"][0]["topologyRequest"]
    assert spelling.current(copy)["spec"] == job.workload()["spec"]


def test_the_manager_admits_a_job_once_our_worker_has_placed_it(team):
    for cluster in (team.manager, *team.workers):
        levels = [{"nodeLabel": names.HOSTNAME_LABEL}]
        team.make(cluster, TOPOLOGY, TOPOLOGY.new(team.name, spec={"levels": levels}))
        team.flavor(cluster, nodeLabels={"kubernetes.io/os": "linux"}, topologyName=team.name)
    worker, spec = stories.one_worker(team), job_spec(pods=2)
    asked = {f"{names.TOPOLOGY_PREFIX}required-topology": names.HOSTNAME_LABEL}
    spec["template"]["metadata"] = {"annotations": asked}

    job = team.submit("train", spec=spec).runs(on=worker)

    [charged] = job.workload()["status"]["admission"]["podSetAssignments"]
    assert charged["delayedTopologyRequest"] == "Ready"
    for pod in job.running_pods(worker):
        assert pod["spec"]["nodeSelector"][names.HOSTNAME_LABEL] == pod["spec"]["nodeName"]
