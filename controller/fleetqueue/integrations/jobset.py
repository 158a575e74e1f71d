"""jobset.x-k8s.io JobSet."""

from fleetqueue.api import conditions
from fleetqueue.api.conditions import State
from fleetqueue.api.objects import Json, Resource, clone, dig
from fleetqueue.integrations.batch import BatchJob, pods_at_once
from fleetqueue.integrations.interface import (
    MultiKueueAdapter,
    Outcome,
    PodSet,
    WithReclaimablePods,
)
from fleetqueue.integrations.templates import EditsPodTemplates


class JobSet(EditsPodTemplates, WithReclaimablePods, MultiKueueAdapter):
    resource = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
    framework = "jobset.x-k8s.io/jobset"
    own_controller = "jobset.sigs.k8s.io/jobset-controller"
    is_restored_at_once = True
    keeps_child_jobs = True

    def pod_sets(self, job: Json) -> list[PodSet]:
        return [_pod_set(replicated) for replicated in job["spec"].get("replicatedJobs") or ()]

    def pod_indexing(self, job: Json, pod_set: str) -> dict[str, str | int]:
        parts = {part.get("name", ""): part for part in job["spec"]["replicatedJobs"]}
        return {
            "podIndexLabel": BatchJob.pod_index_label,
            "subGroupIndexLabel": "jobset.sigs.k8s.io/job-index",
            "subGroupCount": parts[pod_set].get("replicas", 1),
        }

    def creates(self, kind: str) -> bool:
        return kind == "Job"

    def pod_labels(self, job: Json) -> dict[str, str]:
        return {"jobset.sigs.k8s.io/jobset-name": job["metadata"]["name"]}

    def outcome(self, job: Json) -> Outcome | None:
        for kind in ("Completed", "Failed"):
            if condition := conditions.find_true(job, kind):
                return Outcome(kind == "Completed", condition.get("message", ""))
        return None

    def expires_at(self, job: Json) -> float | None:
        return self._expiry(job, "Completed", "Failed")

    def has_pods(self, job: Json) -> bool:
        return any(part.get("active") for part in _statuses(job))

    def pods_ready(self, job: Json) -> bool:
        ready = sum(part.get("ready", 0) + part.get("succeeded", 0) for part in _statuses(job))
        counters = ("active", "ready", "succeeded", "failed")
        begun = {part.get("name") for part in _statuses(job) if any(map(part.get, counters))}
        # A stage that waits for another has no pods to be ready.
        wanted = sum(
            part.get("replicas", 1)
            for part in job["spec"].get("replicatedJobs") or ()
            if part["name"] in begun or not part.get("dependsOn")
        )
        return bool(ready >= wanted)

    def reclaimable_pods(self, job: Json) -> dict[str, int]:
        if _may_restart(job):
            return {}  # a restart runs the Jobs that have succeeded again
        succeeded = {part.get("name"): part.get("succeeded", 0) for part in _statuses(job)}
        return {
            part["name"]: min(done, part.get("replicas", 1)) * pods_at_once(_job_spec(part))
            for part in job["spec"].get("replicatedJobs") or ()
            if (done := succeeded.get(part["name"]))
        }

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


def _may_restart(job: Json) -> bool:
    policy = job["spec"].get("failurePolicy") or {}
    counted = dig(job, "status", "restartsCountTowardsMax") or 0
    actions = [rule.get("action") for rule in policy.get("rules") or ()]
    # The status that counts the last restart still lists the Jobs from before it.
    stale = any(part.get("failed") for part in _statuses(job))
    unlimited = "RestartJobSetAndIgnoreMaxRestarts" in actions
    return unlimited or stale or counted < policy.get("maxRestarts", 0)


def _statuses(job: Json) -> list[Json]:
    return dig(job, "status", "replicatedJobsStatus") or []


def _job_spec(replicated: Json) -> Json:
    return dig(replicated, "template", "spec") or {}


def _pod_set(replicated: Json) -> PodSet:
    spec = _job_spec(replicated)
    size = replicated.get("replicas", 1) * pods_at_once(spec)
    return PodSet(replicated.get("name", ""), size, spec.get("template") or {})
