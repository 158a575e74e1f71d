"""Our manager with a worker that, like Kueue before 0.18, finds a job's Workload by its label."""

import pytest

from e2e.support.manifests import GPU
from e2e.support.waiting import eventually
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import WORKLOAD


@pytest.fixture(scope="module")
def provider(mixed_fleet):
    gates = {"VisibilityOnDemand": False, "WorkloadIdentifierAnnotations": False}
    return mixed_fleet(workers=1, stock_on="workers", stock_config={"featureGates": gates})


def test_a_job_is_charged_once(team):
    [worker] = team.workers
    team.fleet(8)
    job = team.submit("train").runs(on=worker)
    assert [key_of(each) for each in worker.list(WORKLOAD, team.name)] == [job.workload_key]
    eventually(lambda: team.reserved(worker), {GPU: "1"})
