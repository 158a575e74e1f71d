"""What is particular to JobSets."""

import pytest

from tests.policy.builders import a_jobset, a_template


def test_a_pod_set_holds_the_pods_of_all_replicas():
    job = {"spec": {"parallelism": 4, "completions": 2, "template": a_template()}}
    jobset = a_jobset(replicatedJobs=[{"name": "workers", "replicas": 3, "template": job}])
    assert [(each.name, each.size) for each in jobset.pod_sets] == [("workers", 6)]


@pytest.mark.parametrize("part", [{}, {"template": {}}, {"template": {"spec": {}}}])
def test_an_incomplete_replicated_job_is_a_pod_set_without_a_pod(part):
    assert a_jobset(replicatedJobs=[{"name": "a", **part}]).pod_sets == [("a", 1, {}, None)]
