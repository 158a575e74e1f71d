"""A job of any kind. It asks the kind's `Integration`, and answers for protocols that it lacks."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import orjson

from fleetqueue.api import names
from fleetqueue.api.actions import Write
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
from fleetqueue.integrations.interface import (
    Elastic,
    Integration,
    MultiKueueAdapter,
    Outcome,
    PodGroups,
    PodSet,
    Suspendable,
    WithEndedPods,
    WithKeptPods,
    WithPriorityClass,
    WithReclaimablePods,
    WithRuntime,
    WithSkip,
    WithValidation,
)
from fleetqueue.workload import claims, requests
from fleetqueue.workload.model import GROUP_UID, Workload

__all__ = ["Integration", "Job", "Outcome", "PodSet", "spec_hash"]


@dataclass(frozen=True, slots=True)
class Job:
    kind: Integration
    obj: Json
    scaled: "Job | None" = dataclasses.field(default=None, compare=False)
    """For an elastic job: the child that has its size."""
    held: int | None = dataclasses.field(default=None, compare=False)
    """For an elastic job: how many pods it has quota for."""
    essential: int | None = dataclasses.field(default=None, compare=False)
    """How many of those must be ready. It is not evicted for pods that it has added."""

    @classmethod
    def of(cls, kind: Integration, obj: Json) -> "Job":
        """Returns the job of one stored object. A Pod is taken without the rest of its group."""
        return cls(kind, kind.alone(obj) if isinstance(kind, PodGroups) else obj)

    def copy(self) -> "Job":
        return Job(self.kind, clone(self.obj))

    # Metadata.

    @property
    def uid(self) -> str:
        return GROUP_UID if self.group else str(self.obj["metadata"].get("uid", ""))

    @property
    def queue_name(self) -> str:
        return labels_of(self.obj).get(names.QUEUE_LABEL, "")

    @property
    def prebuilt_workload(self) -> str | None:
        key = names.PREBUILT_WORKLOAD
        return annotations_of(self.obj).get(key) or labels_of(self.obj).get(key)

    @property
    def is_elastic(self) -> bool:
        """The webhook adds the gate. A job that an earlier release let in has none."""
        if annotations_of(self.obj).get(names.ELASTIC_ANNOTATION) != "true":
            return False
        pods = self.kind.templates(self.obj).values() if isinstance(self.kind, Elastic) else ()
        gates = (gate for pod in pods for gate in dig(pod, "spec", "schedulingGates") or ())
        return {"name": names.ELASTIC_GATE} in gates

    @property
    def workload_key(self) -> str:
        """For an elastic job that has a Workload already, ask `JobCache.key_of`."""
        metadata = self.obj["metadata"]
        generation = [str(metadata.get("generation", 1))] if self.is_elastic else []
        name = (
            self.prebuilt_workload
            or self.group
            or names.workload_name(self.kind.resource, metadata["name"], self.uid, *generation)
        )
        return join_key(namespace_of(self.obj), name)

    def may_own(self, workload: Workload) -> bool:
        """A pod group's name is its user's choice, and may by chance be another Workload's."""
        if workload.owner_uid is not None:
            return workload.owner_uid == self.uid
        is_for_group = names.GROUP_WORKLOAD_ANNOTATION in workload.annotations
        return is_for_group or not self.group or bool(self.prebuilt_workload or self.is_serving)

    # Status.

    @property
    def status(self) -> Json:
        return self.obj.get("status") or {}

    def with_status(self, status: Json) -> Json:
        return {**self.obj, "status": status}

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
        return self.kind.pods_ready(self.obj) or self._has_ready(self.essential)

    @property
    def pods_running(self) -> bool:
        return self.kind.pods_running(self.obj) or self._has_ready(self.held)

    def _has_ready(self, pods: int | None) -> bool:
        """For a job that is not ready as a whole, because it wants more pods than these."""
        if pods is None or not isinstance(self.kind, Elastic):
            return False
        wanted = sum(pod_set.size for pod_set in (self.scaled or self).pod_sets)
        return self.kind.ready_pods(self.obj) >= pods and pods < wanted

    @property
    def is_surely_idle(self) -> bool:
        at_rest = self.suspended and not self.has_pods and self.kind.shows_terminating_pods
        return at_rest or self.outcome is not None

    @property
    def reclaimable_pods(self) -> Mapping[str, int]:
        """The pods that the job will not need again, by pod set, out of its present size."""
        kind = self.kind
        return kind.reclaimable_pods(self.obj) if isinstance(kind, WithReclaimablePods) else {}

    @property
    def ended_pods(self) -> int:
        """As the job itself has counted them, or 0 if its kind does not."""
        return self.kind.ended_pods(self.obj) if isinstance(self.kind, WithEndedPods) else 0

    def speaking(self, pods: Sequence[Json]) -> list[Json]:
        """Those of its pods that print its output, such as Spark's driver."""
        labels = self.kind.pod_labels(self.obj).items()
        return [pod for pod in pods if labels <= labels_of(pod).items()]

    def without_kept_pods(self) -> Json | None:
        kind = self.kind
        return kind.without_kept_pods(self.obj) if isinstance(kind, WithKeptPods) else None

    # Validation.

    def fault(self) -> str | None:
        return self.kind.fault(self.obj) if isinstance(self.kind, WithValidation) else None

    def update_fault(self, old: "Job") -> str | None:
        kind = self.kind
        return kind.update_fault(old.obj, self.obj) if isinstance(kind, WithValidation) else None

    def warnings(self) -> list[str]:
        return self.kind.warnings(self.obj) if isinstance(self.kind, WithValidation) else []

    # Suspending.

    @property
    def suspended(self) -> bool:
        return bool(dig(self.obj, *self.suspend_path))

    @property
    def suspend_path(self) -> tuple[str, ...]:
        return (*(self.kind.suspend_in or self.kind.run_policy), "suspend")

    def with_run_policy(self, **fields: object) -> "Job":
        job = self.copy()
        for field, value in fields.items():
            part = job.obj
            for step in self.suspend_path[:-1] if field == "suspend" else job.kind.run_policy:
                part[step] = part = part.get(step) or {}
            part[field] = value
        return job

    def as_submitted(self) -> "Job":
        kind = self.kind
        return Job(kind, kind.as_submitted(self.obj)) if isinstance(kind, Suspendable) else self

    def reapplied(self, old: "Job", workload: Workload) -> "Job":
        if not (isinstance(self.kind, Suspendable) and old.prepared and not old.suspended):
            return self
        originals = {each["name"]: each["template"] for each in workload.pod_sets}
        return Job(self.kind, self.kind.reapplied(old.obj, self.obj, originals))

    @property
    def prepared(self) -> bool:
        """True if the job's templates hold what admission adds."""
        return isinstance(self.kind, Suspendable) and self.kind.is_prepared(self.obj)

    def stopping_status(self, now: float) -> Json | None:
        kind = self.kind
        return kind.stopping_status(self.obj, now) if isinstance(kind, Suspendable) else None

    def editable_status(self) -> Json:
        kind = self.kind
        return kind.editable_status(self.obj) if isinstance(kind, Suspendable) else self.status

    # Pod groups.

    @property
    def is_plain_pods(self) -> bool:
        return isinstance(self.kind, PodGroups)

    @property
    def is_serving(self) -> bool:
        """True for the pods of a StatefulSet or LeaderWorkerSet. The job has that parent's kind."""
        return self.is_plain_pods and not self.kind.resource.describes(self.obj)

    @property
    def group(self) -> str | None:
        return self.kind.group_of(self.obj) if isinstance(self.kind, PodGroups) else None

    @property
    def parts(self) -> list[Json]:
        """The stored objects that the job consists of."""
        return self.kind.parts(self.obj) if isinstance(self.kind, PodGroups) else [self.obj]

    @property
    def is_whole(self) -> bool:
        return not isinstance(self.kind, PodGroups) or self.kind.is_whole(self.obj)

    @property
    def awaits_replacements(self) -> bool:
        return isinstance(self.kind, PodGroups) and self.kind.awaits_replacements(self.obj)

    @property
    def eviction_reason(self) -> str | None:
        return self.kind.eviction_reason(self.obj) if isinstance(self.kind, PodGroups) else None

    def remote_writes(self, wanted: Json) -> Sequence[Write]:
        """Returns the writes that give this remote job the Pods of `wanted`."""
        return self.kind.remote_writes(wanted, self.obj) if isinstance(self.kind, PodGroups) else ()

    # MultiKueue.

    @property
    def managed_by(self) -> str | None:
        name: str | None = dig(self.obj, *self.kind.run_policy, "managedBy")
        return name

    @property
    def has_default_controller(self) -> bool:
        """True if `managedBy` is unset, or names the kind's own controller."""
        own = self.kind.own_controller if isinstance(self.kind, MultiKueueAdapter) else None
        return self.managed_by in (None, own)

    @property
    def delegated(self) -> bool:
        """True if MultiKueue manages the job, so that this cluster's controller leaves it alone."""
        return self.managed_by == names.MULTIKUEUE_CONTROLLER

    def as_delegated(self) -> "Job":
        job = self.with_run_policy(managedBy=names.MULTIKUEUE_CONTROLLER)
        if isinstance(self.kind, MultiKueueAdapter):
            self.kind.delegate(job.obj)
        return job

    def with_synced_fields_of(self, other: "Job") -> "Job":
        fields = self.kind.synced_fields if isinstance(self.kind, MultiKueueAdapter) else ()
        if all(self.obj["spec"].get(f) == other.obj["spec"].get(f) for f in fields):
            return self
        job = self.copy()
        for field in fields:
            put(job.obj["spec"], field, other.obj["spec"].get(field))
        return job

    def portable(self) -> "Job":
        """Returns the job as it would be submitted to another cluster."""
        job = self.copy()
        if isinstance(self.kind, Suspendable):
            self.kind.normalize(job.obj)
        if isinstance(self.kind, MultiKueueAdapter):
            job.obj["spec"] = self.kind.portable_spec(job.obj)
        (dig(job.obj, *job.kind.run_policy) or {}).pop("managedBy", None)
        return job

    def merged_status(self, remote: "Job") -> Json:
        if isinstance(self.kind, MultiKueueAdapter):
            return self.kind.merged_status(self.obj, remote.obj)
        return self.status

    def idle_status(self, outcome: Outcome | None, now: float) -> Json:
        if isinstance(self.kind, MultiKueueAdapter):
            return self.kind.idle_status(self.obj, outcome, now)
        return self.status

    @property
    def expires_at(self) -> float | None:
        return self.kind.expires_at(self.obj) if isinstance(self.kind, MultiKueueAdapter) else None

    # What its Workload asks for.

    @property
    def needs_quota(self) -> bool:
        spared = self.kind.spares_running_jobs and dig(self.obj, "metadata", "creationTimestamp")
        if spared and not (self.suspended or self.delegated or self.prepared):
            return False
        return not isinstance(self.kind, WithSkip) or self.kind.needs_quota(self.obj)

    @property
    def lacks_runtime(self) -> bool:
        recorded = names.RUNTIME_ANNOTATION in annotations_of(self.obj)
        return isinstance(self.kind, WithRuntime) and not recorded

    @property
    def priority_class(self) -> str | None:
        kind = self.kind
        return kind.priority_class(self.obj) if isinstance(kind, WithPriorityClass) else None

    @property
    def pod_sets(self) -> list[PodSet]:
        return self.kind.pod_sets(self.obj)

    @property
    def sizes(self) -> dict[str, tuple[int, Mapping[str, int]]]:
        """The number of pods in each pod set, and the requests of one pod."""
        return {p.name: _size(p.size, p.template) for p in self.pod_sets}

    def workload_pod_sets(self) -> list[Json]:
        return [
            {"name": name, "count": size, "template": template}
            | ({"minCount": least} if least else {})
            | topology.request_of(template, self.kind.pod_indexing(self.obj, name))
            for name, size, template, least in self.portable().pod_sets
        ]

    def is_as_large_as(self, workload: Workload) -> bool:
        """True if the Workload has the job's pod counts, requests and claims, whatever else."""
        shrunk = workload.admitted_sizes
        sizes = workload.sizes | (shrunk if shrunk and self.prepared else {})
        if workload.is_slice and isinstance(self.kind, Elastic):  # gates hold back any more pods
            sizes |= {p.name: p.size for p in self.pod_sets if p.name in sizes}
        if self.kind.is_charged_unlike_kueue and self._was_started_by_kueue(workload):
            # An edit of its requests suspends it, and they are compared then.
            return sizes == {p.name: p.size for p in self.pod_sets}
        try:
            theirs = {p["name"]: _size(sizes[p["name"]], p["template"]) for p in workload.pod_sets}
        except (ValueError, TypeError, AttributeError):
            return False  # a hand-written Workload can hold anything as a template
        return theirs == self.sizes and self._has_the_claims_of(workload)

    def _was_started_by_kueue(self, workload: Workload) -> bool:
        runs = not self.suspended and (self.prepared or self.delegated)
        is_ours = names.SPEC_HASH_ANNOTATION in workload.annotations
        return runs and workload.owner_uid == self.uid and not is_ours

    def _has_the_claims_of(self, workload: Workload) -> bool:
        is_ours = names.SPEC_HASH_ANNOTATION in workload.annotations and not self.prebuilt_workload
        if self.prepared and not is_ours:
            return True  # it may have started under Kueue, or a release that did not compare claims
        theirs = {p["name"]: claims.of_pod(dig(p, "template", "spec")) for p in workload.pod_sets}
        return all(claims.of_pod(dig(p.template, "spec")) == theirs[p.name] for p in self.pod_sets)


def spec_hash(pod_sets: list[Json]) -> str:
    # Stored hashes must stay valid, and how a kind numbers its pods is not the user's spec.
    asked = [
        {k: v for k, v in each.items() if k != "topologyRequest" or v.keys() - topology.INDEXING}
        for each in pod_sets
    ]
    return hashlib.sha256(orjson.dumps(asked, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def _size(count: int, template: Json) -> tuple[int, Mapping[str, int]]:
    return count, requests.pod_requests(dig(template, "spec") or {}, {}, {})
