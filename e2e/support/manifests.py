"""Builders for the objects that tests submit."""

from fleetqueue.api import resources
from fleetqueue.integrations.batch import BatchJob
from fleetqueue.integrations.jobset import JobSet

JOB, JOBSET = BatchJob.resource, JobSet.resource
GPU = "nvidia.com/gpu"
MULTIKUEUE = "kueue.x-k8s.io/multikueue"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
UNTIL_ENDED = ["sh", "-c", "sleep infinity; [ ! -e /tmp/Failed ]"]
"""The command of a container that `Cluster.end_pod` can end on a real node."""


def job_crd(resource, scope="Namespaced"):
    """A job kind with no controller: tests write the status that its controller would."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": resource.version, "served": True, "storage": True}
    version |= {"schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}}
    return resources.CRD.new(
        f"{resource.plural}.{resource.group}",
        spec={
            "group": resource.group,
            "scope": scope,
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [version],
        },
    )


def container(name="main", seconds="infinity", **fields):
    return {"name": name, "image": "busybox:1.37", "command": ["sleep", str(seconds)], **fields}


def job_spec(gpus=1, seconds="infinity", pods=1, stops_in=0, pod=None, **spec):
    main = container(seconds=seconds, resources={"limits": {GPU: gpus}})
    if stops_in:
        main["lifecycle"] = {"preStop": {"sleep": {"seconds": stops_in}}}
    pod = {"restartPolicy": "Never", "containers": [main], **(pod or {})}
    pod.setdefault("terminationGracePeriodSeconds", stops_in + 1)
    return {"parallelism": pods, "completions": pods, "template": {"spec": pod}, **spec}


def jobset_spec(**replicas):
    parts = [
        {"name": n, "replicas": r, "template": {"spec": job_spec()}} for n, r in replicas.items()
    ]
    return {"replicatedJobs": parts}


def resource_group(quotas):
    """From {flavor: {resource: amount}}."""
    return {
        "coveredResources": list(next(iter(quotas.values()))),
        "flavors": [
            {"name": flavor, "resources": [{"name": r, "nominalQuota": q} for r, q in each.items()]}
            for flavor, each in quotas.items()
        ],
    }


def checks(*names):
    return {"admissionChecks": [{"name": name} for name in names]}


def multikueue_check(name, config):
    parameters = {"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": config}
    spec = {"controllerName": MULTIKUEUE, "parameters": parameters}
    return resources.ADMISSION_CHECK.new(name, spec=spec)


def multikueue_cluster(name, location, location_type="Secret"):
    source = {"kubeConfig": {"location": location, "locationType": location_type}}
    return resources.MULTIKUEUE_CLUSTER.new(name, spec={"clusterSource": source})


def kubeconfig_secret(name, text):
    return resources.SECRET.new(f"kueue-system/{name}", stringData={"kubeconfig": text})
