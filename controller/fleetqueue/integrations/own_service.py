"""The headless Service that a Job asks for, through which its pods find each other."""

from fleetqueue.api import names
from fleetqueue.api.objects import Json, annotations_of, dig, join_key, namespace_of
from fleetqueue.api.resources import SERVICE
from fleetqueue.integrations.batch import BatchJob

JOB_NAME_LABEL = "batch.kubernetes.io/job-name"
PREFIX = "job-pods-"
"""Its user may have no right to create Services. One named `db`, or `com`, would answer for that
name to every pod of the namespace."""


def is_asked_for(job: Json) -> bool:
    asks = annotations_of(job).get(names.OWN_SERVICE_ANNOTATION) == "true"
    return asks and BatchJob.resource.describes(job)


def of(job: Json) -> Json | None:
    if not (is_asked_for(job) and (name := dig(job, "spec", "template", "spec", "subdomain"))):
        return None
    owner = {field: job[field] for field in ("apiVersion", "kind")}
    owner |= {field: job["metadata"][field] for field in ("name", "uid")}
    spec = {
        "clusterIP": "None",
        "selector": {JOB_NAME_LABEL: owner["name"]},
        "publishNotReadyAddresses": True,
    }
    metadata = {"ownerReferences": [owner | {"controller": True}]}
    return SERVICE.new(join_key(namespace_of(job), name), metadata=metadata, spec=spec)
