"""batch/v1 Job."""

from collections.abc import Collection, Mapping

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import Json, Resource, annotations_of, clone, dig, put
from fleetqueue.api.times import format_time
from fleetqueue.integrations.interface import (
    Elastic,
    MultiKueueAdapter,
    Outcome,
    PodSet,
    Resizable,
    WithEndedPods,
    WithReclaimablePods,
    WithValidation,
)
from fleetqueue.integrations.templates import EditsPodTemplates

MAX_INDEX = 2**31

_GENERATED_LABELS = ("controller-uid", "job-name", "batch.kubernetes.io/controller-uid")
# The API server wants each final condition to be preceded by its interim one.
_FINAL = {"SuccessCriteriaMet": "Complete", "FailureTarget": "Failed"}
# Go's spellings, which Kueue accepts.
_YES = ("1", "t", "T", "true", "TRUE", "True")
_NO = ("0", "f", "F", "false", "FALSE", "False")


def pods_at_once(spec: Json) -> int:
    parallelism: int = spec.get("parallelism", 1)
    return min(parallelism, spec.get("completions", parallelism))


class BatchJob(
    EditsPodTemplates,
    Resizable,
    Elastic,
    WithEndedPods,
    WithReclaimablePods,
    WithValidation,
    MultiKueueAdapter,
):
    resource = Resource("batch/v1", "Job", "jobs")
    framework = "batch/job"
    own_controller = "kubernetes.io/job-controller"
    shows_terminating_pods = True
    deadline_path = ("spec", "activeDeadlineSeconds")
    pod_index_label = "batch.kubernetes.io/job-completion-index"

    def pod_sets(self, job: Json) -> list[PodSet]:
        size, least = pods_at_once(job["spec"]), _min_parallelism(job)
        return [PodSet("main", size, job["spec"]["template"], least and min(least, size))]

    def templates(self, job: Json) -> dict[str, Json]:
        return {"main": job["spec"]["template"]}

    def fault(self, job: Json) -> str | None:
        spec, annotations = job["spec"], annotations_of(job)
        least, size = _min_parallelism(job), pods_at_once(spec)
        # Admission may have shrunk it to that very size, and an edit to any.
        most = size if self.is_prepared(job) else size - 1
        most = MAX_INDEX if job["metadata"].get("creationTimestamp") else most
        if names.MIN_PARALLELISM_ANNOTATION in annotations and not (least and least <= most):
            return (
                f"metadata.annotations[{names.MIN_PARALLELISM_ANNOTATION}]: "
                f"must be a number above 0 and below the job's {size} pods at once"
            )
        place = f"metadata.annotations[{names.EQUAL_COMPLETIONS_ANNOTATION}]"
        if annotations.get(names.EQUAL_COMPLETIONS_ANNOTATION, "0") not in (*_YES, *_NO):
            return f'{place}: must be "true" or "false"'
        indexed = spec.get("completionMode") == "Indexed"
        if _ties_completions(job) and not (
            indexed and spec.get("completions") == spec.get("parallelism")
        ):
            return f"{place}: needs completionMode: Indexed, and completions equal to parallelism"
        return None

    def creates(self, kind: str) -> bool:
        return kind == "Pod"

    def resize(self, job: Json, pod_set: str, size: int) -> None:
        job["spec"]["parallelism"] = size
        if _ties_completions(job):
            job["spec"]["completions"] = size

    def copy_sizes(self, job: Json, source: Json, most: Mapping[str, int]) -> None:
        spec, wanted = job["spec"], source["spec"]
        spec["parallelism"] = wanted.get("parallelism", 1)
        if spec.get("completions") != wanted.get("completions"):
            # These change only together, and with fewer the job would complete too soon.
            spec["completions"] = wanted.get("completions")
        elif pods_at_once(spec) > most.get("main", spec["parallelism"]) and not _is_tied(spec):
            spec["parallelism"] = most["main"]

    def ready_pods(self, job: Json) -> int:
        return int(dig(job, "status", "ready") or 0)

    def generated_labels(self, job: Json) -> Collection[str]:
        return () if job["spec"].get("manualSelector") else _GENERATED_LABELS

    def pod_labels(self, job: Json) -> dict[str, str]:
        labels: dict[str, str] = job["spec"].get("selector", {}).get("matchLabels", {})
        return labels

    def portable_spec(self, job: Json) -> Json:
        spec = job["spec"]
        local = {"ttlSecondsAfterFinished", *(() if spec.get("manualSelector") else ["selector"])}
        return {key: value for key, value in spec.items() if key not in local}

    def outcome(self, job: Json) -> Outcome | None:
        for kind in _FINAL.values():
            if condition := conditions.find_true(job, kind):
                return Outcome(kind == "Complete", condition.get("message", ""))
        return None

    def is_decided(self, job: Json) -> bool:
        return any(conditions.is_true(job, kind) for kind in (*_FINAL, *_FINAL.values()))

    def has_pods(self, job: Json) -> bool:
        status = job.get("status") or {}
        return bool(status.get("active") or status.get("terminating"))

    def pods_ready(self, job: Json) -> bool:
        status = job.get("status") or {}
        uncounted = len(dig(status, "uncountedTerminatedPods", "succeeded") or ())
        ready: int = status.get("ready", 0) + status.get("succeeded", 0) + uncounted
        if "completions" not in job["spec"] and status.get("succeeded"):
            # In a work queue no pod is replaced once one has succeeded.
            return bool(status.get("ready", 0) >= status.get("active", 0))
        # An index that has failed for good gets no new pod, so there is none to wait for.
        return ready + _count(status.get("failedIndexes")) >= pods_at_once(job["spec"])

    def pods_running(self, job: Json) -> bool:
        spec, status = job["spec"], job.get("status") or {}
        # Pods that have succeeded make it ready for good, even if no other can start.
        done = status.get("succeeded", 0) + _count(status.get("failedIndexes"))
        done += len(dig(status, "uncountedTerminatedPods", "succeeded") or ())
        has_more = done < spec.get("completions", 1) and pods_at_once(spec) > 0
        return self.pods_ready(job) and bool(status.get("ready") or not has_more)

    def ended_pods(self, job: Json) -> int:
        return sum(dig(job, "status", counter) or 0 for counter in ("succeeded", "failed"))

    def reclaimable_pods(self, job: Json) -> dict[str, int]:
        spec, status = job["spec"], job.get("status") or {}
        if spec.get("suspend") and _ties_completions(job):
            return {}  # admitted with fewer pods, it would lose the indexes that have yet to run
        # Just after an Indexed Job has shrunk, its status still counts the indexes that it lost.
        end, completed = spec.get("completions", MAX_INDEX), status.get("completedIndexes")
        done = _count(completed, end) if completed else status.get("succeeded", 0)
        done += _count(status.get("failedIndexes"), end)
        size = pods_at_once(spec)
        spare = size - max(spec.get("completions", size) - done, 0)
        # The last pod's quota goes with the job, which saves a write.
        return {"main": spare} if done and spare > 0 and size > 1 else {}

    def editable_status(self, job: Json) -> Json:
        return {key: value for key, value in job.get("status", {}).items() if key != "startTime"}

    def merged_status(self, job: Json, remote: Json) -> Json:
        local: Json = job.get("status") or {}
        status = dict(remote.get("status") or {})
        if not status:
            return local
        # The names of pods on another cluster mean nothing here, and would only cost writes.
        status.pop("uncountedTerminatedPods", None)
        # A second worker counts from zero, but counters may not fall and the start may not move.
        for counter in ("succeeded", "failed"):
            put(status, counter, max(local.get(counter, 0), status.get(counter, 0)))
        put(status, "startTime", local.get("startTime") or status.get("startTime"))
        if "completionTime" in status:
            status["completionTime"] = max(status["completionTime"], status.get("startTime", ""))
        return status

    def idle_status(self, job: Json, outcome: Outcome | None, now: float) -> Json:
        result = {"status": clone(job.get("status") or {})}
        status, time = result["status"], format_time(now)
        for field in ("active", "uncountedTerminatedPods"):
            status.pop(field, None)
        status.update(ready=0, terminating=0)

        def declare(kind: str, reason: str, message: str) -> None:
            conditions.remove(result, kind)
            entry = {"type": kind, "status": "True", "reason": reason, "message": message}
            status.setdefault("conditions", []).append(entry | {"lastTransitionTime": time})

        if outcome and not self.is_decided(job):
            interim = "SuccessCriteriaMet" if outcome.succeeded else "FailureTarget"
            declare(interim, "FinishedOnWorker", outcome.message)
        for interim, final in _FINAL.items():
            if cause := conditions.find_true(result, interim):
                declare(final, cause.get("reason", ""), cause.get("message", ""))
                status.setdefault("startTime", time)
                put(
                    status, "completionTime", final == "Complete" and max(time, status["startTime"])
                )
                return status
        declare("Suspended", "JobSuspended", "Job suspended")
        return status


def _min_parallelism(job: Json) -> int | None:
    text = annotations_of(job).get(names.MIN_PARALLELISM_ANNOTATION, "")
    return (int(text) or None) if text.isdecimal() and len(text) <= 10 else None


def _ties_completions(job: Json) -> bool:
    return annotations_of(job).get(names.EQUAL_COMPLETIONS_ANNOTATION) in _YES


def _is_tied(spec: Json) -> bool:
    indexed = spec.get("completionMode") == "Indexed"
    return bool(indexed and spec.get("completions") == spec["parallelism"])


def _count(indexes: str | None, below: int = MAX_INDEX) -> int:
    """Counts the indexes in a list such as "1,3-5"."""
    spans = (span.split("-") for span in indexes.split(",")) if indexes else ()
    return sum(max(min(int(span[-1]) + 1, below) - int(span[0]), 0) for span in spans)
