"""jobset.x-k8s.io JobSet."""

from collections.abc import Collection

from fleetqueue.api import conditions
from fleetqueue.api.conditions import State
from fleetqueue.api.objects import Json, Resource, clone, dig
from fleetqueue.kinds.batch import pods_at_once
from fleetqueue.policy.job import Outcome, PodSet


class JobSet:
    resource = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
    framework = "jobset.x-k8s.io/jobset"
    own_controller = "jobset.sigs.k8s.io/jobset-controller"
    shows_terminating_pods = False

    def run_policy(self, job: Json) -> Json:
        spec: Json = job["spec"]
        return spec

    def pod_sets(self, job: Json) -> list[PodSet]:
        return [_pod_set(replicated) for replicated in job["spec"].get("replicatedJobs") or ()]

    def generated_labels(self, job: Json) -> Collection[str]:
        return ()

    def pod_labels(self, job: Json) -> dict[str, str]:
        return {"jobset.sigs.k8s.io/jobset-name": job["metadata"]["name"]}

    def portable_spec(self, job: Json) -> Json:
        return {k: v for k, v in job["spec"].items() if k != "ttlSecondsAfterFinished"}

    def outcome(self, job: Json) -> Outcome | None:
        for kind in ("Completed", "Failed"):
            if condition := conditions.find_true(job, kind):
                return Outcome(kind == "Completed", condition.get("message", ""))
        return None

    def is_decided(self, job: Json) -> bool:
        return self.outcome(job) is not None

    def has_pods(self, job: Json) -> bool:
        return any(part.get("active") for part in dig(job, "status", "replicatedJobsStatus") or ())

    def editable_status(self, job: Json) -> Json:
        return job.get("status") or {}

    def merged_status(self, job: Json, remote: Json) -> Json:
        return remote.get("status") or job.get("status") or {}

    def idle_status(self, job: Json, outcome: Outcome | None, now: float) -> Json:
        result = {"metadata": {}, "status": clone(job.get("status") or {})}
        for part in result["status"].get("replicatedJobsStatus") or ():
            part.update(active=0, ready=0)
        if outcome:
            final = "Completed" if outcome.succeeded else "Failed"
            result["status"]["terminalState"] = final
            conditions.set_state(
                result, final, State(True, "FinishedOnWorker", outcome.message), now
            )
        return result["status"]


def _pod_set(replicated: Json) -> PodSet:
    # Webhooks see a job before any schema has been checked, so every part may be missing.
    spec = dig(replicated, "template", "spec") or {}
    size = replicated.get("replicas", 1) * pods_at_once(spec)
    return PodSet(replicated.get("name", ""), size, spec.get("template") or {})
