"""A malformed object, from a user or from a worker, stops no loop."""

import pytest

from e2e.support import manifests
from e2e.support.cluster import Refused
from e2e.support.manifests import JOBSET
from e2e.support.waiting import eventually
from fleetqueue.api.resources import WORKLOAD

OURS = {"kueue.x-k8s.io/multikueue-origin": "multikueue"}
THEIRS = {"kueue.x-k8s.io/multikueue-origin": "another"}
NONSENSE = [7, [7], [{"resources": {"requests": {"cpu": "lots"}}, "replicas": "many"}]]


def test_jobs_flow_past_malformed_jobs_and_workloads(team, manager, east):
    team.fleet(8)
    for number, nonsense in enumerate(NONSENSE):
        spec = {"replicatedJobs": nonsense}
        with pytest.raises(Refused, match="spec: a field is missing or of the wrong type"):
            team.submit("refused", kind=JOBSET, spec=spec)

        # No webhook sees a job that names no queue, or a Workload from another manager.
        team.submit(f"unqueued-{number}", queue=None, kind=JOBSET, spec=spec)
        orphan = team.submit(f"orphan-{number}", east, None, OURS, kind=JOBSET, spec=spec)
        pod_sets = [{"template": {"spec": {"containers": nonsense}}}]
        spec = {"queueName": "q", "podSets": pod_sets}
        workload = WORKLOAD.new(team.key(f"w{number}"), metadata={"labels": THEIRS}, spec=spec)
        for cluster in (manager, east):
            team.make(cluster, WORKLOAD, workload)

    job = team.submit("ordinary", seconds=0)
    job.completes()
    eventually(lambda: (job.places(), orphan.job()), ([], None))


def test_a_final_message_that_yaml_would_refuse_still_frees_the_quota(team, manager):
    text = "exit \x7f\x85\x9b\u2028 \uffff"
    team.queue(manager)
    job = team.submit("train", kind=JOBSET, spec=manifests.jobset_spec(workers=1))
    eventually(lambda: job.holds("Admitted"))
    failed = {"type": "Failed", "status": "True", "reason": "Failed", "message": text}
    failed["lastTransitionTime"] = "2026-01-01T00:00:00Z"
    manager.patch(JOBSET, job.key, {"status": {"conditions": [failed]}}, "/status")
    eventually(lambda: job.state("Finished"), (True, "Failed", text))
