"""What the webhooks change in a submitted job, refuse, and warn of."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from fleetqueue.api import names
from fleetqueue.api.config import Configuration
from fleetqueue.api.models.common import LabelSelector, Requirement
from fleetqueue.api.models.workload import MAX_POD_SETS
from fleetqueue.api.objects import Json, annotations_of, labels_of
from fleetqueue.policy import fencing, intake, templates, workloads
from fleetqueue.policy.catalog import Catalog
from fleetqueue.policy.job import Job
from fleetqueue.policy.needs import needs_of
from fleetqueue.policy.wishes import Wishes

SYSTEM_NAMESPACES = ("kube-system", "kube-node-lease", "kube-public")

_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_UNSUPPORTED_ANNOTATIONS = (
    "kueue.x-k8s.io/admission-gated-by",
    "kueue.x-k8s.io/elastic-job",
    "kueue.x-k8s.io/podset-required-topology",
    "kueue.x-k8s.io/podset-preferred-topology",
    "kueue.x-k8s.io/podset-unconstrained-topology",
)


@dataclass(frozen=True)
class Scope:
    """Which jobs are queued."""

    namespaces: LabelSelector
    unlabelled_jobs: bool

    @classmethod
    def of(cls, configuration: Configuration, own_namespace: str) -> "Scope":
        chosen = configuration.managed_jobs_namespace_selector or LabelSelector()
        never = Requirement(
            key="kubernetes.io/metadata.name",
            operator="NotIn",
            values=sorted({*SYSTEM_NAMESPACES, own_namespace}),
        )
        tests = [*(chosen.match_expressions or ()), never]
        selector = chosen.model_copy(update={"match_expressions": tests})
        return cls(selector, configuration.manage_jobs_without_queue_name)

    def asks_for_queue(self, job: Job) -> bool:
        return bool(job.queue_name or job.prebuilt_workload or self.unlabelled_jobs)

    def includes(self, job: Job, namespace_labels: Mapping[str, str]) -> bool:
        return self.asks_for_queue(job) and self.namespaces.matches(namespace_labels)


def defaulted(job: Job, for_fleet: bool, prebuilt: Json | None, catalog: Catalog) -> Job:
    """Suspended until it is admitted. If it already is, starting it here saves a write."""
    if for_fleet and job.managed_by in (None, job.kind.own_controller):
        job = job.with_run_policy(managedBy=names.MULTIKUEUE_CONTROLLER)
    unclaimed = prebuilt and workloads.may_run(prebuilt) and not intake.owner_uid(prebuilt)
    if prebuilt and unclaimed and not job.prepared and job.is_as_large_as(prebuilt):
        return templates.started(job, prebuilt, catalog)
    # A manifest exported from a started job must not pass for one that we have prepared.
    job = templates.restored(job, None) if job.prepared else job
    return job.with_run_policy(suspend=True)


def job_fault(job: Job) -> str | None:
    try:
        well_typed = all(isinstance(each["count"], int) for each in job.workload_pod_sets())
    except (TypeError, AttributeError, KeyError):
        well_typed = False
    if not well_typed:
        # A mutating webhook sees a custom resource before its schema has been checked.
        kind = job.kind.resource.kind
        return f"spec: a field is missing or of the wrong type; see `kubectl explain {kind}.spec`"
    labels = labels_of(job.obj)
    named = {names.QUEUE_LABEL: job.queue_name, names.PREBUILT_WORKLOAD: job.prebuilt_workload}
    for key, name in named.items():
        if name and not (len(name) <= 253 and _OBJECT_NAME.fullmatch(name)):
            place = "labels" if labels.get(key) == name else "annotations"
            return (
                f"metadata.{place}[{key}]: {name!r} cannot be an object's name; "
                "use lower-case letters, digits, '-' and '.'"
            )
    if names.MAX_EXECUTION_LABEL in labels and intake.time_limit(job) is None:
        return (
            f"metadata.labels[{names.MAX_EXECUTION_LABEL}]: "
            f"must be a number of seconds from 1 to {intake.MAX_INT32}"
        )
    try:
        Wishes.of(annotations_of(job.obj))
    except ValueError as error:
        return str(error)
    if not 1 <= len(job.pod_sets) <= MAX_POD_SETS:
        return f"spec: has {len(job.pod_sets)} pod sets; a queued job needs 1 to {MAX_POD_SETS}"
    return job.kind.fault(job.obj) or fencing.fault(job.obj)


def job_update_fault(old: Job, new: Job) -> str | None:
    if old.prebuilt_workload != new.prebuilt_workload:
        return f"metadata.annotations[{names.PREBUILT_WORKLOAD}]: cannot be changed"
    if old.queue_name != new.queue_name and not (old.suspended or old.outcome):
        return (
            f"metadata.labels[{names.QUEUE_LABEL}]: cannot change while the job runs; "
            "set spec.active of its Workload to false, or suspend a job that has none"
        )
    return None


def job_warnings(job: Job) -> list[str]:
    parts = [job.obj, *(pod_set.template for pod_set in job.pod_sets)]
    used = {key for part in parts for key in annotations_of(part)}
    return [
        f"{key} is not supported here and has no effect"
        for key in _UNSUPPORTED_ANNOTATIONS
        if key in used
    ]


def unheeded_wishes(job: Job, dispatcher: str) -> list[str]:
    if job.prebuilt_workload or (job.delegated and dispatcher == names.BEST_FIT):
        return []
    heeded = (names.CLUSTERS_ANNOTATION,) if job.delegated else ()
    cause = f"the dispatcher is {dispatcher}" if job.delegated else "its queue has no workers"
    return [
        f"{key} has no effect, because {cause}"
        for key in names.WISH_ANNOTATIONS
        if key in annotations_of(job.obj) and key not in heeded
    ]


def workload_fault(workload: Json, old: Json | None) -> str | None:
    if old and workloads.is_reserved(old):
        for field in ("podSets", "queueName"):
            if workload["spec"].get(field) != old["spec"].get(field):
                return (
                    f"spec.{field}: cannot change while the Workload holds quota; "
                    "set spec.active to false first"
                )
    try:
        needs_of(workloads.shape_of(workload), "", Catalog())
    except ValueError as error:
        return str(error)
    return None
