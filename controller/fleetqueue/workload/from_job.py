"""The Workload that a job should have."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from fleetqueue.api import names
from fleetqueue.api.objects import (
    Json,
    annotations_of,
    dig,
    labels_of,
)
from fleetqueue.api.resources import PRIORITY_CLASS, WORKLOAD, WORKLOAD_PRIORITY_CLASS
from fleetqueue.integrations.job import Job, spec_hash
from fleetqueue.workload import slices
from fleetqueue.workload.model import Workload

MAX_INT32 = 2**31 - 1
NO_PODS = "It has no pod template, so it stays suspended; add one, or delete it"
QUEUEING_ANNOTATIONS = (names.GATED_BY_ANNOTATION, names.AFTER_ANNOTATION, names.FLAVOR_ANNOTATION)
"""Those of a job that count on any cluster, with workers or without."""


class PodPriorityClass(NamedTuple):
    value: int
    global_default: bool = False


class UnknownPriorityClass(LookupError):
    pass


@dataclass(frozen=True)
class Priorities:
    workload_classes: Mapping[str, int] = field(default_factory=dict)
    pod_classes: Mapping[str, PodPriorityClass] = field(default_factory=dict)

    def spec_for(self, job: Job) -> Json:
        """`priority` and `priorityClassRef`. The job's label beats the class of its pods."""
        resource, values = WORKLOAD_PRIORITY_CLASS, self.workload_classes
        name = labels_of(job.obj).get(names.PRIORITY_CLASS_LABEL)
        if not name:
            resource, values = PRIORITY_CLASS, {n: c.value for n, c in self.pod_classes.items()}
            named = (dig(p.template, "spec", "priorityClassName") for p in job.pod_sets)
            defaults = (n for n, c in self.pod_classes.items() if c.global_default)
            name = job.priority_class or next(filter(None, named), None) or next(defaults, None)
        if not name:
            return {"priority": 0}
        if name not in values:
            raise UnknownPriorityClass(
                f'{resource.kind} "{name}" not found; the job waits until it is created'
            )
        reference = {"group": resource.group, "kind": resource.kind, "name": name}
        return {"priority": values[name], "priorityClassRef": reference}


def new_workload(
    job: Job,
    priorities: Priorities,
    copied_labels: Collection[str] = (),
    copied: Collection[str] = (),
) -> Workload:
    """`copied` are the annotations that the scheduler reads."""
    metadata = job.obj["metadata"]
    submitted = f"{metadata['creationTimestamp']}/{metadata['resourceVersion']}"
    labels = {k: v for part in (*job.parts, job.obj) for k, v in labels_of(part).items()}
    obj = WORKLOAD.new(
        job.workload_key,
        metadata={
            "labels": {k: v for k, v in labels.items() if k in copied_labels},
            "annotations": {names.SUBMITTED_ANNOTATION: submitted}
            | _job_labels(job)
            | _submission(job)
            | _placement_annotations(job, copied)
            | _deadline(job),
        },
        spec=priorities.spec_for(job),
    )
    made = owned_by(with_spec_of(_with_class_value(Workload(obj), priorities), job), job)
    return slices.first(made) if job.is_elastic else made


def owned_by(workload: Workload, job: Job) -> Workload:
    resource, parts = job.kind.resource, [part["metadata"] for part in job.parts]
    typed, uid = {"apiVersion": resource.api_version, "kind": resource.kind}, job.uid
    if job.is_serving:
        typed, parts = {field: job.obj[field] for field in typed}, [job.obj["metadata"]]
        uid = parts[0]["uid"]
    owners = [typed | {"name": part["name"], "uid": part["uid"]} for part in parts]
    owners[0] |= {"controller": True, "blockOwnerDeletion": True}
    submitter = annotations_of(job.obj).get(names.SUBMITTER_ANNOTATION)
    if submitter and workload.owner_uid is None and not workload.is_copy:
        workload = workload.with_annotations({names.SUBMITTER_ANNOTATION: submitter})
    others = workload.owners
    if job.group:
        others = [
            owner for owner in others if not (resource.describes(owner) or owner["uid"] == uid)
        ]
        workload = workload.with_annotations({names.GROUP_WORKLOAD_ANNOTATION: "true"})
    # A manager holds the quota for its copy. A finalizer there would only cost a write to remove.
    held = () if workload.is_copy else (names.IN_USE_FINALIZER,)
    return workload.with_metadata(
        labels=workload.labels | {names.JOB_UID_LABEL: uid},
        ownerReferences=[*others, *owners],
        finalizers=sorted({*workload.metadata.get("finalizers", ()), *held}),
    )


def with_spec_of(workload: Workload, job: Job) -> Workload:
    """The Workload with the job's present pod sets, queue and time limit."""
    pod_sets = job.workload_pod_sets()
    return workload.with_annotations({names.SPEC_HASH_ANNOTATION: spec_hash(pod_sets)}).with_spec(
        podSets=pod_sets,
        queueName=job.queue_name or None,
        maximumExecutionTimeSeconds=time_limit(job),
    )


def was_edited(job: Job, workload: Workload) -> bool:
    """Whether a job that has not started differs from what its Workload was made of."""
    spec = workload.spec
    recorded = workload.annotations.get(names.SPEC_HASH_ANNOTATION)
    return (
        spec.get("queueName", "") != job.queue_name
        or spec.get("maximumExecutionTimeSeconds") != time_limit(job)
        or (
            recorded != spec_hash(job.workload_pod_sets())
            if recorded
            else not job.is_as_large_as(workload)
        )
    )


def with_priority_of(workload: Workload, job: Job, priorities: Priorities) -> Workload | None:
    """The Workload after its job's priority label or that class's value has changed, else None."""
    if _class_of(workload) != labels_of(job.obj).get(names.PRIORITY_CLASS_LABEL, ""):
        try:
            changed = workload.with_spec(**{"priorityClassRef": None} | priorities.spec_for(job))
        except UnknownPriorityClass:
            return None  # the old priority holds until the class exists
        return _with_class_value(changed, priorities)
    return with_class_priority(workload, priorities)


def awaited_class(workload: Workload, job: Job, priorities: Priorities) -> str | None:
    """The class that the job's label has been changed to, if that does not exist."""
    name = labels_of(job.obj).get(names.PRIORITY_CLASS_LABEL)
    return None if name == _class_of(workload) or name in priorities.workload_classes else name


def with_class_priority(workload: Workload, priorities: Priorities) -> Workload | None:
    """The Workload after its class's value has changed, else None. A copy follows its manager."""
    value = priorities.workload_classes.get(_class_of(workload))
    noted = workload.annotations.get(names.CLASS_VALUE_ANNOTATION)
    if value is None or noted == str(value) or workload.is_copy:
        return None  # so a priority that was edited by hand stays
    changed = workload if noted is None else workload.with_spec(priority=value)
    return _with_class_value(changed, priorities)


def _class_of(workload: Workload) -> str:
    reference = workload.spec.get("priorityClassRef", {})
    return reference["name"] if reference.get("kind") == WORKLOAD_PRIORITY_CLASS.kind else ""


def _with_class_value(workload: Workload, priorities: Priorities) -> Workload:
    if (value := priorities.workload_classes.get(_class_of(workload))) is None:
        return workload
    return workload.with_annotations({names.CLASS_VALUE_ANNOTATION: str(value)})


def with_annotations_of(
    workload: Workload, job: Job, copied: Collection[str], queue_policy: str | None
) -> Workload | None:
    """The Workload after its job's labels or placement annotations have changed, else None."""
    stored, from_the_job = workload.annotations, _placement_annotations(job, copied)
    ours: Collection[str] = [*copied, *filter(_is_parameter, stored)]
    if job.prebuilt_workload:
        if not job.delegated:
            return None  # a copy has its annotations from the manager
        # What its author wrote on it stays, unless the job says otherwise.
        ours = [*stored.get(names.INHERITED_ANNOTATION, "").split(), names.INHERITED_ANNOTATION]
    kept = {key: value for key, value in stored.items() if key not in ours}
    inherited = {names.ON_WORKER_LOST_ANNOTATION: queue_policy} if queue_policy else {}
    wanted = inherited | kept | from_the_job | (_submission(job) if job.prebuilt_workload else {})
    if not (job.delegated and workload.is_reserved):  # no edit reaches a job that has been sent
        wanted.pop(names.DEADLINE_ANNOTATION, None)
        wanted |= _deadline(job)
    added = [key for key in copied if key in wanted and key not in kept]
    if job.prebuilt_workload and added:
        wanted[names.INHERITED_ANNOTATION] = " ".join(added)
    return None if wanted == stored else workload.with_metadata(annotations=wanted)


def _deadline(job: Job) -> dict[str, str]:
    path = job.kind.deadline_path
    seconds = dig(job.obj, *path) if path else None
    return {} if seconds is None else {names.DEADLINE_ANNOTATION: str(seconds)}


def _submission(job: Job) -> dict[str, str]:
    """The job's identity across restores. That of a group changes with any of its pods."""
    stamps = [annotations_of(part).get(names.SUBMISSION_ANNOTATION, "") for part in job.parts]
    if not (job.delegated and all(stamps)) or job.is_serving:
        return {}
    ids, _, rests = zip(*sorted(stamp.partition("/") for stamp in stamps), strict=True)
    joint = hashlib.sha256(" ".join(ids).encode()).hexdigest()[:16] if job.group else ids[0]
    return {names.SUBMISSION_ANNOTATION: f"{joint}/{rests[0]}"}


def _placement_annotations(job: Job, copied: Collection[str]) -> dict[str, str]:
    asked = {k: v for k, v in annotations_of(job.obj).items() if _is_parameter(k)}
    if not job.delegated:
        own = annotations_of(job.obj)
        return asked | {key: own[key] for key in QUEUEING_ANNOTATIONS if own.get(key)}
    asked |= {k: v for k, v in annotations_of(job.obj).items() if k in copied}
    return {names.DELEGATED_ANNOTATION: "true", **_job_labels(job), **asked}


def _job_labels(job: Job) -> dict[str, str]:
    labels = orjson.dumps(labels_of(job.obj), option=orjson.OPT_SORT_KEYS).decode()
    return {names.JOB_LABELS_ANNOTATION: labels}


def _is_parameter(annotation: str) -> bool:
    return annotation.startswith(names.PROVISIONING_PARAMETER_PREFIX)


def time_limit(job: Job) -> int | None:
    text = labels_of(job.obj).get(names.MAX_EXECUTION_LABEL, "")
    return int(text) if text.isdecimal() and 0 < int(text) <= MAX_INT32 else None
