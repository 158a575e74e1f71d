"""Elastic jobs in the simulation, and what must hold for them after every write."""

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import annotations_of, clone, controller_of, dig, is_deleting, key_of
from fleetqueue.api.resources import POD, WORKLOAD
from fleetqueue.webhooks import registration
from tests.apiserver.kinds import JOB
from tests.simulation.kube_scheduler import requests_of
from tests.simulation.manifests import GPU
from tests.simulation.objects import holds_quota, is_finished
from tests.simulation.rules import quota_of


def submit(fleet, name, pods, *, annotations=None, completions=100, **job):
    annotations = {names.ELASTIC_ANNOTATION: "true", **(annotations or {})}
    return fleet.submit(name, pods=pods, completions=completions, annotations=annotations, **job)


def scale(fleet, name, pods, *, on="hub", **spec):
    """Through the webhooks, unless the operator is down."""
    cluster = fleet[on]
    old = cluster.job(name)
    new = clone(old)
    new["spec"] |= {"parallelism": pods, **spec}
    is_up = cluster.operator and cluster.operator.is_ready
    for path in (registration.GUARD_JOB, registration.VALIDATE_JOB) if is_up else ():
        new = fleet.time.run(cluster.review(path, new, old))
    cluster.edit(JOB, key_of(old), lambda job: job.update(spec=new["spec"]))


def ungated(cluster, job=None):
    return [pod for pod in cluster.pods(job) if not pod["spec"].get("schedulingGates")]


def running(cluster, job):
    """The names of its pods."""
    pods = (pod for pod in cluster.pods(job) if pod["status"]["phase"] == "Running")
    return {pod["metadata"]["name"] for pod in pods if not is_deleting(pod)}


def slices(cluster, job):
    """The pod count and state of each of its Workloads, the oldest first."""

    def state(workload):
        if is_finished(workload):
            return conditions.find(workload, "Finished")["reason"]
        if conditions.is_true(workload, "Admitted"):
            return "Admitted"
        return "Reserved" if holds_quota(workload) else "Pending"

    found = (w for w in cluster.list(WORKLOAD) if w["metadata"]["name"].startswith(f"job-{job}-"))
    ordered = sorted(found, key=lambda w: w["metadata"]["creationTimestamp"])
    return [(w["spec"]["podSets"][0]["count"], state(w)) for w in ordered]


def current(cluster, job):
    found = (w for w in cluster.list(WORKLOAD) if dig(controller_of(w), "name") == job)
    unfinished = (w for w in found if not is_finished(w))
    return min(unfinished, key=lambda w: w["metadata"]["creationTimestamp"])


def keep_pods_within_quota(fleet):
    """From now on: the pods that are past their gate, terminating ones too, fit every quota."""

    def gpus(cluster):
        return sum(requests_of(pod)[GPU] for pod in ungated(cluster))

    def check(change):
        if change.resource != POD:
            return
        sent = 0
        for cluster in fleet.clusters.values():
            if gpus(cluster) > quota_of(cluster):
                fleet.time.fail(AssertionError(f"{cluster.name} runs {gpus(cluster)} GPUs"))
            jobs = (j for j in cluster.list(JOB) if names.WORKER_ANNOTATION in annotations_of(j))
            pods = (pod for job in jobs for pod in ungated(cluster, job["metadata"]["name"]))
            sent += sum(requests_of(pod)[GPU] for pod in pods)
        if sent > quota_of(fleet.manager):
            fleet.time.fail(AssertionError(f"the manager's jobs run {sent} GPUs"))

    for cluster in fleet.clusters.values():
        cluster.server.storage.listeners.append(check)
