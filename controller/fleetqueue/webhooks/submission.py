"""What the webhooks change in a submitted job, refuse, and warn of."""

import re

from fleetqueue.api import names, unsupported
from fleetqueue.api.models.workload import MAX_POD_SETS
from fleetqueue.api.objects import (
    Json,
    annotations_of,
    dig,
    labels_of,
    namespace_of,
    with_metadata,
)
from fleetqueue.integrations import elastic, templates, topology
from fleetqueue.integrations.interface import PodGroups
from fleetqueue.integrations.job import Job
from fleetqueue.multikueue import worker_lost
from fleetqueue.queues.config import QueueConfig
from fleetqueue.scheduler import summary
from fleetqueue.scheduler.plugins import cluster_affinity
from fleetqueue.scheduler.requests import requests_of
from fleetqueue.webhooks import admission_gates
from fleetqueue.workload import claims, from_job, predecessors, slices
from fleetqueue.workload.model import FIXED_WHILE_RESERVED, Workload

NO_POD_SETS = f"spec: has 0 pod sets; a queued job needs 1 to {MAX_POD_SETS}"
OWNER_GONE = "its owner does not exist, so it never starts; remove the reference to queue it"

_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_POD_SET_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def may_get_default_queue(job: Job) -> bool:
    return not (job.queue_name or job.prebuilt_workload or job.is_plain_pods)


def with_default_queue(job: Job) -> Job:
    labels = labels_of(job.obj) | {names.QUEUE_LABEL: names.DEFAULT_QUEUE}
    return Job(job.kind, with_metadata(job.obj, labels=labels))


def defaulted(
    job: Job, for_fleet: bool, prebuilt: Workload | None, queue_config: QueueConfig
) -> Job:
    """Returns the job suspended. If its Workload is admitted, starting it here saves a write."""
    job = job.as_submitted()
    if job.delegated or (for_fleet and job.has_default_controller):
        job = job.as_delegated()
    unclaimed = prebuilt and prebuilt.may_run and not prebuilt.owner_uid
    matches = prebuilt and unclaimed and not job.prepared and job.is_as_large_as(prebuilt)
    if prebuilt and matches and not templates.conflict(job, prebuilt, queue_config.flavors):
        return templates.started(job, prebuilt, queue_config.flavors)
    # A manifest exported from a started job must not pass for one that we have prepared.
    job = templates.restored(job, None) if job.prepared else job
    if elastic.is_asked_for(job) and not job.prebuilt_workload:
        job = elastic.with_gates(job)
    return job.with_run_policy(suspend=True)


def stamped(job: Job, new_id: str) -> Job:
    """Returns the job with its identity: an ID, its namespace, and the restore that created it.

    Velero keeps annotations, but so does a user who submits an exported manifest again. Only
    Velero also gives the job the label of a restore that the annotation does not name yet.
    """
    annotations, namespace = annotations_of(job.obj), namespace_of(job.obj)
    restore = labels_of(job.obj).get(names.VELERO_RESTORE_LABEL, "")
    parts = [new_id, namespace, restore]
    match annotations.get(names.SUBMISSION_ANNOTATION, "").split("/"):
        case [old_id, place, earlier, *_] if place == namespace and restore not in ("", earlier):
            parts = [old_id, namespace, restore, names.RESTORED]
        case [""] if restore:  # backed up before jobs had an identity
            parts.append(names.RESTORED)
    annotations = annotations | {names.SUBMISSION_ANNOTATION: "/".join(parts)}
    return Job(job.kind, with_metadata(job.obj, annotations=annotations))


def stored_object(submitted: Json, wanted: Job) -> Json:
    """Returns what to store for a `defaulted` job. A Pod has no `suspend`, and is gated."""
    if not isinstance(wanted.kind, PodGroups):
        return wanted.obj
    if stamp := annotations_of(wanted.obj).get(names.SUBMISSION_ANNOTATION):
        annotations = annotations_of(submitted) | {names.SUBMISSION_ANNOTATION: stamp}
        submitted = with_metadata(submitted, annotations=annotations)
    return wanted.kind.gated(submitted)


def job_fault(job: Job) -> str | None:
    try:
        if fault := job.fault():
            return fault
        pod_sets = job.workload_pod_sets()
        well_typed = all(
            isinstance(each["count"], int) and isinstance(dig(each, "template", "spec"), dict)
            for each in pod_sets
        )
    except (TypeError, AttributeError, LookupError, ValueError):
        well_typed = False
    if not well_typed:
        # A mutating webhook sees a custom resource before its schema has been checked.
        return malformed(job.obj["kind"])
    fault = _metadata_fault(job) or _naming_fault([each["name"] for each in pod_sets])
    return fault or topology.fault(job.pod_sets, whole=not job.group) or elastic.fault(job)


def malformed(kind: str) -> str:
    return f"spec: a field is missing or of the wrong type; see `kubectl explain {kind}.spec`"


def _metadata_fault(job: Job) -> str | None:
    labels = labels_of(job.obj)
    named = {names.QUEUE_LABEL: job.queue_name, names.PREBUILT_WORKLOAD: job.prebuilt_workload}
    named[names.POD_GROUP] = job.group
    for key, name in named.items():
        if name and not (len(name) <= 253 and _OBJECT_NAME.fullmatch(name)):
            place = "labels" if labels.get(key) == name else "annotations"
            return (
                f"metadata.{place}[{key}]: {name!r} cannot be an object's name; "
                "use lower-case letters, digits, '-' and '.'"
            )
    if names.MAX_EXECUTION_LABEL in labels and from_job.time_limit(job) is None:
        return (
            f"metadata.labels[{names.MAX_EXECUTION_LABEL}]: "
            f"must be a number of seconds from 1 to {from_job.MAX_INT32}"
        )
    fault = cluster_affinity.fault(annotations_of(job.obj)) or worker_lost.policy_fault(job.obj)
    return fault or admission_gates.fault(job.obj) or predecessors.fault(annotations_of(job.obj))


def _naming_fault(called: list[str]) -> str | None:
    if not called:
        return NO_POD_SETS
    if len(called) > MAX_POD_SETS:
        return f"spec: has {len(called)} pod sets; a queued job needs 1 to {MAX_POD_SETS}"
    for name in called:
        if called.count(name) > 1 or not _POD_SET_NAME.fullmatch(name):
            return (
                f"spec: {name!r} cannot name a pod set; each needs a name of its own, "
                "of up to 63 lower-case letters, digits and '-'"
            )
    return None


def fleet_fault(job: Job) -> str | None:
    """Refuses a kind that cannot go to a worker, in a queue that would send it there."""
    if job.kind.supports_multikueue:
        return None
    return (
        f'LocalQueue "{job.queue_name}" sends jobs to workers, which this kind cannot go to; use '
        "another queue or, if the kind has a managedBy field, configure its ownController"
    )


def child_fault(child: Job, owner: Job | None) -> str | None:
    """Refuses a child that would run while its queued `owner` has no quota, or is gone (None)."""
    runs = owner and not (owner.suspended or owner.delegated or owner.outcome)
    # A stopping job may still make children from its templates, as Ray does to clean up Redis.
    marked = child.prepared or templates.is_marked(child.obj["metadata"])
    if child.suspended or runs or (marked and (owner is None or owner.prepared)):
        return None
    cause = "does not exist" if owner is None else "has no quota on this cluster"
    return (
        f"metadata.ownerReferences: its owner {cause}; remove the reference to queue it by itself"
    )


def unknown_queue_leads_to_fleet(queue_config: QueueConfig) -> bool:
    """True on a manager whose queues all have workers, so that a new one probably will too."""
    # Helm creates a chart's jobs before its queues, and `managedBy` cannot be set later.
    is_manager = any(map(queue_config.is_multikueue, queue_config.checks))
    return is_manager and all(map(queue_config.multikueue_check, queue_config.cluster_queues))


def job_warnings(job: Job) -> list[str]:
    pods = [pod_set.template for pod_set in job.pod_sets]
    on_job = () if job.is_plain_pods and not job.is_serving else annotations_of(job.obj)
    warnings = [
        f"{key} has no effect on the job itself; put it on the pod template"
        for key in on_job
        if key.startswith(names.TOPOLOGY_PREFIX)
    ]
    warnings += [] if pods else [from_job.NO_PODS]
    if job.prebuilt_workload and names.ORIGIN_LABEL not in labels_of(job.obj):
        late = filter(annotations_of(job.obj).get, from_job.QUEUEING_ANNOTATIONS)
        warnings += [f"{key} comes too late; put it on the Workload" for key in late]
    if any(claim.existing for pod in pods for claim in claims.of_pod(dig(pod, "spec"))):
        warnings.append("resourceClaimName cannot be charged, so the job waits; use a template")
    return warnings + job.warnings() + unsupported.messages(job.obj)


def disabled_kind_warning(kind: str) -> str:
    return (
        f"{kind} is not enabled: it is NOT queued, and runs outside any quota; "
        "have it added to integrations.frameworks"
    )


def other_version_fault(job: Job) -> str | None:
    served = job.kind.resource
    if job.obj["apiVersion"] == served.api_version:
        return None
    return unsupported.refusal(job.obj) or (
        f"apiVersion: only {served.api_version} is queued, so this job would run outside any "
        "quota; use that version, or describe this one under fleetqueue.jobKinds"
    )


def cluster_affinity_warnings(job: Job, dispatcher: str) -> list[str]:
    if job.prebuilt_workload or (job.delegated and dispatcher == names.BEST_FIT):
        return []
    supported = (names.CLUSTERS_ANNOTATION,) if job.delegated else ()
    cause = f"the dispatcher is {dispatcher}" if job.delegated else "its queue has no workers"
    return [
        f"{key} has no effect, because {cause}"
        for key in names.SELECTOR_ANNOTATIONS
        if key in annotations_of(job.obj) and key not in supported
    ]


def workload_fault(workload: Workload, old: Workload | None) -> str | None:
    if old and old.is_reserved:
        # Whoever made it may lower its counts. The operator does so without this check.
        if (old.is_slice and old.is_copy) or old.owner_uid is None:
            most, sizes = old.sizes, workload.sizes
            fewer = {name: min(size, sizes.get(name, size)) for name, size in most.items()}
            old = old.with_spec(podSets=slices.with_counts(old, fewer))
        for field in FIXED_WHILE_RESERVED:
            if workload.spec.get(field) != old.spec.get(field):
                return (
                    f"spec.{field}: cannot change while the Workload holds quota; "
                    "set spec.active to false first"
                )
    try:
        requests_of(summary.equivalence_key(workload), "", QueueConfig())
    except ValueError as error:
        return str(error)
    gate_fault = admission_gates.fault({"metadata": workload.metadata})
    return cluster_affinity.fault(workload.annotations) or gate_fault
