"""A job of any kind, seen through the adapter for that kind."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import orjson

from fleetqueue.api import names
from fleetqueue.api.objects import (
    Json,
    annotations_of,
    clone,
    dig,
    join_key,
    labels_of,
    namespace_of,
    put,
)
from fleetqueue.integrations import topology
from fleetqueue.integrations.interface import Integration, Outcome, PodSet
from fleetqueue.workload import requests

__all__ = ["GROUP_UID", "Integration", "Job", "Outcome", "PodSet", "admitted_sizes", "spec_hash"]

GROUP_UID = "pod-group"
"""A group outlives any of its objects. Its Workload has its name, which tells it from others."""


@dataclass(frozen=True, slots=True)
class Job:
    kind: Integration
    obj: Json

    @property
    def uid(self) -> str:
        return GROUP_UID if self.group else str(self.obj["metadata"].get("uid", ""))

    @property
    def group(self) -> str | None:
        return self.kind.group_of(self.obj)

    @property
    def parts(self) -> list[Json]:
        return self.kind.parts(self.obj)

    @property
    def is_whole(self) -> bool:
        return self.kind.is_whole(self.obj)

    @property
    def queue_name(self) -> str:
        return labels_of(self.obj).get(names.QUEUE_LABEL, "")

    @property
    def prebuilt_workload(self) -> str | None:
        key = names.PREBUILT_WORKLOAD
        return annotations_of(self.obj).get(key) or labels_of(self.obj).get(key)

    @property
    def workload_key(self) -> str:
        name = (
            self.prebuilt_workload
            or self.group
            or names.workload_name(self.kind.resource, self.obj["metadata"]["name"], self.uid)
        )
        return join_key(namespace_of(self.obj), name)

    @property
    def suspended(self) -> bool:
        return bool(dig(self.obj, *self.kind.run_policy, "suspend"))

    @property
    def managed_by(self) -> str | None:
        name: str | None = dig(self.obj, *self.kind.run_policy, "managedBy")
        return name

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
    def pods_ready(self) -> bool:
        return self.kind.pods_ready(self.obj)

    @property
    def reclaimable_pods(self) -> Mapping[str, int]:
        """By pod set, and counted from its present size."""
        return self.kind.reclaimable_pods(self.obj)

    @property
    def is_surely_idle(self) -> bool:
        at_rest = self.suspended and not self.has_pods and self.kind.shows_terminating_pods
        return at_rest or self.outcome is not None

    @property
    def pod_sets(self) -> list[PodSet]:
        return self.kind.pod_sets(self.obj)

    @property
    def sizes(self) -> dict[str, tuple[int, Mapping[str, int]]]:
        """By pod set, how many pods it has and what each requests."""
        return {p.name: _size(p.size, p.template) for p in self.pod_sets}

    @property
    def prepared(self) -> bool:
        """Whether its templates carry what admission adds."""
        return self.kind.is_prepared(self.obj)

    def copy(self) -> "Job":
        return Job(self.kind, clone(self.obj))

    def with_run_policy(self, **fields: object) -> "Job":
        job = self.copy()
        part = job.obj
        for step in job.kind.run_policy:
            part[step] = part = part.get(step) or {}
        part.update(fields)
        return job

    def with_status(self, status: Json) -> Json:
        return {**self.obj, "status": status}

    def portable(self) -> "Job":
        """As it would be submitted to another cluster."""
        job = self.copy()
        generated = self.kind.generated_labels(self.obj)
        for template in job.kind.templates(job.obj).values():
            labels = {k: v for k, v in labels_of(template).items() if k not in generated}
            put(template.setdefault("metadata", {}), "labels", labels)
        job.obj["spec"] = self.kind.portable_spec(job.obj)
        (dig(job.obj, *job.kind.run_policy) or {}).pop("managedBy", None)
        return job

    def workload_pod_sets(self) -> list[Json]:
        return [
            {"name": name, "count": size, "template": template}
            | ({"minCount": least} if least else {})
            | topology.request_of(template, **self.kind.pod_indexing)
            for name, size, template, least in self.portable().pod_sets
        ]

    def is_as_large_as(self, workload: Json) -> bool:
        """Whether the Workload's quota is right for it. Other differences cost nobody anything."""
        shrunk = admitted_sizes(workload)
        sizes = shrunk if shrunk and self.prepared else {}
        try:
            theirs = {
                p["name"]: _size(sizes.get(p["name"], p["count"]), p["template"])
                for p in workload["spec"]["podSets"]
            }
        except (ValueError, TypeError, AttributeError):
            return False  # a hand-written Workload can hold anything as a template
        return theirs == self.sizes


def admitted_sizes(workload: Json) -> dict[str, int]:
    """Of the pod sets that were admitted in part."""
    asked = {p["name"]: p["count"] for p in workload["spec"]["podSets"] if p.get("minCount")}
    assignments = dig(workload, "status", "admission", "podSetAssignments") if asked else None
    return {
        each["name"]: each["count"]
        for each in assignments or ()
        if 0 < each.get("count", 0) < asked.get(each["name"], 0)
    }


def spec_hash(pod_sets: list[Json]) -> str:
    return hashlib.sha256(orjson.dumps(pod_sets, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def _size(count: int, template: Json) -> tuple[int, Mapping[str, int]]:
    return count, requests.pod_requests(dig(template, "spec") or {}, {}, {})
