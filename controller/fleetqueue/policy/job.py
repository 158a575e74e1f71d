"""A job of any kind, seen through the adapter for that kind."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import orjson

from fleetqueue.api import names
from fleetqueue.api.objects import (
    Json,
    Resource,
    annotations_of,
    clone,
    dig,
    join_key,
    labels_of,
    namespace_of,
    put,
)
from fleetqueue.policy import requests


class PodSet(NamedTuple):
    name: str
    size: int
    template: Json
    """The job's own template, not a copy."""


class Outcome(NamedTuple):
    succeeded: bool
    message: str


class JobKind(Protocol):
    """All that differs between job kinds."""

    resource: Resource
    framework: str
    own_controller: str
    """The `managedBy` that means the same as none."""
    shows_terminating_pods: bool

    def run_policy(self, job: Json) -> Json:
        """The part of the job that holds `suspend` and `managedBy`."""

    def pod_sets(self, job: Json) -> list[PodSet]: ...

    def generated_labels(self, job: Json) -> Collection[str]:
        """Template labels that the API server made up for this one object."""

    def pod_labels(self, job: Json) -> Mapping[str, str]:
        """Labels that all its pods have. Other pods may have them too."""

    def portable_spec(self, job: Json) -> Json:
        """The spec, without what is tied to this cluster and without its time to live."""

    def outcome(self, job: Json) -> Outcome | None: ...

    def is_decided(self, job: Json) -> bool:
        """Whether the result is settled, though pods may still be stopping."""

    def has_pods(self, job: Json) -> bool:
        """Whether any pod is active or terminating."""

    def editable_status(self, job: Json) -> Json:
        """The status that a suspended job must have before its templates can change."""

    def merged_status(self, job: Json, remote: Json) -> Json:
        """The remote job's status, in a form that the API server accepts for the job at home."""

    def idle_status(self, job: Json, outcome: Outcome | None, now: float) -> Json:
        """The status with no pods; finished if there is an outcome or the result was settled."""


@dataclass(frozen=True, slots=True)
class Job:
    kind: JobKind
    obj: Json

    @property
    def uid(self) -> str:
        return str(self.obj["metadata"].get("uid", ""))

    @property
    def queue_name(self) -> str:
        return labels_of(self.obj).get(names.QUEUE_LABEL, "")

    @property
    def prebuilt_workload(self) -> str | None:
        key = names.PREBUILT_WORKLOAD
        return annotations_of(self.obj).get(key) or labels_of(self.obj).get(key)

    @property
    def workload_key(self) -> str:
        name = self.prebuilt_workload or names.workload_name(
            self.kind.resource, self.obj["metadata"]["name"], self.uid
        )
        return join_key(namespace_of(self.obj), name)

    @property
    def suspended(self) -> bool:
        return bool(self.kind.run_policy(self.obj).get("suspend"))

    @property
    def managed_by(self) -> str | None:
        return self.kind.run_policy(self.obj).get("managedBy")

    @property
    def delegated(self) -> bool:
        """Whether this cluster's own controller leaves the job alone."""
        return self.managed_by == names.MULTIKUEUE_CONTROLLER

    @property
    def status(self) -> Json:
        return self.obj.get("status") or {}

    @property
    def outcome(self) -> Outcome | None:
        return self.kind.outcome(self.obj)

    @property
    def decided(self) -> bool:
        return self.kind.is_decided(self.obj)

    @property
    def has_pods(self) -> bool:
        return self.kind.has_pods(self.obj)

    @property
    def is_surely_idle(self) -> bool:
        at_rest = self.suspended and not self.has_pods and self.kind.shows_terminating_pods
        return at_rest or self.outcome is not None

    @property
    def pod_sets(self) -> list[PodSet]:
        return self.kind.pod_sets(self.obj)

    @property
    def prepared(self) -> bool:
        """Whether its templates carry what admission adds."""
        return any(names.WORKLOAD_ANNOTATION in annotations_of(p.template) for p in self.pod_sets)

    def copy(self) -> "Job":
        return Job(self.kind, clone(self.obj))

    def with_run_policy(self, **fields: object) -> "Job":
        job = self.copy()
        job.kind.run_policy(job.obj).update(fields)
        return job

    def with_status(self, status: Json) -> Json:
        return {**self.obj, "status": status}

    def portable(self) -> "Job":
        """As it would be submitted to another cluster."""
        job = self.copy()
        generated = self.kind.generated_labels(self.obj)
        for pod_set in job.pod_sets:
            labels = {k: v for k, v in labels_of(pod_set.template).items() if k not in generated}
            put(pod_set.template.setdefault("metadata", {}), "labels", labels)
        job.obj["spec"] = self.kind.portable_spec(job.obj)
        job.kind.run_policy(job.obj).pop("managedBy", None)
        return job

    def workload_pod_sets(self) -> list[Json]:
        return [
            {"name": name, "count": size, "template": template}
            for name, size, template in self.portable().pod_sets
        ]

    def is_as_large_as(self, workload: Json) -> bool:
        """Whether the Workload's quota is right for it. Other differences cost nobody anything."""
        try:
            theirs = {
                p["name"]: _size(p["count"], p["template"]) for p in workload["spec"]["podSets"]
            }
        except (ValueError, TypeError, AttributeError):
            return False  # a hand-written Workload can hold anything as a template
        return theirs == {p.name: _size(p.size, p.template) for p in self.pod_sets}


def spec_hash(pod_sets: list[Json]) -> str:
    return hashlib.sha256(orjson.dumps(pod_sets, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def _size(count: int, template: Json) -> tuple[int, Mapping[str, int]]:
    return count, requests.pod_requests(dig(template, "spec") or {}, {}, {})
