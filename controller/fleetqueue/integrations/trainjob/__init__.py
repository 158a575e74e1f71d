"""Kubeflow Trainer's TrainJob, whose pod templates are in a runtime that it refers to.

The runtime is recorded in an annotation, so a later edit of it resizes and stops no job. What
admission adds goes into a runtime patch, under the name that Kueue gives it.
"""

from collections.abc import Mapping, Sequence

import orjson

from fleetqueue.api import conditions, names
from fleetqueue.api.config.jobs import KindDescription
from fleetqueue.api.objects import (
    Json,
    Resource,
    annotations_of,
    clone,
    dig,
    join_key,
    namespace_of,
    put,
)
from fleetqueue.integrations import child_jobs, templates
from fleetqueue.integrations.described import Described
from fleetqueue.integrations.interface import (
    PodSet,
    WithReclaimablePods,
    WithRuntime,
    WithValidation,
)
from fleetqueue.integrations.jobset import JobSet
from fleetqueue.integrations.trainjob import rendering

_API_VERSION = "trainer.kubeflow.org/v1alpha1"
_MANAGER = "kueue.x-k8s.io/manager"
_STOPPED_ANNOTATION = "fleetqueue.io/stopped"
_JOB_SET = JobSet()
_CLUSTER_RUNTIME = Resource(_API_VERSION, "ClusterTrainingRuntime", "clustertrainingruntimes")
_RUNTIME = Resource(_API_VERSION, "TrainingRuntime", "trainingruntimes")


class TrainJob(Described, WithRuntime, WithReclaimablePods, WithValidation):
    runtimes = (_CLUSTER_RUNTIME, _RUNTIME)
    required_field = ("spec", "runtimePatches")
    spares_running_jobs = True
    is_charged_unlike_kueue = True
    is_prepared_first = True  # Trainer 2.2.0 refuses both in one write
    ignores_managed_by = True  # until Trainer 2.3

    def __init__(self) -> None:
        description = {
            "apiVersion": _API_VERSION,
            "kind": "TrainJob",
            "plural": "trainjobs",
            "ownController": "trainer.kubeflow.org/trainjob-controller",
            "podSets": [{"at": "spec.trainer"}],
            "podNameLabel": "jobset.sigs.k8s.io/jobset-name",
            "active": [{"field": "status.jobsStatus.*.active"}],
            "ready": {"field": "status.jobsStatus.*.ready"},
            "succeeded": {"condition": "Complete"},
            "failed": {"condition": "Failed"},
        }
        super().__init__(KindDescription.model_validate(description))

    def runtime_of(self, job: Json) -> tuple[Resource, str]:
        reference = job["spec"]["runtimeRef"]
        if reference.get("kind") == _RUNTIME.kind:
            return _RUNTIME, join_key(namespace_of(job), reference["name"])
        return _CLUSTER_RUNTIME, join_key("", reference["name"])

    def with_runtime(self, job: Json, runtime: Json) -> Json:
        text = orjson.dumps(runtime.get("spec") or {}, option=orjson.OPT_SORT_KEYS).decode()
        result = clone(job)
        result["metadata"]["annotations"] = annotations_of(job) | {names.RUNTIME_ANNOTATION: text}
        is_stored = job["metadata"].get("creationTimestamp")  # and so is well-formed
        if is_stored and job["spec"].get("managedBy") == names.MULTIKUEUE_CONTROLLER:
            self.delegate(result)  # an edit may have removed the gate along with the record
        return result

    def pod_sets(self, job: Json) -> list[PodSet]:
        return _JOB_SET.pod_sets(_as_job_set(job))

    def pod_indexing(self, job: Json, pod_set: str) -> Mapping[str, str | int]:
        return _JOB_SET.pod_indexing(_as_job_set(job), pod_set)

    def pods_ready(self, job: Json) -> bool:
        return bool(dig(job, "status", "jobsStatus")) and _JOB_SET.pods_ready(_as_job_set(job))

    def reclaimable_pods(self, job: Json) -> Mapping[str, int]:
        return _JOB_SET.reclaimable_pods(_as_job_set(job))

    def has_pods(self, job: Json) -> bool:
        # At its deadline the JobSet is deleted, and the counters stay as they were.
        return super().has_pods(job) and not conditions.is_true(job, "Failed")

    def fault(self, job: Json) -> str | None:
        return None

    def update_fault(self, old: Json, new: Json) -> str | None:
        before, after = (annotations_of(job).get(names.RUNTIME_ANNOTATION) for job in (old, new))
        if after in (None, before):
            return None
        return f"metadata.annotations[{names.RUNTIME_ANNOTATION}]: is set by the job's queue"

    def templates(self, job: Json) -> dict[str, Json]:
        return {}

    def as_submitted(self, job: Json) -> Json:
        # Kueue cannot start a TrainJob without this patch, should the cluster go back to Kueue.
        if any(patch["manager"] == _MANAGER for patch in _patches(job)):
            return job
        empty = {"manager": _MANAGER, "trainingRuntimeSpec": {"template": {"spec": {}}}}
        return job | {"spec": job["spec"] | {"runtimePatches": [*_patches(job), empty]}}

    def is_prepared(self, job: Json) -> bool:
        return _is_started(job)

    def prepare(self, job: Json, added: Mapping[str, Sequence[Json]]) -> None:
        pods = {}
        for name, _, template, _ in self.pod_sets(job):
            templates.add(template.setdefault("metadata", {}), template["spec"], added[name])
            child_jobs.record_applied(template)
            # In full, because the patch's tolerations replace those of the runtime.
            fields = template["spec"].keys() & {"nodeSelector", "tolerations", "schedulingGates"}
            pods[name] = {
                "metadata": {f: template["metadata"][f] for f in ("labels", "annotations")},
                "spec": {field: template["spec"][field] for field in sorted(fields)},
            }
        _set_own_patch(job, pods)

    def restore(self, job: Json, originals: Mapping[str, Json]) -> None:
        # Trainer cannot apply a JobSet whose pods lose all their metadata, not even to suspend it.
        stopped = {"metadata": {"annotations": {_STOPPED_ANNOTATION: "true"}}}
        _set_own_patch(job, {each["name"]: stopped for each in _own_patched_jobs(job)})

    def reapplied(self, old: Json, new: Json, originals: Mapping[str, Json]) -> Json:
        if _is_started(new):
            return new
        patches = [p for p in _patches(new) if p["manager"] != _MANAGER]
        patches += [p for p in _patches(old) if p["manager"] == _MANAGER]
        return new | {"spec": new["spec"] | {"runtimePatches": patches}}

    def delegate(self, job: Json) -> None:
        gated = {"spec": {"schedulingGates": [{"name": names.WORKER_GATE}]}}
        pods = {pod_set.name: gated for pod_set in self.pod_sets(job)}
        if {each["name"] for each in _own_patched_jobs(job, names.WORKER_GATE)} != pods.keys():
            _set_own_patch(job, pods, names.WORKER_GATE)

    def portable_spec(self, job: Json) -> Json:
        _set_own_patch(job, {}, names.WORKER_GATE)
        _set_own_patch(job, {})  # a Kueue worker adds its own
        return super().portable_spec(job)


def _patches(job: Json) -> list[Json]:
    return job["spec"].get("runtimePatches") or []


def _own_patched_jobs(job: Json, manager: str = _MANAGER) -> list[Json]:
    own = (patch for patch in _patches(job) if patch["manager"] == manager)
    return [each for patch in own for each in rendering.patched_jobs(patch)]


def _is_started(job: Json) -> bool:
    pods = (
        dig(each, "template", "spec", "template", "metadata") for each in _own_patched_jobs(job)
    )
    return any(templates.is_marked(metadata or {}) for metadata in pods)


def _set_own_patch(job: Json, pods: Mapping[str, Json], manager: str = _MANAGER) -> None:
    patched = [{"name": name, "template": {"spec": {"template": p}}} for name, p in pods.items()]
    own = {
        "manager": manager,
        "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": patched}}},
    }
    others = [patch for patch in _patches(job) if patch["manager"] != manager]
    put(job["spec"], "runtimePatches", [*others, own] if pods else others)


def _as_job_set(job: Json) -> Json:
    runtime = orjson.loads(annotations_of(job).get(names.RUNTIME_ANNOTATION, "{}"))
    train_job = {"spec": clone(job["spec"])}
    _set_own_patch(train_job, {}, names.WORKER_GATE)
    if not _is_started(job):
        _set_own_patch(train_job, {})
    return {
        "spec": rendering.job_set_spec(train_job["spec"], runtime),
        "status": {"replicatedJobsStatus": dig(job, "status", "jobsStatus")},
    }
