"""What admission adds to a job's pod templates, and taking it out again."""

from collections.abc import Mapping

from fleetqueue.api import names
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.api.objects import Json, dig
from fleetqueue.integrations.additions import ADDED_LABELS
from fleetqueue.integrations.job import Job, admitted_sizes
from fleetqueue.workload import model


def started(job: Job, workload: Json, flavors: Mapping[str, ResourceFlavorSpec]) -> Job:
    """Unsuspended, of the admitted size, and tied to the nodes of its flavors."""
    result = job.with_run_policy(suspend=False)
    if job.delegated or job.prepared:
        return result  # a delegated job makes no pods here; its worker adds its own flavors
    assignments = workload["status"]["admission"]["podSetAssignments"]
    job.kind.prepare(result.obj, {a["name"]: _additions(a, workload, flavors) for a in assignments})
    if sizes := admitted_sizes(workload):
        for pod_set in job.pod_sets:
            if pod_set.min_size and pod_set.name in sizes:
                job.kind.resize(result.obj, pod_set.name, sizes[pod_set.name])
    return result


def restored(job: Job, workload: Json | None) -> Job:
    """With the templates and the size that the user wrote, as far as the Workload still tells."""
    result = job.copy()
    asked = {p["name"]: p for p in dig(workload, "spec", "podSets") or ()}
    job.kind.restore(result.obj, {name: pod_set["template"] for name, pod_set in asked.items()})
    if workload and any("minCount" in pod_set for pod_set in asked.values()) and job.prepared:
        admitted = admitted_sizes(workload)
        for name, size, _, _ in job.pod_sets:
            # Any other size is the user's own doing, and is what the job is queued again with.
            ours = size == admitted.get(name) or not model.is_reserved(workload)
            if ours and name in asked:
                job.kind.resize(result.obj, name, asked[name]["count"])
    return result


def _additions(
    assignment: Json, workload: Json, flavors: Mapping[str, ResourceFlavorSpec]
) -> list[Json]:
    name, queue = assignment["name"], workload["spec"].get("queueName", "")
    values = name, queue, workload["status"]["admission"]["clusterQueue"]
    marks = {
        "labels": {
            k: v
            for k, v in zip(ADDED_LABELS, values, strict=True)
            if len(v) <= names.MAX_LABEL_VALUE
        },
        "annotations": {names.WORKLOAD_ANNOTATION: workload["metadata"]["name"]},
    }
    nodes = [
        _nodes_of(flavors[flavor])
        for flavor in sorted(set((assignment.get("flavors") or {}).values()))
        if flavor in flavors
    ]
    from_checks = [
        update
        for check in model.checks_of(workload)
        for update in check.get("podSetUpdates") or ()
        if update["name"] == name
    ]
    return [*nodes, *from_checks, marks]


def _nodes_of(flavor: ResourceFlavorSpec) -> Json:
    stated = flavor.model_dump(by_alias=True, exclude_none=True)
    return {"nodeSelector": flavor.node_labels, "tolerations": stated.get("tolerations")}
