"""Elastic Ray jobs under KubeRay. No Ray runs, so the test edits `replicas` for the autoscaler."""

import pytest

from e2e.controllers import jobs
from e2e.controllers.jobs import GPUS, NODES, Example, everywhere
from e2e.support.elastic import ELASTIC
from e2e.support.manifests import GPU, JOB, QUEUE_LABEL
from e2e.support.waiting import consistently, eventually
from fleetqueue.api import conditions, quantity
from fleetqueue.api.objects import is_deleting, key_of
from fleetqueue.api.resources import WORKLOAD
from tests.integrations.samples import SAMPLES

pytestmark = pytest.mark.together

RAY_CLUSTER = SAMPLES["raycluster"].kind.resource
CLUSTER_SPEC = {"rayjob": "rayClusterSpec", "rayservice": "rayClusterConfig"}


def elastic(kind, **cluster):
    jobs.example("raycluster")  # which skips the test without KubeRay
    obj = SAMPLES[kind].objects[0] if kind == "rayservice" else jobs.endless(kind)
    obj["metadata"]["annotations"] = ELASTIC
    spec = obj["spec"].get(CLUSTER_SPEC.get(kind), obj["spec"])
    spec |= cluster
    spec["workerGroupSpecs"][0] |= {"replicas": 1, "minReplicas": 0, "maxReplicas": 9}
    return obj


def workers(job, on):
    """The names of the worker pods that have a node."""
    pods = (pod for pod in job.pods(on) if pod["spec"].get("nodeName") and not is_deleting(pod))
    return {pod["metadata"]["name"] for pod in pods if "-worker-" in pod["metadata"]["name"]}


def settles_at(team, job, east, count):
    eventually(lambda: len(workers(job, east)), count)
    for cluster in (job.submitted_to, east):
        eventually(lambda: team.reserved(cluster).get(GPU), str(count))  # noqa: B023


@everywhere
@pytest.mark.parametrize("kind", ["raycluster", "rayjob", "rayservice"])
def test_the_autoscaler_gets_workers_as_far_as_there_is_quota(team, kind, across):
    obj, east = elastic(kind, enableInTreeAutoscaling=True), team.workers[0]
    home = jobs.queues(team, across)
    jobs.set_gpus(team, home, GPUS - 1)
    job = Example(team, home, obj)
    settles_at(team, job, east, 1)
    first = workers(job, east)

    def scale(replicas):
        [cluster] = east.list(RAY_CLUSTER, team.name)
        patch = [{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": replicas}]
        east.request(
            "PATCH", RAY_CLUSTER.path(key_of(cluster)), patch, "application/json-patch+json"
        )

    scale(GPUS - 1)
    settles_at(team, job, east, GPUS - 1)
    assert first < workers(job, east)

    def cpus():
        return jobs.requested(job.pods(east))["cpu"] - quantity.parse(team.reserved(home)["cpu"])

    eventually(lambda: cpus() == 0 or (kind == "rayjob" and cpus() == -0.5))  # its submitter
    scale(GPUS)
    eventually(lambda: any(pod["spec"].get("schedulingGates") for pod in job.pods(east)))
    consistently(lambda: len(workers(job, east)), GPUS - 1)
    jobs.set_gpus(team, home, GPUS)
    settles_at(team, job, east, GPUS)

    assert not any(conditions.is_true(w, "Evicted") for w in home.list(WORKLOAD, team.name))
    home.delete(job.kind, job.key)
    eventually(lambda: job.pods(east) + east.list(WORKLOAD, team.name), [])


@everywhere
def test_a_cluster_is_resized_by_applying_its_manifest_again(team, across):
    east, home = team.workers[0], jobs.queues(team, across)
    job = Example(team, home, elastic("raycluster"))
    settles_at(team, job, east, 1)
    head = {pod["metadata"]["name"] for pod in job.pods(east)} - workers(job, east)

    for replicas in (3, 0, 2):
        obj = elastic("raycluster")
        obj["spec"]["workerGroupSpecs"][0]["replicas"] = replicas
        obj["metadata"]["labels"][QUEUE_LABEL] = "q"
        home.patch(RAY_CLUSTER, job.key, obj)
        settles_at(team, job, east, replicas)

    assert head < {pod["metadata"]["name"] for pod in job.pods(east)}
    assert all(pod["spec"]["nodeSelector"] == NODES for pod in job.pods(east))


def test_the_pod_that_cleans_up_redis_is_not_gated(team):
    obj = elastic("raycluster", gcsFaultToleranceOptions={"redisAddress": "redis:6379"})
    east = jobs.queues(team, across=False)
    job = Example(team, east, obj)
    settles_at(team, job, east, 1)
    east.delete(job.kind, job.key)
    [cleanup] = eventually(lambda: east.list(JOB, team.name))
    assert not cleanup["spec"]["template"]["spec"].get("schedulingGates")
