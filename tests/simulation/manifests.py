"""The objects that an administrator and users would apply."""

import base64
from functools import cache

from fleetqueue.api import names, resources
from fleetqueue.clusters import kubeconfig
from fleetqueue.kube.client import Endpoint
from tests.apiserver.kinds import JOB

GPU = "nvidia.com/gpu"
NAMESPACE, OWN_NAMESPACE = "ml", "kueue-system"
FLAVOR, CHECK = "a100", "fleet"
PRIORITIES = {"low": 0, "mid": 1, "high": 2, "top": 3}
GRACE_PERIOD = 12
PREEMPTS = {"withinClusterQueue": "LowerPriority"}


def basics(nodes):
    for name in ("default", "kube-system", OWN_NAMESPACE, NAMESPACE):
        yield resources.NAMESPACE.new(name)
    for name in nodes:
        yield resources.NODE.new(name, spec={})
    for name, value in PRIORITIES.items():
        yield resources.WORKLOAD_PRIORITY_CLASS.new(name, value=value)
    yield resources.RESOURCE_FLAVOR.new(FLAVOR, spec={})


def node(name, *, gpus=8, cpu=64, labels=None, taints=()):
    capacity = {GPU: str(gpus), "cpu": str(cpu), "memory": "512Gi", "pods": "110"}
    ready = {"type": "Ready", "status": "True"}
    return resources.NODE.new(
        name,
        metadata={"labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        spec={"taints": list(taints)},
        status={"capacity": capacity, "allocatable": capacity, "conditions": [ready]},
    )


def resource_groups(gpus):
    flavor = {"name": FLAVOR, "resources": [{"name": GPU, "nominalQuota": gpus}]}
    return [{"coveredResources": [GPU], "flavors": [flavor]}]


def cluster_queue(name, gpus, **spec):
    spec = {"namespaceSelector": {}, "resourceGroups": resource_groups(gpus), **spec}
    return resources.CLUSTER_QUEUE.new(name, spec=spec)


def local_queue(name, cluster_queue):
    return resources.LOCAL_QUEUE.new(f"{NAMESPACE}/{name}", spec={"clusterQueue": cluster_queue})


def multikueue_cluster(name):
    source = {"kubeConfig": {"location": name, "locationType": "Secret"}}
    return resources.MULTIKUEUE_CLUSTER.new(name, spec={"clusterSource": source})


@cache
def _kubeconfig(name):
    access = kubeconfig.render({name: Endpoint(f"https://{name}", token="token")})
    return base64.b64encode(access).decode()


def multikueue(workers):
    for name in workers:
        data = {"kubeconfig": _kubeconfig(name)}
        yield resources.SECRET.new(f"{OWN_NAMESPACE}/{name}", data=data)
        yield multikueue_cluster(name)
    yield resources.MULTIKUEUE_CONFIG.new(CHECK, spec={"clusters": list(workers)})
    parameters = {"apiGroup": names.KUEUE_GROUP, "kind": "MultiKueueConfig", "name": CHECK}
    spec = {"controllerName": names.MULTIKUEUE_CONTROLLER, "parameters": parameters}
    yield resources.ADMISSION_CHECK.new(CHECK, spec=spec)


def job(name, *, gpus=1, pods=1, labels=None, annotations=None, **spec):
    """`gpus` is for each pod."""
    main = {"name": "main", "image": "busybox", "resources": {"limits": {GPU: str(gpus)}}}
    pod = {"containers": [main], "restartPolicy": "Never"}
    template = {"spec": pod | {"terminationGracePeriodSeconds": GRACE_PERIOD}}
    return JOB.new(
        f"{NAMESPACE}/{name}",
        metadata={"labels": labels or {}, "annotations": annotations or {}},
        spec={"parallelism": pods, "completions": pods, "template": template, **spec},
    )


def pinned_to(worker):
    return {names.CLUSTERS_ANNOTATION: f"{names.NAME_LABEL}={worker}"}


def on_worker_lost(policy):
    return {names.ON_WORKER_LOST_ANNOTATION: policy}
