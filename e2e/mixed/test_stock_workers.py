"""Our manager with a stock worker."""

import pytest

from e2e.mixed import stories
from e2e.support.manifests import GPU, job_spec
from e2e.support.waiting import eventually
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import NODE, TOPOLOGY

REQUIRED_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"


@pytest.fixture(scope="module")
def provider(mixed_fleet):
    return mixed_fleet(workers=1, stock_on="workers")


def test_a_job_completes(team):
    stories.a_job_completes(team)


def test_an_eviction_on_the_manager_stops_the_job_on_the_worker(team):
    stories.an_eviction_on_the_manager_stops_the_job(team)


def test_a_job_that_asks_for_a_fence_is_not_sent_there_and_says_why(team):
    team.fleet(8)
    job = team.submit("train", annotations={"fleetqueue.io/on-worker-lost": "Fence"})
    eventually(lambda: f"{team.workers[0].name} cannot fence" in job.why())
    assert job.places() == []


@pytest.mark.parametrize("other", [{"type": "old"}, {"pool": "old"}, {}], ids=str)
def test_the_job_runs_in_the_flavor_that_is_charged_or_not_at_all(team, other):
    [worker] = team.workers
    for node in worker.list(NODE):
        worker.patch(NODE, key_of(node), {"metadata": {"labels": {"type": "new"}}})
    first = team.flavor(worker, "-old", nodeLabels=other)
    charged = team.flavor(worker, nodeLabels={"type": "new"})
    team.fleet(8, on_workers={"quotas": {first: {GPU: 8}, charged: {GPU: 8}}})

    job = team.submit("train")

    if other:
        [assignment] = job.runs(on=worker).workload(worker)["status"]["admission"][
            "podSetAssignments"
        ]
        assert assignment["flavors"] == {GPU: charged}
    else:
        eventually(lambda: f"flavor {first} in place of {charged}" in job.why())
        assert job.job(worker) is None


def test_the_worker_places_a_job_by_its_topology_request(team):
    [worker] = team.workers
    rack = "example.com/rack"
    for node in worker.list(NODE):
        worker.patch(NODE, key_of(node), {"metadata": {"labels": {rack: "r1", "racked": "true"}}})
    team.make(worker, TOPOLOGY, TOPOLOGY.new(team.name, spec={"levels": [{"nodeLabel": rack}]}))
    team.flavor(worker, nodeLabels={"racked": "true"}, topologyName=team.name)
    team.fleet(8)
    spec = job_spec(pods=2)
    spec["template"]["metadata"] = {"annotations": {REQUIRED_TOPOLOGY: rack}}

    job = team.submit("train", spec=spec).runs(on=worker)

    copy = job.workload(worker)
    assert copy["spec"]["podSets"][0]["topologyRequest"]["required"] == rack
    [assignment] = copy["status"]["admission"]["podSetAssignments"]
    assert assignment["topologyAssignment"]["levels"] == [rack]
    assert job.job(worker)["spec"]["template"]["metadata"]["annotations"][REQUIRED_TOPOLOGY] == rack
    [charged] = job.workload()["status"]["admission"]["podSetAssignments"]
    assert charged["delayedTopologyRequest"] == "Ready"
