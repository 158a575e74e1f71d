"""batch/v1 Job."""

from collections.abc import Collection

from fleetqueue.api import conditions
from fleetqueue.api.objects import Json, Resource, clone, put
from fleetqueue.api.times import format_time
from fleetqueue.policy.job import Outcome, PodSet

_GENERATED_LABELS = ("controller-uid", "job-name", "batch.kubernetes.io/controller-uid")
# The API server wants each final condition to be preceded by its interim one.
_FINAL = {"SuccessCriteriaMet": "Complete", "FailureTarget": "Failed"}


def pods_at_once(spec: Json) -> int:
    parallelism: int = spec.get("parallelism", 1)
    return min(parallelism, spec.get("completions", parallelism))


class BatchJob:
    resource = Resource("batch/v1", "Job", "jobs")
    framework = "batch/job"
    own_controller = "kubernetes.io/job-controller"
    shows_terminating_pods = True

    def run_policy(self, job: Json) -> Json:
        spec: Json = job["spec"]
        return spec

    def pod_sets(self, job: Json) -> list[PodSet]:
        return [PodSet("main", pods_at_once(job["spec"]), job["spec"]["template"])]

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

    def editable_status(self, job: Json) -> Json:
        return {key: value for key, value in job.get("status", {}).items() if key != "startTime"}

    def merged_status(self, job: Json, remote: Json) -> Json:
        home: Json = job.get("status") or {}
        status = dict(remote.get("status") or {})
        if not status:
            return home
        # The names of pods on another cluster mean nothing here, and would only cost writes.
        status.pop("uncountedTerminatedPods", None)
        # A second worker counts from zero, but counters may not fall and the start may not move.
        for counter in ("succeeded", "failed"):
            put(status, counter, max(home.get(counter, 0), status.get(counter, 0)))
        put(status, "startTime", home.get("startTime") or status.get("startTime"))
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
