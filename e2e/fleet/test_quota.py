"""The parts of the quota model that need a real Job controller or kubectl.

`tests/scenarios/test_quota.py` has the rest.
"""

from pathlib import Path

import pytest
import yaml

from e2e.support import manifests
from e2e.support.manifests import JOB, QUEUE_LABEL, UNTIL_ENDED, container
from e2e.support.team import Submitted
from e2e.support.waiting import eventually
from fleetqueue.api.objects import key_of
from fleetqueue.api.resources import WORKLOAD

pytestmark = pytest.mark.together

EXAMPLE = Path(__file__).parents[2] / "examples/team-quotas.yaml"
MIN_PODS = "kueue.x-k8s.io/job-min-parallelism"
TOO_LARGE = "request > maximum capacity"
TINY = {"containers": [container(command=UNTIL_ENDED, resources={"requests": {"cpu": "1m"}})]}
"""A pod of which any number fit on a node."""


def admitted(job):
    eventually(lambda: job.holds("Admitted"))
    return job


def waits(job, why):
    eventually(lambda: why in job.why())
    return job


def preempted(job, reason):
    eventually(lambda: job.holds("Preempted"))
    assert job.state("Preempted").reason == reason


def assignment(job):
    return admitted(job).workload()["status"]["admission"]["podSetAssignments"][0]


def test_the_example_shares_quota_within_the_limits_of_each_level(team, east):
    def job(namespace, name, gpus):
        spec = manifests.job_spec(gpus, managedBy="example.com/nobody")
        obj = JOB.new(f"{namespace}/{name}", metadata={"labels": {QUEUE_LABEL: "gpus"}}, spec=spec)
        made = Submitted(team, east, JOB, team.make(east, JOB, obj))
        selector = f"kueue.x-k8s.io/job-uid={made.created['metadata']['uid']}"
        [found] = eventually(lambda: east.list(WORKLOAD, namespace, labelSelector=selector))
        made._workload_key = key_of(found)
        return made

    assert east.kubectl("apply", "-f", str(EXAMPLE)).stderr == ""
    try:
        waits(job("serving", "past-its-limit", 5), f"{TOO_LARGE} (5 > 4)")
        everything = admitted(job("vision", "everything", 8))
        admitted(job("serving", "its-own", 2))
        preempted(everything, "InCohortReclamation")
        assert "Ready" in east.kubectl("get", "cohort", "research", "-o", "yaml").stdout
    finally:
        queues = [
            doc for doc in yaml.safe_load_all(EXAMPLE.read_text()) if doc["kind"] != "Namespace"
        ]
        east.kubectl("delete", "--wait=false", "-f", "-", stdin=yaml.dump_all(queues))


def test_a_job_runs_with_as_many_pods_as_fit_and_is_whole_again_when_evicted(team, east):
    team.queue(east, quotas={team.flavor(east): {"cpu": "3m"}})
    job = team.submit("train", east, pods=5, pod=TINY, annotations={MIN_PODS: "2"})
    assert assignment(job)["count"] == 3
    eventually(lambda: job.status("ready"), 3)
    job.set_active(False)
    eventually(lambda: job.holds("QuotaReserved"), False)
    assert job.job()["spec"]["parallelism"] == 5


def test_the_quota_of_a_pod_that_is_done_goes_to_the_next_job(team, east):
    team.queue(east, quotas={team.flavor(east): {"cpu": "3m"}})
    job = team.submit("train", east, pods=3, pod=TINY)
    eventually(lambda: job.status("ready"), 3)
    following = waits(team.submit("next", east, pod=TINY), "insufficient unused quota")
    east.end_pod(key_of(job.pods()[0]), "Succeeded")
    following.runs()
    assert job.workload()["status"]["reclaimablePods"] == [{"name": "main", "count": 1}]
    assert job.holds("PodsReady"), "a pod that has succeeded is not waited for"
