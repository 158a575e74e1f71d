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
    with_metadata,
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
_JOB_SET = JobSet()
_CLUSTER_RUNTIME = Resource(_API_VERSION, "ClusterTrainingRuntime", "clustertrainingruntimes")
_RUNTIME = Resource(_API_VERSION, "TrainingRuntime", "trainingruntimes")


class TrainJob(Described, WithRuntime, WithReclaimablePods, WithValidation):
    runtimes = (_CLUSTER_RUNTIME, _RUNTIME)
    required_field = ("spec", "runtimePatches")
    spares_running_jobs = True
    is_prepared_first = True  # Trainer 2.2.0 refuses both in one write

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
        return with_metadata(
            job, annotations=annotations_of(job) | {names.RUNTIME_ANNOTATION: text}
        )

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

    def is_prepared(self, job: Json) -> bool:
        own = (patch for patch in _patches(job) if patch["manager"] == _MANAGER)
        return any(map(rendering.patched_jobs, own))

    def prepare(self, job: Json, added: Mapping[str, Sequence[Json]]) -> None:
        patched = []
        for name, _, template, _ in self.pod_sets(job):
            templates.add(template.setdefault("metadata", {}), template["spec"], added[name])
            child_jobs.record_applied(template)
            # In full, because the patch's tolerations replace those of the runtime.
            fields = template["spec"].keys() & {"nodeSelector", "tolerations", "schedulingGates"}
            pod = {
                "metadata": {f: template["metadata"][f] for f in ("labels", "annotations")},
                "spec": {field: template["spec"][field] for field in sorted(fields)},
            }
            patched.append({"name": name, "template": {"spec": {"template": pod}}})
        self.restore(job, {})
        own = {"template": {"spec": {"replicatedJobs": patched}}}
        job["spec"]["runtimePatches"] = [
            *_patches(job),
            {"manager": _MANAGER, "trainingRuntimeSpec": own},
        ]

    def restore(self, job: Json, originals: Mapping[str, Json]) -> None:
        put(job["spec"], "runtimePatches", [p for p in _patches(job) if p["manager"] != _MANAGER])

    def portable_spec(self, job: Json) -> Json:
        self.restore(job, {})  # Kueue leaves an empty patch, and adds it again on a worker
        return super().portable_spec(job)


def _patches(job: Json) -> list[Json]:
    return job["spec"].get("runtimePatches") or []


def _as_job_set(job: Json) -> Json:
    runtime = orjson.loads(annotations_of(job).get(names.RUNTIME_ANNOTATION, "{}"))
    return {
        "spec": rendering.job_set_spec(clone(job["spec"]), runtime),
        "status": {"replicatedJobsStatus": dig(job, "status", "jobsStatus")},
    }
