"""The Spark operator's SparkApplication. It has no `managedBy`, and so cannot go to a worker."""

from collections.abc import Mapping, Sequence

from fleetqueue.api import names
from fleetqueue.api.objects import Json, Resource, dig, labels_of, put
from fleetqueue.integrations import templates
from fleetqueue.integrations.interface import Outcome, PodSet, WithValidation
from fleetqueue.integrations.spark import pods
from fleetqueue.integrations.templates import EditsPodTemplates

_ROLES = ("driver", "executor")
_IDLE = (None, "", "SUSPENDED", "COMPLETED", "FAILED")
_MAPS = ("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector")


class SparkApplication(EditsPodTemplates, WithValidation):
    resource = Resource("sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkapplications")
    framework = "sparkoperator.k8s.io/sparkapplication"
    is_optional = True
    spares_running_jobs = True
    is_charged_unlike_kueue = True

    def pod_sets(self, job: Json) -> list[PodSet]:
        sizes = zip(_ROLES, (1, pods.executors(job["spec"])), strict=True)
        return [PodSet(role, size, pods.template(job["spec"], role)) for role, size in sizes]

    def pod_labels(self, job: Json) -> Mapping[str, str]:
        return {**self.pod_selectors(job)[0], "spark-role": "driver"}

    def pod_selectors(self, job: Json) -> list[Mapping[str, str]]:
        return [{"sparkoperator.k8s.io/app-name": job["metadata"]["name"]}]

    def creates(self, kind: str) -> bool:
        return True

    def templates(self, job: Json) -> dict[str, Json]:
        own = {role: job["spec"][role].get("template") for role in _ROLES}
        return {role: template for role, template in own.items() if template}

    def prepare(self, job: Json, added: Mapping[str, Sequence[Json]]) -> None:
        # Spark itself applies a template. The operator's own fields would need its webhook.
        for role in _ROLES:
            job["spec"][role]["template"] = self.templates(job).get(role) or pods.bare_template(
                role
            )
        super().prepare(job, added)

    def is_prepared(self, job: Json) -> bool:
        return super().is_prepared(job) or any(templates.is_marked(job["spec"][r]) for r in _ROLES)

    def restore(self, job: Json, originals: Mapping[str, Json]) -> None:
        super().restore(job, originals)
        for role in _ROLES:
            own = job["spec"][role]
            _undo_kueues_start(own, originals.get(role))
            if template := own.get("template"):
                _drop_repeated(template, (pods.inherited(job["spec"], role), own))

    def has_pods(self, job: Json) -> bool:
        return dig(job, "status", "applicationState", "state") not in _IDLE

    def pods_ready(self, job: Json) -> bool:
        states = (dig(job, "status", "executorState") or {}).values()
        started = sum(state in ("RUNNING", "COMPLETED") for state in states)
        runs = dig(job, "status", "applicationState", "state") == "RUNNING"
        return runs and started >= pods.executors(job["spec"])

    def outcome(self, job: Json) -> Outcome | None:
        # After SUBMISSION_FAILED its controller tries again, or goes on to FAILED.
        state = dig(job, "status", "applicationState") or {}
        if state.get("state") not in ("COMPLETED", "FAILED"):
            return None
        return Outcome(state["state"] == "COMPLETED", state.get("errorMessage", ""))

    def fault(self, job: Json) -> str | None:
        spec = job["spec"]
        if spec.get("mode", "cluster") != "cluster":
            return "spec.mode: a queued application's driver runs in a pod of its own; use cluster"
        in_conf = pods.conf(spec).get("spark.dynamicAllocation.enabled", "").lower() == "true"
        if in_conf or dig(spec, "dynamicAllocation", "enabled"):
            return (
                f"spec.{'sparkConf' if in_conf else 'dynamicAllocation'}: with dynamic allocation, "
                "added executors would take no quota; turn it off, and set executor.instances"
            )
        try:
            pod_sets = self.pod_sets(job)
        except ValueError as error:
            return f"spec: {error}"
        for role in (p.name for p in pod_sets if names.QUEUE_LABEL in labels_of(p.template)):
            return f"spec.{role}: its pods would be queued twice; remove {names.QUEUE_LABEL} there"
        return None


def _undo_kueues_start(own: Json, original: Json | None) -> None:
    """Kueue puts what admission adds into the role's own fields."""
    if templates.is_marked(own):
        for part, field in (*_MAPS, ("spec", "tolerations")):
            put(own, field, dig(original, part, field))


def _drop_repeated(template: Json, sources: Sequence[Json]) -> None:
    """A Workload's template also has what the application says elsewhere."""
    for source in sources:
        for part, field in _MAPS:
            entries = (dig(template, part, field) or {}).items()
            repeated = (source.get(field) or {}).items()
            put(template[part], field, dict(entry for entry in entries if entry not in repeated))
        tolerations = template["spec"].get("tolerations") or ()
        kept = [each for each in tolerations if each not in source.get("tolerations", ())]
        put(template["spec"], "tolerations", kept)
