"""KubeRay's RayCluster, RayJob and RayService, with the containers and pods that KubeRay adds."""

import re
from collections.abc import Mapping, Sequence

from fleetqueue.api import conditions, names, quantity
from fleetqueue.api.conditions import State
from fleetqueue.api.config.jobs import KindDescription
from fleetqueue.api.objects import Json, Resource, annotations_of, clone, dig, put
from fleetqueue.integrations import paths
from fleetqueue.integrations.described import Described
from fleetqueue.integrations.interface import (
    Elastic,
    Outcome,
    PodSet,
    WithKeptPods,
    WithSkip,
    WithValidation,
)
from fleetqueue.integrations.templates import canonical

_HEAD, _SUBMITTER = "head", "submitter"
_SUBMITTER_CONTAINER = {
    "name": "ray-job-submitter",
    "resources": {
        "limits": {"cpu": "1", "memory": "1Gi"},
        "requests": {"cpu": "500m", "memory": "200Mi"},
    },
}
_PREPARED_FIELDS = (
    *(("metadata", field) for field in ("labels", "annotations")),
    *(("spec", field) for field in ("nodeSelector", "tolerations", "schedulingGates")),
)
_REDIS_CLEANUP = {"cpu": "200m", "memory": "256Mi"}
_AUTOSCALER = {side: {"cpu": "500m", "memory": "512Mi"} for side in ("limits", "requests")}
_RAY_CLUSTER = Resource("ray.io/v1", "RayCluster", "rayclusters")
_UPGRADE = "upgrade it to 1.6.1 or later, which can start and stop a queued RayService"


class _Ray(Described, Elastic, WithValidation):
    _cluster_status: tuple[str, ...] = ()

    def __init__(self, kind: str, cluster: str, **status_tests: object) -> None:
        self._cluster = cluster
        groups = {"at": f"{cluster}.workerGroupSpecs", "nameFrom": "groupName"}
        description = {
            "apiVersion": "ray.io/v1",
            "kind": kind,
            "plural": f"{kind.lower()}s",
            "ownController": "ray.io/kuberay-operator",
            "podSets": [{"at": f"{cluster}.headGroupSpec", "name": _HEAD}, groups],
            "podNameLabel": "ray.io/cluster",
        }
        super().__init__(KindDescription.model_validate(description | status_tests))

    def groups(self, job: Json) -> list[PodSet]:
        """Returns the head and the worker groups, with the job's own templates."""
        listed = self._spec(job).get("workerGroupSpecs") or ()
        stated = {group["groupName"].lower(): group for group in listed}
        return [
            PodSet(name, 1 if name == _HEAD else _pods(size, stated[name]), template)
            for name, size, template, _ in super().pod_sets(job)
        ]

    def templates(self, job: Json) -> dict[str, Json]:
        return {group.name: group.template for group in self.groups(job)}

    def pod_sets(self, job: Json) -> list[PodSet]:
        return [
            group._replace(template=self._head(job, group.template))
            if group.name == _HEAD
            else group
            for group in self.groups(job)
        ]

    def fault(self, job: Json) -> str | None:
        is_elastic = annotations_of(job).get(names.ELASTIC_ANNOTATION) == "true"
        if self._autoscales(job) and not is_elastic:
            return (
                f"{self._cluster}.enableInTreeAutoscaling: added workers would take no quota; "
                f'turn it off, or annotate it {names.ELASTIC_ANNOTATION}: "true"'
            )
        return None

    def scales_itself(self, job: Json) -> bool:
        return self._autoscales(job) or super().scales_itself(job)

    def copy_sizes(self, job: Json, source: Json, most: Mapping[str, int]) -> None:
        wanted = {g["groupName"]: g for g in self._spec(source).get("workerGroupSpecs") or ()}
        for group in self._spec(job).get("workerGroupSpecs") or ():
            other, pods = (
                wanted.get(group["groupName"], group),
                most.get(group["groupName"].lower()),
            )
            for field in ("replicas", "minReplicas", "maxReplicas"):
                if field in other:
                    limited = pods is not None and field != "maxReplicas"
                    limit = (pods or 0) // (group.get("numOfHosts") or 1)
                    group[field] = min(other[field], limit) if limited else other[field]

    def ready_pods(self, job: Json) -> int:
        status = dig(job, "status", *self._cluster_status) or {}
        head = conditions.is_true({"status": status}, "HeadPodReady")
        return 1 + int(status.get("readyWorkerReplicas", 0)) if head else 0

    def reapplied(self, old: Json, new: Json, originals: Mapping[str, Json]) -> Json:
        # A new size or serveConfigV2 often comes with the whole manifest, whose lists replace ours.
        result, before = clone(new), clone(old)
        self.restore(before, originals)
        started, submitted = self.templates(old), self.templates(before)
        for name, template in self.templates(result).items():
            for part, field in _PREPARED_FIELDS if name in started else ():
                # Kueue records a later slice with what admission added, so that may be more.
                if _is_within(dig(template, part, field), dig(submitted[name], part, field)):
                    put(template.setdefault(part, {}), field, dig(started[name], part, field))
        return result

    def _autoscales(self, job: Json) -> bool:
        return bool(self._spec(job).get("enableInTreeAutoscaling"))

    def _spec(self, job: Json) -> Json:
        return paths.value_at(job, paths.parse(self._cluster)) or {}

    def _head(self, job: Json, template: Json) -> Json:
        template = self._with_cleanup(job, template)
        if self._autoscales(job):
            template = clone(template)
            resources = dig(self._spec(job), "autoscalerOptions", "resources") or _AUTOSCALER
            autoscaler = {"name": "autoscaler", "resources": clone(resources)}
            template["spec"]["containers"].append(autoscaler)
        return template

    def _with_cleanup(self, job: Json, template: Json) -> Json:
        """Makes a fault-tolerant head large enough for the Redis clean-up pod that follows it."""
        tolerant = annotations_of(job).get("ray.io/ft-enabled", "").lower() == "true"
        if not tolerant and "gcsFaultToleranceOptions" not in self._spec(job):
            return template
        template = clone(template)
        resources = template["spec"]["containers"][0].setdefault("resources", {})
        stated = resources.get("limits", {}) | resources.get("requests", {})
        for name, least in _REDIS_CLEANUP.items():
            if quantity.parse(stated.get(name, 0)) < quantity.parse(least):
                resources.setdefault("requests", {})[name] = least
        return template


class RayCluster(_Ray):
    """A RayCluster never finishes. It holds its quota until it is deleted or evicted."""

    def __init__(self) -> None:
        ready = {"field": "status.state", "values": ["ready"]}
        active = [
            ready,
            {"field": "status.availableWorkerReplicas"},
            {"condition": "HeadPodReady"},
            {"condition": "RayClusterSuspending"},
        ]
        super().__init__("RayCluster", "spec", active=active, ready=ready)


class RayJob(_Ray, WithKeptPods, WithSkip):
    scaled_through = _RAY_CLUSTER
    _cluster_status = ("rayClusterStatus",)

    def __init__(self) -> None:
        def phase(*values: str) -> Json:
            return {"field": "status.jobDeploymentStatus", "values": values}

        super().__init__(
            "RayJob",
            "spec.rayClusterSpec",
            active=[phase("Initializing", "Running", "Suspending", "Retrying", "Waiting")],
            ready={"field": "status.rayClusterStatus.state", "values": ["ready"]},
            succeeded=phase("Complete"),
            failed=phase("Failed", "ValidationFailed"),
        )

    def scaled_child(self, job: Json) -> str | None:
        return dig(job, "status", "rayClusterName") or None

    def needs_quota(self, job: Json) -> bool:
        """A RayJob that uses an existing cluster runs on that cluster's quota."""
        runs = dig(job, "metadata", "creationTimestamp") and not dig(job, "spec", "suspend")
        # KubeRay ignores a cluster of its own beside the selector. A new job with both is refused.
        return not dig(job, "spec", "clusterSelector") or bool(self._spec(job) and not runs)

    def fault(self, job: Json) -> str | None:
        if job["spec"].get("clusterSelector"):
            return "spec.clusterSelector: a queued job has a cluster of its own; remove one of them"
        if not self._spec(job):
            return "spec.rayClusterSpec: is missing, so there is nothing to queue"
        if not job["spec"].get("shutdownAfterJobFinishes"):
            return "spec.shutdownAfterJobFinishes: set it, or the cluster would outlive its quota"
        for end in ("onSuccess", "onFailure"):
            if dig(job, "spec", "deletionStrategy", end, "policy") == "DeleteWorkers":
                return (
                    f"spec.deletionStrategy.{end}.policy: the head would outlive its quota; "
                    "use DeleteCluster"
                )
        return super().fault(job)

    def templates(self, job: Json) -> dict[str, Json]:
        own = job["spec"].get("submitterPodTemplate") if _has_submitter(job) else None
        return super().templates(job) | ({_SUBMITTER: own} if own else {})

    def pod_sets(self, job: Json) -> list[PodSet]:
        submitter = [PodSet(_SUBMITTER, 1, self._submitter(job))] if _has_submitter(job) else []
        return super().pod_sets(job) + submitter

    def prepare(self, job: Json, added: Mapping[str, Sequence[Json]]) -> None:
        if _has_submitter(job):
            job["spec"]["submitterPodTemplate"] = self._submitter(job)
        super().prepare(job, added)

    def pod_labels(self, job: Json) -> dict[str, str]:
        if _has_submitter(job):  # which prints the job's output
            return {"batch.kubernetes.io/job-name": job["metadata"]["name"]}
        return {"ray.io/cluster": dig(job, "status", "rayClusterName") or ""}

    def pods_running(self, job: Json) -> bool:
        # It is ready before its submitter exists. Ray's own status shows that that has run.
        submitted = not _has_submitter(job) or bool(dig(job, "status", "jobStatus"))
        return submitted and self.pods_ready(job)

    def pod_selectors(self, job: Json) -> list[Mapping[str, str]]:
        cluster = {"ray.io/cluster": dig(job, "status", "rayClusterName") or ""}
        return [cluster, self.pod_labels(job)] if _has_submitter(job) else [cluster]

    def portable_spec(self, job: Json) -> Json:
        """Keeps the time to live, which applies to the Ray cluster and not to the RayJob."""
        spec: Json = job["spec"]
        return spec

    def outcome(self, job: Json) -> Outcome | None:
        if (outcome := super().outcome(job)) is None:
            return None
        # A job that was stopped is Complete too.
        unsuccessful = dig(job, "status", "jobStatus") in ("FAILED", "STOPPED")
        # Ray appends the end of the log, which the readers of a Workload may have no right to.
        message = re.split("(?i),? ?last available logs", outcome.message)[0].strip()
        return Outcome(outcome.succeeded and not unsuccessful, message)

    def stopping_status(self, job: Json, now: float) -> Json | None:
        # While an interactive job waits for its ID, KubeRay does not look at `suspend`.
        waits = dig(job, "status", "jobDeploymentStatus") == "Waiting"
        return job["status"] | {"jobDeploymentStatus": "Suspending"} if waits else None

    def without_kept_pods(self, job: Json) -> Json | None:
        kept = job["spec"].get("ttlSecondsAfterFinished")
        return job | {"spec": job["spec"] | {"ttlSecondsAfterFinished": 0}} if kept else None

    def idle_status(self, job: Json, outcome: Outcome | None, now: float) -> Json:
        status = {"jobDeploymentStatus": "Suspended"} | super().idle_status(job, outcome, now)
        if outcome:
            status["jobStatus"] = "SUCCEEDED" if outcome.succeeded else "FAILED"
        elif self.outcome(job) is None:
            status.pop("jobStatus", None)
        return status

    def _head(self, job: Json, template: Json) -> Json:
        template = super()._head(job, template)
        if job["spec"].get("submissionMode") == "SidecarMode":
            template = clone(template)
            template["spec"]["containers"].append(clone(_SUBMITTER_CONTAINER))
        return template

    def _submitter(self, job: Json) -> Json:
        if own := job["spec"].get("submitterPodTemplate"):
            return dict(own)
        head = dig(self._spec(job), "headGroupSpec", "template", "spec", "containers") or [{}]
        container = clone(_SUBMITTER_CONTAINER) | {"image": head[0].get("image", "")}
        return {"metadata": {}, "spec": {"containers": [container], "restartPolicy": "Never"}}


class RayService(_Ray):
    """It never finishes. KubeRay suspends and resumes its cluster in place."""

    suspend_in = ("spec", "rayClusterConfig")
    synced_fields = ("serveConfigV2",)
    spares_running_jobs = True
    # While the head exists, KubeRay takes a changed template for an upgrade. It would never end
    # that one, because it waits for the head of the suspended cluster.
    is_restored_last = True
    scaled_through = _RAY_CLUSTER
    _cluster_status = ("activeServiceStatus", "rayClusterStatus")
    required_field = ("spec", "managedBy")
    if_outdated = f"so KubeRay is older than 1.6; {_UPGRADE}"

    def __init__(self) -> None:
        ready = {"condition": "Ready"}
        active = [ready, {"field": "status.numServeEndpoints"}]
        super().__init__("RayService", "spec.rayClusterConfig", active=active, ready=ready)

    def pod_labels(self, job: Json) -> Mapping[str, str]:
        return self.pod_selectors(job)[0]

    def child_fault(self, child: Json) -> str | None:
        # Its CRDs are those of 1.6.1. Only the clusters that it makes tell the two apart.
        version = dig(child, "metadata", "annotations", "ray.io/kuberay-version")
        return f"it is made by KubeRay 1.6.0; {_UPGRADE}" if version == "v1.6.0" else None

    def pod_selectors(self, job: Json) -> list[Mapping[str, str]]:
        parts = (dig(job, "status", f"{age}ServiceStatus") for age in ("active", "pending"))
        clusters = [name for part in parts if (name := dig(part, "rayClusterName"))]
        return [{"ray.io/cluster": name} for name in clusters or [""]]

    def scaled_child(self, job: Json) -> str | None:
        return self.pod_labels(job)["ray.io/cluster"] or None

    def update_fault(self, old: Json, new: Json) -> str | None:
        before, after = (canonical(self._spec(each)) for each in (old, new))
        in_place = before.get("suspend") != after.get("suspend")
        if in_place or before == after or not self.is_prepared(old):
            return None
        field = paths.spelled(paths.first_difference(before, after))
        return (
            f"{self._cluster}.{field}: cannot change while it has pods, because KubeRay would "
            "start a second cluster on the same quota; `fleetqueue hold` stops it, and after the "
            "edit `fleetqueue release` starts it again"
        )

    def stopping_status(self, job: Json, now: float) -> Json | None:
        # KubeRay stops writing the status once the head is gone, and so leaves it Ready.
        if not self.has_pods(job):
            return None
        result = {"metadata": {}, "status": clone(job["status"]) | {"numServeEndpoints": 0}}
        stopped = State(False, "Suspended", "Its queue has stopped the Ray cluster")
        conditions.set_state(result, "Ready", stopped, now)
        return result["status"]


def _pods(replicas: int, group: Json) -> int:
    return int(max(replicas, group.get("minReplicas") or 0) * (group.get("numOfHosts") or 1))


def _is_within(some: Json | list[Json] | None, all_of: Json | list[Json] | None) -> bool:
    items = [
        list(each.items()) if isinstance(each, dict) else each or [] for each in (some, all_of)
    ]
    return all(item in items[1] for item in items[0])


def _has_submitter(job: Json) -> bool:
    return bool(job["spec"].get("submissionMode", "K8sJobMode") == "K8sJobMode")
