"""What is particular to JobSets."""

import pytest

from tests.builders import a_jobset, a_template
from tests.table import table


def test_a_pod_set_holds_the_pods_of_all_replicas():
    job = {"spec": {"parallelism": 4, "completions": 2, "template": a_template()}}
    jobset = a_jobset(replicatedJobs=[{"name": "workers", "replicas": 3, "template": job}])
    assert [(each.name, each.size) for each in jobset.pod_sets] == [("workers", 6)]


@pytest.mark.parametrize("part", [{}, {"template": {}}, {"template": {"spec": {}}}])
def test_an_incomplete_replicated_job_is_a_pod_set_without_a_pod(part):
    assert a_jobset(replicatedJobs=[{"name": "a", **part}]).pod_sets == [("a", 1, {}, None)]


ANYWAY = {"rules": [{"action": "RestartJobSetAndIgnoreMaxRestarts"}]}


@table(
    "policy, restarts, failed, spare",
    {
        "without a policy a failure is final": (None, 0, 0, {"workers": 3}),
        "a restart is left": ({"maxRestarts": 2}, 1, 0, {}),
        "the last restart has only begun": ({"maxRestarts": 2}, 2, 1, {}),
        "no restart is left": ({"maxRestarts": 2}, 2, 0, {"workers": 3}),
        "a rule restarts it without a limit": (ANYWAY, 0, 0, {}),
    },
)
def test_jobs_that_succeeded_keep_their_quota_if_they_may_run_again(
    policy, restarts, failed, spare
):
    parts = [{"name": "workers", "succeeded": 3, "failed": failed}]
    status = {"replicatedJobsStatus": parts, "restartsCountTowardsMax": restarts}
    assert a_jobset(pods=4, failurePolicy=policy, status=status).reclaimable_pods == spare


@pytest.mark.parametrize("leader, ready", [({}, True), ({"active": 1}, False)])
def test_a_stage_is_waited_for_only_once_it_has_begun(leader, ready):
    parts = [{"name": "workers", "active": 1, "ready": 1}, {"name": "leader", **leader}]
    job = a_jobset(status={"replicatedJobsStatus": parts})
    job.obj["spec"]["replicatedJobs"][1]["dependsOn"] = [{"name": "workers", "status": "Complete"}]
    assert job.pods_ready == ready
