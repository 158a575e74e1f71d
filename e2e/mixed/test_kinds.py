"""A stock worker starts the kinds that we send it, so it agrees with our pod sets.

It also needs E2E_JOB_CRDS, a directory of the kinds' real CRDs. Tests stand in for controllers.
"""

import pytest

from e2e.fleet import test_kinds as stories
from e2e.mixed.conftest import path_in
from fleetqueue.integrations import registry

BUILT_IN = {name: sample for name, sample in stories.CUSTOM.items() if sample.kind in registry.ALL}
del BUILT_IN["jaxjob"]  # Kueue 0.19 refuses one that names a prebuilt Workload, from any manager


@pytest.fixture(scope="module")
def provider(mixed_fleet):
    everything = {
        "integrations": {
            "frameworks": [kind.framework for kind in registry.ALL if not kind.is_optional]
        }
    }
    crds = stories.real_crds(path_in("E2E_JOB_CRDS"))
    return mixed_fleet(1, "workers", stock_config=everything, extra_crds=crds)


@pytest.mark.parametrize("sample", BUILT_IN.values(), ids=BUILT_IN)
def test_it_runs_on_a_stock_worker(team, sample):
    for cluster in (team.manager, *team.workers) if sample.runtime else ():
        cluster.create(stories.RUNTIME, *stories.example(sample.runtime))
    stories.fleet_of_one(team, 4)
    stories.runs_on_a_worker(team, team.manager, *team.workers, sample)


def test_a_failed_pod_of_a_group_is_replaced(team):
    stories.test_a_failed_pod_is_replaced(team, team.manager, *team.workers, across=True)


@pytest.mark.parametrize("name", ["kinds/pod", "kinds/pod-group"])
def test_evicted_pods_run_again(team, name):
    stories.test_pods_that_are_evicted_on_a_manager_wait_and_run_again(
        team, team.manager, *team.workers, name
    )


def test_the_pods_of_a_deployment_and_a_statefulset_run(team):
    stories.test_the_pods_of_a_deployment_and_a_statefulset_run_on_a_worker(
        team, team.manager, *team.workers
    )
